"""Inputs that have broken other k-means libraries. A flat list is one column."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from xkmeans.errors import FewDistinctRowsWarning

from ..reference import METRICS, assert_exact, make_blobs

FAR_FROM_ORIGIN = np.repeat(np.float32([100000, 100001, -100000]), 50)[:, None]


def test_close_values_far_from_the_origin(backend_case):
    result = backend_case.fit(FAR_FROM_ORIGIN, 3, init=FAR_FROM_ORIGIN[::50])
    assert result.inertia == 0
    np.testing.assert_array_equal(result.labels, np.repeat([0, 1, 2], 50))
    np.testing.assert_array_equal(backend_case.call_method(result.predict, FAR_FROM_ORIGIN), result.labels)


def test_close_values_far_from_the_origin_as_csr(host_backend_case):
    result = host_backend_case.fit(sparse.csr_array(FAR_FROM_ORIGIN), 3, init=FAR_FROM_ORIGIN[::50])
    assert result.inertia == 0
    np.testing.assert_array_equal(result.predict(sparse.csr_array(FAR_FROM_ORIGIN)), np.repeat([0, 1, 2], 50))


def test_long_float32_sums_keep_their_precision(backend_case):
    result = backend_case.fit(np.tile(np.float32([0, 0.2]), 10**6), 1, init=[0])
    assert result.centers[0, 0] == pytest.approx(0.1, rel=1e-6)
    assert result.inertia == pytest.approx(20000, rel=1e-6)


@pytest.mark.parametrize(
    ("values", "center"),
    [(np.full(1000, 100, np.float16), 100), (np.uint8([250, 254]), 252), (np.array([True, False]), 0.5)],
)
def test_narrow_types_do_not_overflow(backend_case, values, center):
    assert backend_case.fit(values, 1).centers[0, 0] == center


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_changes_nothing(backend_case, dtype):
    X = make_blobs(backend_case.select_size(400, 40), 14, 6, spread=0.7, dtype=dtype)
    small, unscaled, large = (backend_case.fit(X * dtype(2.0**power), 6) for power in (-20, 0, 20))
    for other in (small, large):
        np.testing.assert_array_equal(other.labels, unscaled.labels)
        assert other.n_iter == unscaled.n_iter


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_whose_squares_leave_its_range(host_backend_case, scale):
    X = make_blobs(300, 20, 4, dtype=np.float32) * np.float32(scale)
    assert_exact(X, host_backend_case.fit(X, 4))


def test_an_outlier_leaves_no_rounding_error_in_its_former_clusters(host_backend_case):
    X = np.vstack([make_blobs(9000, 2, 5), [[1e18, -1e18]]])
    result = host_backend_case.fit(X, 6, init=X[:6], tol=0)
    means = [X[result.labels == cluster].mean(axis=0) for cluster in range(6)]
    np.testing.assert_allclose(result.centers, means, rtol=1e-11)
    assert_exact(X, result)


@pytest.mark.parametrize("far", [500, 1e15, 1e30])
def test_an_empty_cluster_is_relocated(backend_case, far):
    result = backend_case.fit([0, 1, 10, 11], 3, init=[0, 10, far])
    assert set(result.labels) == {0, 1, 2}
    assert result.inertia == 0.5


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_a_rare_value_gets_its_own_cluster(backend_case, init, algorithm):
    for seed in range(4):
        result = backend_case.fit([2] * 247 + [9] * 2, 2, init=init, algorithm=algorithm, random_state=seed)
        assert result.centers.ravel().tolist() == [2, 9]


@pytest.mark.parametrize("init", ["auto", "random", [0, 5, 6, 7, 500]])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_fewer_distinct_rows_than_clusters(backend_case, init, metric):
    X = np.float32([0.1, 0.7, 3.3] * 7)
    with pytest.warns(FewDistinctRowsWarning, match="3 distinct rows"):
        result = backend_case.fit(X, 5, init=init, metric=metric)
    assert (result.inertia, result.n_iter, result.converged) == (0, 1, True)
    assert len(set(result.labels)) == 3
    assert set(result.centers.ravel()) == set(X)


def test_fewer_directions_than_clusters(backend_case):
    X = np.float32([[1, 3], [2, 6], [3, 1], [9, 3], [0, 0]])
    with pytest.warns(FewDistinctRowsWarning, match="2 distinct directions"):
        assert backend_case.fit(X, 3, metric="cosine").inertia == pytest.approx(1)


def test_sparse_rows_with_an_empty_cluster(host_backend_case):
    result = host_backend_case.fit(sparse.csr_matrix([[10.0], [20.0], [30.0]]), 3, init=[40, 0, 10], tol=0)
    assert sorted(result.labels) == [0, 1, 2]
    assert result.inertia == 0


def test_labels_belong_to_the_returned_centers(backend_case):
    result = backend_case.fit([0, 2, 3, 10], 2, init=[0, 2], max_iter=1)
    assert (result.centers.ravel().tolist(), result.labels.tolist(), result.inertia) == (
        [0, 5],
        [0, 0, 1, 1],
        33,
    )


def test_inertia_is_weighted(backend_case):
    assert backend_case.fit([0, 2], 1, sample_weight=[3, 3]).inertia == 6


@pytest.mark.parametrize("init", ["auto", "random", [0, 50]])
def test_a_cluster_of_no_weight_is_empty(backend_case, init):
    result = backend_case.fit([0, 1, 50, 51], 2, sample_weight=[1, 1, 0, 0], init=init)
    assert sorted(result.centers.ravel()) == [0, 1]


@pytest.mark.parametrize("metric", METRICS)
def test_integer_weights_equal_repeated_rows(backend_case, metric):
    X = make_blobs(backend_case.select_size(200, 40), 3, 5)
    weights = np.random.default_rng(1).integers(0, 4, len(X))
    init = np.vstack([X[:4], [[90, 90, 90]] * 3])
    weighted = backend_case.fit(X, 7, init=init, sample_weight=weights, metric=metric, tol=1e-2)
    repeated = backend_case.fit(X.repeat(weights, axis=0), 7, init=init, metric=metric, tol=1e-2)
    np.testing.assert_allclose(weighted.centers, repeated.centers, atol=backend_case.tolerance)
    np.testing.assert_array_equal(weighted.labels.repeat(weights), repeated.labels)
    assert weighted.n_iter == repeated.n_iter


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_csr_with_int64_indices(X):
    rows = sparse.csr_array(X)
    rows.indices = rows.indices.astype(np.int64)
    rows.indptr = rows.indptr.astype(np.int64)
    return rows


def make_csr_with_duplicate_entries(X):
    rows = sparse.csr_array(X / 2)
    return sparse.csr_array((rows.data.repeat(2), rows.indices.repeat(2), 2 * rows.indptr), X.shape)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
        make_read_only,
        lambda X: X.astype(">f8"),
        make_csr_with_int64_indices,
        make_csr_with_duplicate_entries,
        sparse.csc_matrix,
        sparse.coo_array,
    ],
)
def test_any_layout_gives_the_same_labels_and_is_not_modified(host_backend_case, layout):
    X = make_blobs(host_backend_case.select_size(300, 30), 5, 4, spread=1)
    user_input = layout(X)
    original = user_input.data.copy() if sparse.issparse(user_input) else user_input.copy()
    result = host_backend_case.fit(user_input, 4, init=X[:4])
    np.testing.assert_array_equal(result.labels, host_backend_case.fit(X, 4, init=X[:4]).labels)
    np.testing.assert_array_equal(user_input.data if sparse.issparse(user_input) else user_input, original)


@pytest.mark.parametrize(("fit_dtype", "predict_dtype"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_predict_with_another_dtype(backend_case, fit_dtype, predict_dtype):
    X = make_blobs(200, 3, 4, dtype=np.float32)
    result = backend_case.fit(X.astype(fit_dtype), 4)
    np.testing.assert_array_equal(
        backend_case.call_method(result.predict, X.astype(predict_dtype)), result.labels
    )


@pytest.mark.parametrize(("value", "description"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_value_that_is_not_finite_is_named(backend_case, value, description, dtype):
    X = make_blobs(50, 3, 2, dtype=dtype)
    model = backend_case.fit(X, 2)
    X[41, 2] = value
    for call in (
        lambda: backend_case.fit(X, 2),
        lambda: backend_case.call_method(model.predict, X),
        lambda: backend_case.call_method(model.predict, X[41:42]),
    ):
        with pytest.raises(ValueError, match=f"{description} at row (41|0), column 2"):
            call()


def test_other_invalid_arguments_are_named(backend_case):
    X = make_blobs(5, 3, 2)
    with pytest.raises(ValueError, match="row 3 has -1"):
        backend_case.fit(X, 2, sample_weight=[1, 1, 1, -1, 1])
    with pytest.raises(ValueError, match="6 clusters from 5 rows"):
        backend_case.fit(X, 6)
    with pytest.raises(ValueError, match="0 rows"):
        backend_case.fit(X[:0], 1)
    with pytest.raises(ValueError, match=r"2 features, but .* 3"):
        backend_case.call_method(backend_case.fit(X, 2).predict, X[:, :2])


@pytest.mark.parametrize(("scale", "cause"), [(1e200, "too large"), (1e-200, "too small")])
def test_values_that_cannot_be_squared_are_rejected(host_backend_case, scale, cause):
    with pytest.raises(ValueError, match=cause):
        host_backend_case.fit(make_blobs(20, 2, 2) * scale, 2)


@pytest.mark.parametrize("d", [1, 3, 15, 17, 1536])
@pytest.mark.parametrize("k", [1, 3, 33])
def test_shapes_that_fill_no_tile(backend_case, d, k):
    X = make_blobs(131, backend_case.select_size(d, min(d, 130)), 5, spread=1, dtype=np.float32)
    assert_exact(X, backend_case.fit(X, k, init=X[:k], max_iter=3), has_float64=backend_case.has_float64)


def test_cosine_ignores_the_norm(backend_case):
    np.testing.assert_allclose(
        backend_case.fit([[100, 0], [0, 1]], 1, metric="cosine").centers, [[0.5**0.5] * 2], 1e-6
    )


def test_cosine_never_selects_a_padding_center(backend_case):
    centers = [[1, 0], [0, 1], [1, 1]]
    assert backend_case.call_method(
        backend_case.fit(centers, 3, init=centers, metric="cosine").predict, [[-1, -2]]
    ).tolist() == [0]


def test_cosine_with_a_zero_row(backend_case):
    X = [[0, 1], [0, 2], [0, 0], [3, 0]]
    result = backend_case.fit(X, 2, metric="cosine", sample_weight=[1, 1, 5, 3])
    assert (result.centers.tolist(), result.labels.tolist(), result.inertia) == (
        [[1, 0], [0, 1]],
        [1, 1, 0, 0],
        5,
    )
    assert backend_case.call_method(result.transform, X)[2].tolist() == [1, 1]


def test_cosine_with_rows_that_cancel(backend_case):
    result = backend_case.fit([[1, 0], [-1, 0]], 1, metric="cosine")
    assert (np.abs(result.centers).tolist(), result.inertia) == ([[1, 0]], 2)


def test_transform_gives_distances(backend_case):
    model = replace(backend_case.fit([[0, 0], [1, 1]], 2), centers=np.array([[0.5, 0], [9.5, 0]]))
    np.testing.assert_allclose(
        backend_case.call_method(model.transform, [[0.5, 3]]), [[3, 9.48683]], rtol=1e-6
    )
