"""What the state file holds, and how much of it a checkpoint writes."""

import random

from agents.state import store as store_module
from agents.state.database import DATABASE_FILE_NAME
from agents.state.shards import LARGE_VALUE_BYTES
from agents.state.store import open_store
from schemas.batches import Sessions
from schemas.times import MAX_WATERMARK, MIN_WATERMARK
from stream.core.stage import Stage
from stream.pipeline.site_analytics import SiteOutput
from tests.support.traffic import make_visits, run_pipeline


class StringListStage(Stage):
    def __init__(self):
        super().__init__()
        self.strings = self.declare_table("texts", list[str])


def measure_stored_bytes(store, after_serial=0):
    query = "SELECT total(length(value)), max(serial) FROM state WHERE serial > ?"
    return store._database.execute(query, (after_serial,)).fetchone()


def test_random_changes_are_restored_from_a_file_that_stays_small(tmp_path):
    rng, expected = random.Random(1), {}
    for _ in range(12):
        with open_store(tmp_path, write=True) as store:
            store.restore_stage("", "stage", stage := StringListStage())
            assert dict(stage.strings.items()) == expected
            for _ in range(10):
                for key in rng.choices(range(2000), k=150):
                    if key in expected and rng.random() < 0.4:
                        assert stage.strings.remove(key) == expected.pop(key)
                    else:
                        assert stage.strings.get(key) == expected.get(key)
                        expected[key] = [rng.randbytes(50).hex()]
                        stage.strings.put(key, [*expected[key]])
                store.write_checkpoint([("", "stage", stage)], MIN_WATERMARK)
            assert measure_stored_bytes(store)[0] < 2.5 * 120 * len(expected)


def test_no_checkpoint_rewrites_a_large_table(tmp_path):
    stage, rng = StringListStage(), random.Random(1)
    for key in range(5000):
        stage.strings.put(key, ["x" * 100])
    with open_store(tmp_path, write=True) as store:
        store.write_checkpoint([("", "stage", stage)], MIN_WATERMARK)
        total_bytes, last_serial = measure_stored_bytes(store)
        for _ in range(100):
            for key in rng.sample(range(5000), 100):
                stage.strings.mark_dirty(key)
            store.write_checkpoint([("", "stage", stage)], MIN_WATERMARK)
            written_bytes, last_serial = measure_stored_bytes(store, last_serial)
            assert written_bytes < total_bytes / 10
        assert measure_stored_bytes(store)[0] < 2.2 * total_bytes


def test_a_key_added_and_deleted_between_two_saves_is_not_saved():
    stage = StringListStage()
    stage.strings.put(1, [])
    stage.take_changes()
    for key in (1, 2):
        stage.strings.put(key, [])
        stage.strings.remove(key)
    assert stage.take_changes() == [("texts", b"\x01", None)]


def test_expired_sessions_are_deleted_incrementally_and_the_file_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_EXPIRED_BYTES", 1 << 20)
    monkeypatch.setattr(store_module, "MIN_FREE_PAGES", 0)
    batch = SiteOutput(Sessions.from_records(run_pipeline(make_visits()).sessions * 30), [])
    with open_store(tmp_path, write=True) as store:
        for _ in range(40):
            store.add("site", batch)
        store.write_checkpoint([], MIN_WATERMARK)
        store.write_checkpoint([], MAX_WATERMARK)
        assert 0 < len(list(store.read_sessions("site"))) < 40
        for _ in range(10):
            store.write_checkpoint([], MAX_WATERMARK)
        assert not list(store.read_sessions("site"))
    assert (tmp_path / DATABASE_FILE_NAME).stat().st_size < 100_000


def test_values_that_grow_large_and_shrink_again_are_restored(tmp_path):
    rng, expected = random.Random(1), {}
    for _ in range(20):
        with open_store(tmp_path, write=True) as store:
            store.restore_stage("", "stage", stage := StringListStage())
            assert dict(stage.strings) == expected
            for _ in range(10):
                for key in rng.choices(range(60), k=20):
                    if key in expected and rng.random() < 0.3:
                        assert stage.strings.remove(key) == expected.pop(key)
                    else:
                        size = rng.choice([5, LARGE_VALUE_BYTES // 4, LARGE_VALUE_BYTES])
                        expected[key] = stage.strings.put(key, [rng.randbytes(size).hex()])
                store.write_checkpoint([("", "stage", stage)], MIN_WATERMARK)
            assert measure_stored_bytes(store)[0] < 2 * 60 * 2 * LARGE_VALUE_BYTES
