import Link from "next/link";
import { Content } from "../../../content.jsx";

export default function Help() {
  return <Content path="/help" Link={Link} />;
}
