"""The kernel hash table, compared with a dict."""

from random import Random

import numba
import pytest

from stream.jit.hash_table import (
    NOT_FOUND,
    create_hash_table,
    delete_key,
    find_value,
    grow_hash_table,
    insert_key,
)


@numba.njit
def replace_value(table, key, value):
    """Set `key` to `value`, or delete it if `value` is 0. Return its previous value."""
    previous = find_value(table, key)
    if value:
        insert_key(table, key, value)
    else:
        delete_key(table, key)
    return previous


@pytest.mark.parametrize("key_count", [1, 4, 30, 500])
def test_inserts_deletes_and_growth_match_a_dict(key_count):
    rng, table, expected = Random(key_count), create_hash_table(0), {}
    keys = [0, -1, -(2**63), *(rng.randrange(-(2**63), 2**63) for _ in range(key_count))]
    for _ in range(20 * len(keys)):
        key, value = rng.choice(keys), rng.choice((0, -5, rng.randrange(1, 2**63)))
        table = grow_hash_table(table, len(expected) + 1)
        assert replace_value(table, key, value) == expected.pop(key, NOT_FOUND)
        if value:
            expected[key] = value
    assert dict(table[table["value"] != NOT_FOUND].tolist()) == expected


def test_a_table_is_at_most_half_full():
    assert [len(create_hash_table(count)) for count in range(6)] == [2, 2, 4, 8, 8, 16]
    table = create_hash_table(4)
    assert grow_hash_table(table, 4) is table
    assert len(grow_hash_table(table, 5)) == 16
