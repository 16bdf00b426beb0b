import Link from "next/link";
import { Content } from "../../content.jsx";

export default function Home() {
  return <Content path="/" Link={Link} />;
}
