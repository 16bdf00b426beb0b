// Inflates the compressed parts of the report. `dataset.py` encodes the sessions, and docs/report.md
// describes their columns. A page, route, action or segment value is a code: an index into `names`.

const [INFERRED, RELOAD, ACTION, SOFT] = [1, 2, 4, 8];
const NO_CODE = -1;

async function inflateBytes(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const unpackJson = async (text) => JSON.parse(new TextDecoder().decode(await inflateBytes(text)));

async function unpackColumn(text) {
  const bytes = await inflateBytes(text);
  const values = new Int32Array((bytes.length - 1) / bytes[0]);
  for (let plane = 0, offset = 1; plane < bytes[0]; plane++)
    for (let row = 0; row < values.length; row++) values[row] |= bytes[offset++] << (8 * plane);
  return values;
}

/** Parse the report in `json`, and inflate each site's sessions as its `data`. */
async function decodeReport(json) {
  const report = JSON.parse(json);
  report.robotTimelines = new Map(await unpackJson(report.packed_robot_timelines));
  for (const site of report.sites) {
    site.data = await decodeDataset(site.dataset);
    site.allPatterns = await unpackJson(site.packed_patterns);
    site.responseTimes = await unpackJson(site.packed_response_times);
  }
  return report;
}

function accumulateOffsets(counts) {
  const offsets = new Int32Array(counts.length + 1);
  for (let row = 0; row < counts.length; row++) offsets[row + 1] = offsets[row] + counts[row];
  return offsets;
}

/** Return the columns of `dataset`, with those derived from them. Sessions are in order of start. */
async function decodeDataset(dataset) {
  const unpackEntry = async ([name, text]) => [name, await unpackColumn(text)];
  const columns = Object.fromEntries(await Promise.all(Object.entries(dataset.columns).map(unpackEntry)));
  const names = await unpackJson(dataset.names);
  const { step_item: items, step_flags: flags, route: routes, entry: entries } = columns;
  const count = entries.length;
  const stepOffsets = accumulateOffsets(columns.step_count);
  const starts = new Float64Array(count);
  const [visitors, nextVisits, viewCounts, firstViews, lastViews] = Array.from(
    { length: 5 },
    () => new Int32Array(count),
  );
  const isBounce = new Uint8Array(count);
  for (let session = 0, time = 1000 * dataset.start_time; session < count; session++) {
    starts[session] = time += 1000 * columns.start_delta[session];
    const previous = session - columns.previous_visit[session];
    visitors[session] = previous < session ? visitors[previous] : session;
    if (previous < session) nextVisits[previous] = session;
    let reloadCount = 0;
    for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++) {
      if (flags[step] & ACTION) continue;
      if (!viewCounts[session]++) firstViews[session] = step;
      lastViews[session] = step;
      if (flags[step] & RELOAD) reloadCount++;
    }
    isBounce[session] = viewCounts[session] === reloadCount + 1;
    entries[session] = entries[session] ? entries[session] - 1 : items[firstViews[session]];
  }
  const codes = new Map(names.map((name, code) => [name, code]).filter(([name]) => name));
  const isStep = new Uint8Array(names.length);
  for (const item of items) isStep[item] = isStep[routes[item]] = 1;
  const isTemplate = new Uint8Array(names.length);
  routes.forEach((route, code) => (isTemplate[route] |= route !== code && names[route] !== null));
  return {
    ...{ count, weight: dataset.weight, names, codes, routes, isStep, isTemplate, columns },
    ...{ starts, visitors, nextVisits, viewCounts, firstViews, lastViews, isBounce },
    ...{ stepOffsets, items, flags, errorOffsets: accumulateOffsets(columns.error_count) },
    pages: Int32Array.from(names.keys()),
    cache: new Map(),
  };
}

const getCode = (data, name) => data.codes.get(name) ?? NO_CODE;

/** Return the code of each code at `level`, which is "page" or "route". */
const getLevelCodes = (data, level) => (level === "route" ? data.routes : data.pages);

/** Return the name of the page or route `code`, or a description if it has none. */
function getItemLabel({ names, routes }, code) {
  return names[code] ?? `rarely seen pages${names[routes[code]] ? ` of ${names[routes[code]]}` : ""}`;
}

/** Return the result of `compute()`, which is cached in `owner`, a dataset or a selection, under `key`. */
function memoize(owner, key, compute) {
  if (!owner.cache.has(key)) owner.cache.set(key, compute());
  return owner.cache.get(key);
}

/** Return the steps of `session` as `{code, flags}`, without reloads. */
function getSteps({ items, flags, stepOffsets }, session) {
  const steps = [];
  for (let step = stepOffsets[session]; step < stepOffsets[session + 1]; step++)
    if (!(flags[step] & RELOAD)) steps.push({ code: items[step], flags: flags[step] });
  return steps;
}
