"""Stored names and layouts are explicit, and restore rejects whatever the code does not declare."""

import msgspec.inspect
import pytest
from msgspec import msgpack, structs

from agents.kafka.cluster_config import ClusterConfig
from agents.tail.tailer import Tailer
from schemas import batches, hits, requests, row_layouts
from schemas.errors import UserError
from schemas.kafka.messages import Message
from schemas.kafka.wire import PartitionId, Topic
from schemas.settings.pipeline import Settings
from schemas.stage_ids import StageId
from stream.alerting.history_rows import CLICK_ROW_DTYPE, SESSION_SUMMARY_DTYPE
from stream.alerting.statistics.cusum import RUN_DTYPE
from stream.core.stage import Stage, StageGroup
from stream.distributed.task import ClusterContext
from stream.distributed.topology import TASK_CLASSES
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.pipeline.embedded import EmbeddedPipeline
from stream.sessions.dtypes import VISIT_DTYPE, VISIT_EVENT_DTYPE

CLUSTER = ClusterContext(Settings(), 1, b"key")
LAYOUTS = {
    "hit": (hits.HIT_DTYPE, row_layouts.HIT_LAYOUT_VERSION),
    "click": (batches.CLICK_DTYPE, row_layouts.CLICK_LAYOUT_VERSION),
    "session": (batches.SESSION_DTYPE, row_layouts.SESSION_LAYOUT_VERSION),
    "view": (batches.VIEW_DTYPE, row_layouts.VIEW_LAYOUT_VERSION),
    "request": (requests.REQUEST_DTYPE, row_layouts.REQUEST_LAYOUT_VERSION),
    "session request": (requests.SESSION_REQUEST_DTYPE, row_layouts.SESSION_REQUEST_LAYOUT_VERSION),
    "visit": (VISIT_DTYPE, row_layouts.VISIT_LAYOUT_VERSION),
    "visit event": (VISIT_EVENT_DTYPE, row_layouts.VISIT_EVENT_LAYOUT_VERSION),
    "session summary": (SESSION_SUMMARY_DTYPE, row_layouts.SESSION_SUMMARY_LAYOUT_VERSION),
    "click history": (CLICK_ROW_DTYPE, row_layouts.CLICK_HISTORY_LAYOUT_VERSION),
    "cusum run": (RUN_DTYPE, row_layouts.CUSUM_RUN_LAYOUT_VERSION),
}
PINNED_LAYOUTS = {
    ("hit", 1): "i8 i8 i8 i8 u4 u4 i4 i4 i4 i4 u2 u1 u2",
    ("hit", 2): "i8 i8 i8 i8 u4 u4 i4 i4 i4 i4 i4 i4 i4 u2 u1 u2 u1 u4 i4 i8 u4 u4",
    ("click", 1): "i8 i8 u4 u4 u4 u4 u4 u4 b1",
    ("click", 2): "i8 i8 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 b1 i8",
    ("session", 1): "i8 i8 i8 f8 i4 u4 u4 u4 u4 u4 u4",
    ("session", 2): "i8 i8 i8 f8 i4 u4 u4 u4 u4 u4 u4 u4 u4 i8 b1",
    ("view", 1): "i8 u4 u4 u4 i4 b1 b1",
    ("view", 2): "i8 u4 u4 u4 u4 i4 b1 b1 b1",
    ("request", 1): "i8 i8 i8 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 i4 i4 u2 u1 u1 b1 b1 i8",
    ("session request", 1): "i8 i4 u4 u4 u4 u2 u1 u1",
    ("visit", 1): "i8 i8 i8 i8 i8 i8 i8 i8 i4 i4 i4 i4 i4 i2 i2 i2 u2 b1 b1 u1 i4 b1 b1",
    ("visit", 2): (
        "i8 i8 i8 i4 i4 i4 i4 i4 i8 i4 i4 i4 i4 i4 i4 i4 i4 i2 i2 i2 u2 b1 i8 i8 "
        "u4 u4 u4 i4 i2 i2 i2 u1 u1 u1 u1 b1 i4 i4 i4 i4 b1 b1"
    ),
    ("visit event", 1): "i8 i8 i4 i4 i4 i4 u2 u1 b1 b1 b1 b1 b1 b1 i4",
    ("visit event", 2): (
        "i8 i8 i4 i4 i4 i4 i4 i4 i4 i4 i4 u2 u1 b1 b1 b1 b1 b1 u1 u1 u2 i4 u4 u4 b1 b1 b1 u1 u4 i4"
    ),
    ("session summary", 1): "i8 u4 u4 u4 u4",
    ("session summary", 2): "i8 u4 u4 u4 u4 u4 u4 u4",
    ("click history", 2): "i8 i8 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 u4 i1 b1 b1 b1 b1",
    ("cusum run", 1): "f8 f8 f8 f8 f8 f8 f8 f8",
}
"""The column types of each layout version. Add an entry for a new version; never edit one."""


