// The Pages view: sessions over time, the usage of each route or page, and the pages that rise or fall.

const MAX_TRENDING_PAGES = 6;

VIEWS.pages = {
  title: "Pages",
  render(scope) {
    const { site, current } = scope;
    const stepLabels = Object.fromEntries(
      listTimeSteps(current, MAX_BAR_COUNT).map((step) => [step, STEP_LABELS[step]]),
    );
    const step = getOptionParameter(
      "step",
      stepLabels,
      String(listTimeSteps(current, NARROW_SCREEN.matches ? 100 : 400)[0]),
    );
    const renderGroup = (group) => h("li", h("h3", group.group), renderPageList(group, site));
    return h(
      "div.stack",
      renderCard(
        "Visits",
        "Sessions by when they began. Choose a bar to select its period.",
        h(
          "div.controls",
          renderToggleGroup("Time step", stepLabels, step, (value) => setParameters({ step: value })),
        ),
        renderTrafficChart(scope, Number(step), 210),
      ),
      renderPageTable(scope),
      renderTrendingPages(scope),
      site.content_groups.length > 0 &&
        renderCard(
          "Content groups",
          "Pages with similar text.",
          h("ul.findings", site.content_groups.map(renderGroup)),
        ),
    );
  },
};

/**
 * Return a row for each viewed code at `level`, the most viewed first. Without filters, a row for which
 * the site has totals `isExact`, even if the dataset is a sample.
 */
function listPageRows({ site, data, current, usesTotals }, level) {
  return memoize(current, `page rows ${level}`, () => {
    const { views, entries, bounces, exits } = countUsage(current, level);
    const rows = new Map(
      rankCodes(views).map((code) => [
        code,
        {
          code,
          level,
          views: views[code],
          entries: entries[code],
          bounces: bounces[code],
          exits: exits[code],
        },
      ]),
    );
    for (const totals of usesTotals ? (level === "route" ? site.routes : site.pages) : []) {
      const row = rows.get(getCode(data, totals[level]));
      for (const field of row ? ["views", "entries", "bounces", "exits"] : [])
        row[field] = totals[field] / data.weight;
      if (row) row.isExact = true;
    }
    return [...rows.values()].sort((a, b) => b.views - a.views);
  });
}

function renderPageCount(scope, row, field) {
  const { data, reference } = scope;
  if (row.isExact && !reference) return h("span.value", formatNumber(Math.round(row[field] * data.weight)));
  const referenceCount = reference && countUsage(reference, row.level)[field][row.code];
  return renderCount(scope, row[field], referenceCount, field === "views" ? "views" : "sessions");
}

function renderPageTable(scope) {
  const { data } = scope;
  const route = getCode(data, getParameter("route"));
  const level = route === NO_CODE ? getLevel(scope) : "page";
  const matchesText = buildTextFilter();
  const rows = listPageRows(scope, level).filter(
    ({ code }) =>
      (route === NO_CODE || data.routes[code] === route) && matchesText([getItemLabel(data, code)]),
  );
  return renderCard(
    route === NO_CODE ? LEVEL_LABELS[level] : `Pages of ${data.names[route]}`,
    level === "route" && data.isTemplate.includes(1) && "A route stands for all the pages that match it.",
    h(
      "div.controls",
      route === NO_CODE
        ? renderLevelToggle(scope)
        : h("a.chip", { href: changeFragment({ route: null, rows: null }) }, "← All routes"),
      renderFilterInput("Filter by page"),
    ),
    rows.length
      ? renderTable(buildPageColumns(scope, level), rows, {
          defaultSortTitle: "Views",
          getRowId: ({ code }) => getItemLabel(data, code),
        })
      : renderEmptyState("No page matches the filters."),
    renderFootnote(
      "Time is the median until the next view. Sorting by a rate ranks by its 95% confidence bound, so rarely seen pages do not lead.",
    ),
  );
}

function buildPageColumns(scope, level) {
  const { site, data, current, reference } = scope;
  const maxViews = listPageRows(scope, level)[0].views;
  const buildCountColumn = (title, field) => ({
    title,
    getSortKey: (row) => row[field],
    renderCell: (row) => renderPageCount(scope, row, field),
  });
  const buildUsageRateColumn = (title, description, numerator, denominator) => {
    const usage = reference && countUsage(reference, level);
    const getReferenceCounts = usage && (({ code }) => [usage[numerator][code], usage[denominator][code]]);
    return buildRateColumn(
      title,
      description,
      (row) => [row[numerator], row[denominator]],
      getReferenceCounts,
    );
  };
  const summaries = new Map(site.pages.map((row) => [row.page, row]));
  const buildPageTypeColumn = (title, field) =>
    site.pages.some((row) => row[field].length) && {
      title,
      renderCell: ({ code }) => summaries.get(data.names[code])?.[field].join(", ") || "–",
    };
  const getDwellSeconds = ({ code }) => measureDwellTimes(current, level)(code);
  const renderName = ({ code }) => [
    renderItemLink(scope, code),
    level === "route" &&
      data.isTemplate[code] === 1 &&
      h(
        "a.drill-down",
        { href: changeFragment({ route: data.names[code], rows: null, filter: null }) },
        "its pages",
      ),
  ];
  const renderEntries = (row) => {
    const count = renderPageCount(scope, row, "entries");
    return row.entries && data.names[row.code]
      ? renderFilterLink("entry", data.names[row.code], count)
      : count;
  };
  return [
    { title: capitalizeText(level), renderCell: renderName },
    { title: "Popularity", isWideOnly: true, renderCell: (row) => renderBar(row.views / maxViews) },
    buildCountColumn("Views", "views"),
    { ...buildCountColumn("Entries", "entries"), renderCell: renderEntries },
    buildUsageRateColumn("Bounce rate", "Of its entries, those that saw no other page", "bounces", "entries"),
    buildCountColumn("Exits", "exits"),
    buildUsageRateColumn("Exit rate", "Of its views, those that ended a session", "exits", "views"),
    { title: "Time", getSortKey: getDwellSeconds, renderCell: (row) => formatDuration(getDwellSeconds(row)) },
    buildPageTypeColumn("Designed as", "designed"),
    buildPageTypeColumn("Used as", "used"),
  ].filter(Boolean);
}

/** Render the pages whose share of sessions changed: against the previous period, or within the range. */
function renderTrendingPages(scope) {
  const { data, segment, current } = scope;
  const { since, until } = current;
  const boundary = parseTime(suggestRange({ start: since, end: until }), until);
  const [recent, earlier] = scope.isPeriodComparison
    ? [current, scope.reference]
    : [selectSessions(data, boundary, until, segment), selectSessions(data, since, boundary, segment)];
  const counts = [recent, earlier].map((selection) => countUsage(selection, "page").sessions);
  const differences = findDifferences(pairCounts(data, ...counts), recent, earlier);
  const renderTrend = (title, sign) => {
    const listed = differences.filter(({ z }) => z * sign > 0).slice(0, MAX_TRENDING_PAGES);
    return renderCard(
      title,
      `Share of sessions since ${formatDateTime(recent.since)}, against those before.`,
      listed.length
        ? renderDifferenceList(listed, ({ code }) => renderItemLink(scope, code))
        : renderEmptyState("None beyond chance."),
    );
  };
  return h("div.halves", renderTrend("Rising pages", 1), renderTrend("Falling pages", -1));
}
