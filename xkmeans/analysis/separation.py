"""Whether clusters are clear: the density dips between them, and reference noise does not split as well."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..utils.threads import limit_blas_threads
from .inputs import fit_without_warning
from .reference import ReferenceSampler
from .sampling import create_generator, resample_by_weight

# The gap is ln(the reference's sum of squares / that of the data).
_MIN_GAP = 0.03  # a smaller reduction has no practical meaning
# The gap must exceed _BASE_Z_SCORE + _Z_SCORE_PER_LOG_K × ln k standard errors. The bias from selecting k by
# its score grows with k. Both constants are calibrated with benchmarks/clear_clusters.py.
_BASE_Z_SCORE = 2
_Z_SCORE_PER_LOG_K = 0.7
_REFERENCE_DRAW_COUNT = 3
_DIP_FALSE_POSITIVE_RATE = 0.05
_HALF_WINDOW = 1 / 8  # of the distance between two centers
_RADIUS_QUANTILE = 0.9  # of a cluster's distances from the line through two centers
_RADIUS_TOLERANCE = 1e-9  # of the squared distance between the centers; rows on the line differ by rounding


class Separation(NamedTuple):
    """`reduction` is the fraction by which the sum of squares is below that of the reference noise."""

    has_dip: bool
    is_clear: bool = False
    reduction: float = 0.0


def measure_separation(
    rows: Array, labels: np.ndarray, weights: np.ndarray | None, options: dict[str, Any]
) -> Separation:
    """Test the partition `labels` of the host `rows`. `options` are passed to `kmeans` for the reference."""
    indices = resample_by_weight(len(labels), weights)
    labels = np.unique_inverse(labels[indices]).inverse_indices
    k = int(labels.max()) + 1
    if not 1 < k < len(labels):
        return Separation(has_dip=False)
    rng = create_generator()
    with limit_blas_threads(1):  # these products and SVDs are too small to gain from threads
        sampler = ReferenceSampler(rows, indices)
        points = sampler.points
        # Each discrete value is spread over its step, so that the gaps between levels are not dips.
        if not _has_density_dip(points + sampler.steps * rng.uniform(-0.5, 0.5, points.shape), labels):
            return Separation(has_dip=False)

        costs = ((points - _compute_means(points, labels)[labels]) ** 2).sum(axis=1)
        cost = max(costs.mean(), np.finfo(float).eps * points.var(axis=0).sum())  # positive in an exact fit
        standard_error = costs.std() / cost / np.sqrt(len(costs) - k)
        min_gap = max(_MIN_GAP, (_BASE_Z_SCORE + _Z_SCORE_PER_LOG_K * np.log(k)) * standard_error)
        reference_costs = []
        for _ in range(_REFERENCE_DRAW_COUNT):
            reference_fit = fit_without_warning(sampler.draw_points(rng), k, None, options)
            reference_costs.append(reference_fit.inertia / len(costs))
            if reference_costs[-1] <= cost * np.exp(min_gap):
                return Separation(has_dip=True)
    return Separation(has_dip=True, is_clear=True, reduction=float(1 - cost / np.mean(reference_costs)))


def _compute_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (
        np.column_stack([np.bincount(labels, column) for column in points.T]) / np.bincount(labels)[:, None]
    )


def _has_density_dip(points: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether fewer rows lie midway between neighboring centers than at both, as in no unimodal data.

    Neighbors are the edges of the centers' minimum spanning tree. The dip must be significant on one edge,
    with a Bonferroni correction, or summed over all edges.
    """
    centers = _compute_means(points, labels)
    # Directions outside the span of the centers would only widen the cylinders.
    basis = np.linalg.qr((centers[1:] - centers[0]).T).Q
    points = points @ basis
    centers = centers @ basis
    edges = _find_spanning_edges(centers)
    if not len(edges):
        return False
    counts = np.array([_count_edge_rows(points, centers[edge], labels == edge[:, None]) for edge in edges])
    counts = np.vstack([counts, counts.sum(axis=0)])
    z_scores = (counts[:, 0] - counts[:, 1]) / np.sqrt(np.maximum(counts.sum(axis=1), 1))
    return bool(z_scores.max() > -NormalDist().inv_cdf(_DIP_FALSE_POSITIVE_RATE / len(edges)))


def _find_spanning_edges(centers: np.ndarray) -> np.ndarray:
    """Return the minimum spanning tree's edges of positive length, by Prim's algorithm.

    Importing SciPy's version would add half to the time of a small command.
    """
    costs = np.full(len(centers), np.inf)
    parents = np.zeros(len(centers), int)
    is_outside = np.ones(len(centers), bool)
    for _ in centers:
        newest = np.argmin(np.where(is_outside, costs, np.inf))
        is_outside[newest] = False
        new_costs = ((centers - centers[newest]) ** 2).sum(axis=1)
        is_nearer = is_outside & (new_costs < costs)
        costs[is_nearer] = new_costs[is_nearer]
        parents[is_nearer] = newest
    edges = np.column_stack([parents, np.arange(len(centers))])
    return edges[1:][costs[1:] > 0]


def _count_edge_rows(points: np.ndarray, endpoints: np.ndarray, memberships: np.ndarray) -> tuple[int, int]:
    """Count the rows in two equal cylinders on the edge: at the sparser of `endpoints`, and at the midpoint.

    Rows of every cluster count, since a cluster's own rows thin out towards its boundary in any data.
    """
    offsets = points - endpoints[0]
    edge = endpoints[1] - endpoints[0]
    squared_length = edge @ edge
    positions = offsets @ edge / squared_length
    squared_radii = np.vecdot(offsets, offsets) / squared_length - positions**2
    max_squared_radius = max(np.quantile(squared_radii[mask], _RADIUS_QUANTILE) for mask in memberships)
    positions = positions[squared_radii <= max_squared_radius + _RADIUS_TOLERANCE]
    first, second, midpoint = (np.abs(positions - np.array([[0], [1], [0.5]])) <= _HALF_WINDOW).sum(axis=1)
    return min(first, second), midpoint
