// The Overview: the latest incidents, the findings and what sets a selection apart, beside the totals.

const SUMMARY_ROW_COUNT = 5;
const MAX_DIFFERENCES = 10;

VIEWS.overview = {
  title: "Overview",
  render(scope) {
    return h(
      "div.split",
      h(
        "div.stack",
        renderDifferences(scope),
        renderLatestIncidents(scope),
        renderFindings(scope),
        h(
          "div.halves",
          ["channel", "device"].map((dimension) => renderSegmentCard(scope, dimension, SUMMARY_ROW_COUNT)),
        ),
      ),
      h("div.stack", renderTotals(scope), renderTopPages(scope), renderOutcomeSummary(scope.report)),
    );
  },
};

function renderLatestIncidents(scope) {
  const { alerts, notices } = listIncidents(scope);
  const [first, ...others] = alerts.slice(0, 3);
  const range = suggestRange(scope);
  const period = RANGE_LABELS[range] ? `last ${RANGE_LABELS[range]}` : "second half of the log";
  return renderCard(
    "What changed",
    null,
    first
      ? [renderIncidentHeadline(first, scope.site), renderIncidentChart(first, scope, 190)]
      : renderAlertingStatus(scope, notices),
    others.length > 0 &&
      h(
        "div",
        others.map((incident) => renderIncidentHeadline(incident, scope.site)),
      ),
    notices.length > 0 &&
      h(
        "div",
        notices.slice(0, 3).map((incident) => renderIncidentHeadline(incident, scope.site)),
      ),
    h(
      "p.links",
      alerts.length + notices.length > 0 && renderViewLink({ view: "incidents" }, "All incidents"),
      !scope.reference &&
        renderViewLink(
          { since: range, until: null, compare: "previous" },
          `Compare the ${period} with the period before`,
        ),
    ),
  );
}

/** Render the steps, errors and segments whose share differs between the selection and its reference. */
function renderDifferences(scope) {
  const { data, current, segment } = scope;
  const { reference, referenceLabel } = scope.reference ? scope : selectReference(scope, "others");
  if (!reference) return null;
  const pairSelections = (getCounts, describe) =>
    pairCounts(data, getCounts(current), getCounts(reference)).map((candidate) => ({
      ...candidate,
      describe,
    }));
  const [errors, referenceErrors] = [groupErrors(current), groupErrors(reference)];
  const isFree = (dimension) =>
    !segment.some(([name]) => name === dimension) && !getParameter("compare").startsWith(`${dimension}=`);
  const candidates = [
    ...pairSelections(
      (selection) => countUsage(selection, "route").sessions,
      ({ code }) => ["Reach ", renderItemLink(scope, code)],
    ),
    ...["channel", "campaign", "device"].filter(isFree).flatMap((dimension) =>
      pairSelections(
        (selection) => countSegments(selection, dimension),
        ({ code }) => [`${DIMENSION_TITLES[dimension]} is `, renderSegmentValue(data, dimension, code)],
      ),
    ),
    ...[...new Map([...referenceErrors, ...errors]).values()].map(({ key, code, status }) => ({
      count: errors.get(key)?.sessions.length ?? 0,
      referenceCount: referenceErrors.get(key)?.sessions.length ?? 0,
      describe: () => [`Get ${status} from `, renderItemLink(scope, code)],
    })),
    {
      count: countTotals(current).bounces,
      referenceCount: countTotals(reference).bounces,
      describe: () => "See one page",
    },
  ];
  const differences = findDifferences(candidates, current, reference).slice(0, MAX_DIFFERENCES);
  return renderCard(
    "What differs",
    `Shares of the selected sessions, against ${referenceLabel}. Only large differences beyond chance are listed.`,
    differences.length
      ? renderDifferenceList(differences, (difference) => difference.describe(difference))
      : renderEmptyState("No route, action, error, channel, campaign or device differs that much."),
  );
}

/** Render results of `findDifferences`, each named by `renderName(difference)`. */
function renderDifferenceList(differences, renderName) {
  const rows = differences.map((difference) => ({
    name: renderName(difference),
    count: difference.share,
    referenceCount: difference.referenceShare,
    text: [
      `${difference.z > 0 ? "▲" : "▼"} ${formatPercent(difference.share)}`,
      renderVersus(formatPercent(difference.referenceShare)),
    ],
  }));
  return renderRanking(rows, Math.max(...rows.flatMap((row) => [row.count, row.referenceCount])));
}

function renderFindings(scope) {
  const { site } = scope;
  const renderFinding = ({ title, text, advice }) =>
    h(
      "li",
      h("h3", title),
      h("p", renderSentence(text, site)),
      advice && h("p.description", renderSentence(advice, site)),
    );
  return renderCard(
    "What stands out",
    scope.isFiltered &&
      renderSentence(
        "Findings cover all sessions. `clicksift analyze` with `--since` or `--filter` finds those of a selection.",
      ),
    site.findings.length
      ? h("ul.findings", site.findings.map(renderFinding))
      : renderEmptyState(
          `No pattern in ${formatCount(site.sessions, "session")} is both significant and large enough to matter.`,
        ),
  );
}

function renderTotals(scope) {
  const { site, data, current, reference, usesTotals } = scope;
  const exact = {
    sessions: site.sessions,
    views: site.page_views,
    bounces: site.bounces,
    inferred: site.inferred_views,
  };
  const [totals, referenceTotals] = [countTotals(current), reference && countTotals(reference)];
  const renderTotal = (label, name) =>
    renderFigure(
      [
        h("span.value", usesTotals ? formatNumber(exact[name]) : formatScaled(data, totals[name])),
        reference && renderVersus(formatScaled(data, referenceTotals[name])),
      ],
      label,
    );
  const renderRate = (label, name, totalName) => {
    const formatRate = (counts) => formatPercent(counts[name], counts[totalName]);
    const rate = formatRate(usesTotals && name in exact ? exact : totals);
    return renderFigure(
      [h("span.value", rate), reference && renderVersus(formatRate(referenceTotals))],
      label,
    );
  };
  return renderCard(
    "Visits",
    null,
    h(
      "dl.figures.totals",
      renderTotal("Sessions", "sessions"),
      renderTotal("Page views", "views"),
      renderRate("Saw one page", "bounces", "sessions"),
      renderRate("Met an error", "failing", "sessions"),
      totals.inferred > 0 && renderRate("Views from cache", "inferred", "views"),
      totals.soft > 0 && renderRate("Soft navigations", "soft", "views"),
    ),
    renderTrafficChart(scope, listTimeSteps(current, 100)[0], 130),
  );
}

function renderTopPages(scope) {
  const hasFewRoutes = listPageRows(scope, "route").length < SUMMARY_ROW_COUNT;
  const rows = listPageRows(scope, hasFewRoutes ? "page" : scope.site.level)
    .slice(0, SUMMARY_ROW_COUNT)
    .map((row) => ({
      name: renderItemLink(scope, row.code),
      count: row.views,
      text: renderPageCount(scope, row, "views"),
    }));
  return (
    rows.length > 0 &&
    renderCard("Most viewed", null, renderRanking(rows), renderViewLink({ view: "pages" }, "All pages"))
  );
}

function renderOutcomeSummary(report) {
  const rows = getOutcomeRows(report)
    .slice(0, SUMMARY_ROW_COUNT)
    .map((row) => ({ ...row, text: formatPercent(row.count, report.lines) }));
  return renderCard(
    formatCount(report.lines, "line"),
    null,
    renderRanking(rows, report.lines),
    renderViewLink({ view: "lines" }, "Where they went"),
  );
}
