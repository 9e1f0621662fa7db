"""The lowest-cost centers of each row, checked against brute force."""

import numpy as np
import pytest
from scipy import sparse

from xkmeans.arrays import to_host
from xkmeans.kernels.assignment import AssignedBlock, Assignment

from ..reference import METRICS, compute_costs, make_blobs


def find_top_centers(case, X, centers, count, metric="euclidean", prices=None):
    block = case.make_block(X, None, metric)
    context = block.context
    device_centers = context.asarray(np.asarray(centers, float)[None], context.accumulator_dtype)
    assignment = Assignment(device_centers, prices=None if prices is None else prices[None])
    top = AssignedBlock(block, assignment).find_top_centers(count)
    return to_host(top.labels)[0], to_host(top.costs)[0] * block.metric.objective_scale


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("d", "k", "count"), [(2, 40, 3), (20, 5, 5), (70, 260, 10), (13, 100, 40), (9, 1, 1)]
)
@pytest.mark.parametrize("has_prices", [False, True])
def test_top_centers_equal_brute_force(backend_case, metric, d, k, count, has_prices):
    X = make_blobs(301, d, 8, dtype=np.float32)
    centers = X[:k] + np.float32(0.25)
    all_costs = compute_costs(X, centers, metric)
    prices = np.random.default_rng(0).random(k) * all_costs.mean() if has_prices else None
    labels, costs = find_top_centers(backend_case, X, centers, count, metric, prices)

    totals = all_costs + (prices * (0.5 if metric == "cosine" else 1) if has_prices else 0)
    expected = np.argsort(totals, axis=1, stable=True)[:, :count]
    assert labels.dtype == np.int32
    if backend_case.has_float64:
        np.testing.assert_array_equal(labels, expected)
    tolerance = 100 * backend_case.tolerance
    np.testing.assert_allclose(costs, np.take_along_axis(all_costs, labels, axis=1), tolerance, tolerance)
    np.testing.assert_allclose(
        np.take_along_axis(totals, labels, axis=1), np.sort(totals, axis=1)[:, :count], tolerance, tolerance
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("d", [3, 16])
@pytest.mark.parametrize("offset", [0, 2**20])
def test_ties_go_to_the_lower_index(backend_case, metric, d, offset):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(200, d)) + float(offset)
    centers = rng.integers(3, size=(50, d)) + float(offset)
    labels, _ = find_top_centers(backend_case, X, centers, 7, metric)
    expected = np.argsort(compute_costs(X, centers, metric), axis=1, stable=True)[:, :7]
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("far_value", [1e3, 1e30])
def test_differences_below_float32_precision_are_ranked(host_backend_case, far_value):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 24))
    centers = rng.normal(size=24) + rng.normal(size=(40, 24)) * 1e-9
    centers[5] = far_value
    labels, _ = find_top_centers(host_backend_case, X, centers, 6)
    np.testing.assert_array_equal(labels, np.argsort(compute_costs(X, centers), axis=1)[:, :6])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_tag_sets_and_zero_rows(host_backend_case, metric, is_sparse):
    X = (np.random.default_rng(0).random((1200, 60)) < 0.04).astype(float)
    centers = X[X.any(axis=1)][:30]
    labels, costs = find_top_centers(
        host_backend_case, sparse.csr_array(X) if is_sparse else X, centers, 5, metric
    )
    all_costs = compute_costs(X, centers, metric)
    np.testing.assert_array_equal(labels, np.argsort(all_costs.round(9), axis=1, stable=True)[:, :5])
    np.testing.assert_allclose(costs, np.sort(all_costs, axis=1)[:, :5], atol=1e-12)


@pytest.mark.parametrize("shares_rows", [False, True])
def test_batch_items_are_independent(backend_case, shares_rows):
    X = np.random.default_rng(0).integers(9, size=(3, 50, 4)).astype(float)
    centers = X[:, :20].copy()
    X = X[:1] if shares_rows else X
    block = backend_case.make_block(X)
    context = block.context
    assignment = Assignment(context.asarray(centers, context.accumulator_dtype))
    labels = to_host(AssignedBlock(block, assignment).find_top_centers(4).labels)
    for item in range(3):
        expected = np.argsort(compute_costs(X[item % len(X)], centers[item]), axis=1, stable=True)[:, :4]
        np.testing.assert_array_equal(labels[item], expected)
