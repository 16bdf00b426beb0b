// The Incidents view: each incident with its evidence, chart and example sessions, then the lesser changes.

const INCIDENT_DEFINITION =
  "An incident is a lasting change in errors, response times, traffic or behaviour, or a log that falls silent.";
const [INITIAL_INCIDENT_COUNT, INITIAL_NOTICE_COUNT] = [6, 5];

VIEWS.incidents = {
  title: "Incidents",
  isOverall: true,
  render(scope) {
    const { site } = scope;
    if (!site || !(scope.data || site.incidents.length)) return renderNoSessions();
    const { alerts, notices } = listIncidents(scope);
    const linkedId = getParameter("incident");
    const linked = site.incidents.find(({ id }) => id === linkedId);
    const visibleCount = Number(getParameter("rows")) || INITIAL_INCIDENT_COUNT;
    const noticeCount = Number(getParameter("info_rows")) || INITIAL_NOTICE_COUNT;
    const cards = [...new Set([...alerts.slice(0, visibleCount), linked].filter(Boolean))];
    const omittedCount = site.alerting.incidents - site.incidents.length;
    return h(
      "div.stack",
      linkedId && !linked && h("p.note", `The incident ${linkedId} is not among this site's latest.`),
      !alerts.length && renderCard("Incidents", INCIDENT_DEFINITION, renderAlertingStatus(scope, notices)),
      cards.map((incident) => renderIncidentCard(incident, scope)),
      renderShowMore("rows", visibleCount, alerts.length),
      notices.length > 0 &&
        renderCard(
          "Also noticed",
          "Surges, shifts of audience and new content, the largest first. By default they are not delivered.",
          h(
            "div",
            notices.slice(0, noticeCount).map((incident) => renderIncidentHeadline(incident, site)),
          ),
          renderShowMore("info_rows", noticeCount, notices.length),
        ),
      scope.segment?.length > 0 && renderFootnote("Incidents are those of the date range, for all segments."),
      omittedCount > 0 &&
        renderFootnote(`alerts.jsonl also has ${formatCount(omittedCount, "other incident")}.`),
    );
  },
};

const countFiringIncidents = ({ incidents }) =>
  incidents.filter(({ resolved, severity }) => !resolved && severity !== "info").length;

const getIncidentPeriod = ({ onset, resolved }) => [
  Date.parse(onset),
  resolved ? Date.parse(resolved.at) : Infinity,
];

/** Return the incidents in the range of `scope`: the delivered `alerts`, and the ranked `notices` of severity info. */
function listIncidents({ site, current, hasRange }) {
  const incidents = site.incidents.filter(
    (incident) => !hasRange || overlapsRange(current, ...getIncidentPeriod(incident)),
  );
  const getSessions = (incident) => (incident.resolved ?? incident).sessions;
  return {
    alerts: incidents.filter(({ severity }) => severity !== "info"),
    notices: incidents
      .filter(({ severity }) => severity === "info")
      .sort((a, b) => !b.resolved - !a.resolved || getSessions(b) - getSessions(a)),
  };
}

/** Render the alerting status of a site that has no delivered incident, but perhaps `notices`. */
function renderAlertingStatus({ site: { alerting, sessions } }, notices) {
  if (notices.length)
    return h(
      "p.status",
      h("span.pill", "No alert"),
      "Nothing harmful was found, but traffic or content changed.",
    );
  if (alerting.warming_up)
    return h("p.status", h("span.pill", "Learning"), renderSentence(alerting.waiting_for));
  const text =
    sessions < 100
      ? "Nothing so far, but a change takes more sessions than this to show."
      : "No lasting change was detected in errors, response times, traffic or behaviour.";
  return h("p.status", h("span.pill.resolved", "No alert"), text);
}

/** Return the formatter for the values of an incident, whose unit depends on its `parameter`. */
function getValueFormatter({ kind, parameter }) {
  if (parameter === "latency") return (seconds) => formatResponseTime(1000 * seconds);
  if (parameter === "traffic") return (value) => `${formatNumber(Math.round(value))}/h`;
  return kind === "pipeline" ? (value) => formatNumber(value) : (value) => formatPercent(value);
}

function renderIncidentHeadline({ id, state, severity, at, resolved, text }, site) {
  const resolution = resolved ? `, resolved ${formatDateTime(resolved.at)}` : "";
  // The final count replaces the one from when the alert was raised.
  const sentences = resolved ? `${text.replace(/ About [^.]* so far\./, "")} ${resolved.text}` : text;
  const href = buildFragment({ site: site.site, view: "incidents", incident: id });
  return h(
    "div.headline",
    h(
      "p.metadata",
      severity !== "info" && h("span.pill", { class: state }, capitalizeText(state)),
      h("span.pill", { class: severity }, capitalizeText(severity)),
      h("a", { href, title: "Link to this incident" }, `Raised ${formatDateTime(at)}${resolution} UTC`),
    ),
    h(severity === "info" ? "p" : "p.lead", renderSentence(sentences, site)),
  );
}

