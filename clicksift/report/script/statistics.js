// Counts over a selection of sessions. A result is an array indexed by code, and is cached in the selection.

const MIN_DIFFERENCE_Z = 4; // Significant at about 5% among a thousand candidates.
const MIN_DIFFERENCE_RATIO = 1.3;
const MIN_DIFFERENCE_SHARE = 0.005;

const createCounts = (data) => new Int32Array(data.names.length);

/** Return the codes with a nonzero element in `counts`, in descending order of count. */
function rankCodes(counts) {
  const codes = [];
  for (let code = 0; code < counts.length; code++) if (counts[code]) codes.push(code);
  return codes.sort((a, b) => counts[b] - counts[a]);
}

/** Return the numbers of sessions, views, inferred and soft views, bounces and sessions with errors. */
function countTotals(selection) {
  return memoize(selection, "totals", () => {
    const { flags, stepOffsets, viewCounts, isBounce, columns } = selection.data;
    let [views, inferred, soft, bounces, failing] = [0, 0, 0, 0, 0];
    for (const session of selection.sessions) {
      views += viewCounts[session];
      bounces += isBounce[session];
      if (columns.error_count[session]) failing++;
      for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
        if (flags[step] & INFERRED) inferred++;
        if (flags[step] & SOFT) soft++;
      }
    }
    return { sessions: selection.sessions.length, views, inferred, soft, bounces, failing };
  });
}

/** Count `sessions` by their value of `dimension`. An entry is counted as its route. */
function countBySegment(data, sessions, dimension) {
  const [counts, column] = [createCounts(data), data.columns[dimension]];
  const codes = getLevelCodes(data, dimension === "entry" ? "route" : "page");
  for (const session of sessions) counts[codes[column[session]]]++;
  return counts;
}

const countSegments = (selection, dimension) =>
  memoize(selection, dimension, () => countBySegment(selection.data, selection.sessions, dimension));

/** Return the `views`, `entries`, `bounces` and `exits` of each page or route, and the `sessions` of each step. */
function countUsage(selection, level) {
  return memoize(selection, `usage ${level}`, () => {
    const { data } = selection;
    const { items, flags, stepOffsets, firstViews, lastViews, isBounce } = data;
    const codes = getLevelCodes(data, level);
    const [views, sessions, entries, bounces, exits] = Array.from({ length: 5 }, () => createCounts(data));
    const lastSessions = createCounts(data).fill(-1);
    for (const session of selection.sessions) {
      for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
        const code = codes[items[step]];
        if (!(flags[step] & ACTION)) views[code]++;
        if (lastSessions[code] !== session) sessions[code]++;
        lastSessions[code] = session;
      }
      const entry = codes[items[firstViews[session]]];
      entries[entry]++;
      bounces[entry] += isBounce[session];
      exits[codes[items[lastViews[session]]]]++;
    }
    return { views, sessions, entries, bounces, exits };
  });
}

/** Return a function that gives the median seconds from a logged view of a code to the next view, or null. */
function measureDwellTimes(selection, level) {
  return memoize(selection, `dwell ${level}`, () => {
    const { items, flags, firstViews, lastViews, columns } = selection.data;
    const codes = getLevelCodes(selection.data, level);
    const offsets = accumulateOffsets(countUsage(selection, level).views);
    const [ends, seconds] = [offsets.slice(), new Int32Array(offsets.at(-1))];
    for (const session of selection.sessions)
      for (let step = firstViews[session]; step < lastViews[session]; step++)
        if (!(flags[step] & (ACTION | INFERRED)))
          seconds[ends[codes[items[step]]]++] = columns.step_dwell_s[step];
    return (code) => {
      const sorted = seconds.subarray(offsets[code], ends[code]).sort();
      return sorted.length < 3 ? null : (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
    };
  });
}

/** Return, for each of `stepCodes`, the sessions of `selection` that take it after all the earlier ones. */
function findReachingSessions(selection, stepCodes) {
  return memoize(selection, `funnel ${stepCodes}`, () => {
    const { items, routes, stepOffsets } = selection.data;
    const reached = stepCodes.map(() => []);
    for (const session of selection.sessions) {
      let depth = 0;
      for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
        if (items[step] !== stepCodes[depth] && routes[items[step]] !== stepCodes[depth]) continue;
        reached[depth++].push(session);
        if (depth === stepCodes.length) break;
      }
    }
    return reached;
  });
}

