"""Weighted statistics of one column for each cluster: quantiles, level shares and effect sizes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from .features import ColumnValues
from .grouping import split_by_label

if TYPE_CHECKING:
    import pandas as pd

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MEDIAN_INDEX = QUANTILES.index(0.5)
# An integer column is a code or a rating if it has this few values, or if they span this narrow a range.
_MAX_CODE_VALUES = 5
_MAX_CODE_RANGE = 10
_MIN_ZERO_SHARE = 0.05  # with this share of zeros, a column is also described by its shares around 0
_RANK_TOLERANCE = 1e-12  # relative rounding error of a cumulative weight


@dataclass(frozen=True)
class CategoricalStatistics:
    """The share of each level. Arrays of k + 1 rows end with the row for all clusters."""

    name: str
    levels: list[str]
    shares: np.ndarray  # (k + 1, levels)
    effect_sizes: np.ndarray  # (k, levels): share inside − share outside, Cliff's delta of the indicator
    variance_factors: np.ndarray  # (k,): 1/n_inside + 1/n_outside


@dataclass(frozen=True)
class NumericStatistics:
    """Ranks and quantiles of the values that are present. A cluster with no value has NaN."""

    name: str
    quantiles: np.ndarray  # (k + 1, len(QUANTILES)), ending with the row for all clusters
    # Cliff's delta (k,) against the other clusters: P(inside > outside) − P(inside < outside).
    effect_sizes: np.ndarray
    z_scores: np.ndarray  # (k,): of the Mann–Whitney test
    # (k, len(QUANTILES)): the share of the other clusters' rows that is strictly below, or above, a quantile.
    others_below: np.ndarray
    others_above: np.ndarray
    # If `is_code`, the share of each value, in ascending order. If the column has a point mass, the shares
    # below, at and above it. The levels are conditions, such as "=2" or ">0".
    bins: CategoricalStatistics | None
    is_code: bool

    @property
    def medians(self) -> np.ndarray:
        return self.quantiles[:, MEDIAN_INDEX]

    @property
    def code_shares(self) -> CategoricalStatistics | None:
        """The column as a category whose levels are its values, or None unless `is_code`."""
        if self.bins is None or not self.is_code:
            return None
        return replace(self.bins, levels=[level.removeprefix("=") for level in self.bins.levels])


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
                statistics.append(_compute_level_statistics(name, column, labels, weights, k))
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
    quantiles = np.array([_compute_quantiles(values[rows], weights[rows]) for rows in cluster_members])
    cluster_weights = np.bincount(labels, weights, k)
    other_weights = (cluster_weights.sum() - cluster_weights)[:, None]

    def sum_other_weights(side: Literal["left", "right"]) -> np.ndarray:
        inside = [
            _sum_weights_below(values[rows], weights[rows], bounds, side)
            for rows, bounds in zip(cluster_members, quantiles, strict=True)
        ]
        return _sum_weights_below(values, weights, quantiles, side) - inside

    # Midranks, scaled to (−0.5, 0.5) with a weighted mean of 0.
    tie_groups = np.cumulative_sum(np.diff(values) > 0, include_initial=True)
    group_shares = np.bincount(tie_groups, weights) / weights.sum()
    ranks = (np.cumsum(group_shares) - group_shares / 2 - 0.5)[tie_groups]
    rank_variance = np.average(ranks**2, weights=weights)
    distinct_values = values[np.diff(tie_groups, prepend=-1) > 0]
    is_code = _is_code(distinct_values)
    if is_code:
        conditions = [f"={value:.12g}" for value in distinct_values]
        bins = _compute_shares(name, conditions, tie_groups, labels, weights, k)
    elif (mass := _find_point_mass(distinct_values, group_shares)) is not None:
        conditions = [f"{operator}{mass:.12g}" for operator in "<=>"]
        bins = _compute_shares(name, conditions, np.sign(values - mass).astype(int) + 1, labels, weights, k)
    else:
        bins = None
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_ranks = np.bincount(labels, weights * ranks, k) / cluster_weights
        rank_differences = mean_ranks / (1 - cluster_weights / cluster_weights.sum())  # inside − outside
        standard_errors = np.sqrt(rank_variance * _compute_variance_factors(labels, weights, k))
        return NumericStatistics(
            name,
            np.vstack([quantiles, _compute_quantiles(values, weights)]),
            effect_sizes=_replace_undefined(2 * rank_differences),
            z_scores=_replace_undefined(rank_differences / standard_errors),
            others_below=_replace_undefined(sum_other_weights("left") / other_weights),
            others_above=_replace_undefined(1 - sum_other_weights("right") / other_weights),
            bins=bins,
            is_code=is_code,
        )


def _sum_weights_below(
    sorted_values: np.ndarray, weights: np.ndarray, bounds: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """Return the weight of the values below each of `bounds`; if `side` is "right", of equal ones too."""
    return np.cumulative_sum(weights, include_initial=True)[np.searchsorted(sorted_values, bounds, side)]


def _is_code(distinct_values: np.ndarray) -> bool:
    """Return whether a column is a flag, a code or a rating, for which "high" may have no meaning."""
    has_few_values = len(distinct_values) <= _MAX_CODE_VALUES or np.ptp(distinct_values) <= _MAX_CODE_RANGE
    return len(distinct_values) == 2 or bool(has_few_values and (distinct_values % 1 == 0).all())


def _find_point_mass(distinct_values: np.ndarray, shares: np.ndarray) -> float | None:
    """Return 0 if it is frequent, or else the value that most rows have, if there is one."""
    if shares[distinct_values == 0].sum() >= _MIN_ZERO_SHARE:
        return 0
    return float(distinct_values[shares.argmax()]) if shares.max() > 0.5 else None


def _compute_level_statistics(
    name: str, column: "pd.Series", labels: np.ndarray, weights: np.ndarray, k: int
) -> CategoricalStatistics:
    """Return the shares of the levels that occur, the most frequent first. Blanks count in the total."""
    codes = column.cat.codes.to_numpy(np.int64)
    level_weights = np.bincount(codes[codes >= 0], weights[codes >= 0])
    order = np.argsort(-level_weights, kind="stable")[: np.count_nonzero(level_weights)]
    ranks = np.full(len(level_weights) + 1, len(order))  # the last entry is for the code −1, a blank
    ranks[order] = np.arange(len(order))
    levels = [str(level) for level in column.cat.categories[order]]
    return _compute_shares(name, levels, ranks[codes], labels, weights, k)


def _compute_shares(
    name: str, levels: list[str], codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> CategoricalStatistics:
    """`codes` are indices into `levels`, or `len(levels)` for a row that has none of them."""
    code_count = len(levels) + 1
    cells = labels.astype(np.int64) * code_count + codes
    joint_weights = np.bincount(cells, weights, k * code_count).reshape(k, code_count)
    joint_weights = np.vstack([joint_weights, joint_weights.sum(axis=0)])
    totals = joint_weights.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = joint_weights[:, :-1] / totals
        differences = _replace_undefined((shares[:-1] - shares[-1]) / (1 - totals[:-1] / totals[-1]))
        return CategoricalStatistics(
            name, levels, shares, differences, _compute_variance_factors(labels, weights, k)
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
