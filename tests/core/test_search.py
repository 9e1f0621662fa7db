"""The default fit."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans as ScikitLearnKMeans
from sklearn.datasets import load_iris

from xkmeans import kmeans
from xkmeans.core import tuning

from ..reference import METRICS, WATERMELONS, assert_exact, compute_costs, make_blobs, normalize_rows

BEST_KNOWN = [
    (WATERMELONS, [1.262157, 0.693233, 0.409663, 0.247746, 0.200757, 0.161258, 0.123903, 0.107005, 0.090608]),
    (WATERMELONS[:17], [0.675654, 0.313822, 0.194366, 0.139744, 0.096028, 0.061351, 0.049202, 0.038542]),
    (load_iris().data, [681.3706, 152.347952, 78.851441, 57.228473, 46.446182, 39.039987, 34.298230]),
]


def make_grid(side, rows_per_cluster, shuffled=False):
    """Rows around the points of a grid, sorted by cluster, and those points."""
    points = np.indices((side, side)).reshape(2, -1).T * 7.0 + 7
    rng = np.random.default_rng(0)
    X = points.repeat(rows_per_cluster, axis=0) + rng.normal(size=(len(points) * rows_per_cluster, 2))
    return rng.permutation(X) if shuffled else X, points


@pytest.mark.parametrize(("X", "optima"), BEST_KNOWN)
def test_best_known_objectives(X, optima):
    actual = [kmeans(X, k, random_state=0).inertia for k in range(1, len(optima) + 1)]
    np.testing.assert_allclose(actual, optima, rtol=2e-5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    ("side", "rows_per_cluster", "shuffled"), [(10, 40, True), (10, 400, False), (12, 300, True)]
)
def test_every_cluster_of_a_grid_is_found(metric, side, rows_per_cluster, shuffled):
    X, points = make_grid(side, rows_per_cluster, shuffled)
    result = kmeans(X, len(points), metric=metric, random_state=0)
    assert compute_costs(points, result.centers).min(axis=1).max() < 1
    assert_exact(X, result)


@pytest.mark.parametrize("options", [{}, {"algorithm": "lloyd"}, {"metric": "manhattan"}, {"init": "random"}])
def test_small_far_clusters_are_not_missed(options):
    X, _ = make_grid(3, 20000)
    far = np.array([[9e5, 0], [0, 9e5], [-9e5, 0], [5e5, 5e5]])
    for point, start in zip(far, [0, 777, 90000, 179990], strict=True):
        X[start : start + 2] = point
    assert compute_costs(far, kmeans(X, 13, random_state=0, **options).centers).min(axis=1).max() == 0


@pytest.mark.parametrize(("group_size", "distance"), [(260, 300), (400, 40)])
def test_rare_groups_are_found_for_every_seed(group_size, distance):
    """Samples miss them, and each has more rows than are examined in a round."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 4), np.float32)
    offsets = distance * np.float32(list(product([-1, 1], repeat=4))[:11])
    X[rng.choice(len(X), 11 * group_size, replace=False)] += np.repeat(offsets, group_size, axis=0)
    expected = kmeans(X, 12, init=np.vstack([offsets, np.zeros(4)])).inertia
    assert max(kmeans(X, 12, random_state=seed).inertia for seed in range(2)) < 1.03 * expected


def test_few_centers_are_shared_well_among_extreme_rows():
    X = np.random.default_rng(1).standard_cauchy((200_000, 4))
    expected = ScikitLearnKMeans(12, random_state=0).fit(X).inertia_
    assert max(kmeans(X, 12, random_state=seed).inertia for seed in range(3)) < 1.03 * expected


@pytest.mark.slow
def test_repeated_rows_do_not_waste_the_seeds_of_minibatches():
    rng = np.random.default_rng(1)
    shares = 1 / np.arange(1, 1801) ** 1.3
    X = rng.normal(size=(1800, 24))[rng.choice(1800, 25_000, p=shares / shares.sum())]
    assert (
        kmeans(X, 600, random_state=0).inertia < 1.03 * ScikitLearnKMeans(600, random_state=0).fit(X).inertia_
    )


