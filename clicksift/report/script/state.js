// The UI state is stored as parameters in the URL fragment, so Back, a reload and a copied link preserve it.

/** Each view by name: its `title`, its `render(scope)`, and `isOverall` if it renders without sessions. */
const VIEWS = {};
const NARROW_SCREEN = matchMedia("(max-width: 720px)");
const DIMENSION_TITLES = {
  channel: "Channel",
  source: "Source",
  campaign: "Campaign",
  device: "Device",
  browser: "Browser",
  browser_version: "Browser version",
  entry: "Entry",
};
const SELECTION_PARAMETERS = ["since", "until", ...Object.keys(DIMENSION_TITLES)];
/** The parameters that a link to another view keeps. */
const SHARED_PARAMETERS = ["site", "compare", ...SELECTION_PARAMETERS];

const readParameters = () => new URLSearchParams(location.hash.slice(1));
const getParameter = (name, defaultValue = "") => readParameters().get(name) ?? defaultValue;
const getParameterValues = (name) => readParameters().getAll(name);

/** Return the parameter `name` if it is a key of `options`, else `defaultKey`. */
function getOptionParameter(name, options, defaultKey = Object.keys(options)[0]) {
  return Object.hasOwn(options, getParameter(name)) ? getParameter(name) : defaultKey;
}

/** Return the fragment of `parameters` with `changes`. An array repeats a parameter, and null deletes it. */
function changeFragment(changes, parameters = readParameters()) {
  for (const [name, value] of Object.entries(changes)) {
    parameters.delete(name);
    for (const item of [value ?? []].flat()) parameters.append(name, item);
  }
  return `#${parameters}`;
}

/** Return a fragment that holds `parameters`, and the current site, filters and comparison. */
function buildFragment(parameters) {
  const shared = [...readParameters()].filter(([name]) => SHARED_PARAMETERS.includes(name));
  return changeFragment(parameters, new URLSearchParams(shared));
}

/** Apply `changes` to the current history entry, and render again. */
function setParameters(changes) {
  history.replaceState(history.state, "", changeFragment(changes));
  renderApp();
}

/** Apply `changes` as a new history entry, which Back undoes. */
const pushParameters = (changes) => navigateTo(changeFragment(changes));

function navigateTo(fragment) {
  const getLocation = () => ["site", "view", "open", "incident"].map((name) => getParameter(name));
  const previous = getLocation();
  saveScrollPosition();
  if (fragment !== location.hash) history.pushState(null, "", fragment);
  renderApp();
  if (getLocation().some((value, index) => value !== previous[index])) restoreScrollPosition();
}

const saveScrollPosition = () => history.replaceState({ scrollY }, "");

/** Scroll to the saved position of this history entry, else to the linked element, else to the top. */
function restoreScrollPosition() {
  const target = document.querySelector(".linked");
  if (target && !history.state) target.scrollIntoView();
  else scrollTo(0, history.state?.scrollY ?? 0);
}

/** Return the item `name` of local storage, after setting it to `value` if that is given. */
function accessStoredItem(name, value) {
  try {
    if (value) localStorage.setItem(`clicksift.${name}`, value);
    return localStorage.getItem(`clicksift.${name}`);
  } catch {
    return value; // The browser's settings forbid storage.
  }
}
