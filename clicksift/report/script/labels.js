// Renders pages, segment values, counts and sessions, as links where they lead somewhere.

const LEVEL_LABELS = { route: "Routes", page: "Pages" };

/** Render `text` with each path or action as a link into `site`, and each backquoted span as code. */
function renderSentence(text, site) {
  const parts = text.split(/(`[^`]+`|(?<=^|[\s“(])(?:(?:POST|PUT|PATCH|DELETE) )?\/[^\s”]*)/);
  return parts.map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", part.slice(1, -1));
    // Trailing punctuation belongs to the sentence, unless a page's name ends in it.
    let name = part;
    while (/[.,;:)]$/.test(name) && !site?.data.codes.has(name)) name = name.slice(0, -1);
    return [renderPageLink(name, site), part.slice(name.length)];
  });
}

/** Render `page` as a link to its Paths view, or as a label if it is no step in the sessions of `site`. */
function renderPageLink(page, site) {
  if (!site?.data.isStep[getCode(site.data, page)]) return h("span.page", page);
  return h("a.page", { href: buildFragment({ view: "paths", page }), title: "Paths from here" }, page);
}

function renderItemLink({ site, data }, code) {
  const title = "Fewer than three visitors saw each, or the report has no room for its name";
  return data.names[code]
    ? renderPageLink(data.names[code], site)
    : h("span.unnamed", { title }, getItemLabel(data, code));
}

/** Render `label` as a link that filters every view by the `values` of `dimension`. */
function renderFilterLink(dimension, values, label = values) {
  const title = `Filter by ${DIMENSION_TITLES[dimension].toLowerCase()}`;
  return h("a.filter-link", { href: changeFragment({ [dimension]: values }), title }, label);
}

function renderSegmentValue({ names }, dimension, code) {
  if (names[code]) return renderFilterLink(dimension, names[code]);
  return h("span.unnamed", code ? `rarely seen ${dimension === "entry" ? "pages" : "values"}` : "none");
}

/** Format a `count` of rows of `data` as a count of all sessions. An estimate is marked with "≈". */
const formatScaled = ({ weight }, count) =>
  `${weight > 1 && count ? "≈" : ""}${formatNumber(Math.round(count * weight))}`;

const renderVersus = (text) => h("small.versus", `vs ${text}`);

/** Render `count`, and in a comparison `referenceCount`: as a count for a period, else as a share of `totalName`. */
function renderCount(
  { data, current, reference, isPeriodComparison },
  count,
  referenceCount,
  totalName = "sessions",
) {
  const formatShare = (value, selection) => formatPercent(value ?? 0, countTotals(selection)[totalName]);
  const comparison =
    reference &&
    (isPeriodComparison
      ? renderVersus(formatScaled(data, referenceCount ?? 0))
      : h("small.versus", `${formatShare(count, current)} vs ${formatShare(referenceCount, reference)}`));
  return [h("span.value", formatScaled(data, count)), comparison];
}

/** Return the level that the URL selects, by default the one that leads on the site. */
const getLevel = ({ site }) => getOptionParameter("level", LEVEL_LABELS, site.level);

/** Render the choice between routes and pages, if the site has a route with several pages. */
function renderLevelToggle(scope) {
  const onSelect = (level) => pushParameters({ level, route: null, rows: null });
  return (
    scope.data.isTemplate.includes(1) && renderToggleGroup("Level", LEVEL_LABELS, getLevel(scope), onSelect)
  );
}

/** Render `steps`, each a `code` and its `flags`, joined by arrows. Those named in `highlighted` stand out. */
function renderPath(data, steps, highlighted = []) {
  const renderStep = ({ code, flags }) => {
    const isHighlighted = [code, data.routes[code]].some((each) => highlighted.includes(data.names[each]));
    const classes = [flags & INFERRED && "inferred", flags & SOFT && "soft", isHighlighted && "highlighted"];
    const title =
      flags & INFERRED
        ? "Inferred: shown from the browser's cache"
        : flags & SOFT
          ? "Soft navigation: shown without a request for the page"
          : null;
    const props = { class: classes.filter(Boolean).join(" "), title };
    return h("span.page", props, flags & INFERRED ? "↩ " : "", getItemLabel(data, code));
  };
  return insertSeparators(steps.map(renderStep), h("span.separator", " → "));
}

/** Render the first steps of `session` under its start time and segment, followed by `extra`. */
function renderExampleSession(data, session, highlighted, extra) {
  const [steps, maxLength] = [getSteps(data, session), 25];
  const values = ["device", "source"].map((name) => [
    " · ",
    renderSegmentValue(data, name, data.columns[name][session]),
  ]);
  return h(
    "li",
    h("p.metadata", formatDateTime(data.starts[session]), values),
    h("p", renderPath(data, steps.slice(0, maxLength), highlighted), steps.length > maxLength && " …"),
    extra,
  );
}

/** Render a remark on results that the filters do not change, if there are filters. */
const renderUnfilteredNote = ({ isFiltered }, subject) =>
  isFiltered && renderFootnote(`${subject} cover all sessions: the filters do not apply to them.`);
