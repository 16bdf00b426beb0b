// The Patterns view: a sortable, filterable table of patterns, each with its history and example sessions.

const EXAMPLE_COUNT = 5;
const [SESSIONS_PER_BUCKET, MIN_BUCKET_COUNT, MAX_BUCKET_COUNT] = [150, 4, 30];
const PATTERN_LEVEL_LABELS = { all: "Both levels", ...LEVEL_LABELS };
const MEASURE_DEFINITIONS = {
  Support: "the share of the sessions, or for a sequence of the visitors, that have the whole pattern",
  Confidence: "how often the rest follows, given its best single page or all but the last step of a sequence",
  Lift: "how many times more often it occurs than by chance",
  Surprise: "how far the use of the pages conflicts with the links between them",
};

VIEWS.patterns = {
  title: "Patterns",
  render(scope) {
    const { site, data } = scope;
    const lists = memoize(data, "pattern lists", () => getPatternLists(site));
    const listKey = getOptionParameter("list", lists);
    const list = lists[listKey];
    const titles = Object.fromEntries(Object.entries(lists).map(([key, { title }]) => [key, title]));
    const [level, matchesText] = [getOptionParameter("level", PATTERN_LEVEL_LABELS), buildTextFilter()];
    const rows = list.patterns.filter(
      (pattern) => [pattern.level, "all"].includes(level) && matchesText(pattern.pages),
    );
    const threshold = `at least ${formatNumber(list.min_count)} of ${formatNumber(list.records)} ${list.unit}${list.budget_reached ? " (raised to fit the pattern budget)" : ""}`;
    const omittedNote =
      list.omittedCount > 0
        ? ` Another ${formatNumber(list.omittedCount)} are only in patterns.jsonl, where the filter cannot search.`
        : "";
    const emptyMessage = list.patterns.length
      ? "No pattern on this page matches the filter."
      : `No pages go together in ${threshold}.`;
    const resetRows = { open: null, rows: null };
    const tableOptions = {
      getRowId: getPatternId,
      renderDetail: (pattern) => renderPatternDetail(pattern, scope),
    };
    return h(
      "div.stack",
      renderCard(
        "Patterns",
        `${formatNumber(rows.length)} of ${formatCount(list.patterns.length, "pattern")}, each in ${threshold}${list.period}.${omittedNote}`,
        h(
          "div.controls",
          renderToggleGroup("Kind", titles, listKey, (key) =>
            pushParameters({ list: key, sort: null, ...resetRows }),
          ),
          list.patterns.some((pattern) => pattern.level === "route") &&
            renderToggleGroup("Level", PATTERN_LEVEL_LABELS, level, (value) =>
              pushParameters({ level: value, ...resetRows }),
            ),
          renderFilterInput("Filter by page"),
        ),
        getParameter("open") &&
          !rows.some((pattern) => getPatternId(pattern) === getParameter("open")) &&
          h("p.note", "The linked pattern is no longer in this list."),
        rows.length
          ? renderTable(buildPatternColumns(scope, list), rows, tableOptions)
          : renderEmptyState(emptyMessage),
        rows.length > 0 &&
          renderFootnote(
            Object.entries(MEASURE_DEFINITIONS).map(([name, definition]) => `${name} is ${definition}. `),
            scope.isFiltered &&
              "These measures cover all sessions; History and Selected sessions follow the filters.",
          ),
      ),
      renderClusterCard(site),
    );
  },
};

