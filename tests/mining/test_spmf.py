from random import Random

import pytest

from stream.mining import spmf
from stream.mining.records import RECORD_END, SKIPPED, VISIT_END, create_code_map, get_page_names


def parse_with_oracle(text, kind):
    codes = create_code_map({"-1": VISIT_END if kind == "sequence" else SKIPPED, "-2": RECORD_END})
    tokens = []
    for line in text.splitlines():
        tokens += [codes[word] for word in line.split()]
        if tokens and tokens[-1] != RECORD_END:
            tokens.append(RECORD_END)
    return get_page_names(codes), tokens


@pytest.mark.parametrize("kind", ["itemset", "sequence"])
def test_word_codes_equal_the_oracle(kind, monkeypatch):
    monkeypatch.setattr(spmf, "INITIAL_TABLE_BITS", 3)
    for rng in map(Random, range(200)):
        sizes = rng.choices((1, 2, 3, 7, 8, 9, 30), k=rng.choice((1, 5, 200)))
        vocabulary = ["".join(rng.choices("-12é\x01", k=size)) for size in sizes]
        parts = [rng.choice((*vocabulary, "-1", "-2")) for _ in range(rng.choice((0, 1, 9, 500)))]
        text = "".join(part + rng.choice((" ", "  ", "\n", " \n\n")) for part in parts) + "\n"
        records = spmf.parse_records(text.encode(), kind)
        assert (records.names, records.tokens.tolist()) == parse_with_oracle(text, kind)


def test_long_words_with_colliding_keys_get_distinct_codes():
    """The Thue-Morse word and its complement agree in any odd base, modulo a power of two."""
    word, complement = (
        "".join(pair[n.bit_count() % 2] for n in range(2048)) for pair in ("ab", "ba")
    )
    records = spmf.parse_records(f"{word} {complement} {word}\n".encode(), "itemset")
    assert records.tokens.tolist() == [0, 1, 0, RECORD_END]
