"""Principal component analysis of a dense or sparse sample."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, is_sparse
from ..utils.threads import choose_blas_thread_count, limit_blas_threads

_MAX_EXACT_FEATURES = 300  # up to this width, the covariance matrix is cheap to decompose
# Randomized subspace iteration, for wider data. These values match an exact solver to six digits in tests.
_OVERSAMPLING = 10
_POWER_ITERATIONS = 4


@dataclass(frozen=True)
class PrincipalComponents:
    mean: np.ndarray  # (d,)
    components: np.ndarray  # (d, component_count)
    explained_variance_ratio: np.ndarray  # (component_count,)

    def transform(self, points: Array) -> np.ndarray:
        return points @ self.components - self.mean @ self.components


def fit_pca(points: Array, component_count: int) -> PrincipalComponents:
    row_count, feature_count = points.shape
    with limit_blas_threads(choose_blas_thread_count(row_count * feature_count * component_count)):
        return _compute_components(points, component_count)


def _compute_components(points: Array, component_count: int) -> PrincipalComponents:
    row_count, feature_count = points.shape
    if is_sparse(points) and feature_count <= _MAX_EXACT_FEATURES:
        points = points.toarray()
    mean = np.asarray(points.mean(axis=0)).ravel()
    if is_sparse(points):
        # The mean is subtracted inside the products, so that the matrix stays sparse.
        offset = mean
        total_scatter = points.multiply(points).sum() - row_count * mean @ mean
    else:
        points = points - mean
        offset = np.zeros(feature_count)
        total_scatter = (points**2).sum()

    def multiply_by_scatter_matrix(vectors: np.ndarray) -> np.ndarray:
        return points.T @ (points @ vectors - offset @ vectors)

    if feature_count <= _MAX_EXACT_FEATURES:
        basis = np.eye(feature_count)
    else:
        basis = np.random.default_rng(0).standard_normal((feature_count, component_count + _OVERSAMPLING))
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(multiply_by_scatter_matrix(basis)).Q
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ multiply_by_scatter_matrix(basis))
    eigenvalues = eigenvalues[::-1][:component_count].clip(0)
    components = basis @ eigenvectors[:, ::-1][:, :component_count]
    # Fix the arbitrary sign: the largest loading of each component is positive.
    largest_indices = np.abs(components).argmax(axis=0)
    components *= np.sign(components[largest_indices, np.arange(components.shape[1])])
    ratios = eigenvalues / total_scatter if total_scatter > 0 else np.zeros_like(eigenvalues)
    return PrincipalComponents(mean, components, ratios)
