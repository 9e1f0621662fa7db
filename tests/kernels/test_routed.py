"""Routed assignment gives the nearest center within the nearest groups, on every kernel set."""

import numpy as np
import pytest

from xkmeans.arrays import to_host
from xkmeans.kernels.assignment import AssignedBlock, Assignment
from xkmeans.kernels.center_groups import CenterGroups, Routing

from ..reference import compute_costs, make_blobs, normalize_rows


def compute_expected_labels(X, centers, means, group_labels, probe_count, metric):
    group_costs = compute_costs(X, means, metric)
    group_costs[:, np.bincount(group_labels, minlength=len(means)) == 0] = np.inf
    probes = np.argsort(group_costs, axis=1, stable=True)[:, :probe_count]
    is_probed = (probes[..., None] == group_labels).any(axis=1)
    return np.where(is_probed, compute_costs(X, centers, metric), np.inf).argmin(axis=1)


def check_routed_labels(backend_case, X, centers, means, probe_count, metric="euclidean"):
    """Assert the labels, and return how many differ from the exact ones."""
    X = X[: backend_case.select_size(len(X), 12)]
    block = backend_case.make_block(X, metric=metric)
    if not block.supports_routing or not backend_case.has_float64:
        pytest.skip("needs a routed kernel, and float64 for the comparison")
    context = block.context
    means = normalize_rows(means) if metric == "cosine" else means
    group_labels = compute_costs(centers, means, metric).argmin(axis=1).astype(np.int32)
    groups = CenterGroups(context.asarray(means[None].astype(float)), context.asarray(group_labels[None]))
    device_centers = context.asarray(centers[None])
    routed = Assignment(device_centers, routing=Routing(groups, probe_count))
    actual = to_host(AssignedBlock(block, routed).get_labels())[0]
    np.testing.assert_array_equal(
        actual, compute_expected_labels(X, centers, means, group_labels, probe_count, metric)
    )
    exact = to_host(AssignedBlock(block, Assignment(device_centers)).get_labels())[0]
    np.testing.assert_array_equal(exact, compute_costs(X, centers, metric).argmin(axis=1))
    return np.count_nonzero(actual != exact)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("n", "d", "k", "group_count", "probe_count"),
    [(1201, 3, 200, 37, 1), (700, 17, 150, 9, 2), (4100, 64, 260, 20, 5)],
)
def test_labels_match_the_reference(backend_case, metric, n, d, k, group_count, probe_count):
    X = make_blobs(n, d, 5, spread=1, dtype=np.float32)
    centers = (X[-k:] + X[-2 * k : -k]) / 2
    means = centers[:group_count] * 0.5
    probe_count = backend_case.select_size(probe_count, 1)  # so that some of a few rows miss
    assert check_routed_labels(backend_case, X, centers, means, probe_count, metric) > 0


@pytest.mark.parametrize("d", [2, 16])
def test_ties_go_to_the_lowest_index(backend_case, d):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (600, d)).astype(np.float32)
    centers = np.concatenate([X[:60], X[:20]])
    check_routed_labels(backend_case, X, centers, rng.uniform(0, 3, (8, d)), 2)


def test_empty_and_distant_groups_change_nothing(backend_case):
    X = make_blobs(500, 20, 4, dtype=np.float32) + 1000
    X[:3] *= 1000
    centers = X[:90] + 0.25
    means = np.concatenate([X[100:110].astype(float) + 0.1, X[:1], X[100:101] * -50])
    check_routed_labels(backend_case, X, centers, means, 3)


def test_a_few_rows_that_tie_with_many_groups(backend_case):
    means = make_blobs(120, 16, 1)
    means[0] *= 1e7  # its quantization error makes every other group a candidate
    X = means[1:4].astype(np.float32)
    check_routed_labels(backend_case, X, means.astype(np.float32), means, 5)


def test_probing_every_group_is_exact(backend_case):
    X = make_blobs(300, 5, 4, dtype=np.float32)
    assert check_routed_labels(backend_case, X, X[:40] + 0.5, X[:4], 4) == 0
