"""What every kernel set must do, checked on its `Block` against brute force."""

import numpy as np
import pytest
from scipy import sparse

from xkmeans.arrays import to_host
from xkmeans.kernels.assignment import AssignedBlock, Assignment
from xkmeans.kernels.reductions import FARTHEST_PER_CLUSTER

from ..reference import METRICS, compute_costs, make_blobs, normalize_rows

SHAPES = [(1500, 2, 40), (700, 20, 5), (4200, 70, 260)]


def generate_perturbed_centers(X, k, step_count):
    """Centers that drift, stay, jump and coincide: every change under which bounds must stay valid."""
    rng = np.random.default_rng(1)
    centers = X[:k].astype(float)
    for step in range(step_count):
        yield centers.astype(X.dtype)
        centers = centers + rng.normal(size=centers.shape) * rng.choice([0, 1e-6, 0.05], (k, 1))
        if step % 3 == 1:
            centers[rng.integers(k)] = X[rng.integers(len(X))] if step % 2 else centers[rng.integers(k)]


def check_operations(case, X, user_input, k, metric):
    weights = np.random.default_rng(0).random(len(X))
    points = normalize_rows(X.astype(float)) if metric == "cosine" else X.astype(float)
    tolerance = 100 * case.tolerance
    block = case.make_block(user_input, weights, metric)
    accumulators = {}
    context = block.context

    for centers in generate_perturbed_centers(X, k, case.select_size(6, 3)):
        costs = compute_costs(X, centers, metric)
        device_centers = context.asarray(centers[None])
        assigned = AssignedBlock(block, Assignment(device_centers), accumulators=accumulators)
        statistics = assigned.compute_statistics()
        labels = to_host(assigned.get_labels())[0]
        if case.has_float64:
            np.testing.assert_array_equal(labels, costs.argmin(axis=1))
        one_hot = (labels == np.arange(k)[:, None]) * weights
        np.testing.assert_allclose(to_host(statistics.sums)[0], one_hot @ points, atol=tolerance)
        np.testing.assert_allclose(to_host(statistics.weights)[0], one_hot.sum(axis=1), atol=tolerance)

    costs = costs / block.metric.objective_scale
    assigned_costs = to_host(assigned.costs)[0]
    np.testing.assert_allclose(assigned_costs, costs.min(axis=1), tolerance, 2 * tolerance)

    current_costs = context.asarray(costs[None, :, 0], context.accumulator_dtype)
    actual = block.compute_potential_reduction(
        block.metric.prepare_points(context, device_centers), current_costs
    )
    expected = weights @ np.maximum(costs[:, :1] - costs, 0)
    np.testing.assert_allclose(to_host(actual)[0], expected, tolerance, 10 * tolerance)

    axes = normalize_rows(centers.astype(float))
    offsets = np.linspace(0, 1, k)
    arguments = [context.asarray(values[None], context.accumulator_dtype) for values in (axes, offsets)]
    actual = block.compute_projected_statistics(assigned.get_labels(), *arguments).sums
    projections = np.vecdot(points, axes[labels]) - offsets[labels]
    np.testing.assert_allclose(
        to_host(actual)[0], (one_hot * projections) @ points, tolerance, 10 * tolerance
    )


def check_labels(case, user_input, X, centers):
    block = case.make_block(user_input)
    device_centers = block.context.asarray(centers[None])
    labels = to_host(AssignedBlock(block, Assignment(device_centers)).get_labels(is_iterating=True))[0]
    np.testing.assert_array_equal(labels, compute_costs(X, centers).argmin(axis=1))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_dense_rows(backend_case, metric, n, d, k):
    if n * d * k > 10**7 and (backend_case.kernels == "portable" or backend_case.interpreted):
        n = 300  # only the compiled kernels have encodings that need a large job
        k = 70
    X = make_blobs(backend_case.select_size(n, 70), d, 30, spread=1, dtype=np.float32)
    check_operations(backend_case, X, X, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [3, 83])
def test_sparse_rows(host_backend_case, metric, k):
    X = make_blobs(400, 50, 10) * (np.random.default_rng(0).random((400, 50)) < 0.3)
    check_operations(host_backend_case, X, sparse.csr_array(X), k, metric)


@pytest.mark.parametrize("d", [2, 24])
def test_ties_go_to_the_lower_index(backend_case, d):
    X = np.random.default_rng(0).integers(0, 3, (600, d)).astype(np.float32)
    check_labels(backend_case, X, X, X[np.r_[0:20, 0:20]])


def test_sparse_rows_with_equal_columns_and_norms_are_not_duplicates(host_backend_case):
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile([0.0, 0, 1, 2, -2], (400, 1)), axis=1)
    check_labels(host_backend_case, sparse.csr_array(X), X, rng.normal(size=(9, 5)))


def test_farthest_row_per_cluster_has_positive_weight(backend_case):
    X = np.float32([[1], [-3], [3], [4], [20], [12], [41]])
    block = backend_case.make_block(X, [1, 1, 1, 0, 1, 1, 0])
    centers = block.context.asarray(np.float32([[[0], [99], [18], [40]]]))
    farthest = FARTHEST_PER_CLUSTER.compute(AssignedBlock(block, Assignment(centers)))
    assert to_host(farthest.costs).tolist() == [[9, -1, 36, -1]]
    assert to_host(farthest.points)[0, ::2, 0].tolist() == [-3, 12]
