"""The decorators with which Clicksift compiles functions with numba."""

import logging
from collections.abc import Callable
from mmap import mmap
from typing import cast

import numba
from numba.core import event
from numba.extending import register_jitable

from stream.jit.numba_patches import InlineCompiler, enable_disk_cache


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Logs once that kernels are being compiled. Loading a cached kernel does not trigger it."""

    was_logged = mmap(-1, 1)
    """Shared with forked processes."""

    def on_start(self, _: object) -> None:
        if not self.was_logged[0]:
            self.was_logged[0] = 1
            logging.getLogger("clicksift").info(
                "Compiling for this machine, which takes some seconds."
            )

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


def _compile_with_cache[F: Callable[..., object]](function: F, **options: bool) -> F:
    dispatcher = numba.njit(nogil=True, **options)(function)
    enable_disk_cache(dispatcher)
    return cast(F, dispatcher)


def jit_cached[F: Callable[..., object]](function: F) -> F:
    """Compile `function`, which only Python calls, on first use, and cache it on disk."""
    return _compile_with_cache(function)


def jit_no_alloc[F: Callable[..., object]](function: F) -> F:
    """Like `jit_cached`, for a function that allocates nothing. Reference counting is disabled.

    Reference counting would otherwise cost more than a short scan itself.
    """
    return _compile_with_cache(function, _nrt=False, no_cfunc_wrapper=True)


def jit_inline[F: Callable[..., object]](function: F) -> F:
    """Inline `function` into the kernels that call it.

    It may not allocate, and Python cannot call it.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(_nrt=False, pipeline_class=InlineCompiler, **options)(function))


def jitable[F: Callable[..., object]](function: F) -> F:
    """Keep `function` callable from Python, on arrays, and let kernels inline it, on scalars."""
    options = {"no_cfunc_wrapper": True, "forceinline": True, "pipeline_class": InlineCompiler}
    return cast(F, register_jitable(_nrt=False, **options)(function))
