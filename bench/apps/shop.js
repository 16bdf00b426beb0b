// The shop that all three applications implement. nginx serves its images and its API.

const MATERIALS = ["oak", "pine", "steel", "glass", "birch", "walnut", "brass", "cork"];
export const CATEGORIES = ["desks", "lamps", "chairs", "shelves"];
export const MENU = ["/", "/offers", "/about", "/help"];
export const POLL_INTERVAL_MS = 10_000;

export const listProducts = (category) => MATERIALS.map((material) => `${material}-${category}`);

/** Return the links and images of the page at `path`. Text pages have no image of their own. */
export function getContent(path) {
  const [, kind, name] = path.split("/");
  if (kind === "c") {
    const products = listProducts(name);
    return {
      links: products.map((product) => `/p/${product}`),
      images: products.slice(0, 3).map((product) => `/images/${product}-small.png`),
    };
  }
  if (kind === "p") {
    const [material, category] = name.split("-");
    const related = CATEGORIES.filter((other) => other !== category);
    return {
      links: [`/c/${category}`, ...related.map((other) => `/p/${material}-${other}`)],
      images: [`/images/${name}.png`],
    };
  }
  const links = CATEGORIES.map((category) => `/c/${category}`);
  return { links, images: path === "/" ? ["/images/hero.png"] : [] };
}

/** Request the current offers now and periodically. Return a function that stops. */
export function pollOffers() {
  const fetchOffers = () => fetch("/api/offers").then((response) => response.text());
  const timer = setInterval(fetchOffers, POLL_INTERVAL_MS);
  fetchOffers();
  return () => clearInterval(timer);
}
