"""The JSON and logfmt kernels, against the standard library's JSON encoder."""

import json
from random import Random

import numpy as np
import pytest

from stream.parsing.formats.compiled import CompiledFormat
from stream.parsing.formats.spec import FormatSpec
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.fields import FORMAT_MISMATCH
from stream.parsing.tokenizer.log_field import LogField
from stream.parsing.tokenizer.timestamps import DefaultTimeZone

LONG_KEY = "k" * 40
KEYS = ((("t",), "time"), (("a", "b"), "agent"), (("b",), "host"), ((LONG_KEY,), "cookie"))
NAMES = ("a", "b", "c", "", 'a"', LONG_KEY, LONG_KEY[:-1] + "x")
PIECES = ("x", "x" * 30, " ", '"', "\\", "/", "\t", "\x01", "é", "€", "😀", "}", "]", ",", "b=")


def tokenize_texts(template, texts):
    lines = LineBuffer.from_block("".join(f"{text}\n" for text in texts).encode())
    spec = FormatSpec("test", template, KEYS)
    return CompiledFormat(spec, DefaultTimeZone("UTC"), seed=1).tokenize_lines(lines)


def generate_string(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(5)))


def generate_object(rng, depth):
    generators = (
        lambda: generate_string(rng),
        lambda: [f"x{generate_string(rng)}" for _ in range(rng.randrange(3))],
        lambda: rng.choice((None, True, 12.5)),
        *[lambda: generate_object(rng, depth - 1)] * (2 * (depth > 0)),
    )
    return {name: rng.choice(generators)() for name in rng.sample(NAMES, 4)}


def get_expected_text(value, path):
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    if value is None or isinstance(value, dict):
        return ""
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value)


def assert_values_match(block, records):
    assert not block.lines.parse_statuses.any()
    for path, name in KEYS[1:]:
        actual = block.get_values(LogField[name.upper()], np.arange(len(records)))
        assert actual == [get_expected_text(record, path).encode() for record in records]


@pytest.mark.parametrize("seed", range(4))
def test_json_values_match_the_encoder(seed):
    rng = Random(seed)
    records = [generate_object(rng, 2) | {"t": 1705849481} for _ in range(300)]
    separators = (" , ", " : ") if seed % 2 else (",", ":")
    texts = [json.dumps(record, ensure_ascii=seed < 2, separators=separators) for record in records]
    assert_values_match(tokenize_texts("{json}", texts), records)
    truncated = [text[: rng.randrange(1, len(text))] for text in texts]
    assert set(tokenize_texts("{json}", truncated).lines.parse_statuses) == {FORMAT_MISMATCH}


def test_logfmt_values_match_the_encoder():
    rng = Random(0)
    names = ("b", "bb", LONG_KEY)
    records = [{name: generate_string(rng) for name in rng.sample(names, 2)} for _ in range(300)]
    texts = [
        "t=1705849481 flag " + " ".join(f"{key}={json.dumps(text)}" for key, text in record.items())
        for record in records
    ]
    assert_values_match(tokenize_texts("{logfmt}", texts), records)


def test_invalid_escapes_are_kept_and_lone_surrogates_replaced():
    block = tokenize_texts("{json}", [r'{"t":1705849481,"b":"\x22\u12\ud800"}'])
    assert block.get_values(LogField.HOST, np.arange(1)) == [rb"\x22\u12" + "\ufffd".encode()]
