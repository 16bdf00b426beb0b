"""Measures how accurately `analyze` finds sessions and cached views in simulated traffic.

Run as ``python -m bench.accuracy``.
"""

import json
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

JsonRecord = dict[str, Any]
CASES = (
    ("shop", []),
    ("shop, cookies", ["--cookies"]),
    ("shop, no assets", ["--no-assets"]),
    ("shop, 5,000 an hour", ["--rate", "5000", "--duration", "4h"]),
    ("sparse graph", ["--shape", "sparse"]),
    ("dense graph of 10,000 pages", ["--shape", "dense", "--pages", "10000"]),
)


class AccuracyScore(NamedTuple):
    sessions: float
    """The fraction of true sessions whose logged views are exactly those of one
    reported session.
    """
    recall: float
    """The fraction of detectable cached views that were inferred at the correct position."""
    precision: float
    """The fraction of inferred views that occurred at that position."""
    views: float
    """The number of reported logged views divided by the true number."""
    detectable_count: int


def read_json_lines(path: Path) -> list[JsonRecord]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def compute_accuracy(truth: list[JsonRecord], actual: list[JsonRecord]) -> AccuracyScore:
    """Compare the `actual` sessions with the `truth`."""
    true_logged, true_cached, traced = _count_views(truth, "cached")
    logged, inferred, _ = _count_views(actual, "inferred")
    return AccuracyScore(
        sessions=(true_logged & logged).total() / len(truth),
        recall=_compute_overlap(traced, inferred),
        precision=_compute_overlap(inferred, true_cached),
        views=sum(map(len, logged.elements())) / sum(map(len, true_logged.elements())),
        detectable_count=traced.total(),
    )


def _compute_overlap(views: Counter[Any], others: Counter[Any]) -> float:
    """Return the fraction of `views` that are also in `others`."""
    return (views & others).total() / max(views.total(), 1)


def _count_views(sessions: list[JsonRecord], cached_key: str) -> tuple[Counter[Any], ...]:
    """Count the logged paths, cached views and detectable cached views of `sessions`.

    A view is cached if its `cached_key` is true, and is identified by its page and the next logged
    view.
    """
    logged: Counter[Any] = Counter()
    cached: Counter[Any] = Counter()
    traced: Counter[Any] = Counter()
    for session in sessions:
        logged_views = [
            (view["at"], view["page"]) for view in session["views"] if not view[cached_key]
        ]
        logged[tuple(sorted(logged_views))] += 1
        index = 0
        for view in session["views"]:
            if view[cached_key]:
                key = (
                    view["page"],
                    logged_views[index]
                    if index < len(logged_views)
                    else ("after", *logged_views[-1:]),
                )
                cached[key] += 1
                traced[key] += view.get("traced", False)
            else:
                index += 1
    return logged, cached, +traced


def _run_clicksift(*arguments: object) -> None:
    command = [sys.executable, "-m", "clicksift", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def main() -> None:
    print("| Traffic | Method | Sessions right | Cached recall | Cached precision | Views found |")
    print("|---|---|---|---|---|---|")
    runs = [*product(CASES, ["auto"]), *product(CASES[:1], ["timeout", "referrer"])]
    for seed, ((name, options), method) in enumerate(runs, 300):
        with TemporaryDirectory() as temporary:
            log, truth, output_directory = (
                Path(temporary, file) for file in ("log", "truth.jsonl", "out")
            )
            _run_clicksift("simulate", "--out", log, "--truth", truth, "--seed", seed, *options)
            _run_clicksift("analyze", log, "--out", output_directory, "--sessions", method)
            result = compute_accuracy(
                read_json_lines(truth), read_json_lines(output_directory / "sessions.jsonl")
            )
        print(f"| {name} | `{method}` |", *(f"{value:.1%} |" for value in result[:4]), flush=True)


if __name__ == "__main__":
    main()
