from types import SimpleNamespace

import pytest

from stream.jit.numba_patches import enable_disk_cache


def test_assignment_to_a_removed_private_attribute_fails():
    dispatcher = SimpleNamespace(py_func=test_assignment_to_a_removed_private_attribute_fails)
    with pytest.raises(AttributeError, match="no attribute '_cache'"):
        enable_disk_cache(dispatcher)