function renderIncidentCard(incident, scope) {
  const { site } = scope;
  const formatValue = getValueFormatter(incident);
  const { sessions } = incident.resolved ?? incident;
  const delaySeconds = (Date.parse(incident.at) - Date.parse(incident.onset)) / 1000;
  const segment = (incident.segment?.split(/,(?=\w+=)/) ?? []).map(
    (term) => term.match(/^(\w+)=(.*)$/s) ?? [term],
  );
  const renderTerm = ([term, dimension, value]) =>
    Object.hasOwn(DIMENSION_TITLES, dimension) ? renderFilterLink(dimension, value) : term;
  const evidence = incident.evidence.filter(({ text }) => !incident.text.includes(text));
  const renderEvidence = ({ kind, text }) =>
    h("li", h("span.pill", capitalizeText(kind)), " ", renderSentence(text, site));
  const renderExample = ({ start, device, browser, source, steps }) =>
    h(
      "li",
      h("p.metadata", [formatDateTime(start), device, browser, source].join(" · ")),
      h(
        "p",
        insertSeparators(
          steps.map((step) => renderPageLink(step, site)),
          h("span.separator", " → "),
        ),
      ),
    );
  return h(
    "section.card",
    { key: incident.id, class: incident.id === getParameter("incident") ? "linked" : null },
    renderIncidentHeadline(incident, site),
    evidence.length > 0 && h("ul.examples", evidence.map(renderEvidence)),
    h(
      "dl.figures.row",
      renderFigure(formatValue(incident.baseline), "Expected"),
      renderFigure(formatValue(incident.observed), incident.resolved ? "Observed at the alert" : "Observed"),
      delaySeconds > 0 && renderFigure(formatDuration(delaySeconds), "From onset to alert"),
      sessions > 0 &&
        renderFigure(
          formatNumber(sessions),
          incident.resolved ? "Sessions affected" : "Sessions affected so far",
        ),
      segment.length > 0 && renderFigure(insertSeparators(segment.map(renderTerm), ", "), "Segment"),
    ),
    renderIncidentChart(incident, scope, 240),
    incident.examples.length > 0 &&
      h("div", h("h3", "Example sessions"), h("ul.examples", incident.examples.map(renderExample))),
  );
}

/** Render the sessions around `incident`, whose own chart is no longer stored. */
function renderIncidentTraffic(incident, { site, data, end }, heightPx) {
  const [onset, resolution] = getIncidentPeriod(incident);
  const margin = Math.max(6 * HOUR_MS, Math.min(resolution, end) - onset);
  const current = selectSessions(
    data,
    onset - margin,
    Math.min(resolution + margin, Math.max(end, onset)),
    [],
  );
  return renderTrafficChart({ site, data, current }, listTimeSteps(current, 200)[0], heightPx);
}

/** Render the observed values, baseline and usual range of `incident`, with the deploys in that time. */
function renderIncidentChart(incident, scope, heightPx) {
  if (!incident.chart.length) return scope.data && renderIncidentTraffic(incident, scope, heightPx);
  const formatValue = getValueFormatter(incident);
  const points = incident.chart.map(([time, observed, baseline, low, high]) => ({
    time: Date.parse(time),
    observed,
    baseline,
    low,
    high,
  }));
  const getSeriesData = (field) => points.map((point) => [point.time, point[field]]);
  const endTime = points.at(-1).time;
  const deploys = listDeploys(scope.site, points[0].time, endTime);
  const option = {
    ...buildTimeAxes(formatValue, { max: ({ max }) => (max > 0.8 && max <= 1 ? 1 : null) }),
    series: [
      {
        ...buildLineSeries(getSeriesData("observed"), "accent"),
        z: 4,
        markLine: buildMarkLines(deploys, true, Math.min(Date.parse(incident.at), endTime)),
        markArea: buildIncidentAreas([incident], endTime),
      },
      buildLineSeries(getSeriesData("baseline"), "muted", { width: 1.25, type: [4, 4] }),
      ...buildBandSeries(points.map(({ time, low, high }) => [time, low, high])),
    ],
    getTooltipLines({ dataIndex }) {
      const { time, observed, baseline, low, high } = points[dataIndex];
      return [
        formatDateTime(time),
        `Observed ${formatValue(observed)}`,
        `Expected ${formatValue(baseline)} (${formatValue(low)} to ${formatValue(high)})`,
      ];
    },
  };
  return h(
    "div",
    renderChart(incident.id, `Observed against expected: ${incident.text}`, heightPx, option),
    renderLegend({ observed: "Observed", baseline: "Baseline", band: "Usual range", incident: "Incident" }),
  );
}
