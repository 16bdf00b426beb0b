// The Paths view: a Sankey diagram of the steps after or before any page, route or action.

const [MAX_COLUMN_NODES, MAX_LISTED_PATHS, PATH_LENGTH] = [6, 8, 4];
const MIN_FLOW_FRACTION = 0.002;
const DIRECTION_LABELS = { from: "Starting at", to: "Ending at" };
const [PATH_END, OTHER_STEPS] = [-1, -2];
const LINK_KINDS = [0, INFERRED, SOFT];

VIEWS.paths = {
  title: "Paths",
  render(scope) {
    const { data, current, reference } = scope;
    const isForward = getOptionParameter("way", DIRECTION_LABELS) === "from";
    const code = getCode(data, getParameter("page"));
    const page = data.names[code] ?? "";
    const [paths, referencePaths] = [current, reference].map(
      (selection) => selection && extractPaths(selection, code, getLevel(scope), isForward),
    );
    const extent = page
      ? `that reach ${page}, ${isForward ? "from" : "up to"} the first time that they do`
      : `of more than one step, ${isForward ? "from their first" : "up to their last"}`;
    const options = [
      ["", isForward ? "any entry page" : "any exit page"],
      ...(page ? [[page, truncateMiddle(page, 70)]] : []),
    ];
    const legend = {
      logged: "Step in the log",
      inferred: "Inferred step: back through the browser's cache",
      ...(countTotals(current).soft > 0 && { soft: "Soft navigation" }),
      ended: isForward ? "Left the site" : "Arrived",
    };
    return h(
      "div.stack",
      renderCard(
        "Paths",
        `${formatScaled(data, paths.count)} session${paths.count === 1 ? "" : "s"} ${extent}. Choose a page to follow it.`,
        h(
          "div.controls",
          renderToggleGroup("Direction", DIRECTION_LABELS, isForward ? "from" : "to", (way) =>
            pushParameters({ way }),
          ),
          renderSelect(
            "Page",
            page,
            (name) => pushParameters({ page: name || null }),
            options.map(renderOption),
            renderStepOptions(data),
          ),
          renderLevelToggle(scope),
          page &&
            h(
              "a.view-link",
              { href: buildFragment({ view: "journeys", steps: page }) },
              "Start a funnel here →",
            ),
        ),
        paths.count
          ? renderFlowChart("flow", data, paths, isForward)
          : renderEmptyState("No selected session takes such a path."),
        referencePaths?.count > 0 && [
          h("h3", `In ${scope.referenceLabel}`),
          renderFlowChart("reference flow", data, referencePaths, isForward),
        ],
        paths.count > 0 && renderLegend(legend),
        paths.count > 0 &&
          renderFootnote(`Reloads are left out, and so are flows under ${formatPercent(MIN_FLOW_FRACTION)}.`),
      ),
      renderFrequentPaths(scope, paths, referencePaths, isForward),
    );
  },
};

/**
 * Return the `codes` and `flags` of `PATH_LENGTH` steps for each of the `count` sessions that reach `origin`,
 * forward or backward from there. Without an `origin`, a path begins at the entry or exit, and has two steps or more.
 */
function extractPaths({ data, sessions }, origin, level, isForward) {
  const { items, routes, stepOffsets } = data;
  const levelCodes = getLevelCodes(data, level);
  const codes = new Int32Array(PATH_LENGTH * sessions.length).fill(PATH_END);
  const flags = new Uint8Array(codes.length);
  let count = 0;
  for (const session of sessions) {
    const [start, end, offset] = [stepOffsets[session], stepOffsets[session + 1], PATH_LENGTH * count];
    let step = origin === NO_CODE && !isForward ? end - 1 : start;
    while (origin !== NO_CODE && step < end && items[step] !== origin && routes[items[step]] !== origin)
      step++;
    let length = 0;
    for (; step >= start && step < end && length < PATH_LENGTH; step += isForward ? 1 : -1) {
      if (data.flags[step] & RELOAD) continue;
      codes[offset + length] = length || origin === NO_CODE ? levelCodes[items[step]] : origin;
      flags[offset + length++] = data.flags[step] & (INFERRED | SOFT);
    }
    if (length > (origin === NO_CODE ? 1 : 0)) count++;
  }
  return { count, codes, flags };
}

/** Count the first `columnCount` steps of `paths` into columns of nodes and the links between them, in time order. */
function buildFlowGraph(data, { count, codes, flags }, columnCount, isForward) {
  const columns = Array.from({ length: columnCount }, (_, column) => {
    const counts = createCounts(data);
    for (let path = 0; path < count; path++)
      if (codes[PATH_LENGTH * path + column] !== PATH_END) counts[codes[PATH_LENGTH * path + column]]++;
    const nodeCodes = [
      ...rankCodes(counts)
        .filter((code) => data.names[code])
        .slice(0, MAX_COLUMN_NODES),
      OTHER_STEPS,
      PATH_END,
    ];
    const nodes = nodeCodes.map((code, index) => ({
      name: `${column} ${index}`,
      page: data.names[code],
      label: code === PATH_END ? (isForward ? "left" : "arrived") : (data.names[code] ?? "other pages"),
      isTerminal: code === PATH_END,
      count: 0,
      linkCounts: new Int32Array((MAX_COLUMN_NODES + 2) * LINK_KINDS.length),
    }));
    const indices = createCounts(data).fill(nodes.length - 2);
    nodeCodes.slice(0, -2).forEach((code, index) => (indices[code] = index));
    return { nodes, indices };
  });
  for (let offset = 0; offset < PATH_LENGTH * count; offset += PATH_LENGTH)
    for (let column = 0, previousIndex = 0; column < columnCount; column++) {
      const [code, { nodes, indices }] = [codes[offset + column], columns[column]];
      const index = code === PATH_END ? nodes.length - 1 : indices[code];
      nodes[index].count++;
      const stepFlags = code === PATH_END ? 0 : flags[offset + column - (isForward ? 0 : 1)];
      const kind = stepFlags & INFERRED ? 1 : stepFlags & SOFT ? 2 : 0;
      if (column) nodes[index].linkCounts[previousIndex * LINK_KINDS.length + kind]++;
      if (code === PATH_END) break;
      previousIndex = index;
    }
  const isVisible = (flow) => flow.count >= MIN_FLOW_FRACTION * count;
  const links = columns.slice(1).flatMap(({ nodes }, column) =>
    nodes.flatMap((node) =>
      Array.from(node.linkCounts, (linkCount, key) => {
        const previous = columns[column].nodes[Math.floor(key / LINK_KINDS.length)];
        const [from, to] = isForward ? [previous, node] : [node, previous];
        return {
          from,
          to,
          kind: LINK_KINDS[key % LINK_KINDS.length],
          isTerminal: node.isTerminal,
          count: linkCount,
        };
      }),
    ),
  );
  const visibleColumns = columns.map(({ nodes }) => nodes.filter(isVisible)).filter((nodes) => nodes.length);
  return { columns: isForward ? visibleColumns : visibleColumns.reverse(), links: links.filter(isVisible) };
}

