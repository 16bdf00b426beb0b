"""`ValueState` and `AppendLog` across checkpoints and restores."""

import pytest
from msgspec import Struct, msgpack

from stream.core.stage import Stage
from stream.core.state import StateRestoreError


class Progress(Struct, forbid_unknown_fields=True):
    line_count: int = 0


class ExampleStage(Stage):
    def __init__(self):
        super().__init__()
        self.progress = self.declare_value("progress", Progress(7))
        self.names = self.declare_log("names", str, max_length=2)


def restore_stage(entries):
    stage = ExampleStage()
    stage.restore(reversed(entries))
    return stage


def test_a_value_is_saved_only_after_a_change():
    stage = restore_stage(ExampleStage().take_changes())
    assert stage.progress.value == Progress(7)
    assert not stage.take_changes()
    stage.progress.edit().line_count += 1
    assert restore_stage(stage.take_changes()).progress.value == Progress(8)
    stage.progress.set(Progress(1))
    assert restore_stage(stage.take_changes()).progress.value == Progress(1)
    assert not stage.take_changes()


def test_a_value_that_was_never_stored_keeps_its_initial_value():
    stage = restore_stage([])
    stage.progress.edit().line_count += 1
    assert restore_stage(stage.take_changes()).progress.value == Progress(8)


def test_a_value_rejects_other_keys():
    with pytest.raises(StateRestoreError, match="unknown key 'other'"):
        restore_stage([("progress", msgpack.encode("other"), msgpack.encode({}))])


def test_a_log_keeps_its_latest_values_in_order():
    stage = ExampleStage()
    assert [stage.names.append(name) for name in "abc"] == [1, 2, 3]
    stage = restore_stage(stage.take_changes())
    assert stage.names.append("d") == 4
    assert [stage.names.pop_oldest(), *stage.names.values()] == ["c", "d"]


def test_a_table_name_is_declared_once():
    with pytest.raises(ValueError, match="declared twice"):
        ExampleStage().declare_table("names", str)
