// The application shell around the views.

const DARK_SCHEME = matchMedia("(prefers-color-scheme: dark)");

let reportJson = document.getElementById("data").textContent;
let report = await decodeReport(reportJson);
let chosenTheme = accessStoredItem("theme");
/** The site that is shown if the URL names none. It stays, although the order of the sites may change. */
let defaultSiteName = null;
let mainCache = { key: null };

/** Render the site and view that the URL fragment selects from `report`. */
function renderApp() {
  const theme = chosenTheme ?? (DARK_SCHEME.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  const findSite = (name) => report.sites.find((candidate) => candidate.site === name);
  const site = findSite(getParameter("site")) ?? findSite(defaultSiteName) ?? report.sites[0];
  if (!findSite(defaultSiteName)) defaultSiteName = site?.site;
  const view = getOptionParameter("view", VIEWS);
  const firingCount = sumValues(report.sites.map(countFiringIncidents));
  document.title = `${firingCount ? `(${firingCount}) ` : ""}${site ? `${site.site} · ` : ""}Clicksift`;
  // A poll that brings no change renders only the header and the notes.
  const key = `${location.hash} ${theme} ${NARROW_SCREEN.matches}`;
  const isChanged = mainCache.key !== key || mainCache.report !== report;
  if (isChanged) mainCache = { key, report, content: renderView(view, buildScope(report, site)) };
  preserveRowFocus(() =>
    patchChildren(document.getElementById("app"), [
      h("header", h("div.column", renderMasthead(site, theme), renderTabs(view, site))),
      h("main.column", { key: `${view} ${site?.site}` }, renderNotes(site, view), mainCache.content),
    ]),
  );
  if (isChanged) drawCharts();
}

function renderView(view, scope) {
  const { render, isOverall } = VIEWS[view];
  if (!scope.data) return isOverall ? render(scope) : renderNoSessions();
  return [view !== "lines" && renderFilterBar(scope), render(scope)];
}

function renderMasthead(site, theme) {
  const options = report.sites.map((candidate) => {
    const count = countFiringIncidents(candidate);
    return renderOption([candidate.site, `${candidate.site}${count ? ` (${count} firing)` : ""}`]);
  });
  const selectSite = (name) =>
    navigateTo(`#${new URLSearchParams({ site: name, view: getOptionParameter("view", VIEWS) })}`);
  const toggleTheme = () => {
    chosenTheme = accessStoredItem("theme", theme === "dark" ? "light" : "dark");
    renderApp();
  };
  return h(
    "div.masthead",
    h(
      "span.brand",
      h("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: "M2 3h12M4.5 8h7M7 13h2" })),
      "Clicksift",
    ),
    h(
      "h1",
      options.length > 1
        ? renderSelect("Site", site.site, selectSite, options)
        : (site?.site ?? "No site yet"),
    ),
    h("span.period", site?.start && formatPeriod(site.start, site.end)),
    IS_LIVE && renderConnectionButton(),
    h("button.theme", { "aria-label": "Switch between light and dark", onclick: toggleTheme }, "◐"),
  );
}

function renderTabs(currentView, site) {
  const firingCount = site ? countFiringIncidents(site) : 0;
  const renderTab = ([view, { title }]) =>
    h(
      "a",
      { href: buildFragment({ view }), "aria-current": view === currentView ? "page" : null },
      title,
      view === "incidents" && firingCount > 0 && h("span.badge", { title: "Firing now" }, firingCount),
    );
  return h("nav", { "aria-label": "Views" }, Object.entries(VIEWS).map(renderTab));
}

/** Render the notes above `view`. The warning of `site` affects all results, so every view shows it. */
function renderNotes(site, view) {
  const [, cause, advice] = site?.warning?.match(/^(.*?\.(?= |$))(.*)$/s) ?? [null, site?.warning, ""];
  const notes = ["overview", "lines"].includes(view) ? [...(site?.notes ?? []), ...report.notes] : [];
  const renderOtherSite = (other) =>
    h(
      "p.note.alarm",
      `${other.site} has ${formatCount(countFiringIncidents(other), "firing incident")}. `,
      h("a", { href: `#${new URLSearchParams({ site: other.site, view: "incidents" })}` }, "Show"),
    );
  return h(
    "div.notes",
    (IS_LIVE ? describeLiveProblems(report) : []).map((text) => h("p.note", { role: "status" }, text)),
    report.sites.filter((other) => other !== site && countFiringIncidents(other)).map(renderOtherSite),
    cause &&
      h(
        "p.note.warning",
        { role: "alert" },
        h("b", cause),
        view === "overview"
          ? renderSentence(advice)
          : renderViewLink({ view: "overview" }, "What it means, and how to fix it"),
      ),
    notes.map((text) => h("p.note", { role: "note" }, renderSentence(text))),
  );
}

function renderNoSessions() {
  const reason = report.lines
    ? `${formatCount(report.lines, "line")} read so far, and no session of a person among them.`
    : "No line has been read yet.";
  const hint = IS_LIVE ? " This page fills by itself as people come to the site." : "";
  return renderCard(
    "No sessions yet",
    null,
    renderEmptyState(reason, hint),
    report.lines > 0 && renderViewLink({ view: "lines" }, "Where the lines went"),
  );
}

addEventListener("click", (event) => {
  const fragment = event.target.closest("a")?.getAttribute("href");
  if (!fragment?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigateTo(fragment);
});
addEventListener("popstate", () => {
  renderApp();
  restoreScrollPosition();
});
addEventListener("scrollend", saveScrollPosition);
addEventListener("resize", drawCharts);
for (const query of [DARK_SCHEME, NARROW_SCREEN]) query.addEventListener("change", renderApp);
history.scrollRestoration = "manual";
renderApp();
restoreScrollPosition();
if (IS_LIVE) connection.timer = setTimeout(pollReport, POLL_INTERVAL_MS);
