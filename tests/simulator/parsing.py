"""Parses a simulated log with a regular expression, independently of the product's parser."""

import re
from datetime import datetime
from functools import cache
from urllib.parse import urlsplit

from clicksift.simulator import LogStyle, SimulatedLog

LINE = re.compile(
    r'(?P<address>\S+) - - \[(?P<time>[^]]+)\] "(?P<method>\w+) (?P<target>\S+) HTTP/1.1" '
    r'(?P<status>\d+) \d+( "(?P<referrer>[^"]+)" "(?P<agent>[^"]+)"( "(?P<cookie>[^"]+)")?)?'
    r"( rt=(?P<response_s>\d+\.\d{3}))?"
)


@cache
def parse_timestamp(text):
    return datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z")


def classify_hit(hit):
    if hit["address"].startswith(("192.0.2.", "198.51.100.")):
        return "robot"
    outcomes_by_directory = {
        "static": "asset",
        "images": "asset",
        "favicon.ico": "asset",
        "api": "api",
    }
    by_path = outcomes_by_directory.get(hit["page"].split("/")[1], "page")
    return {"303": "redirect", "404": "error"}.get(hit["status"], by_path)


def simulate_and_parse(scenario, lines=None, **style):
    log, sessions = SimulatedLog(scenario, LogStyle(**style), lines), []
    text = "".join(log.generate_blocks(sessions.append))
    hits = [LINE.fullmatch(line).groupdict() for line in text.splitlines()]
    for hit in hits:
        hit.update(at=parse_timestamp(hit["time"]), page=urlsplit(hit["target"]).path)
        hit["outcome"] = classify_hit(hit)
    return hits, sessions, log.get_summary()
