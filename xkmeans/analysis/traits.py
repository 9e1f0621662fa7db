"""One-line descriptions of clusters, such as "high spend, recent, 80% phone"."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .column_statistics import CategoricalStatistics, ColumnStatistics, NumericStatistics
from .features import format_column_name, format_number

_MAX_TRAITS = 5  # about one terminal line
_RESERVED_UNCLUSTERED_TRAITS = 2  # clustered columns always have larger effects, and would displace them
_MIN_NUMERIC_EFFECT = 0.33  # the conventional "medium" value of Cliff's delta
_MIN_EXTREME_EFFECT = 0.8  # a smaller effect is never "very high" or "very low"
_MIN_SHARE_DIFFERENCE = 0.2
_MAX_MEDIUM_RANK_VARIANCE = 0.35  # relative to all rows; the middle 60% of the rows has 0.36
_MEDIUM_STRENGTH = 0.2  # ranks a "medium" trait below every "high" or "low" one
_CHANCE_PROBABILITY = 0.01  # upper bound on that of any spurious trait among the unclustered columns
_MIN_STANDALONE_LEVEL_LENGTH = 3  # a shorter level, such as "S", needs its column name
_GENERIC_LEVELS = {"yes", "true", "false", "other", "none", "unknown", "low", "medium", "high"}
_RECENCY_COLUMN = re.compile(r"recency([ _-]?\(?(in[ _-])?(days|weeks|months)\)?)?", re.IGNORECASE)
_RECENCY_TEXTS = {
    "very low": "very recent",
    "low": "recent",
    "medium": "medium recency",
    "high": "not recent",
    "very high": "least recent",
}
_MAX_RECENCY_SCORE = 10  # smaller values may be scores, for which a high value means recent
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
    effects = column.effect_sizes
    is_significant = np.abs(column.z_scores) >= min_z_score
    degrees: dict[int, str] = {}
    for sign, word in ((1, "high"), (-1, "low")):
        clusters = np.flatnonzero(is_significant & (sign * effects >= _MIN_NUMERIC_EFFECT))
        degrees |= dict.fromkeys(clusters.tolist(), word)
        if len(clusters) > 1:  # "very" separates the most extreme cluster from the others on its side
            ranked = clusters[np.argsort(-sign * column.medians[clusters], kind="stable")]
            is_unique = column.medians[ranked[0]] != column.medians[ranked[1]]
            if is_unique and sign * effects[ranked[0]] >= _MIN_EXTREME_EFFECT:
                degrees[int(ranked[0])] = f"very {word}"
    if min_z_score == 0:
        is_narrow = column.rank_variance_ratios < _MAX_MEDIUM_RANK_VARIANCE
        is_medium = is_narrow & (np.abs(effects) < _MIN_NUMERIC_EFFECT)
        degrees |= dict.fromkeys(np.flatnonzero(is_medium).tolist(), "medium")
    return {
        cluster: Trait(
            column.name,
            _format_degree(column, degree),
            format_number(column.medians[cluster]),
            max(abs(float(effects[cluster])), _MEDIUM_STRENGTH),
        )
        for cluster, degree in degrees.items()
    }


def _format_degree(column: NumericStatistics, degree: str) -> str:
    # "Low recency" reads as its opposite: a short time since the last event.
    is_elapsed_time = _RECENCY_COLUMN.fullmatch(column.name) and column.quantiles[-1, -1] > _MAX_RECENCY_SCORE
    return _RECENCY_TEXTS[degree] if is_elapsed_time else f"{degree} {format_column_name(column.name)}"


def _find_categorical_traits(
    column: CategoricalStatistics, min_z_score: float, level_counts: Counter[str]
) -> dict[int, Trait]:
    traits = {}
    effects = np.where(column.z_scores >= min_z_score, column.effect_sizes, 0)
    for cluster in np.flatnonzero(effects.max(axis=1) >= _MIN_SHARE_DIFFERENCE).tolist():
        level_index = effects[cluster].argmax()
        level = column.levels[level_index]
        is_standalone = (
            len(level) >= _MIN_STANDALONE_LEVEL_LENGTH
            and level[0].isalpha()
            and level.casefold() not in _GENERIC_LEVELS
            and level_counts[level.casefold()] == 1
        )
        subject = level if is_standalone else f"{format_column_name(column.name)}={level}"
        text = f"{column.shares[cluster, level_index]:.0%} {subject}"
        traits[cluster] = Trait(column.name, text, "", float(effects[cluster, level_index]))
    return traits
