"""The portable kernels as arranged for CuPy. They use only what NumPy has too, so they run without a GPU."""

import numpy as np
import pytest

from xkmeans.arrays import HOST, get_array_context, to_host
from xkmeans.arrays.nested import move_nested
from xkmeans.kernels.center_groups import CenterGroups
from xkmeans.kernels.portable import cupy_block
from xkmeans.kernels.portable.cupy_block import CupyBlock

from ..reference import METRICS, make_blobs
from .blocks import BlockComparison


@pytest.fixture(params=["numpy", "cupy"])
def array_context(request):
    return HOST if request.param == "numpy" else get_array_context(request.getfixturevalue("cupy").empty(0))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("data_batch_size", "batch_size", "k"), [(1, 1, 2), (1, 1, 300), (3, 3, 7), (1, 3, 7)]
)
@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float64])
def test_results_equal_the_reference(
    array_context, monkeypatch, metric, data_batch_size, batch_size, k, dtype
):
    monkeypatch.setattr(cupy_block, "_VALUES_PER_STEP", 8000)
    X = make_blobs(data_batch_size * 1500, 12, 9, spread=1, dtype=dtype).reshape(data_batch_size, 1500, 12)
    X[:, -1] = 0
    weights = np.random.default_rng(0).random(X.shape[:2]) if dtype == np.float64 else None
    comparison = BlockComparison(CupyBlock, array_context, X, metric, weights)
    centers = make_blobs(batch_size * k, 12, 9, spread=1).round().reshape(batch_size, k, 12)
    comparison.check_projected_statistics(comparison.check_iterations(centers, 3))


def test_ties_and_overflowing_scores_are_resolved(array_context):
    comparison = BlockComparison(CupyBlock, array_context, np.arange(12.0).reshape(-1, 1))
    comparison.check_iterations(np.array([1e100, 4, 2, 2, -1e100, 9]).reshape(1, -1, 1))


def test_routed_labels_equal_the_reference(array_context):
    X = make_blobs(900, 12, 9, spread=1)
    centers = X[None, :200] + 0.1
    comparison = BlockComparison(CupyBlock, array_context, X)
    means = centers[:, :12]
    groups = CenterGroups(means, comparison.expected.make_similar_block(centers).find_nearest(means, False))
    actual = comparison.actual.find_nearest_routed(*move_nested((centers, groups), array_context), 3)
    np.testing.assert_array_equal(
        to_host(actual), comparison.expected.find_nearest_routed(centers, groups, 3)
    )


def test_tf32_widens_the_error_margin(monkeypatch):
    def get_product_error():
        return BlockComparison(CupyBlock, HOST, np.eye(3)).actual._product_error

    assert get_product_error() < 2**-19
    monkeypatch.setenv("CUPY_TF32", "1")
    assert get_product_error() > 2**-10
