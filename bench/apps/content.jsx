import { getContent, MENU } from "./shop.js";

/** The body of the page at `path`. `Link` is the router's component, with the prop `href`. */
export function Content({ path, Link }) {
  const { links, images } = getContent(path);
  const renderLink = (href) => <Link key={href} href={href}>{href} </Link>;
  return (
    <>
      <nav>{MENU.map(renderLink)}</nav>
      <main data-path={path}>
        {images.map((source) => <img key={source} src={source} alt="" />)}
        {links.map(renderLink)}
      </main>
    </>
  );
}
