// Components that several views share.

function renderCard(title, description, ...body) {
  return h("section.card", h("h2", title), description && h("p.description", description), body);
}

const renderEmptyState = (...message) => h("p.empty-state", message);
const renderFootnote = (...text) => h("p.footnote", text);
const renderViewLink = (parameters, label) =>
  h("a.view-link", { href: buildFragment(parameters) }, `${label} →`);
const renderFigure = (value, label) => h("div.figure", h("dt", label), h("dd", value));
const renderLegend = (labelsByClass) =>
  h(
    "p.legend",
    Object.entries(labelsByClass).map(([className, label]) => h("span", h(`i.${className}`), label)),
  );

/** Render a button for each entry of `labelsByValue`, with `selectedValue` pressed. A click calls `onSelect(value)`. */
function renderToggleGroup(label, labelsByValue, selectedValue, onSelect) {
  const renderButton = ([value, text]) =>
    h("button", { "aria-pressed": value === selectedValue, onclick: () => onSelect(value) }, text);
  return h(
    "div.toggle-group",
    { role: "group", "aria-label": label },
    Object.entries(labelsByValue).map(renderButton),
  );
}

/** Render a search input that is bound to the `filter` parameter. */
function renderFilterInput(label) {
  const oninput = (event) => setParameters({ filter: event.target.value, rows: null, open: null });
  const value = getParameter("filter");
  return h("input", {
    type: "search",
    placeholder: `${label}, or "/exact"`,
    "aria-label": label,
    value,
    oninput,
  });
}

/**
 * Return a test of whether some pages match every word of the `filter` parameter. A word matches part of a
 * page in any case, and a word in double quotes matches a whole page.
 */
function buildTextFilter() {
  const tests = (getParameter("filter").match(/"[^"]+"|[^\s"]+/g) ?? []).map((word) =>
    word.startsWith('"')
      ? (page) => page === word.slice(1, -1)
      : (page) => page.toLowerCase().includes(word.toLowerCase()),
  );
  return (pages) => tests.every((test) => pages.some(test));
}

const renderOption = ([value, label]) => h("option", { value }, label);

/** Render a select with `value` chosen among `options`. A choice calls `onSelect(value)`. */
function renderSelect(label, value, onSelect, ...options) {
  return h(
    "select",
    { "aria-label": label, value, onchange: ({ target }) => onSelect(target.value) },
    options,
  );
}

/** Render a button that raises the parameter `name` above `visibleCount`, if `totalCount` exceeds that. */
function renderShowMore(name, visibleCount, totalCount, beforeShow) {
  function onclick({ target }) {
    const card = target.closest(".card, .stack");
    beforeShow?.();
    setParameters({ [name]: 5 * visibleCount });
    if (document.activeElement !== document.body) return;
    card.tabIndex = -1;
    card.focus({ preventScroll: true });
  }
  const label = `Show more (${formatNumber(totalCount - visibleCount)} left)`;
  return totalCount > visibleCount && h("button.text-button", { onclick }, label);
}

function renderBar(fraction, className = "") {
  const width = `${100 * Math.min(fraction || 0, 1)}%`;
  return h("span.bar", h("span", { class: className, style: { width } }));
}

/** Render `rows` as a list of `name`, `text` (by default `count`), and a bar for `count / total` and for any `referenceCount`. */
function renderRanking(rows, total = rows[0]?.count) {
  const renderRow = ({ name, count, referenceCount, text, className }) =>
    h(
      "li",
      h("span.name", name),
      h("span.count", text ?? formatNumber(count)),
      renderBar(count / total, className),
      referenceCount !== undefined && renderBar(referenceCount / total, "others"),
    );
  return h("ol.ranking", rows.map(renderRow));
}