/** Return the lists of `site` by their value of the `list` parameter. Itemsets are split at a lift of 1. */
function getPatternLists({ patterns: { itemsets, sequences, queries, start, end }, allPatterns }) {
  const period = start ? `, ${formatPeriod(start, end)}` : "";
  function buildList(mined, kind, title, unit, isListed = () => true) {
    const patterns = allPatterns[kind].map(([visits, level, count, confidence, interest, surprise]) => ({
      ...{ pages: visits.flat(), visits: kind === "sequence" ? visits : undefined },
      ...{ level, count, support: count / mined.records, confidence, interest, surprise },
    }));
    return {
      ...mined,
      period,
      title,
      unit,
      patterns: patterns.filter(isListed),
      omittedCount: mined.found - patterns.length,
    };
  }
  const apart = buildList(
    itemsets,
    "itemset",
    "Less than chance",
    "sessions",
    ({ interest }) => interest < 1,
  );
  const buildQueryList = (result) => [
    `query ${result.query}`,
    { ...result, period, title: result.query, omittedCount: result.found - result.patterns.length },
  ];
  return {
    itemsets: buildList(itemsets, "itemset", "Used together", "sessions", ({ interest }) => interest >= 1),
    ...(apart.patterns.length > 0 && { apart }),
    sequences: buildList(sequences, "sequence", "Used in order", "visitors"),
    ...Object.fromEntries(queries.map(buildQueryList)),
  };
}

const getPatternId = ({ visits, pages }) => (visits ?? [pages]).map((visit) => visit.join(" ")).join("  ");

/** Return whether every item of a pattern is a step in `data`. A query's items may be concepts, files or fields. */
const hasOnlySteps = (data, { pages }) => pages.every((page) => data.isStep[getCode(data, page)]);

/** Return the sessions of `data` that view each code of `level`, as `offsets` into `sessions`. */
function indexSessions(data, level) {
  return memoize(data, `index ${level}`, () => {
    const [{ items, stepOffsets }, codes] = [data, getLevelCodes(data, level)];
    const offsets = accumulateOffsets(
      countUsage(selectSessions(data, 0, Number.MAX_VALUE, []), level).sessions,
    );
    const [ends, sessions] = [offsets.slice(), new Int32Array(offsets.at(-1))];
    for (let session = 0; session < data.count; session++)
      for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
        const code = codes[items[step]];
        if (ends[code] === offsets[code] || sessions[ends[code] - 1] !== session)
          sessions[ends[code]++] = session;
      }
    return { offsets, sessions };
  });
}

/** Return whether the logged views of `session`, without repeats of a page, contain the `subsequence` of `codes`. */
function containsSubsequence({ items, flags, stepOffsets, names }, codes, session, subsequence) {
  let [matchedCount, previous] = [0, NO_CODE];
  for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
    if (flags[step] & (INFERRED | ACTION | RELOAD) || (items[step] === previous && names[previous])) continue;
    previous = items[step];
    if (codes[previous] === subsequence[matchedCount] && ++matchedCount === subsequence.length) return true;
  }
  return false;
}

/**
 * Return the sessions of `data` that match a pattern. An itemset matches a session that contains all its
 * `pages`. A sequence matches one that contains its first visit, if later visits contain the others.
 */
function findPatternSessions(data, { pages, visits, level }) {
  const [firstVisit, ...laterVisits] = (visits ?? [pages]).map((visit) =>
    visit.map((name) => getCode(data, name)),
  );
  const [{ offsets, sessions }, codes] = [indexSessions(data, level), getLevelCodes(data, level)];
  const lists = [...new Set(firstVisit)].map((code) => sessions.subarray(offsets[code], offsets[code + 1]));
  const listCounts = new Uint8Array(data.count);
  for (const list of lists) for (const session of list) listCounts[session]++;
  return lists[0].filter((session) => {
    if (listCounts[session] < lists.length) return false;
    if (!visits) return true;
    if (!containsSubsequence(data, codes, session, firstVisit)) return false;
    let matchedCount = 0;
    for (
      let visit = data.nextVisits[session];
      visit && matchedCount < laterVisits.length;
      visit = data.nextVisits[visit]
    )
      if (containsSubsequence(data, codes, visit, laterVisits[matchedCount])) matchedCount++;
    return matchedCount === laterVisits.length;
  });
}

/** Return the index in `selection.sessions` of each session of the dataset, or -1. */
function getSelectionRanks(selection) {
  return memoize(selection, "ranks", () => {
    const ranks = new Int32Array(selection.data.count).fill(-1);
    selection.sessions.forEach((session, rank) => (ranks[session] = rank));
    return ranks;
  });
}

