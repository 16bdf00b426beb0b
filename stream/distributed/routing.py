"""Maps sites, hits and tasks to partitions, identically on every worker and machine."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from schemas.arrays import Int64Array
from schemas.hits import Hits
from schemas.kafka.wire import PartitionId, Topic
from schemas.segments import ROUTING_DIMENSIONS, format_routing_key

CONTROL_PARTITION = PartitionId(Topic.CONTROL, 0)


def list_task_partitions(partition_count: int) -> list[PartitionId]:
    """Return every task's input partition. Its index is the `state` partition of its snapshots."""
    topics = (Topic.LINES, Topic.HITS, Topic.ACTIVITY)
    return [
        CONTROL_PARTITION,
        *(PartitionId(topic, index) for topic in topics for index in range(partition_count)),
    ]


def get_partition(key: str, partition_count: int) -> int:
    return crc32(key.encode(errors="replace")) % partition_count


def partition_by_platform(hits: Hits, partition_count: int) -> Int64Array:
    """Return the partition of each hit by its platform (device and browser).

    A visitor id joins only clients with the same user agent, so its hits share a partition.
    """
    if not len(hits):
        return np.empty(0, np.int64)
    columns = [hits.rows[name] for name in ROUTING_DIMENSIONS]
    shape = (len(hits.dictionary),) * len(columns)
    platforms, inverse = np.unique(np.ravel_multi_index(columns, shape), return_inverse=True)
    partitions = [
        get_partition(format_routing_key(hits.dictionary[code] for code in codes), partition_count)
        for codes in np.transpose(np.unravel_index(platforms, shape)).tolist()
    ]
    return np.array(partitions, np.int64)[inverse]


def partition_by_visitor(hits: Hits, partition_count: int) -> Int64Array:
    """Return the partition of each hit: by platform if it has a visitor id, else by client."""
    partitions: Int64Array = hits.rows["client_hash"] % partition_count
    if (has_visitor_id := hits.rows["identity_hash"] != 0).any():
        return np.where(has_visitor_id, partition_by_platform(hits, partition_count), partitions)
    return partitions


def split_by_partition(hits: Hits, partitions: Int64Array) -> Iterator[tuple[int, Hits]]:
    """Yield each partition with its hits, where hit `i` belongs to `partitions[i]`."""
    for partition in np.flatnonzero(np.bincount(partitions)).tolist():
        yield partition, hits[np.flatnonzero(partitions == partition)].compact()
