"""The flags of version 1 tasks keep their values. The golden file has only some of them set."""

from msgspec import msgpack

from stream.distributed.tasks.analyze import SiteOutputState
from stream.distributed.tasks.sessionize import ShardProgress
from stream.migrations import migrate_entries


def restore_from_version_1(stage, stage_id, **rows):
    entries = [(stage_id, "marks", *map(msgpack.encode, row)) for row in rows.items()]
    stage.restore(entry[1:] for entry in migrate_entries(1, entries))
    return stage


def test_repartitioned_shard_stays_partitioned_by_platform():
    progress = restore_from_version_1(ShardProgress(), "share", by_platform=1, released=500)
    assert progress.is_partitioned_by_platform.value is True
    assert progress.released_before.value == 500


def test_unpublished_patterns_stay_due():
    state = restore_from_version_1(SiteOutputState(), "kept", unpublished=1, watermark=500)
    assert state.has_unpublished_patterns.value is True
    assert state.watermark.value == 500