/** Return the sessions of `selection` that match `pattern`. */
function findMatchingSessions(selection, pattern) {
  const key = `pattern ${pattern.level} ${Boolean(pattern.visits)} ${getPatternId(pattern)}`;
  return memoize(selection, key, () => {
    const ranks = getSelectionRanks(selection);
    const matches = memoize(selection.data, key, () => findPatternSessions(selection.data, pattern));
    return matches.filter((session) => ranks[session] >= 0);
  });
}

/** Split the sessions of `selection` into time buckets of equal session count, and count the `matches` in each. */
function countMatchesByBucket(selection, matches) {
  const { sessions, data } = selection;
  if (sessions.length < 10 * MIN_BUCKET_COUNT) return [];
  const idealCount = Math.floor(sessions.length / SESSIONS_PER_BUCKET);
  const bucketCount = Math.min(Math.max(idealCount, MIN_BUCKET_COUNT), MAX_BUCKET_COUNT);
  const getStartRank = (bucket) => Math.ceil((bucket * sessions.length) / bucketCount);
  const buckets = Array.from({ length: bucketCount }, (_, bucket) => ({
    start: data.starts[sessions[getStartRank(bucket)]],
    end: data.starts[sessions[getStartRank(bucket + 1) - 1]],
    sessionCount: getStartRank(bucket + 1) - getStartRank(bucket),
    matchCount: 0,
  }));
  const ranks = getSelectionRanks(selection);
  for (const session of matches)
    buckets[Math.floor((ranks[session] * bucketCount) / sessions.length)].matchCount++;
  return buckets;
}

function renderPatternName({ visits, pages }) {
  const renderVisit = (visit) =>
    insertSeparators(
      visit.map((page) => h("span.page", page)),
      h("span.separator", visits ? " → " : " + "),
    );
  return insertSeparators(
    (visits ?? [pages]).map(renderVisit),
    h("span.separator", " and in a later visit "),
  );
}

/** Return whether `data` can count `pattern`. A sample of sessions lacks most of a visitor's later visits. */
const isCountable = (data, pattern) =>
  hasOnlySteps(data, pattern) && (data.weight === 1 || !(pattern.visits?.length > 1));

function buildPatternColumns(scope, list) {
  const { data, current, reference } = scope;
  function renderTrend(pattern) {
    const buckets = isCountable(data, pattern)
      ? countMatchesByBucket(current, findMatchingSessions(current, pattern))
      : [];
    return (
      buckets.length > 0 &&
      renderSparkline(buckets.map(({ matchCount, sessionCount }) => matchCount / sessionCount))
    );
  }
  const renderSelectedCount = (pattern) =>
    isCountable(data, pattern)
      ? renderCount(
          scope,
          findMatchingSessions(current, pattern).length,
          reference && findMatchingSessions(reference, pattern).length,
        )
      : "–";
  const renderSurprise = (value) => (value ? h("span.surprise", value.toFixed(2)) : h("span.separator", "–"));
  const buildColumn = (title, field, formatValue) => ({
    title,
    description: MEASURE_DEFINITIONS[title],
    getSortKey: (row) => row[field],
    renderCell: (row) => formatValue(row[field]),
  });
  return [
    {
      title: "Pages",
      renderCell: (pattern) => renderDisclosure(getPatternId(pattern), renderPatternName(pattern)),
    },
    { title: "History", isWideOnly: true, renderCell: renderTrend },
    (scope.isFiltered || reference) && { title: "Selected sessions", renderCell: renderSelectedCount },
    buildColumn(capitalizeText(list.unit), "count", formatNumber),
    buildColumn("Support", "support", formatPercent),
    buildColumn("Confidence", "confidence", formatPercent),
    buildColumn(
      "Lift",
      "interest",
      (value) => `${value < 1 ? value.toFixed(2) : COMPACT_FORMAT.format(value)}×`,
    ),
    buildColumn("Surprise", "surprise", renderSurprise),
  ].filter(Boolean);
}

