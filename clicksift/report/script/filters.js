// The bar above every view: the date range, the segment filters and the comparison.

const MAX_LISTED_VALUES = 12;

function renderFilterBar(scope) {
  const { segment, isFiltered, reference } = scope;
  const cleared = Object.fromEntries([...SELECTION_PARAMETERS, "compare"].map((name) => [name, null]));
  return h(
    "div.filters",
    { role: "group", "aria-label": "Filters" },
    h(
      "div.controls",
      renderRangeControls(scope),
      renderSegmentSelect(scope),
      renderComparisonSelect(scope),
      segment.map(([dimension, values]) => renderFilterChip(dimension, values)),
      (isFiltered || reference) && h("a.view-link", { href: changeFragment(cleared) }, "Clear"),
    ),
    h("p.metadata.selection", { "aria-live": "polite" }, describeSelection(scope)),
  );
}

function renderRangeControls({ current, end }) {
  const [since, until] = [getParameter("since"), getParameter("until")];
  const range = until || (since && !Object.hasOwn(RANGE_LABELS, since)) ? "custom" : since;
  const options = [
    ["", "All time"],
    ...Object.entries(RANGE_LABELS).map(([value, label]) => [value, `Last ${label}`]),
    ["custom", "Custom range"],
  ];
  function selectRange(value) {
    const custom = { since: formatInputTime(current.since), until: formatInputTime(end + 59_999) };
    const comparison = !value && getParameter("compare") === "previous" && { compare: null };
    pushParameters(value === "custom" ? custom : { since: value || null, until: null, ...comparison });
  }
  const renderTimeInput = (name, label) =>
    h("input", {
      type: "datetime-local",
      "aria-label": label,
      value: formatInputTime(current[name] + (name === "until" ? 59_999 : 0)),
      onchange: ({ target }) =>
        target.value && !target.value.startsWith("0") && setParameters({ [name]: target.value }),
    });
  return [
    renderSelect("Date range", range, selectRange, options.map(renderOption)),
    range === "custom" && renderTimeInput("since", "From, in UTC"),
    range === "custom" && renderTimeInput("until", "Until, in UTC"),
  ];
}

/** Render an option `dimension=value` for each common value of each dimension of `data`. */
function renderSegmentOptions(data) {
  const everything = { data, sessions: Int32Array.from(data.starts.keys()), cache: new Map() };
  return Object.entries(DIMENSION_TITLES).map(([dimension, label]) => {
    const names = rankCodes(countSegments(everything, dimension)).map((code) => data.names[code]);
    const options = names.filter(Boolean).slice(0, MAX_LISTED_VALUES);
    const renderValue = (name) => renderOption([`${dimension}=${name}`, truncateMiddle(name, 50)]);
    return options.length > 0 && h("optgroup", { label }, options.map(renderValue));
  });
}

const getSegmentOptions = (data) => memoize(data, "segment options", () => renderSegmentOptions(data));

function renderSegmentSelect({ data }) {
  function addFilter(option) {
    const [, dimension, value] = option.match(/^(\w+)=(.*)$/s);
    pushParameters({ [dimension]: [...new Set([...getParameterValues(dimension), value])] });
  }
  return renderSelect(
    "Add a filter",
    "",
    addFilter,
    renderOption(["", "Add a filter"]),
    getSegmentOptions(data),
  );
}

function renderComparisonSelect(scope) {
  const selectComparison = (value) =>
    pushParameters({
      compare: value || null,
      ...(value === "previous" && !scope.hasRange && { since: suggestRange(scope) }),
    });
  const options = [
    ["", "No comparison"],
    ["previous", "vs previous period"],
    ...(scope.segment.length ? [["others", "vs all other sessions"]] : []),
  ];
  const value = scope.reference ? getParameter("compare") : "";
  return renderSelect(
    "Compare with",
    value,
    selectComparison,
    options.map(renderOption),
    getSegmentOptions(scope.data),
  );
}

function renderFilterChip(dimension, values) {
  const text = `${DIMENSION_TITLES[dimension]}: ${values.join(" or ")}`;
  const props = { href: changeFragment({ [dimension]: null }), "aria-label": `Remove the filter ${text}` };
  return h("a.chip", props, text, " ×");
}

/** Return the sentences that say how many sessions are selected, and how exact their counts are. */
function describeSelection({ site, data, current, reference, referenceLabel, isFiltered, hasRange }) {
  const formatSessions = ({ sessions }) => formatScaled(data, sessions.length);
  const period = hasRange ? `, ${formatPeriod(current.since, current.until)}` : "";
  const isPartial = site.sessions > 1.001 * data.count * data.weight + data.weight && data.count > 0;
  const isReferenceCut =
    reference &&
    reference.since < current.since &&
    reference.since < data.starts[0] - 0.02 * (current.until - current.since);
  return [
    isFiltered && `${formatSessions(current)} of ${formatCount(site.sessions, "session")}${period}.`,
    reference && `Compared with ${referenceLabel}: ${formatSessions(reference)} sessions.`,
    isReferenceCut && "That period begins before the first session, so its counts are incomplete.",
    data.weight > 1 && `Counts marked ≈ are estimated from ${formatCount(data.count, "session")}.`,
    isPartial &&
      `Filters, paths and errors cover the sessions stored since ${formatDateTime(data.starts[0])}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
