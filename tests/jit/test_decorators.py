import os
import subprocess
import sys

from tests.conftest import ROOT

PROGRAM = """
import sys
import numpy as np
from stream.jit.decorators import jit_cached, jit_no_alloc

@jit_no_alloc
def get_first(values):
    return values[0]

@jit_cached
def double_first(values):
    return np.full(2, 2 * values[0])

print(get_first(np.array([2, 1])), end=" ")
for dtype in sys.argv[1:]:
    print(*double_first(np.array([2, 1], dtype)), end=" ")
print("numba.np.linalg" in sys.modules)
"""
CALLEE = """
from stream.jit.decorators import jit_inline
FACTOR = {factor}

@jit_inline
def apply_step(value):
    return value {operator} 1
"""
CALLER = """
from other import FACTOR, apply_step
from stream.jit.decorators import jit_no_alloc

@jit_no_alloc
def scale_value(value):
    return FACTOR * apply_step(value)

print(scale_value(5))
"""


def test_cached_kernels_run_without_the_compiler_and_new_ones_still_compile(tmp_path):
    def run_program(*dtypes):
        command = [sys.executable, tmp_path / "program.py", *dtypes]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        return subprocess.check_output(command, env=environment, text=True).split()

    (tmp_path / "program.py").write_text(PROGRAM)
    assert run_program() == ["2", "True"]
    assert run_program("int64") == ["2", "4", "4", "True"]
    assert run_program("int64") == ["2", "4", "4", "False"]


def test_kernel_is_recompiled_when_a_dependency_in_another_file_changes(tmp_path):
    def run_caller(factor, operator):
        (tmp_path / "other.py").write_text(CALLEE.format(factor=factor, operator=operator))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return int(subprocess.check_output(command, env=environment))

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run_caller(2, "+"), run_caller(2, "-"), run_caller(3, "-")] == [12, 8, 12]
