"""The interner against a dict, and the caches that are built on it."""

from random import Random

import numpy as np
import pytest

from bench import fuzz
from schemas.settings.pipeline import Settings
from stream.parsing.enrichment import hit_builder
from stream.parsing.parser import LogParser
from stream.parsing.tokenizer import interning
from stream.parsing.tokenizer.block import LineBuffer
from stream.parsing.tokenizer.interning import FieldInterner
from tests.support.parsing import format_combined


def generate_value(rng):
    """Return one of many values that differ in one byte, or only in their trailing zero bytes."""
    stem = bytearray(rng.choice((0, 1, 7, 8, 9, 31, 32, 33, 64, 100, 9000)))
    if stem and rng.random() < 0.7:
        stem[rng.choice((0, -1, rng.randrange(len(stem))))] = rng.choice(b"ab\xff")
    return bytes(stem)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("colliding", [False, True])
def test_codes_match_a_dict(seed, colliding, monkeypatch):
    if colliding:
        # Without salt, NH gives 0 for every word that is half zeros.
        monkeypatch.setattr(
            interning, "_derive_salts", lambda _: np.frombuffer(bytes(1 << 16), np.uint64)
        )
    rng, interner, oracle = Random(seed), FieldInterner([0, 1], seed), {}
    for size in rng.choices((0, 1, 30, 300), k=8):
        keys = [(generate_value(rng), generate_value(rng), rng.randrange(2)) for _ in range(size)]
        keys = [key for key in keys for _ in range(rng.choice((1, 1, 3)))]
        values = [key[0] for key in keys] + [key[1] for key in keys]
        lines = LineBuffer.from_block(b"".join(values) + b"\n")
        offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
        tags = np.array([[key[2] for key in keys]], np.int64)
        spans = np.stack([offsets[:-1], offsets[1:]], 1).reshape(2, -1, 2)
        previous_count = len(oracle)
        codes, new_indices = interner.intern_keys(
            lines.data, lines.words, spans, np.arange(len(keys)), tags
        )
        assert codes.tolist() == [oracle.setdefault(key, len(oracle)) for key in keys]
        assert new_indices.tolist() == [keys.index(key) for key in list(oracle)[previous_count:]]


def generate_distinct_lines(block_index):
    lines = (
        format_combined(
            f"/p/{n}", f"11.0.{n >> 8}.{n & 255} - -", agent=f"Mozilla/5.0 Firefox/1.{n}"
        )
        for n in range(100 * block_index, 100 * block_index + 150)
    )
    return "".join(f"{line}\n" for line in lines).encode()


def test_eviction_bounds_the_caches_and_changes_no_result(monkeypatch):
    blocks = list(map(generate_distinct_lines, range(30)))
    expected = fuzz.parse_blocks(Settings(), blocks)
    monkeypatch.setattr(hit_builder, "MAX_CACHE_BYTES", 300_000)
    assert fuzz.parse_blocks(Settings(), blocks) == expected
    parser = LogParser(Settings(), b"key")
    for block in blocks:
        parser.process("1", "log", block)
        assert len(parser._hit_builder.strings) < 1000