def describe_columns(dtype):
    """Return the type of each scalar column in order, without names or nesting."""
    if dtype.names:
        return " ".join(describe_columns(dtype[name]) for name in dtype.names)
    if dtype.subdtype:
        return " ".join([describe_columns(dtype.base)] * (dtype.itemsize // dtype.base.itemsize))
    return dtype.str[1:]


def build_stage_groups():
    """Return one instance of every group of stages that a driver stores."""
    tasks = [task_type(CLUSTER, PartitionId(topic, 0)) for topic, task_type in TASK_CLASSES.items()]
    sites = [task.get_or_create_site("site") for task in tasks]
    pipeline = EmbeddedPipeline(Settings(), b"key", None, live=True)
    return [
        pipeline.get_or_create_site("site"),
        *tasks,
        *(site for site in sites if isinstance(site, StageGroup)),
    ]


def find_member_stages(group):
    for value in vars(group).values():
        if isinstance(value, Stage):
            yield value
        elif isinstance(value, StageGroup):
            yield from find_member_stages(value)


def find_record_types(node):
    """Yield every struct or dataclass type within `node`, a result of `msgspec.inspect`."""
    if isinstance(node, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        yield node
    if isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field):
        node = structs.astuple(node)
    if isinstance(node, tuple):
        for child in node:
            yield from find_record_types(child)


def find_lenient_types():
    """Return the stored types that would silently drop an unknown field."""
    stages = [stage for group in build_stage_groups() for stage in group.get_stages().values()]
    stages.append(Tailer([], KeyedHasher(b"")))
    types = [table._decoder.type for stage in stages for table in stage._tables.values()]
    nodes = msgspec.inspect.multi_type_info([*types, *Message.__subclasses__(), ClusterConfig])
    records = find_record_types(nodes)
    return {record.cls for record in records if not getattr(record, "forbid_unknown_fields", False)}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_changed_row_layout_has_a_new_version(name):
    dtype, version = LAYOUTS[name]
    assert describe_columns(dtype) == PINNED_LAYOUTS[name, version]


def test_every_stage_of_a_group_has_an_id():
    for group in build_stage_groups():
        assert set(group.get_stages().values()) == set(find_member_stages(group))
        assert all(isinstance(stage_id, StageId) for stage_id in group.get_stages())


def test_every_message_has_its_own_tag():
    tags = [message.__struct_config__.tag for message in Message.__subclasses__()]
    assert all(tags)
    assert len(set(tags)) == len(tags)


def test_every_stored_struct_rejects_unknown_fields():
    assert find_lenient_types() == set()


@pytest.mark.parametrize(
    ("stage_id", "table", "value", "reason"),
    [
        ("removed", "table", 1, "unknown stage 'removed'"),
        (StageId.EPOCHS, "removed", 1, "unknown table 'removed'"),
        (StageId.EPOCHS, "state", {"status": [], "removed": 1}, "unknown field `removed`"),
    ],
)
def test_a_snapshot_with_unclaimed_state_is_rejected(stage_id, table, value, reason):
    task = TASK_CLASSES[Topic.CONTROL](CLUSTER, PartitionId(Topic.CONTROL, 0))
    with pytest.raises(UserError, match=reason):
        task.restore(1, [(None, stage_id, table, msgpack.encode(0), msgpack.encode(value))])
