"""Writes a simulation's files. All are opened first, so that an invalid path fails immediately."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import json

from clicksift.simulator.log import SimulatedLog
from clicksift.simulator.records import SyntheticRecords
from schemas.errors import UserError


def get_summary_path(truth_path: Path) -> Path:
    return truth_path.parent / f"{truth_path.stem}.summary.json"


def get_robots_path(truth_path: Path) -> Path:
    return truth_path.parent / f"{truth_path.stem}.robots.jsonl"


def write_log(log: SimulatedLog, output_path: Path | None, truth_path: Path | None) -> None:
    """Write `log` to `output_path` (None for standard output), and its ground truth to
    `truth_path`.
    """
    with ExitStack() as files:
        if truth_path is None:
            _open_output(files, output_path).writelines(map(str.encode, log.generate_blocks()))
            return
        _check_distinct_paths(
            output_path, truth_path, get_summary_path(truth_path), get_robots_path(truth_path)
        )
        sessions = files.enter_context(truth_path.open("wb"))
        summary = files.enter_context(get_summary_path(truth_path).open("wb"))
        robots = files.enter_context(get_robots_path(truth_path).open("wb"))
        blocks = log.generate_blocks(
            partial(_write_json_line, sessions), partial(_write_json_line, robots)
        )
        _open_output(files, output_path).writelines(map(str.encode, blocks))
        summary.write(json.format(json.encode(log.get_summary())) + b"\n")


def write_records(
    records: SyntheticRecords, output_path: Path | None, truth_path: Path | None
) -> None:
    """Write `records` to `output_path` (None for standard output), and their planted navigations to
    `truth_path`.
    """
    with ExitStack() as files:
        if truth_path is not None:
            _check_distinct_paths(output_path, truth_path)
        navigations = None if truth_path is None else files.enter_context(truth_path.open("wb"))
        _open_output(files, output_path).writelines(map(str.encode, records.generate_lines()))
        if navigations:
            navigations.write(json.Encoder().encode_lines(records.navigations))


def _write_json_line(file: BinaryIO, record: object) -> None:
    file.write(json.encode(record) + b"\n")


def _check_distinct_paths(output_path: Path | None, *truth_paths: Path) -> None:
    if output_path is not None and output_path.resolve() in [
        truth_path.resolve() for truth_path in truth_paths
    ]:
        raise UserError(f"--out and --truth would both write {output_path}")


def _open_output(files: ExitStack, output_path: Path | None) -> BinaryIO:
    if output_path is None or str(output_path) == "-":
        files.callback(sys.stdout.buffer.flush)
        return sys.stdout.buffer
    return files.enter_context(output_path.open("wb"))
