"""Builds reports from logs, without the command line."""

import sys
from contextlib import contextmanager

from clicksift.report import document, html
from clicksift.results.collection import collect_results
from clicksift.results.source import ResultSource
from schemas.batches import Sessions
from schemas.settings.pipeline import Settings
from stream.pipeline.embedded import EmbeddedPipeline
from tests.support.ports import reserve_port
from tests.support.servers import http_get, run_process, wait_until
from tests.support.traffic import CollectingSink


def analyze_log(log, **settings):
    output = CollectingSink()
    pipeline = EmbeddedPipeline(Settings(**settings), b"key", output, live=False)
    text = log if isinstance(log, bytes) else "".join(log).encode()
    pipeline.process(pipeline.parser.process("1", "access.log", text), 0)
    pipeline.finish_input()
    return collect_results(
        ResultSource(
            pipeline.get_overview(),
            lambda _: output.alerts,
            lambda key: [Sessions.from_records(output.sessions_by_site[key])],
        )
    )


def write_report(results, directory):
    """Write the report of `results` to `directory`, and return its URL."""
    (directory / "report.html").write_bytes(
        html.render_html(document.encode_document(results), live=False)
    )
    return (directory / "report.html").as_uri()


def open_view(tab, view):
    """Click the tab of `view` in the browser's `tab`, and return the view's text."""
    tab.locator("nav a", has_text=view).click()
    tab.locator("nav [aria-current]", has_text=view).wait_for(state="attached")
    return tab.inner_text("main")


@contextmanager
def run_server_command(*command, python=("-m", "clicksift"), **options):
    """Run a command that serves the report. Yield its process and its URL."""
    url = f"http://{(listen := f'127.0.0.1:{reserve_port()}')}/"
    arguments = sys.executable, *python, *command, "--listen", listen
    with run_process(*arguments, **options) as process:
        wait_until(lambda: http_get(f"{url}healthz"))
        yield process, url
