"""The kernels against slow, obvious oracles, and a short run of the fuzzer."""

import re
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import numba
import numpy as np
import pytest

from bench import fuzz
from stream.jit.simd import VECTOR_BYTES, match_byte
from stream.parsing.formats.compiled import CompiledFormat
from stream.parsing.formats.spec import FormatSpec
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.fields import OK
from stream.parsing.tokenizer.log_field import LogField
from stream.parsing.tokenizer.timestamps import DefaultTimeZone

FIELDS = (LogField.CLIENT, LogField.TARGET, LogField.REFERRER, LogField.AGENT, LogField.HOST)
DELIMITERS = (" ", "|", "\t", ' "', '" "', '" ', "] [", " - ")
ALPHABET = 'ab1 |\t"\\[]-é'


def split_with_regex(delimiters, line):
    """Return the fields of `line`, or None. Inside quotes, a backslash escapes the next
    character.
    """
    fields = []
    for previous, delimiter in zip(["", *delimiters], delimiters, strict=False):
        is_quoted = previous.endswith('"') and delimiter.startswith('"')
        pattern = r"(?:\\.|[^\\])*?" if is_quoted else ".*?"
        if not (match := re.match(f"({pattern}){re.escape(delimiter)}", line)):
            return None
        fields.append(match[1])
        line = line[match.end() :]
    return [*fields, line]


def tokenize_lines(template, texts):
    lines = LineBuffer.from_block("".join(f"{text}\n" for text in texts).encode())
    return CompiledFormat(
        FormatSpec("test", template), DefaultTimeZone("UTC"), seed=1
    ).tokenize_lines(lines)


@pytest.mark.parametrize("seed", range(30))
def test_fields_match_the_oracle(seed):
    rng = Random(seed)
    delimiters = rng.choices(DELIMITERS, k=len(FIELDS) - 1)
    names = [f"{{{field.name.lower()}}}" for field in FIELDS]
    template = "".join(map("".join, zip(names, [*delimiters, ""], strict=True)))

    def generate_noise():
        return "".join(rng.choices(ALPHABET, k=rng.choice((0, 1, 3, 9, 20, 31, 70))))

    texts = [
        "".join(
            generate_noise() + (delimiter if rng.random() < 0.95 else "")
            for delimiter in delimiters
        )
        + "z"
        for _ in range(200)
    ]
    block = tokenize_lines("{time};" + template, [f"1705849481;{text}" for text in texts])
    rows = np.flatnonzero(block.lines.parse_statuses == OK)
    columns = [block.get_column(field, rows) for field in FIELDS]
    actual = {
        row: [column.values[column.codes[index]].decode() for column in columns]
        for index, row in enumerate(rows.tolist())
    }
    assert [actual.get(row) for row in range(200)] == [
        split_with_regex(delimiters, text) for text in texts
    ]
    assert all(len(set(column.values)) == len(column.values) for column in columns)


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_found_wherever_they_end(seed):
    rng = Random(seed)
    max_length = rng.choice((3, 130))
    texts = [bytes(rng.choices(b"ab \r", k=rng.randrange(max_length))) for _ in range(300)]
    assert LineBuffer.from_block(b"\n".join([*texts, b""])).get_bytes() == [
        text.strip() for text in texts
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_quoted_field_may_contain_its_delimiter_and_escaped_quotes(seed):
    rng = Random(seed)
    pieces = ("a", "a" * 29, " ", '\\"', "\\\\")
    agents = ["".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(200)]
    block = tokenize_lines("{agent:q} {time}", [f'"{agent}" 1705849481' for agent in agents])
    assert block.get_values(LogField.AGENT, np.arange(200)) == [agent.encode() for agent in agents]


def test_the_first_captured_header_of_each_kind_counts():
    texts = ["{||a||b|c|a.org|b.org|curl/8} {http://c/}", "{http://d/}", "-", "{" + "|" * 50 + "}"]
    block = tokenize_lines("{time} {captured}", [f"1705849481 {text}" for text in texts])
    actual = (
        block.get_values(field, np.arange(4))
        for field in (LogField.HOST, LogField.AGENT, LogField.REFERRER)
    )
    assert list(zip(*actual, strict=True)) == [
        (b"a.org", b"curl/8", b""),
        (b"", b"", b"http://d/"),
        *[(b"", b"", b"")] * 2,
    ]


@pytest.mark.parametrize("time_format", ["%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%dT%H:%M:%S.%f%z"])
def test_times_are_read_as_datetime_writes_them(time_format):
    rng = Random(1)
    times = [
        (datetime(1972, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(7 * 10**9))).astimezone(
            timezone(timedelta(minutes=15 * rng.randrange(-48, 57)))
        )
        for _ in range(3000)
    ]
    block = tokenize_lines("{time}|{target}", [f"{time:{time_format}}|/" for time in times])
    assert block.event_times.tolist() == [time.timestamp() for time in times]


def test_bounds_checks_detect_an_out_of_range_vector_load():
    find, data = (
        numba.njit(lambda data, offset: match_byte(data, offset, 5)),
        np.arange(VECTOR_BYTES + 1, dtype="u1"),
    )
    assert find(data, 1) == 1 << 4
    with pytest.raises(IndexError):
        find(data, 2)


def test_corrupt_logs_parse_identically_under_any_batching():
    assert sum(map(fuzz.check_seed, range(40))) > 1000
