"""The documented guarantees: exact labels, reproducible results and bounded memory."""

import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from xkmeans import kmeans
from xkmeans.arrays import get_array_context

from ..reference import METRICS, assert_exact, compute_costs, make_blobs

pytestmark = pytest.mark.filterwarnings("ignore::xkmeans.errors.FewDistinctRowsWarning")


@st.composite
def draw_fit_arguments(draw):
    """Data with ties, duplicates, zero rows, offsets and outliers, and options to fit it with."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n = draw(st.integers(2, 150))
    d = draw(st.sampled_from([1, 2, 5, 13, 40]))
    X = (
        rng.integers(-2, 3, (n, d))
        if draw(st.booleans())
        else rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.7)
    )
    X = X * draw(st.sampled_from([1.0, 0.1, 1e6])) + draw(st.sampled_from([0.0, 0.0, 1e4]))
    X[0] = draw(st.sampled_from([1.0, 1e9]))
    weights = rng.random(n) * (rng.random(n) < 0.8) + (np.arange(n) == 0) if draw(st.booleans()) else None
    options = {
        "metric": draw(st.sampled_from(METRICS)),
        "init": draw(st.sampled_from(["auto", "random"])),
        "algorithm": draw(st.sampled_from(["lloyd", "lloyd", "lloyd", "auto"])),
        "max_iter": draw(st.sampled_from([1, 4, 20])),
        "sample_weight": weights,
    }
    return (
        X.astype(draw(st.sampled_from([np.float32, np.float64]))),
        draw(st.integers(1, min(n, 40))),
        options,
    )


@given(draw_fit_arguments())
def test_labels_are_exact_and_inertia_is_true(backend_case, arguments):
    X, k, options = arguments
    X = X if backend_case.has_float64 else X.astype(np.float32)
    original = X.copy()
    result = backend_case.fit(X, k, **options)
    assert_exact(X, result, options["sample_weight"], backend_case.has_float64)
    np.testing.assert_array_equal(backend_case.call_method(result.predict, X), result.labels)
    np.testing.assert_array_equal(X, original)
    if backend_case.has_float64:
        reference = kmeans(X, 1, kernels="portable", metric=result.metric)
        np.testing.assert_array_equal(replace(reference, centers=result.centers).predict(X), result.labels)


@given(draw_fit_arguments())
def test_sparse_rows_get_the_labels_of_dense_ones(host_backend_case, arguments):
    X, k, options = arguments
    result = host_backend_case.fit(sparse.csr_array(X), k, **options)
    np.testing.assert_array_equal(result.predict(X), result.labels)
    assert result.inertia == pytest.approx(-result.score(X, options["sample_weight"]), rel=1e-9, abs=1e-13)
    np.testing.assert_allclose(
        result.transform(sparse.csr_array(X)), result.transform(X), rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("algorithm", ["lloyd", "auto"])
def test_a_seed_gives_the_same_clusters_on_every_backend(backend_case, metric, algorithm):
    if not backend_case.has_float64:
        pytest.skip("float32 rounding changes the draws")
    X = make_blobs(700, 4, 9, spread=2)
    options = {"metric": metric, "algorithm": algorithm, "random_state": 5}
    actual = backend_case.fit(X, 20, **options)
    reference = kmeans(X, 20, kernels="portable", **options)
    np.testing.assert_array_equal(actual.labels, reference.labels)
    np.testing.assert_allclose(actual.centers, reference.centers, atol=1e-12)


@pytest.mark.parametrize(("n", "d", "k"), [(60000, 3, 40), (12000, 200, 300)])
def test_the_thread_count_changes_no_bit(n, d, k):
    X = make_blobs(n, d, 30, spread=0.5)
    weights = np.random.default_rng(0).random(n)
    single_threaded, *others = (
        kmeans(X, k, sample_weight=weights, random_state=0, max_iter=8, n_threads=count)
        for count in (1, 2, 5)
    )
    for other in others:
        assert other.centers.tobytes() == single_threaded.centers.tobytes()
        assert (other.inertia, other.labels.tobytes()) == (
            single_threaded.inertia,
            single_threaded.labels.tobytes(),
        )


def fit_centers(kernels):
    X = make_blobs(30000, 8, 10)
    return kmeans(
        X, 24, random_state=0, algorithm="lloyd", max_iter=5, kernels=kernels, backend="numpy"
    ).centers


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.parametrize("kernels", ["portable", "cpu"])
def test_forks_and_threads(kernels):
    expected = fit_centers(kernels)
    with multiprocessing.get_context("fork").Pool(1) as child:
        np.testing.assert_array_equal(child.apply_async(fit_centers, [kernels]).get(60), expected)
    with ThreadPoolExecutor(4) as threads:
        for centers in threads.map(fit_centers, [kernels] * 4):
            np.testing.assert_array_equal(centers, expected)


def test_results_have_the_array_type_of_the_input(backend_case):
    X = backend_case.asarray(make_blobs(60, 2, 3, dtype=np.float32))
    result = backend_case.fit_natively(make_blobs(60, 2, 3, dtype=np.float32), 3)
    for array in (result.centers, result.labels, result.predict(X), result.transform(X), *result.nearest(X)):
        assert (type(array), get_array_context(array)) == (type(X), get_array_context(X))
    assert result.centers.dtype == result.transform(X).dtype == X.dtype


@pytest.mark.parametrize("metric", METRICS)
def test_transform_matches_brute_force(backend_case, metric):
    X = make_blobs(90, 21, 3)
    result = backend_case.fit(X, 19, metric=metric, algorithm="lloyd")
    expected = compute_costs(X, result.centers, metric) ** (0.5 if metric == "euclidean" else 1)
    np.testing.assert_allclose(
        backend_case.call_method(result.transform, X),
        expected,
        100 * backend_case.tolerance,
        backend_case.tolerance,
    )


def test_clusters_are_numbered_heaviest_first(backend_case):
    X = make_blobs(500, 2, 6)
    weights = np.random.default_rng(0).random(500)
    sizes = np.bincount(backend_case.fit(X, 6, sample_weight=weights).labels, weights)
    assert np.all(np.diff(sizes) <= 0)


@pytest.mark.parametrize("kernels", ["portable", "cpu"])
@pytest.mark.parametrize(("dtype", "d"), [(np.float32, 2), (np.uint8, 48)])
@pytest.mark.slow
def test_memory_does_not_grow_as_rows_times_clusters(kernels, dtype, d):
    def measure_peak_bytes(n):
        X = np.random.default_rng(0).uniform(0, 255, (n, d)).astype(dtype)
        tracemalloc.start()
        kmeans(X, 500, init=X[:500], max_iter=2, kernels=kernels, backend="numpy")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(5000)  # compiles
    assert measure_peak_bytes(300_000) <= 300_000 * (2 * d * np.dtype(dtype).itemsize + 100) + 2**25


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d", "k"), [(2**21 + 5, 2, 1025), (2**21 + 5, 1025, 2)])
def test_sizes_beyond_32_bits(host_backend_case, n, d, k):
    X = np.random.default_rng(0).integers(0, 256, (n, d), dtype=np.uint8)
    result = host_backend_case.fit(X, k, init=X[-k:], max_iter=1)
    costs = compute_costs(X[-999:], result.centers)
    np.testing.assert_allclose(costs[np.arange(999), result.labels[-999:]], costs.min(axis=1), rtol=1e-13)