def test_two_centers_leave_the_local_optimum_at_a_small_distant_cluster():
    points = np.array([[-5.0, 0], [5, 0], [0, 16]])
    X = points.repeat([1450, 1450, 100], axis=0) + np.random.default_rng(0).normal(size=(3000, 2))
    local_optimum = kmeans(X, 2, init=[[0, 0], [0, 16]])
    assert local_optimum.weights.tolist() == [2900, 100]
    for seed in range(3):
        result = kmeans(X, 2, start=local_optimum.centers, random_state=seed)
        assert result.inertia < 0.5 * local_optimum.inertia


def list_search_rounds(X, k, **options):
    steps = []
    kmeans(X, k, callback=steps.append, random_state=0, **options)
    return [step.iteration for step in steps if step.phase == "search"]


def test_the_search_is_skipped_if_independent_seeds_agree_but_not_if_they_share_a_start():
    X, points = make_grid(2, 40)
    assert list_search_rounds(X, 4) == []
    assert list_search_rounds(X, 4, start=points) == [1]


def test_minibatches_under_size_limits_have_twice_the_rows_for_each_cluster():
    plans = [tuning.plan_minibatches(10**6, 64, 1000, 10**6, has_limits) for has_limits in (False, True)]
    assert [plan.minibatch_size // 1000 for plan in plans] == [16, 32]


def test_a_streamed_minibatch_has_at_most_half_of_its_sample():
    assert tuning.plan_minibatches(10**7, 64, 1000, 9000, False).minibatch_size <= 4500


def test_heavy_duplicates_do_not_hide_the_other_rows():
    X = np.zeros((100_000, 2))
    X[::5000] = np.arange(40).reshape(20, 2) + 1
    assert kmeans(X, 21, random_state=0).inertia == 0


def test_a_few_heavy_rows_are_not_missed():
    X = np.random.default_rng(0).random((50_000, 2))
    weights = np.full(50_000, 1e-9)
    weights[[5, 30_000, 49_999]] = 1
    result = kmeans(X, 3, sample_weight=weights, random_state=0)
    assert compute_costs(X[weights == 1], result.centers).min(axis=1).max() < 1e-6


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_on_few_rows_no_single_move_lowers_the_objective(metric):
    X = make_blobs(60, 8, 3, spread=0.5)
    weights = np.random.default_rng(0).random(60) + 0.5
    points = normalize_rows(X) if metric == "cosine" else X

    def compute_objective(labels):
        means = [np.average(points[labels == j], 0, weights[labels == j]) for j in np.unique(labels)]
        return (
            compute_costs(X, means, metric)[np.arange(60), np.unique(labels, return_inverse=True)[1]]
            @ weights
        )

    result = kmeans(X, 7, metric=metric, sample_weight=weights, random_state=0)
    moves = (np.where(np.arange(60) == row, other, result.labels) for row in range(60) for other in range(7))
    assert min(map(compute_objective, moves)) >= result.inertia * (1 - 1e-12)


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_more_runs_are_never_worse(algorithm):
    X = np.random.default_rng(0).random((2500, 6))
    improvements = []
    for seed in range(3):  # for one seed, the first run may be the best
        options = {"algorithm": algorithm, "random_state": seed}
        inertias = [kmeans(X, 30, n_init=run_count, **options).inertia for run_count in (1, 2, 4)]
        assert inertias == sorted(inertias, reverse=True)
        improvements.append(inertias[0] - inertias[-1])
    assert max(improvements) > 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [300, 20_000])
def test_a_start_is_never_made_worse(metric, n):
    X = np.random.default_rng(0).normal(size=(n, 3))
    start_model = kmeans(X, 6, metric=metric, tol=0, n_init=2, random_state=0)
    for k in (6, 7):
        assert kmeans(
            X, k, metric=metric, start=start_model.centers, random_state=1
        ).inertia <= start_model.inertia * (1 + 1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_mini_batches_give_the_same_clusters_on_every_backend(backend_case, metric):
    X = make_blobs(17_000, 3, 20, spread=6)
    expected = kmeans(X, 20, metric=metric, random_state=0)
    actual = backend_case.fit(X, 20, metric=metric)
    assert actual.inertia == pytest.approx(expected.inertia, rel=1e-9 if backend_case.has_float64 else 1e-2)


def test_sparse_rows_are_searched_like_dense_ones(host_backend_case):
    X = np.maximum(make_blobs(17_000, 40, 8), 0)
    as_sparse, as_dense = (
        host_backend_case.fit(rows, 8, metric="cosine") for rows in (sparse.csr_array(X), X)
    )
    assert as_sparse.inertia == pytest.approx(as_dense.inertia, rel=1e-6)
