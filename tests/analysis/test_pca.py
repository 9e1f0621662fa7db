import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA

from xkmeans.analysis.pca import fit_pca


@pytest.mark.parametrize(
    ("feature_count", "convert"), [(6, np.asarray), (400, np.asarray), (400, scipy.sparse.csr_array)]
)
def test_pca_matches_scikit_learn(feature_count, convert):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(300, 3)) * [9, 4, 1]
    points = 5 + factors @ rng.normal(size=(3, feature_count)) + rng.random((300, feature_count))
    actual = fit_pca(convert(points), 2)
    expected = PCA(2, svd_solver="full").fit(points)
    np.testing.assert_allclose(actual.explained_variance_ratio, expected.explained_variance_ratio_)
    np.testing.assert_allclose(actual.transform(convert(points)), expected.transform(points), atol=1e-6)
