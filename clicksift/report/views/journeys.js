// The Journeys view: a funnel that is discovered or built step by step, its conversion by segment, and the
// journeys in the settings.

const CONVERSION_DIMENSIONS = ["campaign", "source", "channel", "device"];
const MAX_STEP_OPTIONS = 200;

VIEWS.journeys = {
  title: "Journeys",
  render(scope) {
    const { site, data } = scope;
    const builtSteps = getParameterValues("steps");
    const steps = builtSteps.length ? builtSteps.filter(Boolean) : (site.funnels[0]?.steps ?? []);
    const codes = steps.map((step) => getCode(data, step));
    return h(
      "div.stack",
      renderFunnelCard(scope, steps, codes),
      steps.length > 0 &&
        h(
          "div.halves",
          CONVERSION_DIMENSIONS.map((dimension) => renderConversionCard(scope, codes, dimension)),
        ),
      site.journeys.map((journey) => renderJourneyCard(journey, scope)),
    );
  },
};

const selectSteps = (steps) => pushParameters({ steps: steps.length ? steps : "" });

function renderFunnelCard(scope, steps, codes) {
  const { site, data, current, reference } = scope;
  const discovered = site.funnels.find((funnel) => String(funnel.steps) === String(steps));
  const isExact = scope.usesTotals && discovered && !IS_LIVE;
  const countSessions = (selection) =>
    [selection.sessions, ...findReachingSessions(selection, codes)].map(({ length }) => length);
  const counts = isExact ? [site.sessions, ...discovered.sessions] : countSessions(current);
  const referenceCounts = reference && countSessions(reference);
  const formatValue = isExact ? formatNumber : (count) => formatScaled(data, count);
  const renderStepName = (step, index) => [
    renderPageLink(step, site),
    h(
      "button.remove",
      { "aria-label": `Remove the step ${step}`, onclick: () => selectSteps(steps.toSpliced(index, 1)) },
      "×",
    ),
  ];
  const rows = ["All sessions", ...steps.map(renderStepName)].map((name, index) => ({
    name,
    count: counts[index],
    referenceCount: referenceCounts?.[index],
  }));
  const labels = Object.fromEntries(
    site.funnels.map((funnel, index) => [index, `To ${truncateMiddle(funnel.steps.at(-1), 30)}`]),
  );
  const description = steps.length
    ? `${discovered ? "Discovered in the sessions. " : ""}A session reaches a step if it takes it after the earlier ones, by any path.`
    : `${site.funnels.length ? "" : "No funnel was discovered. "}Build one by adding its steps in order.`;
  return renderCard(
    "Funnel",
    description,
    h(
      "div.controls",
      site.funnels.length > 0 &&
        renderToggleGroup("Discovered funnels", labels, String(site.funnels.indexOf(discovered)), (index) =>
          selectSteps(site.funnels[index].steps),
        ),
      renderSelect(
        "Add a step",
        "",
        (step) => selectSteps([...steps, step]),
        renderOption(["", "Add a step"]),
        renderStepOptions(data),
      ),
      steps.length > 0 && h("button.text-button", { onclick: () => selectSteps([]) }, "Start a new funnel"),
    ),
    steps.length > 0 && renderFunnel(rows, formatValue),
  );
}

/** Render an option for the commonest routes and actions of `data`, and for the pages that routes cover. */
function renderStepOptions(data) {
  return memoize(data, "step options", () => {
    const everything = selectSessions(data, 0, Number.MAX_VALUE, []);
    const renderGroup = (label, level, isListed) => {
      const codes = rankCodes(countUsage(everything, level).sessions).filter(
        (code) => data.names[code] && isListed(code),
      );
      const names = codes.slice(0, MAX_STEP_OPTIONS).map((code) => data.names[code]);
      return (
        names.length > 0 &&
        h(
          "optgroup",
          { label },
          names.map((name) => renderOption([name, truncateMiddle(name, 70)])),
        )
      );
    };
    return [
      renderGroup("Routes and actions", "route", () => true),
      renderGroup("Pages of routes", "page", (code) => data.routes[code] !== code),
    ];
  });
}

