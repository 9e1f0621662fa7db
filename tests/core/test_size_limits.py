"""Size limits: they hold on any feasible input, at the cost that an exact assignment solver finds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from xkmeans import Clustering, KMeans, kmeans, load
from xkmeans.arrays import to_host

from ..reference import compute_costs, make_blobs


def compute_least_cost(costs, lower, upper):
    """The cheapest assignment of rows to slots. Dummy rows fill the slots that are optional."""
    n, k = costs.shape
    upper = np.minimum(np.broadcast_to(upper, k), n)
    slot_labels = np.repeat(np.arange(k), upper)
    slot_ranks = np.concatenate([np.arange(count) for count in upper])
    is_required = slot_ranks < np.broadcast_to(lower, k)[slot_labels]
    dummy_rows = np.tile(np.where(is_required, np.inf, 0), (len(slot_labels) - n, 1))
    matrix = np.concatenate([costs[:, slot_labels], dummy_rows])
    return matrix[linear_sum_assignment(matrix)].sum()


def assert_within_limits(X, result, lower, upper, max_gap=None, tolerance=1e-8):
    """The limits hold, the inertia is that of the labels, and it is within `max_gap` of the least."""
    labels = to_host(result.labels)
    costs = compute_costs(X, to_host(result.centers), result.metric)
    sizes = np.bincount(labels, minlength=costs.shape[1])
    assert labels.dtype == np.int32
    assert np.all((lower <= sizes) & (sizes <= upper))
    np.testing.assert_array_equal(to_host(result.weights), sizes)
    slack = tolerance * 1e-3 * (costs.max() + (result.metric == "cosine"))
    assert result.inertia == pytest.approx(costs[np.arange(len(X)), labels].sum(), tolerance, slack)
    if max_gap is not None:
        assert result.inertia * (1 - max_gap - tolerance) <= compute_least_cost(costs, lower, upper) + slack


def make_rows(kind, n, d, rng):
    if kind == "grid":  # many ties
        return rng.integers(3, size=(n, d)).astype(float)
    if kind == "duplicates":
        return rng.normal(size=(4, d))[rng.choice(4, n, p=[0.7, 0.2, 0.05, 0.05])] + 3
    if kind == "identical":
        return np.ones((n, d))
    if kind == "distant_groups":
        return rng.normal(size=(5, d))[rng.choice(5, n, p=[0.6, 0.2, 0.1, 0.07, 0.03])] * 50 + rng.normal(
            size=(n, d)
        )
    return rng.lognormal(sigma=2, size=(n, d))


KINDS = ["grid", "duplicates", "identical", "distant_groups", "skewed"]


@st.composite
def draw_fit_arguments(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    k = draw(st.integers(1, 24))
    n = k + draw(st.integers(0, 90))
    X = make_rows(draw(st.sampled_from(KINDS)), n, draw(st.integers(1, 4)), rng)
    X[0] += not X.any()
    slack = draw(st.sampled_from([0, 1, 5]))
    if draw(st.booleans()):
        return X, k, max(n // k - slack, 1), -(-n // k) + draw(st.sampled_from([0, 2, 20]))
    sizes = 1 + rng.multinomial(n - k, rng.dirichlet(np.ones(k)))
    return (
        X,
        k,
        np.maximum(sizes - rng.integers(slack + 1, size=k), 1),
        sizes + rng.integers(slack + 1, size=k),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@settings(max_examples=40)
@given(arguments=draw_fit_arguments())
def test_labels_are_the_cheapest_within_any_feasible_limits(arguments, metric):
    X, k, lower, upper = arguments
    result = kmeans(X, k, size_min=lower, size_max=upper, metric=metric, algorithm="lloyd", random_state=0)
    assert_within_limits(X, result, lower, upper, max_gap=0)
    assert result.converged


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_limits_hold_on_every_backend(backend_case, metric):
    X = make_rows("distant_groups", 120, 3, np.random.default_rng(0)).astype(np.float32)
    result = backend_case.fit_natively(X, 9, size_min=12, size_max=15, metric=metric, algorithm="lloyd")
    assert type(result.labels) is type(backend_case.asarray(X)) or backend_case.takes_numpy
    assert_within_limits(X, result, 12, 15, max_gap=0, tolerance=1e-8 if backend_case.has_float64 else 1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("tol", "max_gap"), [(1e-4, 0.005), (0, 0)])
def test_larger_input_is_within_the_documented_gap(kind, tol, max_gap):
    X = make_rows(kind, 1100, 3, np.random.default_rng(0))
    result = kmeans(X, 20, size_min=54, size_max=56, tol=tol, max_iter=8, random_state=0)
    assert_within_limits(X, result, 54, 56, max_gap)


# The default fit compares starts on such distant groups, in place of the mini-batches.
@pytest.mark.parametrize(("algorithm", "phase"), [("auto", "search"), ("lloyd", "minibatch")])
def test_many_rows_recover_equal_groups(algorithm, phase):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(42_000) % 12)
    X = rng.normal(size=(12, 8))[groups] * 10 + rng.normal(size=(len(groups), 8))
    steps = []
    result = kmeans(X, 12, size_max=3500, algorithm=algorithm, random_state=0, callback=steps.append)
    assert_within_limits(X, result, 3500, 3500)
    assert len(set(zip(groups, result.labels, strict=True))) == 12
    assert phase in {step.phase for step in steps}


def test_centers_migrate_to_the_dense_region():
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(size=(2700, 2)), rng.normal(size=(300, 2)) * 30 + 1000])
    result = kmeans(X, 10, size_min=300, size_max=300, random_state=0)
    assert np.count_nonzero(result.centers[:, 0] > 100) == 1
    assert len(set(result.labels[2700:])) == 1


def test_separate_groups_get_centers_in_proportion_to_their_rows():
    sizes = np.array([1200, 800, 400])
    X = np.random.default_rng(0).normal(size=(2400, 2)) * np.repeat([1, 1.5, 2], sizes)[:, None]
    X[:, 0] += np.repeat([0, 1000, 2000], sizes)
    result = kmeans(X, 24, size_max=100, random_state=0)
    assert np.bincount(np.round(result.centers[:, 0] / 1000).astype(int)).tolist() == [12, 8, 4]
    assert result.inertia < 2 * len(X)  # no cluster spans two groups


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
def test_the_seed_matters_little_where_distant_rows_must_share_clusters(noise):
    rng = np.random.default_rng(4)
    groups = rng.choice(30, 3200, p=rng.dirichlet(np.full(30, 2)))
    X = 30 * rng.normal(size=(30, 3))[groups] + noise * rng.normal(size=(3200, 3))
    inertias = [kmeans(X, 16, size_max=200, random_state=seed).inertia for seed in range(10)]
    assert max(inertias) < 1.05 * min(inertias)


def test_limits_that_do_not_bind_change_nothing():
    X = make_blobs(2000, 4, 6)
    expected = kmeans(X, 6, random_state=0)
    actual = kmeans(X, 6, random_state=0, size_min=10, size_max=1500)
    np.testing.assert_array_equal(actual.centers, expected.centers)
    np.testing.assert_array_equal(actual.labels, expected.labels)


def test_each_cluster_keeps_its_own_limits_and_predict_gives_the_nearest():
    X = np.repeat([0.0, 10, 20], [50, 10, 30])[:, None] + np.linspace(0, 1, 90)[:, None]
    model = KMeans(3, size_min=[12, 48, 30], size_max=[12, 48, 30], random_state=0).fit(X)
    np.testing.assert_array_equal(model.labels_, np.repeat([1, 0, 2], [48, 12, 30]))
    np.testing.assert_array_equal(model.predict(X), np.repeat([1, 0, 2], [50, 10, 30]))


def test_given_centers_keep_their_order():
    X = np.arange(8.0)[:, None]
    result = kmeans(X, 2, init=[[7.0], [6.5]], size_max=4)
    assert result.labels.tolist() == [1, 1, 1, 1, 0, 0, 0, 0]
    assert result.centers.tolist() == [[5.5], [1.5]]


def test_a_seed_fixes_the_result_and_more_runs_are_no_worse():
    X = make_rows("skewed", 1500, 3, np.random.default_rng(0))
    options = {"size_min": 100, "size_max": 200, "random_state": 1}
    first = kmeans(X, 10, n_threads=1, **options)
    second = kmeans(X, 10, n_threads=2, **options)
    np.testing.assert_array_equal(first.centers, second.centers)
    np.testing.assert_array_equal(first.labels, second.labels)
    assert np.all(np.diff(first.weights) <= 0)
    assert kmeans(X, 10, n_init=2, **options).inertia <= first.inertia


def test_limits_hold_when_a_callback_ends_the_fit():
    X = make_rows("skewed", 1500, 2, np.random.default_rng(0))
    result = kmeans(X, 10, size_max=150, callback=lambda step: True, random_state=0)
    assert_within_limits(X, result, 150, 150)


@pytest.mark.parametrize("n", [60, 1200])
def test_each_batch_item_meets_the_limits(n):
    rng = np.random.default_rng(0)
    X = np.stack([make_rows(kind, n, 2, rng) for kind in KINDS])
    result = kmeans(X, 6, size_max=n // 6, max_iter=10, random_state=0)
    for item, rows in enumerate(X):
        costs = compute_costs(rows, result.centers[item])
        assert np.bincount(result.labels[item]).tolist() == [n // 6] * 6
        assert result.inertia[item] == pytest.approx(costs[np.arange(n), result.labels[item]].sum())
        assert result.inertia[item] * 0.995 <= compute_least_cost(costs, n // 6, n // 6) + 1e-9


def test_sparse_tag_sets_with_zero_rows(host_backend_case):
    X = (np.random.default_rng(0).random((150, 30)) < 0.06).astype(float)
    result = host_backend_case.fit(sparse.csr_array(X), 7, size_min=20, size_max=23, metric="cosine")
    assert_within_limits(X, result, 20, 23, max_gap=0)


@pytest.mark.parametrize("kind", ["files", "checkpoint", "dask"])
def test_partitioned_input_meets_the_limits(tmp_path, kind):
    X = make_blobs(6000, 96, 5)
    X = X[np.argsort(X[:, 0])]  # so that no block is a fair sample
    common_options = {"size_min": 700, "size_max": 800, "random_state": 0}
    options = common_options | {"memory_limit": "4MB"}
    if kind == "dask":
        rows = pytest.importorskip("dask.array").from_array(X, chunks=(2500, 96))
    else:
        np.save(tmp_path / "a.npy", X[:2500])
        np.save(tmp_path / "b.npy", X[2500:])
        rows = str(tmp_path / "*.npy")
        options["checkpoint"] = tmp_path / "checkpoint" if kind == "checkpoint" else None
    result = kmeans(rows, 8, **options)
    assert_within_limits(X, result, 700, 800)
    assert any("streamed" in note or "Dask" in note for note in result.notes)
    assert result.inertia < 1.05 * kmeans(X, 8, **common_options).inertia


def test_streaming_without_memory_for_the_candidates_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", make_blobs(20_000, 2, 3))
    with pytest.raises(ValueError, match=r"Size limits on 20,000 rows keep 5MB .*memory_limit"):
        kmeans(str(tmp_path / "a.npy"), 3, size_max=7000, memory_limit="1MB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 34}, "size_min=34, 3 clusters need 102 rows, but there are 100. .* at most 33"),
        ({"size_max": 33}, "size_max=33, 3 clusters hold 99 rows, but there are 100. .* at least 34"),
        (
            {"size_min": [1, 30, 1], "size_max": [90, 20, 90]},
            "size_min=30 is above size_max=20 for cluster 1",
        ),
        ({"size_min": [1, 2]}, "size_min has 2 values, but there are 3 clusters"),
        ({"size_min": 2.5}, "size_min must be an integer >= 0"),
        ({"size_max": 0}, "size_max must be an integer >= 1"),
        ({"size_max": True}, "size_max must be an integer >= 1"),
        ({"size_max": 50, "metric": "manhattan"}, "'euclidean' or 'cosine'; got 'manhattan'"),
        ({"size_max": 50, "sample_weight": np.arange(100)}, "cannot take sample_weight="),
    ],
)
def test_unusable_limits_are_rejected_before_the_fit(options, message):
    steps = []
    with pytest.raises(ValueError, match=message):
        kmeans(make_blobs(100, 2, 3), 3, callback=steps.append, **options)
    assert not steps


def test_partial_fit_rejects_limits():
    with pytest.raises(ValueError, match="partial_fit cannot keep size limits"):
        KMeans(3, size_max=50).partial_fit(make_blobs(100, 2, 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), kind=st.sampled_from(KINDS), n=st.integers(1, 60), k=st.integers(1, 20))
def test_assign_gives_the_cheapest_labels_for_fixed_centers(metric, seed, kind, n, k):
    rng = np.random.default_rng(seed)
    X = make_rows(kind, n, 3, rng) + 0.5
    model = Clustering.from_centers(rng.normal(size=(k, 3)), metric=metric)
    sizes = rng.multinomial(n, rng.dirichlet(np.ones(k)))  # some are 0
    lower = np.maximum(sizes - rng.integers(3, size=k), 0)
    upper = sizes + rng.integers(3, size=k)
    labels = model.assign(X, size_min=lower, size_max=upper)
    actual_sizes = np.bincount(labels, minlength=k)
    assert np.all((lower <= actual_sizes) & (actual_sizes <= upper))
    costs = compute_costs(X, model.centers, metric)
    assert costs[np.arange(n), labels].sum() == pytest.approx(compute_least_cost(costs, lower, upper), 1e-8)


def test_assign_gives_each_row_of_a_batch_its_own_center(backend_case):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, 9, 3)).astype(np.float32)
    centers = rng.normal(size=(12, 3)).astype(np.float32)
    model = Clustering.from_centers(centers, **backend_case.resource_options)
    all_labels = to_host(model.assign(backend_case.asarray(X), size_max=1))
    for rows, labels in zip(X, all_labels, strict=True):
        np.testing.assert_array_equal(labels, linear_sum_assignment(compute_costs(rows, centers))[1])


def test_assign_streams_many_rows_and_rejects_infeasible_limits(tmp_path):
    X = make_rows("skewed", 1200, 3, np.random.default_rng(0))
    np.save(tmp_path / "rows.npy", X)
    model = Clustering.from_centers(X[:8])
    labels = model.assign(tmp_path / "rows.npy", size_max=150)
    costs = compute_costs(X, X[:8])
    assert costs[np.arange(1200), labels].sum() == pytest.approx(compute_least_cost(costs, 150, 150), 1e-9)
    np.testing.assert_array_equal(model.assign(X), costs.argmin(axis=1))
    with pytest.raises(ValueError, match="size_max=149, 8 clusters hold 1,192 rows, but there are 1,200"):
        model.assign(X, size_max=149)


@pytest.mark.parametrize("has_digest", [True, False])  # an older model file has none
def test_only_the_fitted_rows_keep_their_labels(tmp_path, has_digest):
    X = np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32)
    model = kmeans(X, 4, size_max=50_000, random_state=0)
    assert (model.labels != model.predict(X)).any()
    (model if has_digest else replace(model, row_digests=None)).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    np.save(tmp_path / "rows.npy", X)
    for rows in (X, X.astype(float), sparse.csr_array(X), tmp_path / "rows.npy"):
        np.testing.assert_array_equal(model.find_assignment(rows)[0], model.labels)
    X[np.argmax(model.labels == 0)] = model.centers[1]
    np.testing.assert_array_equal(model.find_assignment(X)[0], model.predict(X))


def test_a_batch_keeps_its_labels_unless_its_rows_are_reordered():
    X = np.random.default_rng(0).lognormal(size=(3, 200, 2))
    model = kmeans(X, 4, size_max=50, random_state=0)
    np.testing.assert_array_equal(model.find_assignment(X)[0], model.labels)
    np.testing.assert_array_equal(model.find_assignment(X[:, ::-1])[0], model.predict(X[:, ::-1]))
