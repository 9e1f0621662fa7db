"""The default fit at large k, which trains with routed assignment."""

from contextlib import nullcontext

import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.core import minibatch, routing, strategy, tuning
from xkmeans.errors import FewDistinctRowsWarning
from xkmeans.kernels import block
from xkmeans.kernels.center_groups import Routing

from ..reference import assert_exact, compute_costs

SIDE = 24
K = SIDE**2
DIMENSION = 32


@pytest.fixture
def probe_counts(monkeypatch):
    """The probe counts that the fits of a test measure; None where routing would not pay."""
    counts = []
    choose_routing = minibatch.choose_routing

    def record_routing(*args):
        routing = choose_routing(*args)
        counts.append(routing and routing.probe_count)
        return routing

    monkeypatch.setattr(minibatch, "choose_routing", record_routing)
    return counts


def make_grid(rows_per_cluster=30):
    """Rows sorted by cluster, around a plane grid that is embedded in `DIMENSION` columns; and its points."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(DIMENSION, 3)))[0].T
    points = np.column_stack([np.indices((SIDE, SIDE)).reshape(2, -1).T * 10.0 - 115, np.full(K, 300)])
    noise = rng.normal(size=(K * rows_per_cluster, 3))
    return ((points.repeat(rows_per_cluster, axis=0) + noise) @ basis).astype(np.float32), points @ basis


def count_missed_points(points, result, metric="euclidean"):
    nearest = compute_costs(result.centers, points, metric).argmin(axis=1)
    return len(points) - len(np.unique(nearest))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sorted_clusters_are_found_alike_by_every_kernel_set(probe_counts, metric):
    X, points = make_grid()
    expected, actual = (
        kmeans(X, K, metric=metric, random_state=0, kernels=name) for name in ("portable", "cpu")
    )
    assert probe_counts[0]
    assert probe_counts[: len(probe_counts) // 2] == probe_counts[len(probe_counts) // 2 :]
    assert count_missed_points(points, actual, metric) == 0
    np.testing.assert_array_equal(actual.labels, expected.labels)
    assert_exact(X, actual)


@pytest.mark.parametrize("kind", ["file", "dask"])
def test_partitioned_sources_are_routed(probe_counts, tmp_path, kind):
    X, points = make_grid(60)
    if kind == "file":
        np.save(tmp_path / "rows.npy", X)
        result = kmeans(tmp_path / "rows.npy", K, memory_limit="10MB", random_state=0)
    else:
        result = kmeans(pytest.importorskip("dask.array").from_array(X, (9000, -1)), K, random_state=0)
    assert probe_counts
    assert all(probe_counts)
    assert count_missed_points(points, result) == 0
    np.testing.assert_array_equal(np.asarray(result.labels), result.predict(X))


@pytest.mark.slow
def test_other_backends_route_alike(backend_case):
    if not backend_case.has_float64 or backend_case.takes_numpy:
        pytest.skip("compares other array libraries with NumPy, in float64")
    X, _ = make_grid()
    np.testing.assert_array_equal(backend_case.fit(X, K).labels, kmeans(X, K, random_state=0).labels)


def test_small_far_clusters_get_centers(probe_counts):
    X, points = make_grid()
    far_points = np.random.default_rng(1).normal(size=(6, DIMENSION)).astype(np.float32) * 1e5
    X[5:6000:500] = far_points.repeat(2, axis=0)
    result = kmeans(X, K + 6, random_state=0)
    assert probe_counts[0]
    assert compute_costs(far_points, result.centers).min(axis=1).max() == 0
    assert count_missed_points(points, result) == 0


def test_heavy_duplicates_do_not_hide_the_other_rows():
    _, points = make_grid()
    X = np.concatenate([points[:1].repeat(15_000, axis=0), points.repeat(4, axis=0)]).astype(np.float32)
    assert kmeans(X, K, random_state=0).inertia == 0


@pytest.mark.parametrize("compute_labels", [True, False])
@pytest.mark.parametrize("distinct_count", [20, 60])
def test_a_fit_ends_when_routing_misses_the_centers_that_lie_on_rows(
    monkeypatch, distinct_count, compute_labels
):
    k = 40
    rng = np.random.default_rng(0)
    X = rng.normal(size=(distinct_count, 32))[rng.integers(distinct_count, size=17_000)]
    assignment_count = 0

    def skip_minibatches(source, centers, *arguments):
        return centers, Routing(routing.group_centers(source, centers, rng), probe_count=1)

    def misplace_centers(source, centers, means, iteration_count):
        nonlocal assignment_count
        assignment_count += 1
        assert assignment_count < 50
        groups = regroup_centers(source, centers, means, iteration_count)
        return groups._replace(labels=(groups.labels + 1) % 4)

    regroup_centers = routing.regroup_centers
    monkeypatch.setattr(tuning, "get_group_count", lambda k: 4)
    monkeypatch.setattr(routing, "regroup_centers", misplace_centers)
    monkeypatch.setattr(strategy, "run_minibatch", skip_minibatches)
    with (
        pytest.warns(FewDistinctRowsWarning, match="only 20 distinct")
        if distinct_count < k
        else nullcontext()
    ):
        result = kmeans(X, k, max_iter=5, compute_labels=compute_labels, random_state=0)
    assert assignment_count > 1
    assert len(np.unique(result.predict(X))) == min(k, distinct_count)


def test_noise_is_assigned_exactly(probe_counts):
    X = np.random.default_rng(0).normal(size=(17_000, 64)).astype(np.float32)
    kmeans(X, 512, random_state=0, max_iter=1)
    assert probe_counts == [None]


def test_routing_keeps_the_objective(probe_counts, monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(20_000, 48)) * 0.7 ** np.arange(48)).astype(np.float32)
    routed = kmeans(X, 640, random_state=0)
    assert probe_counts[0]
    monkeypatch.setattr(tuning, "may_route", lambda k, d: False)
    assert routed.inertia < 1.005 * kmeans(X, 640, random_state=0).inertia


def test_no_step_compares_all_pairs_of_centers(monkeypatch):
    sizes = set()
    find_merge_partners = block.find_merge_partners

    def record_size(center_block, weights):
        sizes.add(center_block.shape[1])
        return find_merge_partners(center_block, weights)

    monkeypatch.setattr(block, "find_merge_partners", record_size)
    kmeans(make_grid()[0], K, random_state=0)
    assert sizes == {tuning.MERGE_WINDOW_SIZE}
