"""Directories, zip archives and JSON documents as the input of a finished run."""

import gzip
import json
from random import Random
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from click.testing import CliRunner

from bench.formats import format_log, parse_requests
from clicksift.cli import app
from schemas.errors import UserError
from stream.parsing.tokenizer.json_document import JsonDocumentFlattener
from tests.support.commands import parse_json_lines
from tests.support.traffic import make_visit, simulate_log, sort_by_time

PAGES = ["/", "/a", "/b"]
LINES = sort_by_time(
    [text for n in range(12) for text in make_visit(n * 30, PAGES, client=n, assets=True)]
)
FILES = {
    "2023/b.log.gz": gzip.compress("".join(LINES[:30]).encode()),
    "2023/11/a.log": "".join(LINES[30:]).encode(),
    "error.log": b"2023/11/14 22:13:20 [error] 7#7: *1 open() failed\n",
    ".hidden/copy.log": "".join(make_visit(0, ["/hidden"], client=99)).encode(),
}


def run_analyze(path):
    """Return the pages of each session in `path`, and the line count."""
    output = path.with_name("out")
    CliRunner().invoke(app, ["analyze", str(path), "--out", str(output)], catch_exceptions=False)
    sessions = parse_json_lines((output / "sessions.jsonl").read_text())
    paths = [[view["page"] for view in session["views"]] for session in sessions]
    return paths, json.loads((output / "summary.json").read_text())["lines"]


def write_archive(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_directory(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


@pytest.mark.parametrize("write_files", [write_archive, write_directory])
def test_logs_are_found_and_other_files_skipped(tmp_path, caplog, write_files):
    assert run_analyze(write_files(tmp_path / "logs", FILES)) == ([PAGES] * 12, len(LINES))
    assert "error.log looks like an error log" in caplog.text


@pytest.mark.parametrize(
    ("edit_archive", "message"),
    [
        (lambda data: data[:-40], "damaged or truncated zip"),
        (lambda data: data[:60] + bytes(20) + data[80:], "damaged or cut short"),
        (lambda data: data.replace(b"\x14\x03\x14\x00\x00", b"\x14\x03\x14\x00\x01"), "encrypted"),
    ],
    ids=range(3),
)
def test_unreadable_archive_gets_a_specific_error(tmp_path, edit_archive, message):
    path = write_archive(tmp_path / "logs.zip", {"a.log": "".join(LINES)})
    path.write_bytes(edit_archive(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        run_analyze(path)


def test_directory_without_logs_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no file is an access log"):
        run_analyze(write_directory(tmp_path / "logs", {"error.log": FILES["error.log"]}))


@pytest.mark.parametrize(("indent", "step"), [(2, 1), (None, 1), (2, -1)])
def test_json_array_in_either_time_order(tmp_path, indent, step):
    lines = format_log("Google Cloud", parse_requests("".join(LINES))).decode()
    (tmp_path / "download.json").write_text(
        json.dumps(parse_json_lines(lines)[::step], indent=indent)
    )
    assert run_analyze(tmp_path / "download.json") == ([PAGES] * 12, len(LINES))


def test_document_is_flattened_identically_in_any_chunks():
    rng = Random(0)
    records = [
        {"a": "".join(rng.choices('{}[], "\\\nx', k=6)), "b": [{"c": [n]}, {}]} for n in range(99)
    ]
    text, flattener = json.dumps(records, indent=1).encode(), JsonDocumentFlattener()
    chunks = (text[start : start + 7] for start in range(0, len(text), 7))
    assert parse_json_lines(b"".join(map(flattener.flatten_chunk, chunks)).decode()) == records


def test_newest_first_log_gives_the_same_sessions(tmp_path):
    lines = simulate_log().splitlines(keepends=True)
    (tmp_path / "forward.log").write_bytes(b"".join(lines))
    (tmp_path / "backward.log").write_bytes(b"".join(reversed(lines)))
    assert run_analyze(tmp_path / "backward.log") == run_analyze(tmp_path / "forward.log")
