import { useEffect } from "react";
import { createRoot } from "react-dom/client";
import { BrowserRouter, Link, useLocation } from "react-router";
import { Content } from "../content.jsx";
import { pollOffers } from "../shop.js";

const RouterLink = ({ href, children }) => <Link to={href}>{children}</Link>;

function Page() {
  const { pathname } = useLocation();
  useEffect(() => {
    if (pathname === "/offers") return pollOffers();
    if (/^\/[cp]\//.test(pathname)) fetch(`/api${pathname}`).then((response) => response.text());
  }, [pathname]);
  return <Content path={pathname} Link={RouterLink} />;
}

createRoot(document.getElementById("root")).render(<BrowserRouter><Page /></BrowserRouter>);
