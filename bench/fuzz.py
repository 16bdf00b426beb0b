"""Feed the parser corrupted lines of every format, and check its invariants.

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m bench.fuzz [--seconds 600]

It raises no exception, counts every line, emits printable pages, and gives the same result however
the lines are split into blocks. A failure reports its seed.
"""

import argparse
import time
from datetime import UTC, datetime
from itertools import count, pairwise
from random import Random

from bench.formats import FORMATTERS, SampleRequest, format_log
from schemas.hits import HIT_STRING_COLUMNS, Hits
from schemas.settings.pipeline import PathRule, Settings
from stream.parsing.parser import LogParser

_FRAGMENTS = (
    *(bytes([byte]) for byte in b' \t\r\n\0"\\[]{}:,.-/%#|=+9\xff'),
    b'\\"', b"\\/", b"\\x22", b"\\ud800", b"null", b"[[[[", b'" "', b"- - -", b" HTTP/", b"%25",
    b"#Fields: date time cs-uri-stem\n", b"\n#Fields:", b"::", b"0.001", b"9" * 30, b"a@b.cd",
    b"?x=1&", b"&id=2", b' "203.0.113.9"', b" uid=7",
)  # fmt: skip
_SETTINGS = (
    Settings(),
    Settings(sessions="id", keep_robots=True, timezone="America/New_York"),
    Settings(site=(("example.com",),), path_rules=(PathRule("/(.*)/x", "/$1"),)),
    Settings(log_format=("$remote_addr $remote_user $x [$time_local] $request $status",)),
    Settings(log_format=('%h %l %u [%{%d/%b/%Y:%T %z}t] "%r" %>s',), trusted_proxies=("none",)),
)
_ADDRESSES = ("203.0.113.7", "10.0.0.1", "2001:db8::1", "162.158.0.1")
_TARGETS = ("/", "/a/x?id=1", "/a.css", "/%D0%AF;a=b/../c", "/reset/aB3dE5fG7hJ9")
_AGENTS = ("Mozilla/5.0 (X11; Linux) Firefox/128.0", "-", "curl/8.1")


def _generate_corrupt_log(rng: Random) -> list[bytes]:
    text = b""
    for name in rng.choices(list(FORMATTERS), k=rng.choice((1, 1, 2, 12))):
        requests = [
            SampleRequest(
                index,
                rng.choice(_ADDRESSES),
                datetime.fromtimestamp(1_700_000_000 + index + rng.randrange(70), UTC),
                rng.choice(("GET", "GET", "POST")),
                rng.choice(_TARGETS),
                rng.choice((200, 200, 302, 404)),
                rng.choice(("-", "https://www.example.com/")),
                rng.choice(_AGENTS),
            )
            for index in range(rng.randrange(1, 25))
        ]
        text += format_log(name, requests)
    corrupted = bytearray(text)
    for _ in range(rng.choice((0, 3, 20, len(text) // 30))):
        offset, source_offset = rng.randrange(len(corrupted) + 1), rng.randrange(len(text))
        repeated = rng.choice(_FRAGMENTS) * rng.choices((2, 40, 20_000), (99, 30, 1))[0]
        pieces = (b"", rng.randbytes(2), text[source_offset : source_offset + 60], repeated)
        piece = rng.choice((*pieces, *rng.choices(_FRAGMENTS, k=4)))
        corrupted[offset : offset + rng.choice((0, 1, 1, 5, 80))] = piece
    return [line + b"\n" for line in bytes(corrupted).split(b"\n")]


def parse_blocks(settings: Settings, blocks: list[bytes]) -> tuple[object, ...]:
    """Return the hits, statistics and source state for `blocks`, independent of their
    boundaries.
    """
    parser, records = LogParser(settings, b"key"), []
    for block in blocks:
        for site, hits in parser.process("1", "log", block).items():
            assert all(
                page[0] == "/" and page.isprintable() for page in hits.decode_column("target")
            )
            records += [(site, *hit) for hit in _decode_rows(hits)]
    source = parser.sources["1"]
    assert sum(parser.outcomes.values()) == source.line_count == b"".join(blocks).count(b"\n")
    source.error_message, source.block_start_time = "", 0
    return sorted(records), parser.get_stats(), source


def _decode_rows(hits: Hits) -> zip[tuple[object, ...]]:
    numeric_columns = (
        name for name in hits.rows.dtype.names or () if name not in HIT_STRING_COLUMNS
    )
    columns = (
        *(hits.rows[name].tolist() for name in numeric_columns),
        *map(hits.decode_column, HIT_STRING_COLUMNS),
    )
    return zip(*columns, strict=True)


def check_seed(seed: int) -> int:
    """Check the corrupted log that `seed` generates, and return its line count."""
    rng = Random(seed)
    settings, lines = rng.choice(_SETTINGS), _generate_corrupt_log(rng)
    boundaries = sorted({0, len(lines), *rng.choices(range(len(lines)), k=4)})
    blocks = [b"".join(lines[start:stop]) for start, stop in pairwise(boundaries)]
    try:
        assert parse_blocks(settings, blocks) == parse_blocks(settings, [b"".join(lines)])
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lines, slowest = check_seed(arguments.seed), (0.0, 0)
    end = time.monotonic() + arguments.seconds
    for seed in count(arguments.seed + 1):
        started = time.process_time()
        lines += check_seed(seed)
        slowest = max(slowest, (time.process_time() - started, seed))
        if time.monotonic() > end:
            print(f"{seed - arguments.seed:,} logs, {lines:,} lines")
            print(f"slowest: seed {slowest[1]}, {slowest[0]:.1f} s")
            return


if __name__ == "__main__":
    main()
