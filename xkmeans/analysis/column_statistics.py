"""Weighted statistics of one column for each cluster: quantiles, level shares and effect sizes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .features import ColumnValues
from .grouping import split_by_label

if TYPE_CHECKING:
    import pandas as pd

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MEDIAN_INDEX = QUANTILES.index(0.5)
_RANK_TOLERANCE = 1e-12  # relative rounding error of a cumulative weight


@dataclass(frozen=True)
class NumericStatistics:
    """Arrays of k + 1 rows end with the row for all clusters. A cluster with no value has NaN."""

    name: str
    quantiles: np.ndarray  # (k + 1, len(QUANTILES))
    # Cliff's delta (k,) against the other clusters: P(inside > outside) − P(inside < outside).
    effect_sizes: np.ndarray
    z_scores: np.ndarray  # (k,): of the Mann–Whitney test
    rank_variance_ratios: np.ndarray  # (k,): the variance of the ranks inside, over that of all rows

    @property
    def medians(self) -> np.ndarray:
        return self.quantiles[:, MEDIAN_INDEX]


@dataclass(frozen=True)
class CategoricalStatistics:
    """`levels` are in descending order of frequency. Shares are of all rows, including missing values."""

    name: str
    levels: list[str]
    shares: np.ndarray  # (k + 1, levels), ending with the row for all clusters
    effect_sizes: np.ndarray  # (k, levels): share inside − share outside, Cliff's delta of the indicator
    z_scores: np.ndarray  # (k, levels)


ColumnStatistics = NumericStatistics | CategoricalStatistics


def compute_column_statistics(
    values: ColumnValues, labels: np.ndarray, weights: np.ndarray | None, k: int
) -> list[ColumnStatistics]:
    """Return the statistics of each column of `values` that has a value. `weights` must be positive."""
    weights = np.ones(len(labels)) if weights is None else weights
    labels = labels.astype(np.min_scalar_type(k))  # narrow labels are faster to gather for each column
    statistics: list[ColumnStatistics] = []
    for name, column in values.items():
        if not isinstance(column, np.ndarray):
            if column.notna().any():
                statistics.append(_compute_categorical_statistics(name, column, labels, weights, k))
            continue
        is_valid = np.isfinite(column)
        if is_valid.any():
            statistics.append(
                _compute_numeric_statistics(name, column[is_valid], labels[is_valid], weights[is_valid], k)
            )
    return statistics


def _compute_numeric_statistics(
    name: str, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> NumericStatistics:
    order = np.argsort(values)
    values = values[order]
    labels = labels[order]
    weights = weights[order]
    cluster_members = split_by_label(labels, k)
    quantiles = [_compute_quantiles(values[members], weights[members]) for members in cluster_members]
    quantiles.append(_compute_quantiles(values, weights))

    # Midranks, scaled to (−0.5, 0.5) with a weighted mean of 0.
    tie_groups = np.cumulative_sum(np.diff(values) > 0, include_initial=True)
    group_shares = np.bincount(tie_groups, weights) / weights.sum()
    ranks = (np.cumsum(group_shares) - group_shares / 2 - 0.5)[tie_groups]
    rank_variance = np.average(ranks**2, weights=weights)
    cluster_weights = np.bincount(labels, weights, k)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_ranks = np.bincount(labels, weights * ranks, k) / cluster_weights
        rank_variances = np.bincount(labels, weights * ranks**2, k) / cluster_weights - mean_ranks**2
        rank_differences = mean_ranks / (1 - cluster_weights / cluster_weights.sum())  # inside − outside
        standard_errors = np.sqrt(rank_variance * _compute_variance_factors(labels, weights, k))
        return NumericStatistics(
            name,
            np.array(quantiles),
            effect_sizes=_replace_undefined(2 * rank_differences),
            z_scores=_replace_undefined(rank_differences / standard_errors),
            rank_variance_ratios=rank_variances / rank_variance,
        )


def _compute_categorical_statistics(
    name: str, column: "pd.Series", labels: np.ndarray, weights: np.ndarray, k: int
) -> CategoricalStatistics:
    code_count = len(column.cat.categories) + 1
    codes = column.cat.codes.to_numpy(np.int64) + 1  # code 0 is a missing value
    cells = labels.astype(np.int64) * code_count + codes
    joint_weights = np.bincount(cells, weights, k * code_count).reshape(k, code_count)
    cluster_weights = joint_weights.sum(axis=1, keepdims=True)
    level_weights = joint_weights[:, 1:].sum(axis=0)
    order = np.argsort(-level_weights, kind="stable")[: np.count_nonzero(level_weights)]
    joint_weights = joint_weights[:, 1:][:, order]
    overall_shares = level_weights[order] / weights.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = joint_weights / cluster_weights
        differences = (shares - overall_shares) / (1 - cluster_weights / cluster_weights.sum())
        variance_factors = _compute_variance_factors(labels, weights, k)
        variances = overall_shares * (1 - overall_shares) * variance_factors[:, None]
        return CategoricalStatistics(
            name,
            levels=[str(level) for level in column.cat.categories[order]],
            shares=np.vstack([shares, overall_shares]),
            effect_sizes=_replace_undefined(differences),
            z_scores=_replace_undefined(differences / np.sqrt(variances)),
        )


def _compute_quantiles(sorted_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted `QUANTILES`, averaging the two values at a tie as the ordinary median does."""
    if not len(sorted_values):
        return np.full(len(QUANTILES), np.nan)
    cumulative_weights = np.cumsum(weights)
    ranks = np.multiply(QUANTILES, cumulative_weights[-1])
    lower = np.searchsorted(cumulative_weights, ranks * (1 - _RANK_TOLERANCE))
    upper = np.searchsorted(cumulative_weights, ranks * (1 + _RANK_TOLERANCE))
    return sorted_values[lower] / 2 + sorted_values[upper] / 2


def _compute_variance_factors(labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Return 1/n_inside + 1/n_outside for each cluster, with Kish's effective sample sizes."""
    sums = np.bincount(labels, weights, k)
    squared_sums = np.bincount(labels, weights**2, k)
    return squared_sums / sums**2 + (squared_sums.sum() - squared_sums) / (sums.sum() - sums) ** 2


def _replace_undefined(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)
