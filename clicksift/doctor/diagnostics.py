"""Process logs as `analyze` does, but continue past a bad file and keep only the counts."""

from collections.abc import Sequence
from typing import NamedTuple

from agents.batch import driver
from agents.batch.listing import get_file_sizes
from agents.state.visitor_key import generate_secret
from clicksift.results.terminal import show_progress_bar
from schemas.settings.pipeline import Settings
from stream.parsing.source import LogSource
from stream.pipeline.embedded import EmbeddedPipeline, NullSink, SitePipeline
from stream.pipeline.results import PipelineOverview


class DiagnosticReport(NamedTuple):
    """The parser's state for each file, and the results for all of them."""

    files: dict[str, LogSource]
    errors: dict[str, str]
    """The error message of each file that `analyze` would reject or skip."""
    overview: PipelineOverview
    has_rejected_files: bool
    """Whether `analyze` would fail."""

    @property
    def parsed_files(self) -> dict[str, LogSource]:
        """The files with at least one parsed line."""
        return {name: source for name, source in self.files.items() if source.first_time}


class _CountingPipeline(EmbeddedPipeline):
    """A pipeline without the stages whose results `doctor` does not show."""

    def get_or_create_site(self, key: str) -> SitePipeline:
        site = super().get_or_create_site(key)
        site.analytics.disable_monitoring()
        return site


def diagnose_logs(logs: Sequence[str], settings: Settings) -> DiagnosticReport:
    """Run the pipeline over the files `logs`, without writing any output."""
    sizes = get_file_sizes(logs)
    errors: dict[str, str] = {}
    pipeline = _CountingPipeline(settings, generate_secret(), NullSink(), live=False)
    with show_progress_bar() as progress:
        driver.process_files(pipeline, sizes, progress, errors, optional_files=sizes.keys() - logs)
    files = {name: pipeline.parser.sources.get(name) or LogSource() for name in sizes}
    has_requests = any(source.first_time for source in files.values())
    has_rejected_files = not has_requests or any(
        name in logs or name in pipeline.parser.sources for name in errors
    )
    return DiagnosticReport(files, errors, pipeline.get_overview(), has_rejected_files)
