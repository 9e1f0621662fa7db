import numpy as np
import pytest
from sklearn.cluster import KMeans as SklearnKMeans

from ..reference import WATERMELONS, make_blobs

MELONS_6_12_24 = WATERMELONS[[5, 11, 23]]


def test_one_update_gives_the_textbook_centers(backend_case):
    result = backend_case.fit(WATERMELONS, 3, init=MELONS_6_12_24, max_iter=1)
    np.testing.assert_allclose(result.centers, [[0.493, 0.207], [0.394, 0.066], [0.602, 0.396]], atol=6e-4)
    assert (result.n_iter, result.converged) == (1, False)


def test_watermelons_converge_to_the_known_inertia(backend_case):
    result = backend_case.fit(WATERMELONS, 3, init=MELONS_6_12_24)
    assert result.inertia == pytest.approx(0.41256725, rel=1e-6)
    assert result.converged


@pytest.mark.parametrize(("n", "d", "k", "tol"), [(3000, 2, 20, 0), (2000, 40, 70, 0), (3000, 5, 9, 1e-3)])
def test_labels_equal_scikit_learns_lloyd(backend_case, n, d, k, tol):
    if not backend_case.has_float64:
        pytest.skip("the comparison is in float64")
    X = make_blobs(n, d, 12, spread=1.5)
    expected = SklearnKMeans(k, init=X[:k], n_init=1, tol=tol).fit(X)
    actual = backend_case.fit(X, k, init=X[:k], tol=tol)
    np.testing.assert_array_equal(actual.labels, expected.labels_)
    np.testing.assert_allclose(actual.centers, expected.cluster_centers_, atol=1e-10)
    assert actual.n_iter == expected.n_iter_


def test_manhattan_centers_are_medians(backend_case):
    X = make_blobs(301, 3, 4)
    result = backend_case.fit(X, 4, metric="manhattan", tol=0)
    medians = [np.median(X[result.labels == cluster], axis=0) for cluster in range(4)]
    np.testing.assert_allclose(result.centers, medians, rtol=1e-6)
