import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# Kernels are tested with bounds checks. numba's cache key ignores that option, hence a separate
# cache.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba_cache")


@pytest.fixture
def shared_data():
    """Return the directory of public logs and benchmarks, which is not part of the repository."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory
