import Link from "next/link";
import { Content } from "../../../../content.jsx";
import { CATEGORIES } from "../../../../shop.js";

export const generateStaticParams = () => CATEGORIES.map((category) => ({ category }));

export default async function Category({ params }) {
  return <Content path={`/c/${(await params).category}`} Link={Link} />;
}
