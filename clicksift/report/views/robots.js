// The Robots view: what each robot fetched and when, beside the visits that its product referred.

VIEWS.robots = {
  title: "Robots",
  isOverall: true,
  render(scope) {
    const { report } = scope;
    const rows = report.robots.map((robot) => ({
      ...robot,
      timeline: report.robotTimelines.get(robot.name),
    }));
    const renderRobotCard = (title, description, prefix, listed, emptyMessage) =>
      renderCard(
        title,
        description,
        listed.length ? renderRobotTable(scope, listed, prefix) : renderEmptyState(emptyMessage),
      );
    const sites = report.sites.length > 1 ? " Requests cover all sites." : "";
    const range = scope.hasRange
      ? " The range applies to requests, by whole hours or days, and to referred visits."
      : "";
    return h(
      "div.stack",
      renderRobotCard(
        "AI crawlers",
        `They fetch pages to train a model or to answer a question. Open one to see what it took.${sites}${range}`,
        "ai_",
        rows.filter(({ is_ai }) => is_ai),
        "No line has the user agent of a known AI crawler.",
      ),
      renderRobotCard(
        "Other robots",
        "By the name that they declare, which anyone can forge, or by what gave them away.",
        "",
        rows.filter(({ is_ai }) => !is_ai),
        "No other line was set aside as a robot's.",
      ),
    );
  },
};

/** Return the `stepMs` and the `points` of the finest series of `timeline` that reaches back to `since`. */
function selectRobotSeries([hourly, daily], since) {
  const isComplete =
    sumValues(hourly.map(([, count]) => count)) === sumValues(daily.map(([, count]) => count));
  const [stepMs, points] = isComplete || 1000 * hourly[0][0] <= since ? [HOUR_MS, hourly] : [DAY_MS, daily];
  return { stepMs, points: points.map(([time, count]) => [1000 * time, count]) };
}

/** Return the lines of `robot` in the range of `selection`, or null if it has no timeline. */
function countRobotLines({ timeline }, selection) {
  if (!timeline) return null;
  const { stepMs, points } = selectRobotSeries(timeline, selection.since);
  const isInRange = ([time]) => time + stepMs / 2 >= selection.since && time + stepMs / 2 < selection.until;
  return sumValues(points.filter(isInRange).map(([, count]) => count));
}

function renderRobotTable(scope, rows, prefix) {
  const { site, data, current, reference, hasRange } = scope;
  const countLines = (robot) => (hasRange ? countRobotLines(robot, current) : robot.lines);
  const countReferrals = ({ source }, selection) =>
    source && site?.has_referrers && selection
      ? (countSegments(selection, "source")[getCode(data, source)] ?? 0)
      : null;
  const formatOptional = (count) => (count == null ? "–" : formatNumber(count));
  const renderLines = (robot) => [
    formatOptional(countLines(robot)),
    scope.isPeriodComparison && renderVersus(formatOptional(countRobotLines(robot, reference))),
  ];
  function renderReferrals(robot) {
    const count = countReferrals(robot, current);
    if (count === null) return "–";
    const source = count ? renderFilterLink("source", robot.source) : robot.source;
    return [h("small", source, " "), renderCount(scope, count, countReferrals(robot, reference))];
  }
  const columns = [
    {
      title: "Robot",
      renderCell: ({ name, routes }) => (routes ? renderDisclosure(name, name) : h("span.plain-row", name)),
    },
    {
      title: "Most fetched route",
      isText: true,
      renderCell: ({ routes }) => (routes?.length ? renderRobotTarget(routes[0][0], site) : "–"),
    },
    { title: "Requests", getSortKey: countLines, renderCell: renderLines },
    {
      title: "Last seen",
      getSortKey: ({ last_seen }) => Date.parse(last_seen) || null,
      renderCell: ({ last_seen }) => (last_seen ? formatDateTime(last_seen) : "–"),
    },
    {
      title: "Visits referred",
      description: "Sessions whose source is the product that the robot serves",
      getSortKey: (robot) => countReferrals(robot, current),
      renderCell: renderReferrals,
    },
  ];
  const renderDetail = (robot) => robot.routes && renderRobotDetail(scope, robot);
  return renderTable(columns, rows, {
    prefix,
    rowCount: 12,
    defaultSortTitle: "Requests",
    getRowId: ({ name }) => name,
    renderDetail,
  });
}

const renderRobotTarget = (name, site) =>
  name.startsWith("/") ? renderPageLink(name, site) : h("span.unnamed", name);

function renderRobotDetail({ site, current, hasRange }, robot) {
  const daily = robot.timeline[1];
  const range = hasRange ? current : { since: 1000 * daily[0][0], until: Date.parse(robot.last_seen) + 1 };
  const series = selectRobotSeries(robot.timeline, range.since);
  const stepMs = Math.max(series.stepMs, 1000 * listTimeSteps(range, 400)[0]);
  const [origin, barCount] = getBarRange(range, stepMs);
  const counts = new Float64Array(barCount);
  for (const [time, count] of series.points) counts[Math.floor((time - origin) / stepMs)] += count;
  const describeBar = (index) => [formatCount(counts[index], "request")];
  const renderTargets = (title, targets) => {
    const rows = targets.map(([name, count]) => ({
      name: renderRobotTarget(name, site),
      count,
      className: "robots",
    }));
    return h(
      "div",
      h("h3", title),
      rows.length ? renderRanking(rows) : renderEmptyState("None that people also see."),
    );
  };
  const figures = {
    Pages: robot.page_requests,
    "Other files": robot.files,
    "robots.txt": robot.robots_txt,
    Failed: robot.failed,
  };
  return [
    renderBarChart({
      label: `Requests of ${robot.name}`,
      origin,
      stepMs,
      counts,
      describeBar,
      heightPx: 150,
      colorName: "amber",
    }),
    h(
      "dl.figures.row",
      Object.entries(figures).map(([label, count]) => renderFigure(formatNumber(count), label)),
    ),
    h("div.halves", renderTargets("Routes", robot.routes), renderTargets("Pages", robot.pages)),
    renderFootnote("These counts cover the whole log. A directory with “…” stands for its other pages."),
  ];
}
