"use client";
import Link from "next/link";
import { useEffect } from "react";
import { Content } from "../../../content.jsx";
import { pollOffers } from "../../../shop.js";

export default function Offers() {
  useEffect(pollOffers, []);
  return <Content path="/offers" Link={Link} />;
}
