"""Scores `analyze` on the default nginx logs of real Next.js, Vite and Turbo applications.

Run as ``python -m bench.applications``; it needs nginx, chromium, npm and the ``dev`` extra.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

from bench.accuracy import read_json_lines
from bench.application_recorder import TrueView, record_application
from bench.browser import ShiftedLine, read_shifted_lines
from schemas.times import to_datetime
from tests.support.commands import run_clicksift

APPLICATIONS = {"next": "Next.js App Router", "vite": "Vite and React Router", "turbo": "Turbo"}
_TARGET = re.compile(r'"GET ([^ ?]+)')


class ApplicationScore(NamedTuple):
    sessions: float
    """The fraction of visitors with one session that has every traced view and no false one."""
    recall: float
    """The fraction of traced views that are reported, in order."""
    precision: float
    """The fraction of reported views that occurred, in order."""
    traced_count: int
    view_count: int


def list_traced_pages(views: list[TrueView], lines: list[ShiftedLine]) -> list[str]:
    """Return the pages of those `views` that leave a trace in their visitor's `lines`.

    A view is traced if its page is requested as it begins, or is a referrer before it ends. A
    return to the last traced page is no trace, unless the page is requested again.
    """
    pages: list[str] = []
    ends_s = [*(view.skipped_s for view in views[1:]), views[-1].skipped_s]
    for view, end_s in zip(views, ends_s, strict=True):
        is_requested = is_loaded = is_named = False
        for line in lines:
            if line.skipped_s == view.skipped_s and _TARGET.findall(line.text) == [view.page]:
                is_requested, is_loaded = True, is_loaded or line.is_view
            if view.skipped_s <= line.skipped_s <= end_s:
                is_named |= urlsplit(line.referrer).path == view.page
        is_repeat = pages[-1:] == [view.page]
        if is_loaded or ((is_requested or is_named) and not is_repeat):
            pages.append(view.page)
    return pages


def count_common_pages(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the longest common subsequence of `first` and `second`."""
    lengths = [0] * (len(second) + 1)
    for page in first:
        previous = lengths.copy()
        for index, other in enumerate(second):
            longest = max(previous[index + 1], lengths[index])
            lengths[index + 1] = previous[index] + 1 if page == other else longest
    return lengths[-1]


def find_reported_paths(directory: Path, lines: list[ShiftedLine]) -> dict[str, list[list[str]]]:
    """Run `analyze` on `lines`, and return the pages of each session by its visitor's address."""
    (directory / "read.log").write_text("".join(line.text for line in lines))
    run_clicksift("analyze", "read.log", "--out", "out", cwd=directory)
    sessions = read_json_lines(directory / "out" / "sessions.jsonl")
    # Results hold no address, so a visitor is recognized by the time and page of the first request.
    addresses: dict[tuple[str, ...], list[str]] = {}
    for address in dict.fromkeys(line.address for line in lines):
        line = next(line for line in lines if line.address == address)
        start = f"{to_datetime(line.event_time):%Y-%m-%dT%H:%M:%SZ}"
        addresses.setdefault((start, *_TARGET.findall(line.text)), []).append(line.address)
    paths: dict[str, list[list[str]]] = {}
    address_by_visitor: dict[str, str] = {}
    for session in sorted(sessions, key=lambda session: session["id"].split("-")[1:]):
        pages = [view["page"] for view in session["views"]]
        if session["visitor"] not in address_by_visitor:
            candidates = addresses.get((session["start"], pages[0])) or [""]
            address_by_visitor[session["visitor"]] = candidates.pop(0)
        paths.setdefault(address_by_visitor[session["visitor"]], []).append(pages)
    return paths


def score_application(directory: Path, truth: dict[str, list[TrueView]]) -> ApplicationScore:
    """Score `analyze` on the log in `directory`, against the views in `truth` by address."""
    lines = read_shifted_lines(directory)
    reported = find_reported_paths(directory, lines)
    exact_count = traced_count = found_count = correct_count = 0
    for address, views in truth.items():
        traced = list_traced_pages(views, [line for line in lines if line.address == address])
        paths = reported.get(address, [])
        pages = [page for path in paths for page in path]
        found = count_common_pages(traced, pages)
        correct = count_common_pages([view.page for view in views], pages)
        exact_count += len(paths) == 1 and found == len(traced) and correct == len(pages)
        traced_count += len(traced)
        found_count, correct_count = found_count + found, correct_count + correct
    reported_count = sum(len(path) for paths in reported.values() for path in paths)
    return ApplicationScore(
        exact_count / len(truth),
        found_count / traced_count,
        correct_count / max(reported_count, 1),
        traced_count,
        sum(map(len, truth.values())),
    )


def main() -> None:
    print("| Application | Views | Traced | Sessions right | Recall | Precision |")
    print("|---|---|---|---|---|---|")
    for name, title in APPLICATIONS.items():
        with TemporaryDirectory() as temporary:
            truth = record_application(name, Path(temporary), 40, step_count=8, seed=2)
            score = score_application(Path(temporary), truth)
        cells = (f"{value:.1%} |" for value in score[:3])
        print(f"| {title} | {score.view_count} | {score.traced_count} |", *cells, flush=True)


if __name__ == "__main__":
    main()
