// Bar charts of counts over time, with incidents and deploys marked.

const STEP_LABELS = { 300: "5 minutes", 3600: "Hour", 86400: "Day", 604800: "Week" };
const MAX_BAR_COUNT = 2500;

/** Return the steps in seconds that divide the range of `selection` into at most `maxBarCount` bars, or the longest. */
function listTimeSteps({ since, until }, maxBarCount) {
  const steps = Object.keys(STEP_LABELS).map(Number);
  return steps.filter((step) => (until - since) / step <= 1000 * maxBarCount || step === steps.at(-1));
}

/** Return the start of the first bar of `stepMs` in the range of `selection`, and the number of bars. */
function getBarRange({ since, until }, stepMs) {
  const origin = since - (since % Math.min(stepMs, DAY_MS));
  return [origin, Math.min(Math.max(Math.ceil((until - origin) / stepMs), 1), 2 * MAX_BAR_COUNT)];
}

/** Render the sessions of `scope` in bars of `stepSeconds`, and those of its reference as a line. */
function renderTrafficChart(scope, stepSeconds, heightPx) {
  const { site, data, current, reference } = scope;
  const stepMs = 1000 * stepSeconds;
  const [origin, barCount] = getBarRange(current, stepMs);
  const countSessions = ({ sessions, since }, weights) =>
    countByTime(data, sessions, origin + since - current.since, stepMs, barCount, weights).map((count) =>
      Math.round(count * data.weight),
    );
  const [sessions, views] = [countSessions(current), countSessions(current, data.viewCounts)];
  const exactPoints =
    (scope.usesTotals && site.timeline.find(({ step_s }) => step_s === stepSeconds)?.points) || [];
  for (const [time, ...counts] of exactPoints) {
    const index = (Date.parse(time) - origin) / stepMs;
    [sessions[index], views[index]] = counts;
  }
  const referenceCounts = reference && countSessions(reference);
  const getPrefix = (index) =>
    data.weight > 1 && !(origin + index * stepMs >= Date.parse(exactPoints[0]?.[0])) ? "≈" : "";
  const describeBar = (index) => [
    getPrefix(index) + formatCount(sessions[index], "session"),
    getPrefix(index) + formatCount(views[index], "page view"),
    reference && `${formatNumber(referenceCounts[index])} in ${scope.referenceLabel}`,
  ];
  const label = `Sessions per ${STEP_LABELS[stepSeconds].toLowerCase()}`;
  return renderBarChart({
    label,
    site,
    origin,
    stepMs,
    counts: sessions,
    referenceCounts,
    describeBar,
    heightPx,
  });
}

/** Render `counts` as bars of `stepMs` from `origin`. A click on a bar selects its period. */
function renderBarChart({
  label,
  site,
  origin,
  stepMs,
  counts,
  referenceCounts,
  describeBar,
  heightPx,
  colorName = "accent",
}) {
  const end = origin + counts.length * stepMs;
  const axes = buildTimeAxes((value) => COMPACT_FORMAT.format(value), { minInterval: 1 });
  const toPoints = (values) => Array.from(values, (value, index) => [origin + (index + 0.5) * stepMs, value]);
  const incidents = (site?.incidents ?? []).filter(
    (incident) =>
      incident.severity !== "info" &&
      overlapsRange({ since: origin, until: end }, ...getIncidentPeriod(incident)),
  );
  const deploys = listDeploys(site, origin, end);
  const bars = {
    type: "bar",
    color: getColor(colorName),
    barCategoryGap: counts.length > 400 ? 0 : "25%",
    barMaxWidth: 36,
    data: toPoints(counts),
    markArea: buildIncidentAreas(incidents, end),
    markLine: buildMarkLines(deploys, heightPx >= 200),
  };
  const option = {
    ...axes,
    xAxis: {
      ...axes.xAxis,
      min: Math.min(origin, end - 6 * stepMs),
      max: end,
      splitNumber: heightPx < 200 ? 3 : axes.xAxis.splitNumber,
    },
    series: [
      bars,
      referenceCounts && buildLineSeries(toPoints(referenceCounts), "muted", { width: 1.25 }),
    ].filter(Boolean),
    getTooltipLines({ dataIndex }) {
      const time = origin + dataIndex * stepMs;
      return [
        stepMs < DAY_MS ? `${formatDateTime(time)} to ${formatTime(time + stepMs)}` : formatDate(time),
        ...describeBar(dataIndex),
        ...listDeploys(site, time, time + stepMs).map(({ text }) => text),
      ];
    },
  };
  const selectPeriod = (point) =>
    Array.isArray(point) &&
    pushParameters({
      since: formatInputTime(point[0] - stepMs / 2),
      until: formatInputTime(point[0] + stepMs / 2),
      step: null,
    });
  return renderChart(label, label, heightPx, option, selectPeriod);
}
