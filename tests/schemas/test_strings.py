import numpy as np

from schemas.strings import ENTRY_OVERHEAD_BYTES, StringTable


def test_codes_are_assigned_in_order_of_first_use():
    table = StringTable([""])
    codes = table.encode_strings(["b", "", "a", "b"])
    assert codes.tolist() == [1, 0, 2, 1]
    assert table.get("c") is None
    assert table.strings == ["", "b", "a"]
    assert table["c"] == 3
    assert table.decode_strings(np.array([3, 1])) == ["c", "b"]


def test_byte_count_includes_each_string_once():
    table = StringTable([b""])
    assert table[b"abc"] and table.byte_count == 3 + 2 * ENTRY_OVERHEAD_BYTES
    assert table[b"de"] and table.byte_count == 5 + 3 * ENTRY_OVERHEAD_BYTES


def test_compaction_keeps_code_0_and_the_sentinel():
    table = StringTable(["", "a", "b", "c", "d"])
    column, matrix = np.array([4, -1]), np.array([[2, 4]])
    compacted = table.compact_columns(column, matrix)
    assert compacted.strings == ["", "b", "d"]
    assert (column.tolist(), matrix.tolist()) == ([2, -1], [[1, 2]])
    assert compacted["e"] == 3