/** Render the rules, history and examples of `pattern` among the selected sessions. */
function renderPatternDetail(pattern, { site, data, current }) {
  if (!isCountable(data, pattern))
    return renderFootnote("The sessions in this page cannot show the history of this pattern.");
  const { pages, visits, level } = pattern;
  const matches = findMatchingSessions(current, pattern);
  const renderRule = (page) =>
    h(
      "li",
      `${formatPercent(matches.length, countUsage(current, level).sessions[getCode(data, page)])} of the sessions with `,
      renderPageLink(page, site),
      " see the rest.",
    );
  function renderExample(session) {
    const laterVisits = [];
    for (
      let visit = data.nextVisits[session];
      visit && visits?.length > 1 && laterVisits.length < 3;
      visit = data.nextVisits[visit]
    )
      laterVisits.push(
        h("p", h("span.separator", "later: "), renderPath(data, getSteps(data, visit).slice(0, 10), pages)),
      );
    return renderExampleSession(data, session, pages, laterVisits);
  }
  return [
    h(
      "div.halves",
      h(
        "div.stack",
        !visits && pages.length > 1 && h("ul.rules", pages.map(renderRule)),
        h(
          "div",
          h("h3", "Share of sessions over time"),
          renderHistoryChart(countMatchesByBucket(current, matches)),
        ),
      ),
      h(
        "div",
        h("h3", "Example sessions"),
        h("ul.examples", [...matches.slice(-EXAMPLE_COUNT)].reverse().map(renderExample)),
      ),
    ),
    renderFootnote(
      `Found in ${formatScaled(data, matches.length)} sessions.`,
      visits?.length > 1 &&
        " The sequence begins in them and ends in later visits, which the latest have yet to make.",
    ),
  ];
}

/** Render the fraction of matching sessions in each of `buckets`, with its confidence interval. */
function renderHistoryChart(buckets) {
  if (!buckets.length) return renderEmptyState("There are too few sessions for a history.");
  const getMidpoint = ({ start, end }) => (start + end) / 2;
  const option = {
    ...buildTimeAxes((value) => formatPercent(value)),
    series: [
      buildLineSeries(
        buckets.map((bucket) => [getMidpoint(bucket), bucket.matchCount / bucket.sessionCount]),
        "accent",
      ),
      ...buildBandSeries(
        buckets.map((bucket) => [
          getMidpoint(bucket),
          ...computeWilsonInterval(bucket.matchCount, bucket.sessionCount),
        ]),
      ),
    ],
    getTooltipLines({ dataIndex }) {
      const { start, end, matchCount, sessionCount } = buckets[dataIndex];
      return [
        `${formatDateTime(start)} to ${formatDateTime(end)}`,
        `${formatNumber(matchCount)} of ${formatCount(sessionCount, "session")}, ${formatPercent(matchCount, sessionCount)}`,
      ];
    },
  };
  return [
    renderChart("history", "Share of sessions over time", 170, option),
    renderLegend({ observed: "Share", band: "95% interval" }),
  ];
}

/** Render links to `pages`, and how many of the group's `size` pages are omitted. */
function renderPageList({ pages, size }, site) {
  const omittedNote = size > pages.length && ` and ${formatNumber(size - pages.length)} more`;
  return h(
    "p",
    insertSeparators(
      pages.map((page) => renderPageLink(page, site)),
      " ",
    ),
    omittedNote,
  );
}

function renderClusterCard(site) {
  const renderCluster = (cluster) =>
    h(
      "li",
      h("h3", cluster.categories.join(", ") || "No category"),
      renderPageList(cluster, site),
      h(
        "p.metadata",
        `${formatCount(cluster.sessions, "session")}, ${formatNumber(cluster.crossing)} across categories · surprise ${cluster.surprise.toFixed(2)} · ${cluster.method}`,
      ),
    );
  return (
    site.clusters.length > 0 &&
    renderCard(
      "Usage clusters",
      "The most surprising first.",
      h("ul.findings", site.clusters.map(renderCluster)),
    )
  );
}
