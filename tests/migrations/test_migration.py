"""The steps of a migration, on a small schema."""

import numpy as np
import pytest
from msgspec import msgpack

from stream.migrations.migration import Migration
from stream.migrations.rows import convert_rows
from stream.migrations.schema import EACH, PACKED, StoredSchema

SCHEMA = StoredSchema(
    tables={"buffer": {"items": {(): "Outer"}, "marks": {}, "counts": {}}},
    stage_aliases={"second_buffer": "buffer"},
    records={"Inner": {}, "Outer": {("inner", EACH): "Inner"}, "Message": {(1, PACKED): "Outer"}},
    messages={"Old": "Message"},
    documents={"settings": "Outer"},
)


@pytest.fixture
def migration():
    return Migration(SCHEMA)


def migrate_decoded(migration, *entries):
    encoded = [(stage_id, table, *map(msgpack.encode, pair)) for stage_id, table, *pair in entries]
    return [
        (stage_id, table, *map(msgpack.decode, pair))
        for stage_id, table, *pair in migration.migrate_entries(encoded)
    ]


def test_a_record_is_converted_wherever_it_occurs(migration):
    migration.rename_fields("Outer", {"inner": "children", "unused": None})
    migration.rename_fields("Inner", {"a": "b", "b": "a"})
    migration.rename_message("Old", "new")
    old = {"inner": [{"a": 1, "b": 2}, None], "unused": 3}
    expected = {"children": [{"b": 1, "a": 2}, None]}
    assert migrate_decoded(migration, ("buffer", "items", 1, old), ("buffer", "items", 2, {})) == [
        ("buffer", "items", 1, expected),
        ("buffer", "items", 2, {}),
    ]
    assert migration.migrate_document("settings", msgpack.encode(old)) == msgpack.encode(expected)
    message = migration.migrate_message(msgpack.encode(["Old", msgpack.encode(old)]))
    assert msgpack.decode(message) == ["new", msgpack.encode(expected)]


def test_rows_are_merged_for_each_instance_of_a_stage(migration):
    migration.rename_stage("buffer", "queue")
    migration.merge_rows("buffer", "marks", "progress", {"at": "event_time", "unused": None})
    migration.merge_rows("buffer", "counts", "progress", {})
    migration.transform_values("buffer", "counts", lambda count: count + 1)
    assert migrate_decoded(
        migration,
        ("buffer", "marks", "at", 5),
        ("second_buffer", "marks", "at", 6),
        ("buffer", "counts", "lines", 1),
        ("buffer", "marks", "unused", 0),
    ) == [
        ("queue", "progress", 0, {"event_time": 5, "lines": 2}),
        ("second_buffer", "progress", 0, {"event_time": 6}),
    ]


def test_tables_and_keys_are_renamed_moved_and_dropped(migration):
    migration.rename_table("buffer", "items", "values", new_stage_id="store")
    migration.rename_table("buffer", "marks", "times")
    migration.rename_keys("buffer", "marks", {"at": "start"})
    migration.drop_table("buffer", "counts")
    assert migrate_decoded(
        migration,
        ("buffer", "items", 1, {}),
        ("buffer", "marks", "at", 5),
        ("buffer", "counts", "a", 1),
    ) == [("store", "values", 1, {}), ("buffer", "times", "start", 5)]


def test_unknown_entries_pass_through_for_restore_to_reject(migration):
    entries = [("unknown", "items", 1, 2), ("buffer", "unknown", 1, 2)]
    assert migrate_decoded(migration, *entries) == entries


def test_a_step_for_an_unknown_name_is_an_error(migration):
    with pytest.raises(KeyError, match=r"no table buffer\.mark"):
        migration.rename_table("buffer", "mark", "progress")
    with pytest.raises(KeyError, match="no stage"):
        migration.rename_stage("bufer", "queue")
    with pytest.raises(KeyError, match="Iner"):
        migration.rename_fields("Iner", {})


def test_rows_gain_and_lose_columns():
    old_dtype = np.dtype([("time", "<i8"), ("unused", "?"), ("page", "<u2")])
    new_dtype = np.dtype([("page", "<u4"), ("time", "<i8"), ("route", "<u4"), ("delay", "<i4")])
    data = np.array([(1, True, 2), (3, False, 4)], old_dtype).tobytes()
    rows = np.frombuffer(convert_rows(data, old_dtype, new_dtype, delay=-1), new_dtype)
    assert rows.tolist() == [(2, 1, 0, -1), (4, 3, 0, -1)]
