"""Every use of numba's private API: patches that shorten its start-up and compilation.

`pyproject.toml` allows only one release series of numba because of them. An attribute that a new
release has removed raises `AttributeError`, even if a patch only assigns or overrides it.

The CPU time that each saves in `analyze` of a small log, with numba 0.68:

- `KernelCache`: 0.24 s of every start, which then takes 0.8 s.
- `InlineCompiler`: 3.6 s of the first start, which compiles the kernels and then takes 15 s.
- `_memoize_type_resolution`: 1.5 s of the first start.
"""

from contextlib import suppress
from enum import EnumType
from functools import cache
from inspect import isfunction
from linecache import getlines
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np
import numpy.ma
from numba.core import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

# A kernel's first call needs this and `numpy.ma`. At import, forked processes share the cost.
rtsys.initialize(cpu_target.target_context)


def _require_attribute(target: object, name: str) -> None:
    if not hasattr(target, name):
        raise AttributeError(
            f"numba's {target!r} has no attribute {name!r}; "
            "install the numba version in constraints.txt"
        )


def _set_existing_attribute(target: object, name: str, value: object) -> None:
    _require_attribute(target, name)
    setattr(target, name, value)


def _require_overridden(cls: type, *names: str) -> None:
    """Raise `AttributeError` unless the base class of `cls` has each of the methods `names`."""
    for name in names:
        _require_attribute(cls.__base__, name)


def _memoize_type_resolution(context: Any) -> None:
    """Cache resolved signatures. numba searches all overloads of `+` at each use."""
    resolve = context.resolve_function_type
    signatures: dict[tuple[object, ...], object] = {}

    def resolve_cached(function: Any, arg_types: Any, kwarg_types: Any) -> Any:
        if kwarg_types or isinstance(function, types.Dispatcher):
            return resolve(function, arg_types, kwarg_types)
        if signatures.get(key := (function, *arg_types)) is None:
            signatures[key] = resolve(function, arg_types, kwarg_types)
        return signatures[key]

    context.resolve_function_type = resolve_cached


_memoize_type_resolution(cpu_target.typing_context)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that loads a kernel without initializing numba's compiler.

    numba would first import everything that it can compile, including SciPy. The compiler still
    does that when a kernel is not in the cache.
    """

    def load_overload(self, sig: object, target_context: Any) -> object:
        _require_attribute(target_context, "refresh")
        return super().load_overload(sig, target_context.subtarget(refresh=lambda: None))

    def is_empty(self) -> bool:
        return not self._cache_file._load_index()

    def _index_key(self, sig: object, codegen: object) -> object:
        """Add the kernel's dependencies to the key. numba checks only the kernel's own file."""
        dependencies = sorted(_collect_dependencies(self._py_func, set()))
        return super()._index_key(sig, codegen), crc32(repr(dependencies).encode())


_require_overridden(KernelCache, "load_overload", "_index_key")


def enable_disk_cache(dispatcher: Any) -> None:
    """Give `dispatcher` a `KernelCache`, if a directory for it is writable."""
    with suppress(RuntimeError):
        _set_existing_attribute(dispatcher, "_cache", KernelCache(dispatcher.py_func))


def needs_compilation(function: Any) -> bool:
    """Return whether the kernel `function` has a writable disk cache that is still empty."""
    return isinstance(function._cache, KernelCache) and function._cache.is_empty()


def _collect_dependencies(
    function: Any, dependencies: set[tuple[str, int]]
) -> set[tuple[str, int]]:
    """Recursively add the constant globals of `function`, and the file checksums of its callees."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        callee = getattr(value, "py_func", value)
        callee = callee if isfunction(callee) else getattr(value, "__wrapped__", None)
        if isinstance(value, int):
            dependencies.add((name, int(value)))
        elif isinstance(value, tuple) and all(isinstance(item, int) for item in value):
            dependencies.add((name, hash(value)))
        elif isinstance(value, EnumType):
            dependencies.add((name, crc32(repr(value.__members__).encode())))
        elif isinstance(value, float):
            dependencies.add((name, hash(value)))
        elif isinstance(value, np.ndarray) and value.dtype.names:
            dependencies.add((name, crc32(value.tobytes())))
        elif callee:
            entry = name, _compute_file_checksum(callee.__code__.co_filename)
            if entry not in dependencies:
                dependencies.add(entry)
                _collect_dependencies(callee, dependencies)
    return dependencies


@cache
def _compute_file_checksum(path: str) -> int:
    return crc32("".join(getlines(path)).encode())


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of an inline kernel, which is optimized and made executable only within its caller.

    numba would repeat both steps at each level of calls.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        _set_existing_attribute(self, "_finalized", True)

    def get_pointer_to_function(self, _: str) -> int:
        return 0


_require_overridden(
    _LinkOnlyLibrary, "_optimize_functions", "_optimize_final_module", "_finalize_final_module"
)


class InlineCompiler(Compiler):  # type: ignore[misc]
    """The compiler pipeline of inline kernels, which emits into a `_LinkOnlyLibrary`."""

    def define_pipelines(self) -> object:
        library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "inline")
        _set_existing_attribute(self.state, "library", library)
        return super().define_pipelines()
