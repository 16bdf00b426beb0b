"""Runs the pipeline on finished logs."""

from collections.abc import Sequence
from contextlib import ExitStack

from agents import jit_warmup
from agents.batch import driver
from agents.batch.listing import get_file_sizes
from agents.batch.spill import SpillSink
from agents.state.visitor_key import generate_secret, read_secret_from_environment
from clicksift.results import terminal
from clicksift.results.source import ResultSource
from schemas.settings.pipeline import Settings
from stream.pipeline.embedded import EmbeddedPipeline


def process_logs(logs: Sequence[str], settings: Settings, stack: ExitStack) -> ResultSource:
    """Process the files `logs`, and return their results, which are readable until `stack` ends."""
    file_sizes = get_file_sizes(logs)
    stack.enter_context(jit_warmup.compile_in_background())
    sink, secret = SpillSink(stack), read_secret_from_environment() or generate_secret()
    pipeline = EmbeddedPipeline(settings, secret, sink, live=False)
    with terminal.show_progress_bar() as report_progress:
        driver.process_files(
            pipeline,
            file_sizes,
            report_progress,
            clear_output=sink.clear,
            optional_files=file_sizes.keys() - logs,
        )
    return ResultSource(pipeline.get_overview(), sink.get_alerts, sink.read_sessions)
