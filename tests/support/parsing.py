"""Run the parser alone, and decode its hits for assertions."""

from typing import NamedTuple

from schemas.hits import HitFlag, HttpMethod, LineOutcome
from schemas.settings.pipeline import Settings
from stream.parsing.parser import LogParser
from tests.support.traffic import FIREFOX

EVENT_TIME = 1_705_849_481
CLF, ISO = "21/Jan/2024:15:04:41 +0000", "2024-01-21T15:04:41.123Z"


def format_combined(
    target="/a", head="203.0.113.7 - -", time=CLF, status=200, agent=FIREFOX, extra=""
):
    request = target if target.endswith("HTTP/1.1") else f"GET {target} HTTP/1.1"
    return f'{head} [{time}] "{request}" {status} 5 "https://example.org/from" "{agent}"{extra}'


class DecodedHit(NamedTuple):
    site: str
    event_time: int
    page: str
    status: int
    referrer: str
    device: str
    browser: str
    client: int
    identity: int
    kind: LineOutcome
    flags: HitFlag
    method: HttpMethod
    network: int
    response_time_ms: int


class ParsedLog:
    def __init__(self, *lines, **settings):
        """Parse `lines`, given as str or bytes without line feeds, with `settings`."""
        text = b"".join(
            (line if isinstance(line, bytes) else line.encode()) + b"\n" for line in lines
        )
        self.parser = LogParser(Settings(**settings), b"key")
        numbered_hits = [
            (int(row["sequence_number"]), _decode_hit(site, row, hits.dictionary))
            for site, hits in self.parser.process("1", "access.log", text).items()
            for row in hits.rows
        ]
        self.hits = [hit for _, hit in sorted(numbered_hits)]
        self.source = self.parser.sources["1"]
        self.outcomes = {
            LineOutcome(outcome).name.lower(): count
            for outcome, count in self.parser.outcomes.items()
            if count
        }
        assert sum(self.outcomes.values()) == text.count(b"\n")


def _decode_hit(site, row, dictionary):
    return DecodedHit(
        site,
        int(row["event_time"]),
        dictionary[row["target"]],
        int(row["status"]),
        dictionary[row["referrer_host"]] + dictionary[row["referrer_page"]],
        dictionary[row["device"]],
        dictionary[row["browser"]],
        int(row["client_hash"]),
        int(row["identity_hash"]),
        LineOutcome(row["kind"]),
        HitFlag(int(row["flags"])),
        HttpMethod(row["method"]),
        int(row["network_hash"]),
        int(row["response_time_ms"]),
    )


def parse_hit(*lines, **settings):
    """Return the only hit in `lines`."""
    (only,) = ParsedLog(*lines, **settings).hits
    return only


def hash_client(address):
    """Return the client hash of `address` with the default user agent."""
    return parse_hit(format_combined(head=f"{address} - -")).client
