"""One-line descriptions of clusters, such as "high spend, recent, 80% phone"."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .column_statistics import MEDIAN_INDEX, CategoricalStatistics, ColumnStatistics, NumericStatistics
from .features import RECENCY_COLUMN, format_column_name, format_number, format_percentage

_MAX_TRAITS = 5  # about one terminal line
_RESERVED_UNCLUSTERED_TRAITS = 2  # clustered columns always have larger effects, and would displace them
_MIN_NUMERIC_EFFECT = 0.33  # the conventional "medium" value of Cliff's delta
_MIN_EXTREME_EFFECT = 0.8  # a smaller effect is never "very high" or "very low"
_MIN_SHARE_DIFFERENCE = 0.2
_MIN_MEDIUM_OUTER_SHARE = 0.2  # of the other rows, on each side of the cluster's middle 90%
_MIN_STRENGTH = 0.2  # ranks "medium", and "no" where others have little, below every "high" or "low"
_SHARE_DECIMALS = 9  # further decimals of a share are rounding error
_CHANCE_PROBABILITY = 0.01  # upper bound on that of any spurious trait among the unclustered columns
_MIN_STANDALONE_LEVEL_LENGTH = 3  # a shorter level, such as "S", needs its column name
_GENERIC_LEVELS = {"yes", "true", "false", "other", "none", "unknown", "low", "medium", "high"}
_RECENCY_TEXTS = {
    "very low": "very recent",
    "low": "recent",
    "medium": "medium recency",
    "high": "not recent",
    "very high": "least recent",
}
# For a column without positive values, in which the lowest values are the largest amounts.
_NEGATIVE_DEGREES = {
    "very low": "very large negative",
    "low": "large negative",
    "medium": "medium negative",
    "high": "small negative",
    "very high": "very small negative",
}
_COORDINATE_COLUMN = re.compile(r"(.*[ _])?(lat(itude)?|lon(g|gitude)?|lng)", re.IGNORECASE)
_NO_TRAIT_DESCRIPTION = "close to the overall average"


class Trait(NamedTuple):
    """How a cluster differs from the others in one column."""

    column: str
    text: str
    value_text: str  # the cluster's median, or "" if `text` already has a number
    strength: float  # from 0 to 1


def select_traits(
    statistics: Sequence[ColumnStatistics], clustered_columns: Collection[str], k: int
) -> list[list[Trait]]:
    """Return each cluster's strongest traits: of the clustered columns first, then of the others."""
    level_counts = Counter(
        level.casefold()
        for column in statistics
        if isinstance(column, CategoricalStatistics)
        for level in column.levels
    )
    # A Gaussian tail bound with a Bonferroni correction. Clustered columns differ by construction.
    test_count = k * (len(statistics) + level_counts.total())
    min_z_score = np.sqrt(2 * np.log(max(1, test_count) / _CHANCE_PROBABILITY))
    clustered_traits: list[list[Trait]] = [[] for _ in range(k)]
    unclustered_traits: list[list[Trait]] = [[] for _ in range(k)]
    for column in statistics:
        is_clustered = column.name in clustered_columns
        threshold = 0 if is_clustered else min_z_score
        if isinstance(column, NumericStatistics):
            traits = _find_numeric_traits(column, threshold)
        else:
            traits = _find_categorical_traits(column, threshold, level_counts)
        for cluster, trait in traits.items():
            (clustered_traits if is_clustered else unclustered_traits)[cluster].append(trait)
    selected = []
    for clustered, unclustered in zip(clustered_traits, unclustered_traits, strict=True):
        reserved_count = min(len(unclustered), _RESERVED_UNCLUSTERED_TRAITS)
        strongest = _select_strongest(clustered, _MAX_TRAITS - reserved_count)
        selected.append(strongest + _select_strongest(unclustered, _MAX_TRAITS - len(strongest)))
    return selected


def format_descriptions(traits_by_cluster: Sequence[Sequence[Trait]]) -> list[str]:
    """Join each cluster's traits. Clusters whose traits have the same words also get their medians."""
    keys = [frozenset(trait.text for trait in traits if trait.value_text) for traits in traits_by_cluster]
    key_counts = Counter(keys)
    descriptions = []
    for key, traits in zip(keys, traits_by_cluster, strict=True):
        is_ambiguous = key_counts[key] > 1
        texts = [
            f"{trait.text} ({trait.value_text})" if is_ambiguous and trait.value_text else trait.text
            for trait in traits
        ]
        descriptions.append(", ".join(texts) or _NO_TRAIT_DESCRIPTION)
    return descriptions


def _select_strongest(traits: list[Trait], max_count: int) -> list[Trait]:
    return sorted(traits, key=lambda trait: -trait.strength)[:max_count]