function renderFlowChart(key, data, paths, isForward) {
  const isNarrow = NARROW_SCREEN.matches;
  const { columns, links } = buildFlowGraph(data, paths, isNarrow ? 3 : PATH_LENGTH, isForward);
  const nodes = columns.flatMap((column, depth) => column.map((node) => ({ ...node, depth })));
  const getLinkColor = ({ kind, isTerminal }) =>
    getColor(kind === INFERRED ? "amber" : kind === SOFT ? "success" : isTerminal ? "faint" : "accent");
  const formatLabel = ({ dataIndex }) => {
    const { label, count } = nodes[dataIndex];
    return `${truncateMiddle(label, isNarrow ? 15 : 28)}${isNarrow ? "\n" : "  "}${formatPercent(count, paths.count)}`;
  };
  const series = {
    type: "sankey",
    left: 0,
    right: isNarrow ? 100 : 250,
    top: 12,
    bottom: 14,
    nodeWidth: 8,
    nodeGap: isNarrow ? 24 : 14,
    layoutIterations: 0,
    draggable: false,
    emphasis: { focus: "adjacency" },
    label: {
      formatter: formatLabel,
      color: getColor("text"),
      fontSize: isNarrow ? 10 : 12,
      lineHeight: 12,
      textBorderColor: getColor("card"),
      textBorderWidth: 3,
    },
    data: nodes.map(({ name, depth, count, page, isTerminal }) => ({
      name,
      depth,
      page,
      value: count,
      itemStyle: { color: getColor(isTerminal ? "faint" : page ? "accent" : "accent-soft"), borderRadius: 2 },
    })),
    links: links.map((link) => ({
      source: link.from.name,
      target: link.to.name,
      value: link.count,
      lineStyle: { color: getLinkColor(link), opacity: link.kind === INFERRED ? 0.5 : 0.2 },
    })),
  };
  function getTooltipLines({ dataType, dataIndex }) {
    const { from, to, label, count, kind } = (dataType === "edge" ? links : nodes)[dataIndex];
    const summary = `${formatScaled(data, count)} sessions, ${formatPercent(count, paths.count)}`;
    return [
      label ?? `${from.label} → ${to.label}`,
      summary,
      kind > 0 && "The log has no request for the page",
    ];
  }
  const heightPx = Math.min(520, 120 + 55 * Math.max(...columns.map((column) => column.length)));
  const selectPage = ({ page }) => page && pushParameters({ page });
  return renderChart(
    key,
    "Flow diagram. The commonest paths are listed below.",
    heightPx,
    { series: [series], getTooltipLines },
    selectPage,
  );
}

/** Return the `count` and one `offset` of each distinct prefix of two or three steps in `paths`, by a numeric key. */
function countPrefixes(data, { count, codes, flags }) {
  const [prefixes, base] = [new Map(), 2 * data.names.length + 2];
  for (let offset = 0; offset < PATH_LENGTH * count; offset += PATH_LENGTH) {
    if (codes[offset + 1] === PATH_END) continue;
    let key = 0;
    for (let step = offset; step < offset + 3; step++)
      key = key * base + (codes[step] === PATH_END ? 0 : 2 * (codes[step] + 1) + (flags[step] & INFERRED));
    const prefix = prefixes.get(key);
    if (prefix) prefix.count++;
    else prefixes.set(key, { key, offset, count: 1 });
  }
  return prefixes;
}

function renderFrequentPaths({ data }, paths, referencePaths, isForward) {
  const referencePrefixes = referencePaths && countPrefixes(data, referencePaths);
  const rows = [...countPrefixes(data, paths).values()]
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_LISTED_PATHS)
    .map(({ key, offset, count }) => {
      const steps = [0, 1, 2]
        .map((index) => ({
          code: paths.codes[offset + index],
          flags: paths.flags[offset + index] & INFERRED,
        }))
        .filter(({ code }) => code !== PATH_END);
      const comparison =
        referencePaths &&
        renderVersus(formatPercent(referencePrefixes.get(key)?.count ?? 0, referencePaths.count));
      const text = [`${formatScaled(data, count)} · ${formatPercent(count, paths.count)}`, comparison];
      return { name: renderPath(data, isForward ? steps : steps.reverse()), text, count };
    });
  return (
    rows.length > 0 &&
    renderCard("Commonest paths", "Of up to three steps, among the same sessions.", renderRanking(rows))
  );
}
