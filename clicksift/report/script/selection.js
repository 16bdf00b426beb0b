// Selects the sessions that the URL's filters describe, and those that they are compared with.
//
// A selection has ascending `sessions`, its half-open range `since` to `until`, and a `cache`. A scope has
// the `report`, a `site`, its `data`, the `current` selection, and a `reference` selection or null.

const RANGE_LABELS = { "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
const MAX_CACHED_SELECTIONS = 6;

/** Return the time of `text`: a UTC date or time, or a duration before `endTime`. NaN if it is neither. */
function parseTime(text, endTime) {
  const [, amount, unit] = text.match(/^(\d+)([hd])$/) ?? [];
  if (unit) return endTime - amount * (unit === "d" ? DAY_MS : HOUR_MS);
  return Date.parse(/T[\d:]+$/.test(text) ? `${text}Z` : text);
}

/** Return the sessions of `data` in a range that have one of the values of each entry of `segment`. */
function selectSessions(data, since, until, segment, isInverted = false) {
  const selections = memoize(data, "selections", () => new Map());
  const key = JSON.stringify([since, until, segment, isInverted]);
  const selection = selections.get(key) ?? { data, since, until, cache: new Map() };
  selections.delete(key);
  selections.set(key, selection);
  if (selections.size > MAX_CACHED_SELECTIONS) selections.delete(selections.keys().next().value);
  if (selection.sessions) return selection;

  const isInSegment = new Uint8Array(data.count).fill(1);
  for (const [dimension, values] of segment) {
    const codes = new Set(values.map((value) => getCode(data, value)));
    const isMatch = data.routes.map(
      (route, code) => codes.has(code) || (dimension === "entry" && codes.has(route)),
    );
    const column = data.columns[dimension];
    for (let session = 0; session < data.count; session++) isInSegment[session] &= isMatch[column[session]];
  }
  const [{ starts }, sessions, expected] = [data, new Int32Array(data.count), isInverted ? 0 : 1];
  let count = 0;
  for (let session = 0; session < data.count; session++)
    if (isInSegment[session] === expected && starts[session] >= since && starts[session] < until)
      sessions[count++] = session;
  selection.sessions = sessions.subarray(0, count);
  return selection;
}

/** Return the scope that the URL selects in `site` of `report`. */
function buildScope(report, site) {
  if (!site?.sessions) return { report, site };
  const { data } = site;
  const [start, end] = [Date.parse(site.start), Date.parse(site.end) + 1000];
  const since = parseTime(getParameter("since"), end) || start;
  const until = parseTime(getParameter("until"), end) || end;
  const segment = Object.keys(DIMENSION_TITLES)
    .map((dimension) => [dimension, getParameterValues(dimension)])
    .filter(([, values]) => values.length);
  const hasRange = since !== start || until !== end;
  const isFiltered = hasRange || segment.length > 0;
  const current = selectSessions(data, since, until, segment);
  const scope = { report, site, data, start, end, segment, hasRange, isFiltered, current };
  scope.usesTotals = !isFiltered && data.count !== site.sessions;
  return Object.assign(scope, selectReference(scope, getParameter("compare")));
}

/** Return the `reference`, its `referenceLabel` and `isPeriodComparison` for a value of `compare`. */
function selectReference({ data, segment, current: { since, until } }, comparison) {
  const [, dimension, value] = comparison.match(/^(\w+)=(.*)$/s) ?? [];
  if (comparison === "previous") {
    const reference = selectSessions(data, 2 * since - until, since, segment);
    return { reference, referenceLabel: "the previous period", isPeriodComparison: true };
  }
  if (comparison === "others" && segment.length) {
    const reference = selectSessions(data, since, until, segment, true);
    return { reference, referenceLabel: "all other sessions" };
  }
  if (!Object.hasOwn(DIMENSION_TITLES, dimension)) return { reference: null };
  const otherSegment = [...segment.filter(([name]) => name !== dimension), [dimension, [value]]];
  return { reference: selectSessions(data, since, until, otherSegment), referenceLabel: value };
}

/** Return the range for a first comparison: the longest preset that fits twice in the log, else its second half. */
function suggestRange({ start, end }) {
  const preset = ["7d", "24h", "1h"].find((range) => end - parseTime(range, end) <= (end - start) / 1.9);
  return preset ?? formatInputTime((start + end) / 2);
}

/** Return whether the period from `start` to `end` overlaps the range of `selection`. */
const overlapsRange = ({ since, until }, start, end) => start < until && end >= since;