/** Render `rows`, each a `name` and a `count`, as bars. A caption says how many go on from its step to the next. */
function renderFunnel(rows, formatValue) {
  const total = rows[0].count || 1;
  const getBarStyle = (count) => ({ width: `${(100 * count) / total}%` });
  const rates = rows
    .slice(0, -1)
    .map(({ count }, index) => (index && count ? rows[index + 1].count / count : Infinity));
  const weakestIndex = rates.length > 2 ? rates.indexOf(Math.min(...rates, 1)) : -1;
  function renderRow({ name, count, referenceCount }, index) {
    const next = rows[index + 1];
    const [base, referenceBase] = next ? [count, referenceCount] : [rows[0].count, rows[0].referenceCount];
    const target = next ?? rows[index];
    const caption = next ? `go on, ${formatValue(count - next.count)} do not` : "of all complete it";
    return h(
      "li",
      h("span.name", name, index === weakestIndex && h("span.surprise", "Weakest step")),
      h(
        "span.track",
        h("span.converted", { style: getBarStyle(target.count) }),
        h("span.dropped", { style: getBarStyle(count - target.count) }),
      ),
      h(
        "span.count",
        h("b", formatValue(count)),
        base > 0 && h("small", `${formatPercent(target.count, base)} ${caption}`),
        referenceBase > 0 && renderVersus(formatPercent(target.referenceCount, referenceBase)),
      ),
    );
  }
  return h("ol.funnel", rows.map(renderRow));
}

/** Render the share of the sessions of each value of `dimension` that complete the funnel of `codes`. */
function renderConversionCard(scope, codes, dimension) {
  const { data, current, reference } = scope;
  const countConversions = (selection) =>
    countBySegment(data, findReachingSessions(selection, codes).at(-1), dimension);
  const [totals, conversions] = [countSegments(current, dimension), countConversions(current)];
  const [referenceTotals, referenceConversions] = reference
    ? [countSegments(reference, dimension), countConversions(reference)]
    : [];
  const rows = rankCodes(totals);
  const isUnknown = !scope.site.has_referrers && ["channel", "source"].includes(dimension);
  if (isUnknown || !rows.some(Boolean)) return null;
  const buildCountColumn = (title, counts) => ({
    title,
    getSortKey: (code) => counts[code],
    renderCell: (code) => formatScaled(data, counts[code]),
  });
  const columns = [
    { title: DIMENSION_TITLES[dimension], renderCell: (code) => renderSegmentValue(data, dimension, code) },
    buildCountColumn("Sessions", totals),
    buildCountColumn("Completed", conversions),
    buildRateColumn(
      "Conversion",
      "Of its sessions, those that complete the funnel",
      (code) => [conversions[code], totals[code]],
      reference && ((code) => [referenceConversions[code], referenceTotals[code]]),
    ),
  ];
  const options = {
    prefix: `${dimension}_`,
    rowCount: SEGMENT_ROW_COUNT,
    defaultSortTitle: "Sessions",
    getRowId: (code) => data.names[code],
  };
  return renderCard(`Conversion by ${dimension}`, null, renderTable(columns, rows, options));
}

function renderJourneyCard({ journey, visitors, steps, completed }, scope) {
  const description = `${formatNumber(completed)} of ${formatCount(visitors, "visitor")} complete it (${formatPercent(completed, visitors)}), within or across visits.`;
  const rows = steps.map((step) => ({ name: renderPageLink(step.item, scope.site), count: step.visitors }));
  return renderCard(
    journey,
    description,
    renderFunnel([{ name: "All visitors", count: visitors }, ...rows], formatNumber),
    renderUnfilteredNote(scope, "The journeys in the settings"),
  );
}
