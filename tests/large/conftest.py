import numpy as np
import pytest


@pytest.fixture(scope="session")
def X():
    """Read-only rows in overlapping clusters, so that Lloyd's iteration converges slowly."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(12, 8)) * 1.5
    rows = centers[rng.integers(12, size=6000)] + rng.normal(size=(6000, 8))
    rows = rows.astype(np.float32)
    rows.flags.writeable = False
    return rows
