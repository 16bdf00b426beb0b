// Charts, drawn by ECharts. Text from a log reaches a chart only through a formatter function, whose
// result is plain text, or through `getTooltipLines`, whose lines become text nodes.

const chartsByElement = new Map();

/** Return the value of the CSS variable `--name` in the current theme. */
const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Render a container that `drawCharts` fills from the ECharts `option`. `onSelect` receives the data of a clicked item. */
function renderChart(key, ariaLabel, heightPx, option, onSelect) {
  const style = { height: `${heightPx}px` };
  return h("div.chart", { key, role: "img", "aria-label": ariaLabel, style, chart: { option, onSelect } });
}

/** Create, update or dispose ECharts instances to match the chart containers in the document. */
function drawCharts() {
  for (const [element, instance] of chartsByElement) {
    if (element.isConnected) continue;
    instance.dispose();
    chartsByElement.delete(element);
  }
  for (const element of document.querySelectorAll(".chart")) {
    if (!chartsByElement.has(element)) {
      chartsByElement.set(element, echarts.init(element, null, { renderer: "svg" }));
      chartsByElement.get(element).on("click", ({ data }) => data && element.props.chart.onSelect?.(data));
    }
    const instance = chartsByElement.get(element);
    instance.setOption(addChartDefaults(element.props.chart.option), { replaceMerge: ["series"] });
    const { clientWidth, clientHeight } = element;
    if (instance.getWidth() !== clientWidth || instance.getHeight() !== clientHeight) instance.resize();
  }
}

/** Return `option` with the theme and a tooltip. `getTooltipLines` maps the hovered ECharts item to a title and further lines. */
function addChartDefaults({ getTooltipLines, ...option }) {
  function formatTooltip(target) {
    const [title, ...lines] = getTooltipLines(Array.isArray(target) ? target[0] : target);
    const container = document.createElement("div");
    patchChildren(container, [
      h(
        "div.tooltip",
        h("b", title),
        lines.filter(Boolean).map((line) => h("div", line)),
      ),
    ]);
    return container;
  }
  return {
    animation: false,
    useUTC: true,
    textStyle: { fontFamily: getComputedStyle(document.body).fontFamily },
    tooltip: {
      trigger: option.xAxis ? "axis" : "item",
      confine: true,
      transitionDuration: 0,
      backgroundColor: getColor("card"),
      borderColor: getColor("border"),
      axisPointer: { lineStyle: { color: getColor("faint") } },
      formatter: formatTooltip,
    },
    ...option,
  };
}

/** Return the grid and axes of a time series chart. `formatValue` labels the y axis, and `yAxis` overrides its options. */
function buildTimeAxes(formatValue, yAxis = {}) {
  const labelStyle = { color: getColor("muted"), fontSize: 11, hideOverlap: true };
  const formatTick = (time) => (time % DAY_MS ? formatTime(time) : formatDate(time));
  return {
    grid: { left: 4, right: 14, top: 22, bottom: 4, outerBoundsMode: "same" },
    xAxis: {
      type: "time",
      splitNumber: NARROW_SCREEN.matches ? 4 : 6,
      axisLine: { lineStyle: { color: getColor("border") } },
      axisTick: { show: false },
      axisLabel: { ...labelStyle, formatter: formatTick },
    },
    yAxis: {
      min: 0,
      splitNumber: 3,
      splitLine: { lineStyle: { color: getColor("grid") } },
      axisLabel: { ...labelStyle, formatter: formatValue },
      ...yAxis,
    },
  };
}

function buildLineSeries(data, colorName, lineStyle = {}) {
  const color = getColor(colorName);
  const showSymbol = data.length === 1;
  return { type: "line", data, color, showSymbol, symbol: "circle", lineStyle: { width: 2, ...lineStyle } };
}

/** Return two stacked series that fill the area between the bounds of `points`, each `[time, low, high]`. */
function buildBandSeries(points) {
  const stacked = { type: "line", stack: "band", stackStrategy: "all", symbol: "none", silent: true };
  const invisible = { lineStyle: { opacity: 0 }, tooltip: { show: false }, z: 1 };
  const areaStyle = { color: getColor("band"), opacity: 1 };
  return [
    { ...stacked, ...invisible, data: points.map(([time, low]) => [time, low]) },
    { ...stacked, ...invisible, areaStyle, data: points.map(([time, low, high]) => [time, high - low]) },
  ];
}

/** Return a `markArea` that shades each of `incidents` from its onset to its resolution, and at most to `endTime`. */
function buildIncidentAreas(incidents, endTime) {
  const getInterval = ({ onset, resolved }) => {
    const until = Math.min(endTime, resolved ? Date.parse(resolved.at) : endTime);
    return [{ xAxis: Date.parse(onset) }, { xAxis: until }];
  };
  return {
    silent: true,
    itemStyle: { color: getColor("alarm-background") },
    data: incidents.map(getInterval),
  };
}

/** Return the deploys of `site`, which may be null, that were first served from `start` to `end`. */
const listDeploys = (site, start, end) =>
  (site?.deploys ?? []).filter(({ onset }) => Date.parse(onset) >= start && Date.parse(onset) < end);

/** Return a `markLine` for `deploys`, labelled if they are few and `hasLabels`, and for `alertTime` if given. */
function buildMarkLines(deploys, hasLabels, alertTime) {
  const buildLine = (time, text, colorName, type, label) => ({
    xAxis: time,
    lineStyle: { color: getColor(colorName), type, width: 1 },
    label: { formatter: text, color: getColor(colorName), fontSize: 11, ...label },
  });
  const deployLabel = { show: hasLabels && deploys.length <= 8, position: "insideEndTop" };
  const data = deploys.map(({ onset }) =>
    buildLine(Date.parse(onset), "deploy", "success", "dashed", deployLabel),
  );
  if (alertTime) data.push(buildLine(alertTime, "alert", "alarm", "solid"));
  return { silent: true, symbol: "none", data };
}

/** Render `values` as a small line without axes, scaled from zero to their maximum. */
function renderSparkline(values) {
  const maxValue = Math.max(...values) || 1;
  const points = values.map(
    (value, index) => `${(96 * index) / (values.length - 1)},${22 - (20 * value) / maxValue}`,
  );
  return h(
    "svg.sparkline",
    { viewBox: "0 0 96 24", "aria-hidden": true },
    h("path", { d: `M${points.join("L")}` }),
  );
}
