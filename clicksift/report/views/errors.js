// The Errors view: the failed requests that people met, by route and status, and the slowest routes.

const BUCKETS_PER_DOUBLING = 4;
const MIN_TIMED_REQUESTS = 10;

VIEWS.errors = {
  title: "Errors",
  render: (scope) => h("div.stack", renderErrorCard(scope), renderSlowRoutes(scope)),
};

function renderErrorCard(scope) {
  const { data, current, reference } = scope;
  const rows = [...groupErrors(current).values()];
  if (!rows.length)
    return renderCard("Errors", null, renderEmptyState("No selected session had a request that failed."));
  const getRowId = ({ code, status }) => `${status} ${getItemLabel(data, code)}`;
  const getReferenceCount = ({ key }) => reference && groupErrors(reference).get(key)?.sessions.length;
  const renderName = (row) =>
    renderDisclosure(
      getRowId(row),
      h("span.pill", { class: row.status >= 500 ? "firing" : null }, row.status),
      " ",
      data.names[row.code]
        ? h("span.page", data.names[row.code])
        : h("span.unnamed", "rarely requested paths"),
    );
  const buildCountColumn = (title, getCount) => ({
    title,
    getSortKey: getCount,
    renderCell: (row) => formatScaled(data, getCount(row)),
  });
  const columns = [
    { title: "Status and route", renderCell: renderName },
    {
      title: "Mostly linked from",
      isText: true,
      renderCell: (row) => rankLinkingPages(scope, row)[0]?.name ?? "–",
    },
    {
      title: "Sessions",
      getSortKey: (row) => row.sessions.length,
      renderCell: (row) => renderCount(scope, row.sessions.length, getReferenceCount(row)),
    },
    buildCountColumn("People", (row) => row.visitors.size),
    buildCountColumn("Requests", (row) => row.requests),
  ];
  const { failing, sessions } = countTotals(current);
  return renderCard(
    "Errors",
    `${formatScaled(data, failing)} sessions (${formatPercent(failing, sessions)}) had a page, action, call or script that failed. Robots' errors are left out.`,
    renderTable(columns, rows, {
      defaultSortTitle: "Sessions",
      getRowId,
      renderDetail: (row) => renderErrorDetail(scope, row),
    }),
  );
}

/** Return ranking rows for the pages that link to an error. One with under half of them counts as its route. */
function rankLinkingPages(scope, { links }) {
  const [counts, total] = [new Map(), sumValues([...links.values()])];
  for (const [page, count] of links) {
    const code = 2 * count >= total && scope.data.names[page] ? page : scope.data.routes[page];
    counts.set(code, (counts.get(code) ?? 0) + count);
  }
  return [...counts]
    .sort((a, b) => b[1] - a[1])
    .slice(0, SUMMARY_ROW_COUNT)
    .map(([code, count]) => ({
      name: renderItemLink(scope, code),
      count,
      text: formatScaled(scope.data, count),
    }));
}

function renderErrorDetail(scope, group) {
  const { site, data, current } = scope;
  const stepMs = 1000 * listTimeSteps(current, 100)[0];
  const [origin, barCount] = getBarRange(current, stepMs);
  const counts = countByTime(data, group.sessions, origin, stepMs, barCount).map((count) =>
    Math.round(count * data.weight),
  );
  const describeBar = (index) => [formatCount(counts[index], "session")];
  const links = rankLinkingPages(scope, group);
  const label = "Sessions with this error";
  return h(
    "div.halves",
    h(
      "div",
      h("h3", label),
      renderBarChart({ label, site, origin, stepMs, counts, describeBar, heightPx: 150, colorName: "alarm" }),
      h("h3", "Linked from"),
      links.length ? renderRanking(links) : renderEmptyState("No page of the site: the links are elsewhere."),
    ),
    h(
      "div",
      h("h3", "Example sessions"),
      h(
        "ul.examples",
        group.sessions
          .slice(-3)
          .reverse()
          .map((session) => renderExampleSession(data, session)),
      ),
    ),
  );
}

/** Return the `count`, `median` and `p95` in ms of the daily `histograms` that overlap the range of `selection`. */
function summarizeResponseTimes(histograms, selection) {
  const counts = [];
  for (const [day, pairs] of histograms)
    if (overlapsRange(selection, 1000 * day, 1000 * day + DAY_MS - 1))
      for (const [bucket, count] of pairs) counts[bucket] = (counts[bucket] ?? 0) + count;
  const count = sumValues(counts);
  const findQuantile = (fraction) => {
    let total = 0;
    return (
      2 **
      (counts.findIndex((bucketCount = 0) => (total += bucketCount) >= fraction * count) /
        BUCKETS_PER_DOUBLING)
    );
  };
  return count ? { count, median: findQuantile(0.5), p95: findQuantile(0.95) } : { count };
}

function renderSlowRoutes({ site, current, reference, isPeriodComparison, segment }) {
  const title = "Slowest routes";
  if (!site.responseTimes.length)
    return renderCard(
      title,
      null,
      renderEmptyState(
        renderSentence(
          "The log has no response times. In nginx, append `rt=$request_time` to the log format.",
        ),
      ),
    );
  const rows = site.responseTimes
    .map(([route, histograms]) => ({
      route,
      ...summarizeResponseTimes(histograms, current),
      previous: isPeriodComparison && summarizeResponseTimes(histograms, reference),
    }))
    .filter(({ count }) => count >= MIN_TIMED_REQUESTS);
  const buildColumn = (columnTitle, field, formatValue) => ({
    title: columnTitle,
    getSortKey: (row) => row[field],
    renderCell: (row) => [
      formatValue(row[field]),
      row.previous?.count > 0 && renderVersus(formatValue(row.previous[field])),
    ],
  });
  const columns = [
    { title: "Route", renderCell: ({ route }) => renderPageLink(route, site) },
    buildColumn("Requests", "count", formatNumber),
    buildColumn("Median", "median", formatResponseTime),
    buildColumn("95th percentile", "p95", formatResponseTime),
  ];
  return renderCard(
    title,
    "The response times of people's successful requests, to within 10%.",
    rows.length
      ? renderTable(columns, rows, {
          prefix: "slow_",
          rowCount: 10,
          defaultSortTitle: "95th percentile",
          getRowId: ({ route }) => route,
        })
      : renderEmptyState(`No route has ${MIN_TIMED_REQUESTS} timed requests in this range.`),
    renderFootnote(`They are counted by whole days${segment.length ? ", for all segments" : ""}.`),
  );
}
