// A sortable, paginated table whose rows can be opened.

const INITIAL_ROW_COUNT = 20;

/** The open row and the index at which it was first shown, so that a refresh does not move it. */
let pinnedRow = {};
/** The `data-row` of the row that receives the focus after the next render. */
let requestedFocusRow = null;

/**
 * Render `rows` as a table. A column has a `title` and a `renderCell(row)`, and optionally a `description`,
 * a `getSortKey(row, sign)`, `isText` to align it left, and `isWideOnly` to hide it on narrow screens.
 * `renderDetail(row)` is shown below the row whose `getRowId(row)` is the `open` parameter. The names of the
 * table's other parameters begin with `prefix`.
 */
function renderTable(
  columns,
  rows,
  { getRowId, renderDetail, defaultSortTitle = "", prefix = "", rowCount = INITIAL_ROW_COUNT },
) {
  const sortTitle = getParameter(`${prefix}sort`, defaultSortTitle);
  const getSortKey = columns.find((column) => column.title === sortTitle)?.getSortKey;
  const sign = getParameter(`${prefix}order`) === "ascending" ? 1 : -1;
  const sortedRows = getSortKey ? sortRows(rows, getSortKey, sign) : [...rows];
  const visibleCount = Number(getParameter(`${prefix}rows`)) || rowCount;
  const openId = renderDetail && getParameter("open");
  const openIndex = openId ? sortedRows.findIndex((row) => getRowId(row) === openId) : -1;
  if (openIndex >= 0) {
    if (pinnedRow.fragment !== location.hash) pinnedRow = { fragment: location.hash, index: openIndex };
    sortedRows.splice(Math.min(pinnedRow.index, visibleCount - 1), 0, ...sortedRows.splice(openIndex, 1));
  }
  const getColumnClass = (column) => (column.isWideOnly ? "wide-only" : column.isText ? "text" : null);

  function renderHeading(column) {
    const order = column.title === sortTitle ? (sign > 0 ? "ascending" : "descending") : null;
    const nextOrder = order === "descending" ? "ascending" : null;
    const onclick = () =>
      setParameters({ [`${prefix}sort`]: column.title, [`${prefix}order`]: nextOrder, open: null });
    const props = {
      scope: "col",
      class: getColumnClass(column),
      title: column.description,
      "aria-sort": order,
    };
    return h("th", props, column.getSortKey ? h("button", { onclick }, column.title) : column.title);
  }

  function renderRow(row) {
    const detail = openId && getRowId(row) === openId && renderDetail(row);
    const renderCell = (column) =>
      h("td", { class: getColumnClass(column), "data-label": column.title }, column.renderCell(row));
    return h(
      "tbody",
      { class: detail ? "open linked" : null, "data-row": prefix + getRowId(row), tabindex: -1 },
      h("tr", columns.map(renderCell)),
      detail && h("tr.detail", h("td", { colspan: columns.length }, detail)),
    );
  }

  const focusFirstNewRow = () => (requestedFocusRow = prefix + getRowId(sortedRows[visibleCount]));
  return h(
    "div",
    h(
      "div.scroll-container",
      h(
        "table",
        h("thead", h("tr", columns.map(renderHeading))),
        sortedRows.slice(0, visibleCount).map(renderRow),
      ),
    ),
    renderShowMore(`${prefix}rows`, visibleCount, rows.length, focusFirstNewRow),
  );
}

/** Return `rows` sorted by `getSortKey` in the direction of `sign`. A null key sorts last in both directions. */
function sortRows(rows, getSortKey, sign) {
  const keys = Float64Array.from(rows, (row) => sign * (getSortKey(row, sign) ?? sign * Number.MAX_VALUE));
  return [...rows.keys()].sort((a, b) => keys[a] - keys[b]).map((index) => rows[index]);
}

/**
 * Return a column for the rate of the `[successes, trials]` of `getCounts(row)`. It sorts by the rate's
 * confidence bound, so that a row with few trials leads in neither direction.
 */
function buildRateColumn(title, description, getCounts, getReferenceCounts) {
  return {
    title,
    description,
    getSortKey: (row, sign) =>
      getCounts(row)[1] ? computeWilsonInterval(...getCounts(row))[sign > 0 ? 1 : 0] : null,
    renderCell: (row) => [
      formatPercent(...getCounts(row)),
      getReferenceCounts && renderVersus(formatPercent(...getReferenceCounts(row))),
    ],
  };
}

/** Render the button that opens or closes the row `rowId`. */
function renderDisclosure(rowId, ...label) {
  const isExpanded = getParameter("open") === rowId;
  const onclick = () => setParameters({ open: isExpanded ? null : rowId });
  return h("button.disclosure", { "aria-expanded": isExpanded, onclick }, h("span", label));
}

/** Run `update`, and keep the focus on the same control of the same row although the rows may move. */
function preserveRowFocus(update) {
  const listControls = (row) => [row, ...row.querySelectorAll("a, button")];
  const row = document.activeElement?.closest("[data-row]");
  const rowId = requestedFocusRow ?? row?.dataset.row;
  const index = requestedFocusRow === null && row ? listControls(row).indexOf(document.activeElement) : 0;
  requestedFocusRow = null;
  update();
  const newRow = rowId !== undefined && document.querySelector(`[data-row="${CSS.escape(rowId)}"]`);
  if (newRow) listControls(newRow)[index]?.focus({ preventScroll: true });
}
