import Link from "next/link";
import { Content } from "../../../content.jsx";

export default function About() {
  return <Content path="/about" Link={Link} />;
}
