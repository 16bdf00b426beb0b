// Bundles Turbo, and writes each page of the shop as an HTML file.
import { mkdirSync, writeFileSync } from "node:fs";
import { build } from "vite";
import { CATEGORIES, getContent, listProducts, MENU } from "../shop.js";

const root = import.meta.dirname;
const output = { entryFileNames: "assets/application.js" };
await build({ root, build: { rolldownOptions: { input: `${root}/main.js`, output } } });

const renderLinks = (paths) => paths.map((path) => `<a href="${path}">${path}</a>`).join(" ");
const paths = [
  ...MENU,
  ...CATEGORIES.map((category) => `/c/${category}`),
  ...CATEGORIES.flatMap(listProducts).map((product) => `/p/${product}`),
];
for (const path of paths) {
  const { links, images } = getContent(path);
  mkdirSync(`${root}/dist${path}`, { recursive: true });
  writeFileSync(
    `${root}/dist${path}/index.html`,
    `<!doctype html><link rel="icon" href="data:,">
<script type="module" src="/assets/application.js"></script>
<nav>${renderLinks(MENU)}</nav>
<main data-path="${path}">${images.map((source) => `<img src="${source}" alt="">`).join("")}
${renderLinks(links)}</main>`,
  );
}
