import multiprocessing
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import pytest

from agents import fork
from agents.batch import driver
from agents.batch.spill import SpillSink
from schemas.errors import UserError
from schemas.settings.pipeline import Settings
from stream.pipeline.embedded import EmbeddedPipeline
from tests.support.traffic import simulate_log

LINES = simulate_log(4, 6, 200).splitlines(keepends=True)
HALF = len(LINES) // 2


@pytest.fixture(scope="module")
def single_threaded_process():
    """An executor whose process may fork. A pytest-xdist worker has threads, so it may not."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def run_with_small_limits(logs, *, use_fork):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DeprecationWarning)
        patch.setattr("agents.batch.file_merge.BLOCK_BYTES", 100_000)
        patch.setattr(fork, "should_fork", bool)
        patch.setattr("agents.batch.file_merge.MAX_OPEN_FILES", 2)
        patch.setattr(driver, "BATCH_HITS", 500)
        result = run_analysis(logs, use_fork=use_fork)
    assert not caught
    return result


def run_analysis(logs, *, use_fork):
    clear_calls = []
    with ExitStack() as stack:
        sink = SpillSink(stack)

        def clear_output():
            clear_calls.append(sink.clear())

        pipeline = EmbeddedPipeline(Settings(), b"key", sink, live=False)
        driver.process_files(
            pipeline,
            {str(log): 1 for log in logs},
            bool,
            clear_output=clear_output if use_fork else None,
        )
        sessions = [session for part in sink.read_sessions("") for session in part]
        return sessions, pipeline.get_overview().get_line_stats(), len(clear_calls)


@pytest.mark.parametrize(
    ("files", "restart_count"),
    [
        pytest.param([LINES], 0, id="in order"),
        pytest.param([LINES[HALF:] + LINES[:HALF]], 1, id="jumping back"),
        pytest.param([LINES + LINES[-300:]], 1, id="with its end twice"),
        pytest.param([LINES[HALF:], [], LINES[:HALF]], 0, id="rotated, the newest first"),
        pytest.param([LINES[::2], LINES[1::2]], 0, id="two servers"),
        pytest.param([LINES, LINES[HALF:]], 1, id="overlapping"),
        pytest.param([LINES[n::3] for n in range(3)], 1, id="more servers than are open"),
    ],
)
def test_forked_parsing_changes_no_result(files, restart_count, tmp_path, single_threaded_process):
    logs = [tmp_path / f"{index}.log" for index in range(len(files))]
    for log, lines in zip(logs, files, strict=True):
        log.write_bytes(b"".join(lines) + b"not a line\n" * bool(lines))
    *unforked, _ = run_with_small_limits(logs, use_fork=False)
    assert len(unforked[0]) > 100
    forked_run = single_threaded_process.submit(run_with_small_limits, logs, use_fork=True)
    assert forked_run.result() == (*unforked, restart_count)


def check_error_propagation():
    def produce_items():
        yield 1
        raise UserError("unreadable")

    with fork.iterate_in_fork(produce_items) as items:
        assert next(items) == 1
        with pytest.raises(UserError, match="unreadable"):
            next(items)


def test_an_error_in_the_child_process_reaches_the_parent(single_threaded_process):
    single_threaded_process.submit(check_error_propagation).result()


def test_a_process_with_threads_does_not_fork():
    timer = threading.Timer(60, bool)
    timer.start()
    try:
        assert not fork.can_fork()
    finally:
        timer.cancel()
        timer.join()
