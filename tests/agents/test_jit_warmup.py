import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import pytest

from agents import fork, jit_warmup
from stream.mining import engine
from stream.sessions import identification, path_completion
from tests.support.reports import analyze_log
from tests.support.traffic import simulate_log

LATE_KERNELS = (
    path_completion.build_page_views,
    identification._assign_session_ids,
    engine._search_kernel,
)


def list_signatures():
    return [list(map(str, kernel.signatures)) for kernel in LATE_KERNELS]


def list_signatures_after_each_step():
    """Return the signatures at start-up, after the background warm-up, and after a real run."""
    initial = list_signatures()
    list(jit_warmup._compile_last_kernels())
    warmed_up = list_signatures()
    analyze_log(simulate_log())
    return initial, warmed_up, list_signatures()


def test_the_background_warm_up_compiles_the_signatures_that_a_real_run_needs():
    """It uses a new process, in which no other test has compiled a kernel."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        initial, warmed_up, final = executor.submit(list_signatures_after_each_step).result()
    assert not any(initial)
    assert [len(signatures) for signatures in warmed_up] == [1] * len(LATE_KERNELS)
    assert final == warmed_up


@pytest.mark.parametrize("can_fork", [False, True])
@pytest.mark.parametrize("is_cache_empty", [False, True])
def test_the_warm_up_is_forked_only_if_the_cache_is_empty(monkeypatch, can_fork, is_cache_empty):
    forked = []
    monkeypatch.setattr(fork, "can_fork", lambda: can_fork)
    monkeypatch.setattr(fork, "iterate_in_fork", lambda task: nullcontext(forked.append(task)))
    monkeypatch.setattr(jit_warmup, "needs_compilation", lambda _: is_cache_empty)
    with jit_warmup.compile_in_background():
        assert forked == [jit_warmup._compile_last_kernels] * (can_fork and is_cache_empty)
