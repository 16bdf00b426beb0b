"""Regenerate the built-in CDN networks from files that their vendors publish.

    python -m scripts.update_proxy_networks [--cloudflare FILE] [--fastly FILE] [--cloudfront FILE]

Download each file from the URL in `--help`. A vendor without a file keeps its networks.
"""

import argparse
import json
import re
import textwrap
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses
from pathlib import Path
from typing import Any

MODULE_PATH = Path(__file__).parents[1] / "stream/parsing/enrichment/proxy_networks.py"
LINE_WIDTH = 100


def list_cloudfront_networks(document: Any) -> list[str]:
    return [
        entry.get("ip_prefix") or entry["ipv6_prefix"]
        for entry in document["prefixes"] + document["ipv6_prefixes"]
        if entry["service"] in ("CLOUDFRONT", "CLOUDFRONT_ORIGIN_FACING")
    ]


VENDORS: dict[str, tuple[str, Callable[[Any], list[str]]]] = {
    "cloudflare": (
        "https://api.cloudflare.com/client/v4/ips",
        lambda document: document["result"]["ipv4_cidrs"] + document["result"]["ipv6_cidrs"],
    ),
    "fastly": (
        "https://api.fastly.com/public-ip-list",
        lambda document: document["addresses"] + document["ipv6_addresses"],
    ),
    "cloudfront": ("https://ip-ranges.amazonaws.com/ip-ranges.json", list_cloudfront_networks),
}
"""The URL of each vendor's JSON file, and the function that lists the networks in it."""


def replace_networks(source: str, vendor: str, published_text: str) -> str:
    """Return the module `source` with the networks of `vendor` replaced by `published_text`'s."""
    ranges = VENDORS[vendor][1](json.loads(published_text))
    if not ranges:
        raise ValueError("it lists no networks")
    networks = [
        *collapse_addresses(IPv4Network(text) for text in ranges if ":" not in text),
        *collapse_addresses(IPv6Network(text) for text in ranges if ":" in text),
    ]
    indent = " " * 4
    text = " ".join(map(str, networks))
    lines = textwrap.fill(text, LINE_WIDTH, initial_indent=indent, subsequent_indent=indent)
    return re.sub(f'(?<=_{vendor.upper()} = """\n)[^"]*', lines + "\n", source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for vendor, (url, _) in VENDORS.items():
        parser.add_argument(f"--{vendor}", type=Path, metavar="FILE", help=f"a copy of {url}")
    paths = {vendor: path for vendor, path in vars(parser.parse_args()).items() if path}
    if not paths:
        parser.error("give at least one vendor's file")
    source = MODULE_PATH.read_text()
    for vendor, path in paths.items():
        try:
            source = replace_networks(source, vendor, path.read_text())
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} is not a copy of {VENDORS[vendor][0]}: {error}")
    MODULE_PATH.write_text(source)


if __name__ == "__main__":
    main()
