"""Loads the results of the last checkpoint of `watch`, working on an in-memory copy."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from agents.batch.spill import SpillSink
from agents.state.resume import load_settings, read_visitor_key, restore_pipeline
from agents.state.store import StateStore, open_store
from agents.tail.tailer import Tailer
from clicksift.results.source import ResultSource
from schemas.alerts import Alert
from schemas.batches import Sessions
from schemas.stage_ids import NO_SITE, StageId
from stream.parsing.enrichment.hasher import KeyedHasher
from stream.pipeline.embedded import EmbeddedPipeline


def load_finalized_source(state_directory: Path, stack: ExitStack) -> ResultSource:
    """Return the source of the results, as if the input ended at the checkpoint."""
    store, pipeline, final_output = restore_copy(state_directory, stack)
    store.verify_integrity()
    pipeline.finish_input()
    tailer = Tailer([], KeyedHasher(b""))
    store.restore_stage(NO_SITE, StageId.TAILER, tailer)
    # While a log has unread lines, an apparent outage is only the unread part.
    is_caught_up = all(
        position.is_caught_up or position.is_skipped or position.removed_time
        for position in tailer.positions.values()
    )

    def read_alerts(site: str) -> list[Alert]:
        return store.read_alerts(site) + [
            a for a in final_output.get_alerts(site) if is_caught_up or a.kind != "pipeline"
        ]

    read_sessions = partial(_read_all_sessions, store, final_output)
    return ResultSource(
        pipeline.get_overview(), read_alerts, read_sessions, uses_window=True
    ).remove_excluded()


def _read_all_sessions(store: StateStore, final_output: SpillSink, site: str) -> Iterable[Sessions]:
    return chain(store.read_sessions(site), final_output.read_sessions(site))


def restore_copy(
    state_directory: Path, stack: ExitStack
) -> tuple[StateStore, EmbeddedPipeline, SpillSink]:
    """Return the read-only store, a pipeline restored from it, and that pipeline's sink."""
    store = stack.enter_context(open_store(state_directory, write=False))
    final_output = SpillSink(stack)
    # No line is parsed here, so the visitor key is not needed.
    settings, secret = load_settings(store), read_visitor_key(store)
    return store, restore_pipeline(store, settings, secret, final_output), final_output
