import Link from "next/link";
import { Content } from "../../../../content.jsx";

export const dynamic = "force-dynamic";

export default async function Product({ params }) {
  return <Content path={`/p/${(await params).product}`} Link={Link} />;
}
