// The Segments view: the sessions by each dimension. A click on a value filters every view by it.

const SEGMENT_ROW_COUNT = 8;
const MOBILE_DEVICES = ["iPhone", "Android"];

VIEWS.segments = {
  title: "Segments",
  render: (scope) =>
    h(
      "div.halves",
      Object.keys(DIMENSION_TITLES).map((dimension) =>
        renderSegmentCard(scope, dimension, SEGMENT_ROW_COUNT),
      ),
    ),
};

/** Render the commonest values of `dimension`, initially `rowCount` of them. */
function renderSegmentCard(scope, dimension, rowCount) {
  const { site, data, current, reference } = scope;
  const title = DIMENSION_TITLES[dimension];
  if (!site.has_referrers && ["channel", "source"].includes(dimension))
    return renderCard(title, null, renderEmptyState("Unknown: the log has no referrers."));
  const [counts, referenceCounts] = [current, reference].map(
    (selection) => selection && countSegments(selection, dimension),
  );
  const codes = rankCodes(counts).filter(Boolean);
  const visibleCount = Number(getParameter(`${dimension}_rows`)) || rowCount;
  const total = current.sessions.length;
  const rows = codes
    .slice(0, visibleCount)
    .map((code) => ({
      name: renderSegmentValue(data, dimension, code),
      count: counts[code],
      text: [
        renderCount(scope, counts[code], referenceCounts?.[code]),
        !reference && ` · ${formatPercent(counts[code], total)}`,
      ],
    }));
  const hasMobile = dimension === "device" && MOBILE_DEVICES.some((name) => counts[getCode(data, name)]);
  return renderCard(
    title,
    null,
    rows.length
      ? renderRanking(rows, total)
      : renderEmptyState(`No selected session has a ${title.toLowerCase()}.`),
    h(
      "p.links",
      renderShowMore(`${dimension}_rows`, visibleCount, codes.length),
      hasMobile && h("a.view-link", { href: changeFragment({ device: MOBILE_DEVICES }) }, "Only mobile →"),
    ),
  );
}
