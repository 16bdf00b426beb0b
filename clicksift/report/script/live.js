// The polling loop of a live page, and the display of its connection and of the pipeline's progress.

const IS_LIVE = document.documentElement.dataset.mode === "live";
const [POLL_INTERVAL_MS, STALL_TIMEOUT_MS, REQUEST_TIMEOUT_MS] = [1500, 10_000, 120_000];

const connection = { isPaused: false, problem: null, updateTime: Date.now(), request: null, timer: null };

/** Fetch the report unless the page is paused or hidden, render it if it changed, and schedule the next poll. */
async function pollReport() {
  clearTimeout(connection.timer);
  connection.request?.abort();
  const request = (connection.request = new AbortController());
  if (!connection.isPaused && !document.hidden) {
    const stallTimer = setTimeout(
      () => setConnectionProblem({ label: "No response", reason: "The server is not answering." }),
      STALL_TIMEOUT_MS,
    );
    const problem = await fetchReport(
      AbortSignal.any([request.signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]),
    );
    clearTimeout(stallTimer);
    if (request.signal.aborted) return;
    setConnectionProblem(problem);
  }
  connection.timer = setTimeout(pollReport, POLL_INTERVAL_MS);
}

/** Replace `report` by the server's. Return null, or the `label` and `reason` of the failure. */
async function fetchReport(signal) {
  try {
    const response = await fetch("api/v1/report", { signal });
    const text = await response.text();
    if (!response.ok) {
      const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain");
      return {
        label: "Unavailable",
        reason: isPlainText ? `${text.trim()}.` : `The server answers ${response.status}.`,
      };
    }
    const newReport = text === reportJson ? report : await decodeReport(text);
    if (!signal.aborted) [report, reportJson, connection.updateTime] = [newReport, text, Date.now()];
    return null;
  } catch {
    return { label: "Offline", reason: "The server cannot be reached." };
  }
}

function setConnectionProblem(problem) {
  connection.problem = problem;
  // Rendering is a microtask, so that an exception in it does not stop the polling.
  queueMicrotask(renderApp);
}

/** Render the state of the connection as a button, which pauses, resumes or retries. */
function renderConnectionButton() {
  const { problem, isPaused, updateTime } = connection;
  function onclick() {
    connection.isPaused = !problem && !isPaused;
    pollReport();
    renderApp();
  }
  const label = problem?.label ?? (isPaused ? "Paused" : "Live");
  const title = problem ? "Try again now" : "Pause or resume updates";
  return [
    h("span.metadata.update-time", `Updated ${new Date(updateTime).toISOString().slice(11, 19)} UTC`),
    h("button.pill.connection", { class: problem ? "offline" : label.toLowerCase(), title, onclick }, label),
  ];
}

/** Return the sentences on a lost connection, or on a backlog that the pipeline is reading. */
function describeLiveProblems({ input, sites }) {
  const latest = sites
    .map((site) => site.end ?? "")
    .sort()
    .at(-1);
  const backlog = `Reading a backlog of ${formatNumber(Math.ceil(input.backlog_bytes / 1e6))} MB`;
  return [
    connection.problem && `${connection.problem.reason} This page shows the last update, and keeps trying.`,
    input.backlog_bytes > 0 &&
      `${backlog}${latest ? `; the results have reached ${formatDateTime(latest)} UTC` : ""}.`,
  ].filter(Boolean);
}
