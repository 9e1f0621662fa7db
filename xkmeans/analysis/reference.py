"""Reference data: noise with the distributions of a sample's columns, but without clusters.

A discrete column, or one with a point mass, is shuffled independently of the others. The continuous columns
keep their covariance. Except in a discrete column, each distribution is replaced by a unimodal one.
"""

from collections.abc import Iterator

import numpy as np

from ..arrays import Array, is_sparse
from .grouping import select_largest
from .pca import fit_pca

_MAX_COMPONENTS = 24  # continuous columns beyond this count are reduced by PCA, to bound the fitting time
_MAX_SHUFFLED_COLUMNS = 200  # likewise; those with the largest variance are kept
# A value is frequent if it occurs in this share of the rows and in this many rows.
_MIN_FREQUENT_SHARE = 0.05
_MIN_FREQUENT_ROWS = 5
_MIN_POINT_MASS_RATIO = 3  # of a frequent value's row count to those of the adjacent values
_COVARIANCE_ITERATIONS = 3


class ReferenceSampler:
    """Draws reference data for the rows at `indices` of `rows` (m, d). An index may be repeated.

    `points` holds those rows in the columns of the reference data, and `steps` holds the distance between
    adjacent values in each discrete column of `points`, or 0 for any other column.
    """

    def __init__(self, rows: Array, indices: np.ndarray) -> None:
        if is_sparse(rows):
            variances = np.ravel(rows.multiply(rows).mean(axis=0)) - np.ravel(rows.mean(axis=0)) ** 2
            rows = rows[:, select_largest(variances, _MAX_SHUFFLED_COLUMNS)].toarray()
        is_fixed = np.column_stack([_find_fixed_values(column) for column in rows.T])[indices]
        rows = rows[indices]
        is_continuous = ~is_fixed.any(axis=0)
        shuffled_columns = np.flatnonzero(~is_continuous)
        shuffled_columns = shuffled_columns[
            select_largest(rows[:, shuffled_columns].var(axis=0), _MAX_SHUFFLED_COLUMNS)
        ]
        continuous = rows[:, is_continuous]
        if continuous.shape[1] > _MAX_COMPONENTS:
            continuous = fit_pca(continuous, _MAX_COMPONENTS).transform(continuous)
        self._continuous_count = continuous.shape[1]
        self.points = np.hstack([continuous, rows[:, shuffled_columns]])
        is_fixed = np.hstack([np.zeros(continuous.shape, bool), is_fixed[:, shuffled_columns]])

        self.steps = np.zeros(self.points.shape[1])
        self._is_redrawn = ~is_fixed
        self._unimodal_gaps = {}
        for index, column in enumerate(self.points.T):
            redrawn_values = column[self._is_redrawn[:, index]]
            if len(np.unique(redrawn_values)) > 1:
                self._unimodal_gaps[index] = _fit_unimodal_gaps(redrawn_values)
            elif not len(redrawn_values) and np.ptp(column) > 0:
                self.steps[index] = _find_step(column)

    def draw_points(self, rng: np.random.Generator) -> np.ndarray:
        """Return one reference sample, with the shape of `points`."""
        points = self.points.copy()
        for index, gaps in self._unimodal_gaps.items():
            # The gaps between the sorted values of a random sample are exponential around their means.
            values = np.cumulative_sum(rng.exponential(gaps), include_initial=True)
            original = points[self._is_redrawn[:, index], index]
            standardized = (values - values.mean()) / values.std()
            points[self._is_redrawn[:, index], index] = original.mean() + original.std() * standardized
        continuous, shuffled = np.hsplit(points, [self._continuous_count])
        blocks = [rng.permutation(block) for block in _split_variables(shuffled)]
        if self._continuous_count:
            blocks.insert(0, _shuffle_with_covariance(continuous, self.points[:, : continuous.shape[1]], rng))
        return np.hstack(blocks)


def _find_fixed_values(column: np.ndarray) -> np.ndarray:
    """Return the mask of the rows whose values the reference keeps: the point masses, or a discrete column.

    A column is discrete if at least half of its rows have a frequent value.
    """
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    is_frequent = counts >= max(_MIN_FREQUENT_ROWS, _MIN_FREQUENT_SHARE * len(column))
    if 2 * counts[is_frequent].sum() >= len(column):
        return np.ones(len(column), bool)
    padded_counts = np.pad(counts, 1)
    adjacent_counts = np.maximum(padded_counts[:-2], padded_counts[2:])
    return (is_frequent & (counts > _MIN_POINT_MASS_RATIO * adjacent_counts))[inverse]


def _find_step(column: np.ndarray) -> float:
    """Return the distance between adjacent distinct values, averaged over the rows."""
    values, counts = np.unique_counts(column)
    return float(np.average(np.diff(values), weights=np.minimum(counts[:-1], counts[1:])))


def _fit_unimodal_gaps(values: np.ndarray) -> np.ndarray:
    """Return the expected gaps between the sorted `values` under a density that peaks at their median.

    This is Grenander's estimator: the gaps must not shrink away from the mode.
    """
    lower_gaps, upper_gaps = np.array_split(np.diff(np.sort(values)), 2)
    return np.append(-_fit_increasing(-lower_gaps), _fit_increasing(upper_gaps))


def _fit_increasing(values: np.ndarray) -> np.ndarray:
    """Isotonic regression, by pooling adjacent violators. SciPy's takes longer to import than a small fit."""
    sums: list[float] = []
    counts: list[int] = []
    for total in values.tolist():
        count = 1
        while sums and sums[-1] * count > total * counts[-1]:
            total += sums.pop()
            count += counts.pop()
        sums.append(total)
        counts.append(count)
    return np.repeat(np.divide(sums, counts), counts)


def _split_variables(columns: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each column separately, except that adjacent one-hot columns of one variable stay together."""
    start = 0
    is_set = columns > (columns.min(axis=0) + columns.max(axis=0)) / 2
    # An indicator has a third value where a blank was filled with the level's share.
    is_indicator = np.array([len(np.unique(column)) <= 3 for column in columns.T])
    for stop in range(1, columns.shape[1] + 1):
        extended = slice(start, stop + 1)
        is_one_hot = is_indicator[extended].all() and is_set[:, extended].sum(axis=1).max() <= 1
        if stop == columns.shape[1] or not is_one_hot:
            yield columns[:, start:stop]
            start = stop


def _shuffle_with_covariance(columns: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random sample with the covariance of `target`, and about the distributions of `columns`.

    The sample alternately gets the values of `columns`, by rank, and the covariance of `target`.
    """
    svd = np.linalg.svd(target - target.mean(axis=0), full_matrices=False)
    scatter_root = svd.Vh.T * svd.S @ svd.Vh
    sorted_columns = np.sort(columns, axis=0)
    sample = rng.standard_normal(columns.shape)
    for iteration in range(_COVARIANCE_ITERATIONS + 1):
        if iteration:
            np.put_along_axis(sample, sample.argsort(axis=0), sorted_columns, axis=0)
        # The orthogonal factor that brings the product nearest to the sample (orthogonal Procrustes).
        svd = np.linalg.svd((sample - sample.mean(axis=0)) @ scatter_root, full_matrices=False)
        sample = svd.U @ svd.Vh @ scatter_root
    return sample