def _find_numeric_traits(column: NumericStatistics, min_z_score: float) -> dict[int, Trait]:
    """Return "no X" where every value is 0, or else a degree such as "high X", or else a share."""
    name = format_column_name(column.name)
    bins = column.bins
    traits = {}
    if bins is not None:
        for cluster, (start, stop, effect) in _find_level_ranges(bins, min_z_score, column.is_code).items():
            condition = bins.levels[start]
            if stop - start > 1:
                condition += f" to {bins.levels[stop - 1].removeprefix('=')}"
            share = format_percentage(bins.shares[cluster, start:stop].sum())
            traits[cluster] = Trait(column.name, f"{share} {name}{condition}", "", effect)
    strengths = np.maximum(np.abs(column.effect_sizes), _MIN_STRENGTH)
    is_significant = np.abs(column.z_scores) >= min_z_score
    if not column.is_code:
        for cluster, degree in _find_degrees(column, is_significant, allows_medium=min_z_score == 0).items():
            text = _format_degree(column, cluster, degree)
            traits[cluster] = Trait(
                column.name, text, format_number(column.medians[cluster]), strengths[cluster]
            )
    if bins is not None and "=0" in bins.levels and not RECENCY_COLUMN.fullmatch(column.name):
        zero_shares = bins.shares[:, bins.levels.index("=0")]
        is_all_zero = (zero_shares[:-1] == 1) & (zero_shares[-1] < 1)
        for cluster in np.flatnonzero(is_all_zero & is_significant).tolist():
            traits[cluster] = Trait(column.name, f"no {name}", "", strengths[cluster])
    return traits


def _find_degrees(
    column: NumericStatistics, is_significant: np.ndarray, allows_medium: bool
) -> dict[int, str]:
    effects = column.effect_sizes
    degrees: dict[int, str] = {}
    for sign, word, others_beyond in ((1, "high", column.others_below), (-1, "low", column.others_above)):
        is_shifted = (sign * effects >= _MIN_NUMERIC_EFFECT) & (others_beyond[:, MEDIAN_INDEX] > 0.5)
        clusters = np.flatnonzero(is_significant & is_shifted)
        degrees |= dict.fromkeys(clusters.tolist(), word)
        if len(clusters) > 1:  # "very" separates the most extreme cluster from the others on its side
            ranked = clusters[np.argsort(-sign * column.medians[clusters], kind="stable")]
            is_unique = column.medians[ranked[0]] != column.medians[ranked[1]]
            if is_unique and sign * effects[ranked[0]] >= _MIN_EXTREME_EFFECT:
                degrees[int(ranked[0])] = f"very {word}"
    if allows_medium:
        outer_shares = np.minimum(column.others_below[:, 0], column.others_above[:, -1])
        is_medium = (outer_shares >= _MIN_MEDIUM_OUTER_SHARE) & (np.abs(effects) < _MIN_NUMERIC_EFFECT)
        degrees |= dict.fromkeys(np.flatnonzero(is_medium).tolist(), "medium")
    if column.quantiles[-1, -1] <= 0:  # among negative amounts, a median of 0 is no "small negative" one
        degrees = {cluster: degree for cluster, degree in degrees.items() if column.medians[cluster] != 0}
    return degrees


def _format_degree(column: NumericStatistics, cluster: int, degree: str) -> str:
    if RECENCY_COLUMN.fullmatch(column.name):  # "low recency" would read as its opposite
        return _RECENCY_TEXTS[degree]
    name = format_column_name(column.name)
    if _COORDINATE_COLUMN.fullmatch(column.name):  # its sign is a direction, and it is no amount
        return f"{degree} {name}"
    if column.quantiles[-1, -1] <= 0 and column.medians[cluster] < 0:
        return f"{_NEGATIVE_DEGREES[degree]} {name}"
    if degree.endswith("low") and column.quantiles[cluster, -1] < 0:
        return f"negative {name}"
    return f"{degree} {name}"


def _find_categorical_traits(
    column: CategoricalStatistics, min_z_score: float, level_counts: Counter[str]
) -> dict[int, Trait]:
    traits = {}
    for cluster, (index, _, effect) in _find_level_ranges(column, min_z_score, is_ordered=False).items():
        level = column.levels[index]
        is_standalone = (
            len(level) >= _MIN_STANDALONE_LEVEL_LENGTH
            and level[0].isalpha()
            and level.casefold() not in _GENERIC_LEVELS
            and level_counts[level.casefold()] == 1
        )
        subject = level if is_standalone else f"{format_column_name(column.name)}={level}"
        traits[cluster] = Trait(
            column.name, f"{format_percentage(column.shares[cluster, index])} {subject}", "", effect
        )
    return traits


def _find_level_ranges(
    column: CategoricalStatistics, min_z_score: float, is_ordered: bool
) -> dict[int, tuple[int, int, float]]:
    """Return each cluster's most over-represented level, or range of levels if `is_ordered`.

    A result holds the start and stop index of the levels, and their share inside minus their share outside.
    """
    level_count = len(column.levels)
    starts, stops = np.arange(level_count), np.arange(1, level_count + 1)
    if is_ordered:
        starts, stops = np.triu_indices(level_count + 1, 1)
        order = np.argsort(stops - starts, kind="stable")  # of equal ranges, the narrowest comes first
        starts, stops = starts[order], stops[order]

    def sum_ranges(values: np.ndarray) -> np.ndarray:
        sums = np.cumulative_sum(values, axis=-1, include_initial=True)
        return (sums[..., stops] - sums[..., starts]).round(_SHARE_DECIMALS)

    effects = sum_ranges(column.effect_sizes)
    overall_shares = sum_ranges(column.shares[-1])
    with np.errstate(invalid="ignore"):  # an empty cluster has no variance
        variances = overall_shares * (1 - overall_shares) * column.variance_factors[:, None]
        effects[effects**2 < min_z_score**2 * variances] = 0
    return {
        cluster: (starts[index], stops[index], float(effects[cluster, index]))
        for cluster, index in enumerate(effects.argmax(axis=1))
        if effects[cluster, index] >= _MIN_SHARE_DIFFERENCE
    }
