// The Lines view: the outcome of every log line, robots included. The counts cover all sites.

const OUTCOME_LABELS = {
  page: ["Pages", "what people asked to see"],
  asset: ["Assets", "images, styles and scripts"],
  api: ["API calls", "what pages load by themselves"],
  redirect: ["Redirects", "followed to where they led"],
  error: ["Errors", "answered 4xx or 5xx"],
  robot: ["Robots", "declared, or given away by their behaviour"],
  duplicate: ["Duplicates", "held by two logs"],
  late: ["Late", "too far out of order"],
  ignored: ["Ignored", "blank, headers, or excluded"],
  unparsed: ["Unparsed", "in no known format"],
};

VIEWS.lines = {
  title: "Lines",
  isOverall: true,
  render({ report }) {
    if (!report.lines) return renderNoSessions();
    const addPercentage = (row) => ({
      ...row,
      text: `${formatNumber(row.count)} · ${formatPercent(row.count, report.lines)}`,
    });
    const outcomes = getOutcomeRows(report).map((row) =>
      addPercentage({ ...row, name: [row.name, h("small", ` ${row.description}`)] }),
    );
    const renderUnparsedLine = ({ file, line, reason, shape }) =>
      h("li", h("p.metadata", `${file}:${line} · ${reason}`), h("pre", shape));
    return h(
      "div.stack",
      h(
        "div.halves",
        renderCard(
          `Where ${formatCount(report.lines, "line")} went`,
          `Each line counts once${report.sites.length > 1 ? ", for all sites together" : ""}.`,
          renderRanking(outcomes, report.lines),
        ),
        renderInputCard(report),
      ),
      report.unparsed.length > 0 &&
        renderCard(
          "Lines that could not be read",
          "The first few, with their letters and digits masked.",
          h("ul.examples", report.unparsed.slice(0, 10).map(renderUnparsedLine)),
        ),
    );
  },
};

/** Render the backlog, gaps and lag of followed logs, or for finished logs the busiest robots. */
function renderInputCard({ input, robots }) {
  if (!input.sources.length) {
    const rows = robots.slice(0, 8).map(({ name, lines }) => ({ name, count: lines, className: "robots" }));
    const link = renderViewLink({ view: "robots" }, "What they fetched");
    return (
      rows.length > 0 && renderCard("Robots", "Their lines are in no session.", renderRanking(rows), link)
    );
  }
  const columns = [
    { title: "Log", renderCell: ({ name }) => name },
    { title: "Read up to", renderCell: ({ event_time }) => (event_time ? formatDateTime(event_time) : "–") },
    {
      title: "Lag",
      description: "Its disorder and its delivery interval",
      renderCell: ({ lag_s }) => formatDuration(lag_s),
    },
  ];
  return renderCard(
    "Input",
    "Results wait for the log with the longest lag.",
    h(
      "dl.figures.row",
      renderFigure(`${formatNumber(input.backlog_bytes / 1e6)} MB`, "Backlog"),
      renderFigure(formatNumber(input.gaps), "Gaps"),
    ),
    renderTable(columns, input.sources, { getRowId: ({ name }) => name, rowCount: 8 }),
  );
}

/** Return a ranking row for each of `outcomes` that has lines, in descending order of count. */
function getOutcomeRows({ outcomes }) {
  const buildRow = ([outcome, count]) => {
    const [name, description] = OUTCOME_LABELS[outcome];
    return {
      name,
      description,
      count,
      className: ["page", "robot"].includes(outcome) ? `${outcome}s` : "others",
    };
  };
  return Object.entries(outcomes)
    .map(buildRow)
    .filter(({ count }) => count)
    .sort((a, b) => b.count - a.count);
}
