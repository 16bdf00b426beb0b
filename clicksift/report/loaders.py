"""Loads the results for the live report from the last checkpoint, on SQLite or on Kafka.

A loader reads each stored session once. It closes the open visits in its own copy of the state, so
that they count too. Alerts and their status stay those that the pipeline actually raised.
"""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
lazy import asyncio

from agents.batch.spill import SpillSink
from agents.state.store import SessionMarker, StateStore
from clicksift.report.live import KafkaReportSource, StateDirectorySource
from clicksift.results.checkpoint import restore_copy
from clicksift.results.session_cache import SessionCache
from clicksift.results.source import ResultSource
from schemas.alerts import AlertStatus
from schemas.times import MAX_WATERMARK
from stream.pipeline.results import PipelineOverview
lazy from agents.kafka.client import open_client
lazy from agents.kafka.cluster_config import load_cluster_config
lazy from agents.kafka.connection import KafkaConnection
lazy from agents.kafka.results import load_latest_results, read_open_visits
lazy from agents.kafka.session_reader import SessionTopicReader


class StateDirectoryLoader:
    def __init__(self, source: StateDirectorySource) -> None:
        self._directory = Path(os.fsdecode(source.path))
        self._cache = SessionCache()
        self._marker: SessionMarker | None = None

    def load_source(self, stack: ExitStack) -> ResultSource:
        store, pipeline, open_output = restore_copy(self._directory, stack)
        if self._marker and not store.has_session_marker(self._marker):
            self._cache, self._marker = SessionCache(), None
        statuses = {key: s.analytics.detector.get_status() for key, s in pipeline.sites.items()}
        pipeline.finish_input()
        overview = _replace_alert_statuses(pipeline.get_overview(), statuses)
        read_new = partial(store.read_sessions, after=self._marker)
        self._marker = store.get_session_marker()
        self._cache.remove_expired(partial(_get_oldest_close_time, store))
        source = ResultSource(overview, store.read_alerts, read_new, uses_window=True)
        return self._cache.extend_source(source, open_output.read_sessions)


class KafkaLoader:
    def __init__(self, source: KafkaReportSource) -> None:
        self._connection = partial(KafkaConnection, source.addresses, source.settings)
        self._cache, self._reader = SessionCache(), SessionTopicReader()

    def load_source(self, stack: ExitStack) -> ResultSource:
        return asyncio.run(self._load_source(SpillSink(stack), SpillSink(stack)))

    async def _load_source(self, new_output: SpillSink, open_output: SpillSink) -> ResultSource:
        async with open_client(self._connection()) as client:
            results = await load_latest_results(client, await load_cluster_config(client))
            open_activity = await read_open_visits(client, results.cluster)
            if await self._reader.is_outdated(client):
                self._cache, self._reader = SessionCache(), SessionTopicReader()
            await self._reader.read_new_sessions(client, results.tasks, new_output)
        sites = (site for task in results.tasks for site in task.sites.values())
        statuses = {site.key: site.analysis.detector.get_status() for site in sites}
        results.flush_sessions(open_output, open_activity)
        overview = _replace_alert_statuses(results.get_overview(), statuses)
        source = ResultSource(
            overview, results.get_alerts, new_output.read_sessions, uses_window=True
        )
        return self._cache.extend_source(source, open_output.read_sessions)


def _get_oldest_close_time(store: StateStore, site: str) -> int:
    oldest = next(store.read_sessions(site), None)
    return int(oldest.rows["closed_at"].min()) if oldest else MAX_WATERMARK


def _replace_alert_statuses(
    overview: PipelineOverview, statuses: dict[str, AlertStatus]
) -> PipelineOverview:
    """Return `overview` with the alert status of each site replaced by the one in `statuses`."""
    sites = [
        site._replace(snapshot=replace(site.snapshot, alert_status=status))
        for site in overview.sites
        for status in [statuses.get(site.key, site.snapshot.alert_status)]
    ]
    return overview._replace(sites=sites)
