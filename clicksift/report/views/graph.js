// The Site graph view: the most viewed pages in a circular layout, with the transitions between them
// and the page pairs whose use contradicts the links. Pages are sorted by path, so that a directory
// stays together and the layout is stable across refreshes.

const [MAX_DRAWN_PAIRS, MAX_DRAWN_TRANSITIONS] = [4, 200];
const NO_SITE_MAP_HINT =
  " A log cannot show a link that nobody follows: `clicksift crawl` makes a site map, and `--site-map` finds those.";

VIEWS.graph = {
  title: "Site graph",
  render(scope) {
    const { site } = scope;
    const graph = renderSiteGraph(scope);
    const renderPairsCard = (title, description, pairs, emptyMessage) =>
      renderCard(
        title,
        description,
        pairs.length
          ? h(
              "ul.findings",
              pairs.map(({ text }) => h("li", h("p", renderSentence(text, site)))),
            )
          : renderEmptyState(emptyMessage),
      );
    return h(
      "div.split",
      renderCard(
        "Site graph",
        "The busiest pages, and how visitors move between them. Choose a page to see its paths.",
        h("div.controls", renderLevelToggle(scope)),
        graph ?? renderEmptyState("No selected session moves from one page to another."),
        graph &&
          renderLegend({
            logged: "Moves",
            unlinked: "Used together, not linked",
            unused: "Linked, not used together",
          }),
      ),
      h(
        "div.stack",
        renderPairsCard(
          "Used together, not linked",
          "A link might help.",
          site.unlinked,
          "No such pair stands out.",
        ),
        renderPairsCard(
          "Linked, not used together",
          "The link may be hard to see, or not wanted.",
          site.unused,
          ["No such pair stands out.", !site.mapped && renderSentence(NO_SITE_MAP_HINT)],
        ),
        renderUnfilteredNote(scope, "These pairs"),
      ),
    );
  },
};

/** Return the transitions of `selection` between the named `pages` of `level`, the most frequent first. */
function countTransitions({ data, sessions }, level, pages) {
  const [{ items, flags, stepOffsets }, codes] = [data, getLevelCodes(data, level)];
  const indices = createCounts(data).fill(-1);
  pages.forEach((page, index) => (indices[getCode(data, page)] = index));
  const counts = new Int32Array(pages.length ** 2);
  for (const session of sessions)
    for (let step = stepOffsets[session], previous = -1; step < stepOffsets[session + 1]; step++) {
      if (flags[step] & ACTION) continue;
      const index = indices[codes[items[step]]];
      if (previous >= 0 && index >= 0 && index !== previous) counts[previous * pages.length + index]++;
      previous = index;
    }
  return rankCodes(counts)
    .slice(0, MAX_DRAWN_TRANSITIONS)
    .map((key) => ({
      pages: [pages[Math.floor(key / pages.length)], pages[key % pages.length]],
      count: counts[key],
    }));
}

/** Render the graph of the selected sessions, or return null if they have no transition. */
function renderSiteGraph(scope) {
  const [{ site, data, current }, level] = [scope, getLevel(scope)];
  const { views } = countUsage(current, level);
  const isAtLevel = (page) =>
    getLevelCodes(data, level)[getCode(data, page)] === getCode(data, page) && views[getCode(data, page)];
  const isNarrow = NARROW_SCREEN.matches;
  const surprisingPairs = [
    ["amber", site.unlinked],
    ["alarm", site.unused],
  ].flatMap(([colorName, pairs]) =>
    pairs
      .filter(({ pages }) => pages.every(isAtLevel))
      .slice(0, MAX_DRAWN_PAIRS)
      .map(({ pages, title }) => ({ pages, title, colorName })),
  );
  const viewCounts = new Map(
    rankCodes(views)
      .filter((code) => data.names[code])
      .slice(0, 50)
      .map((code) => [data.names[code], views[code]]),
  );
  const [maxViews] = viewCounts.values();
  const pages = [...new Set([...surprisingPairs.flatMap((pair) => pair.pages), ...viewCounts.keys()])]
    .slice(0, isNarrow ? 22 : 36)
    .sort();
  const transitions = countTransitions(current, level, pages);
  if (!transitions.length) return null;
  const edges = [...transitions, ...surprisingPairs];
  const getWeight = (count) => Math.sqrt(count / transitions[0].count);
  const margin = isNarrow ? 92 : 160;
  const series = {
    type: "graph",
    layout: "circular",
    circular: { rotateLabel: true },
    left: margin,
    right: margin,
    top: margin,
    bottom: margin,
    emphasis: { focus: "adjacency" },
    label: {
      show: true,
      color: getColor("text"),
      fontSize: isNarrow ? 10 : 11.5,
      formatter: ({ dataIndex }) => truncateMiddle(pages[dataIndex], isNarrow ? 14 : 22),
    },
    data: pages.map((page, index) => ({
      name: `page ${index}`,
      page,
      symbolSize: 5 + (isNarrow ? 9 : 17) * Math.sqrt((viewCounts.get(page) ?? 0) / maxViews),
      itemStyle: { color: getColor("accent") },
    })),
    links: edges.map(({ pages: [source, target], count, colorName }) => ({
      source: pages.indexOf(source),
      target: pages.indexOf(target),
      lineStyle: colorName
        ? {
            color: getColor(colorName),
            width: 2.5,
            opacity: 1,
            curveness: 0.25,
            type: colorName === "amber" ? [7, 4] : [2, 4],
          }
        : {
            color: getColor("accent"),
            width: 0.5 + 6 * getWeight(count),
            opacity: 0.06 + 0.5 * getWeight(count),
            curveness: 0.3,
          },
    })),
  };
  function getTooltipLines({ dataType, dataIndex }) {
    const page = pages[dataIndex];
    if (dataType !== "edge")
      return [page, viewCounts.has(page) && `${formatScaled(data, viewCounts.get(page))} views`];
    const { pages: endpoints, count, title } = edges[dataIndex];
    return [endpoints.join(title ? " + " : " → "), title ?? `${formatScaled(data, count)} moves`];
  }
  const openPaths = ({ page }) => {
    if (page) navigateTo(buildFragment({ view: "paths", page, level }));
  };
  return renderChart(
    "graph",
    "Site graph. Its surprising pairs are also listed as text.",
    isNarrow ? 340 : 640,
    { series: [series], getTooltipLines },
    openPaths,
  );
}
