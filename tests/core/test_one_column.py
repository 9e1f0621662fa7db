"""The default fit of one column is the optimum."""

import tracemalloc
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from xkmeans import KMeans, kmeans, load, read_table
from xkmeans.arrays import to_host
from xkmeans.core import one_column
from xkmeans.errors import FewDistinctRowsWarning

KERNELS = ["portable", "cpu"]
OPTIMUM_NOTE = "one column: the optimum, by dynamic programming"


def compute_exact_cost(pairs):
    """The cost of (value, weight) pairs at their mean, as a fraction."""
    pairs = [(Fraction(value), Fraction(weight)) for value, weight in pairs if weight]
    mean = sum(value * weight for value, weight in pairs) / (sum(weight for _, weight in pairs) or 1)
    return sum(weight * (value - mean) ** 2 for value, weight in pairs)


def find_optimum_by_brute_force(values, weights, k):
    pairs = sorted(zip(values, weights, strict=True))
    costs = {
        (start, end): compute_exact_cost(pairs[start:end])
        for start, end in combinations(range(len(pairs) + 1), 2)
    }
    partitions = ((0, *inner, len(pairs)) for inner in combinations(range(1, len(pairs)), k - 1))
    return float(min(sum(costs[interval] for interval in pairwise(partition)) for partition in partitions))


def find_optimum_in_quadratic_time(values, weights, k):
    """The dynamic program over every interval, without monotonicity or differences of prefix sums."""
    order = np.argsort(values)
    values, weights = values[order].astype(float), weights[order]
    costs = np.full((len(values) + 1,) * 2, np.inf)
    for start in range(len(values)):
        offsets = values[start:] - values[start]
        totals = [np.cumsum(weights[start:] * offsets**power) for power in range(3)]
        costs[start, start + 1 :] = totals[2] - totals[1] ** 2 / totals[0]
    best_costs = costs[0]
    for _ in range(k - 1):
        best_costs = (best_costs[:, None] + costs).min(axis=0)
    return best_costs[-1]


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FewDistinctRowsWarning")
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("offset", [0, 2.0**40])
@given(
    pairs=st.lists(
        st.tuples(st.integers(-12, 12), st.sampled_from([0, 0.1, 1, 1, 3, 1000])), min_size=4, max_size=11
    ),
    k=st.integers(2, 4),
)
def test_the_partition_equals_the_brute_force_optimum(kernels, offset, pairs, k):
    values, weights = np.array([*pairs, (0, 1)], float).T
    values += offset
    model = kmeans(values, k, sample_weight=weights, kernels=kernels)
    clusters = [
        zip(values[model.labels == label], weights[model.labels == label], strict=True) for label in range(k)
    ]
    expected = find_optimum_by_brute_force(values, weights, k)
    assert float(sum(map(compute_exact_cost, clusters))) == pytest.approx(expected, rel=1e-12)
    # A center near the offset is rounded to a multiple of its float64 spacing.
    rounding_cost = weights.sum() * np.spacing(offset + 12) ** 2 * 16
    assert model.inertia == pytest.approx(expected, rel=1e-12, abs=rounding_cost)


DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "ties": lambda rng, n: rng.integers(60, size=n).astype(float),
    "two far groups": lambda rng, n: rng.normal(size=n) + 1e10 * rng.integers(2, size=n),
    "fill values": lambda rng, n: np.append(rng.normal(size=n - 3), [-1e30, 1e20, 1e20]),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("weight_sigma", [0, 3])
@pytest.mark.parametrize("k", [5, 40])
def test_both_host_kernel_sets_find_the_same_optimum(distribution, weight_sigma, k):
    rng = np.random.default_rng(0)
    values = DISTRIBUTIONS[distribution](rng, 400)
    weights = rng.lognormal(sigma=weight_sigma, size=400)
    weights[-3:] = 1
    first, second = (kmeans(values, k, sample_weight=weights, kernels=kernels) for kernels in KERNELS)
    assert OPTIMUM_NOTE in first.notes
    assert first.inertia == pytest.approx(find_optimum_in_quadratic_time(values, weights, k), rel=1e-7)
    np.testing.assert_array_equal(first.labels, second.labels)


@pytest.mark.parametrize("kernels", KERNELS)
def test_of_equal_partitions_the_lowest_boundaries_win(kernels):
    model = kmeans(np.arange(100) * 0.1, 7, kernels=kernels)
    assert model.weights.tolist() == [14] * 5 + [15] * 2


def test_a_weighted_batch_is_optimal_on_every_backend(backend_case):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(3, 90, 1)).astype(np.float32)
    weights = rng.lognormal(size=(3, 90))
    model = backend_case.fit_natively(X, 6, sample_weight=weights, algorithm="elkan")
    expected = [find_optimum_in_quadratic_time(*item, 6) for item in zip(X[..., 0], weights, strict=True)]
    np.testing.assert_allclose(to_host(model.inertia), expected, rtol=1e-5)
    assert type(model.breaks) is type(model.centers)
    for values, breaks, labels in zip(X[..., 0], to_host(model.breaks), to_host(model.labels), strict=True):
        np.testing.assert_array_equal(np.searchsorted(breaks, values), labels)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_batch_of_several_tasks_equals_a_loop(kernels):
    X = np.random.default_rng(0).integers(10 ** np.arange(5)[:, None], size=(5, 9000)).astype(float)
    with pytest.warns(FewDistinctRowsWarning, match="Batch item 0"):
        model = kmeans(X[..., None], 4, kernels=kernels)
    assert model.inertia[0] == 0
    for index in range(1, 5):
        np.testing.assert_array_equal(model.labels[index], kmeans(X[index], 4, kernels=kernels).labels)