/**
 * Return a group for each failed route and status, by key: its `code` and `status`, the numbers of its
 * `requests` and `visitors`, its `sessions`, and its `links`: session counts by the referring page's code.
 */
function groupErrors(selection) {
  return memoize(selection, "errors", () => {
    const { errorOffsets, columns, visitors } = selection.data;
    const groups = new Map();
    for (const session of selection.sessions)
      for (let row = errorOffsets[session]; row < errorOffsets[session + 1]; row++) {
        const [code, status, link] = [
          columns.error_item[row],
          columns.error_status[row],
          columns.error_linked_from[row],
        ];
        const key = 1000 * code + status;
        if (!groups.has(key))
          groups.set(key, {
            key,
            code,
            status,
            requests: 0,
            sessions: [],
            visitors: new Set(),
            links: new Map(),
          });
        const group = groups.get(key);
        group.requests++;
        if (group.sessions.at(-1) === session) continue;
        group.sessions.push(session);
        group.visitors.add(visitors[session]);
        if (link) group.links.set(link, (group.links.get(link) ?? 0) + 1);
      }
    return groups;
  });
}

/** Return the session counts of `sessions` in `bucketCount` buckets of `stepMs` from `origin`. */
function countByTime({ starts }, sessions, origin, stepMs, bucketCount, weights) {
  const counts = new Float64Array(bucketCount);
  for (const session of sessions)
    counts[Math.floor((starts[session] - origin) / stepMs)] += weights ? weights[session] : 1;
  return counts;
}

/**
 * Return the `candidates` whose `count` among the sessions of `selection` differs significantly and
 * substantially from their `referenceCount` in `reference`. Each gains both shares and a `z` score.
 */
function findDifferences(candidates, selection, reference) {
  const [total, referenceTotal] = [selection.sessions.length, reference.sessions.length];
  if (!total || !referenceTotal) return [];
  const differences = [];
  for (const candidate of candidates) {
    const [share, referenceShare] = [candidate.count / total, candidate.referenceCount / referenceTotal];
    const pooled = (candidate.count + candidate.referenceCount) / (total + referenceTotal);
    const z = (share - referenceShare) / Math.sqrt(pooled * (1 - pooled) * (1 / total + 1 / referenceTotal));
    const [low, high] = [Math.min(share, referenceShare), Math.max(share, referenceShare)];
    const isSubstantial = high >= MIN_DIFFERENCE_RATIO * low && high - low >= MIN_DIFFERENCE_SHARE;
    // The normal approximation needs several expected sessions on each side.
    if (isSubstantial && Math.abs(z) >= MIN_DIFFERENCE_Z && pooled * Math.min(total, referenceTotal) >= 3)
      differences.push({ ...candidate, share, referenceShare, z });
  }
  return differences.sort((a, b) => Math.abs(b.z) - Math.abs(a.z));
}

/** Return a candidate for `findDifferences` for each named code of two arrays of counts. */
function pairCounts({ names }, counts, referenceCounts) {
  const candidates = [];
  for (let code = 1; code < counts.length; code++)
    if (names[code] && counts[code] + referenceCounts[code] > 3)
      candidates.push({ code, count: counts[code], referenceCount: referenceCounts[code] });
  return candidates;
}

/** Return the bounds of the 95% Wilson score interval for `successes` of `trials`. */
function computeWilsonInterval(successes, trials) {
  const z = 1.96;
  const halfWidth = z * Math.sqrt((successes * (trials - successes)) / trials + (z * z) / 4);
  return [-halfWidth, halfWidth].map((offset) => (successes + (z * z) / 2 + offset) / (trials + z * z));
}