def test_more_values_than_the_table_holds_are_binned(monkeypatch):
    values = np.append(np.random.default_rng(0).lognormal(size=5000), 1e4)
    optimum = kmeans(values, 8).inertia
    monkeypatch.setattr(one_column, "_MIN_TABLE_ENTRIES", 8 * 500)
    monkeypatch.setattr(one_column, "_TABLE_ENTRIES_PER_ROW", 0)
    model = kmeans(values, 8)
    assert "at most 500 bins" in "".join(model.notes)
    assert optimum <= model.inertia < 1.002 * optimum


def test_a_stream_is_solved_whole_or_on_a_sample(tmp_path):
    values = np.append(np.random.default_rng(0).normal(size=40_000), 1e3)
    np.save(tmp_path / "values.npy", values[:, None])
    expected = kmeans(values, 5)
    np.testing.assert_array_equal(kmeans(tmp_path / "values.npy", 5).labels, expected.labels)
    sampled = kmeans(tmp_path / "values.npy", 5, memory_limit="1MB", random_state=0)
    assert "sampled rows" in "".join(sampled.notes)
    assert sampled.inertia < 1.01 * expected.inertia


def test_weights_beyond_float64_precision_are_searched():
    values = np.array([0, 1, 2, 10, 11, 12, 20, 21, 22, 30.0])
    weights = np.array([1e20, *[1] * 8, 1e20])
    model = kmeans(values, 4, sample_weight=weights, random_state=0)
    assert model.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("kernels", KERNELS)
def test_the_memory_is_within_the_promise(kernels):
    values = np.random.default_rng(0).normal(size=150_000)
    kmeans(values[:2000], 3, kernels=kernels)  # loads the kernels
    tracemalloc.start()
    kmeans(values, 3, kernels=kernels)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * values.nbytes + 100 * len(values) + 2**23


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "lloyd"},
        {"init": "random"},
        {"callback": lambda step: None},
        {"size_max": 20},
        {"metric": "manhattan"},
    ],
)
def test_other_fits_are_numbered_in_ascending_order_too(options):
    model = kmeans(np.random.default_rng(0).normal(size=60), 4, random_state=0, **options)
    assert OPTIMUM_NOTE not in model.notes
    assert (np.diff(model.centers[:, 0]) > 0).all()
    assert (model.breaks is None) == ("size_max" in options)


def test_given_centers_keep_their_numbers():
    model = kmeans([0, 1, 10, 11], 2, init=[10, 0])
    assert (model.labels.tolist(), model.breaks.tolist()) == ([1, 1, 0, 0], [5.5])


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, lambda values: sparse.csr_array(np.array(values)[:, None])]
)
@pytest.mark.parametrize("kernels", KERNELS)
def test_flat_and_sparse_input(convert, kernels):
    values = convert([9, 0, 1, 10])
    model = kmeans(values, 2, kernels=kernels)
    assert model.labels.tolist() == model.predict(values).tolist() == [1, 0, 0, 1]
    assert model.breaks.tolist() == [5]


def test_the_estimator_and_wider_models_refuse_flat_arrays():
    values = np.arange(6.0)
    for call in (KMeans(2).fit, KMeans(2).fit(values[:, None]).predict, kmeans(np.eye(6), 2).predict):
        with pytest.raises(ValueError, match="Reshape your data"):
            call(values)
    assert kmeans(np.eye(6), 2).breaks is None


def test_the_breaks_of_a_logged_column_are_in_original_units(tmp_path):
    incomes = np.random.default_rng(0).lognormal(10, 2, 500)
    model = kmeans(read_table(pd.DataFrame({"income": incomes})), 5)
    np.testing.assert_array_equal(np.searchsorted(model.breaks, incomes), model.labels)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").breaks, model.breaks)


def test_the_command_prints_each_range(xkmeans):
    pd.DataFrame({"rate": [21.5, 0, 12, 2, 10, 3.1, 11, 20]}).to_csv("rates.csv", index=False)
    summary = xkmeans("fit", "rates.csv", "-k", 3, "--json")
    assert [cluster["range"] for cluster in summary["clusters"]] == [[0, 3.1], [10, 12], [20, 21.5]]
    assert summary["breaks"] == pytest.approx([6.35, 15.875])
    lines = [line.split() for line in xkmeans("fit", "rates.csv", "-k", 3).splitlines()]
    assert ["0", "3", "37.5%", "0", "3.1"] in [line[:5] for line in lines]
    assert ["Breaks", "6.35;", "15.875"] in lines
