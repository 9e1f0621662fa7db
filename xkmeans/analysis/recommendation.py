"""Select the recommended k and its alternatives from a sweep, and explain the choice."""

from typing import NamedTuple

import numpy as np

from .gap_statistic import MIN_GAP
from .sweep_state import SweepState

INITIAL_MAX_K = 20  # the automatic sweep always covers 1 to this; most tables have fewer clusters
MAX_AUTO_K = 320  # four doublings; the silhouette sample then has under 10 rows per cluster
MIN_ROWS_PER_CLUSTER = 3  # on average; with fewer, noise also has a high silhouette

_MAX_K_WITHOUT_CLUSTERS = 5  # an arbitrary partition is useful only if it has few groups
_HIGH_SILHOUETTE = 0.5  # the conventional lower bound of "reasonable structure"
_MAX_BALANCED_SHARE = 0.97  # a largest cluster above this share means that only outliers were split off
_MIN_DOMINANT_SHARE = 0.8  # a largest cluster above this share determines the mean silhouette
_MIN_FINER_GAP_INCREASE = 0.4  # a third of the sum of squares; skewed noise reaches about 0.3
_UPPER_BOUND_FRACTION = 0.75  # a best k above this fraction of the range may not be the global peak
_SILHOUETTE_TOLERANCE = 0.01  # about the sampling error of a mean silhouette
_MAX_ALTERNATIVES = 3
_MIN_ALTERNATIVE_RATIO = 0.75  # of the best silhouette, for a peak or a knee; admits k=3 on iris
_NEAR_TIE_RATIO = 0.8  # of the best silhouette, for any other k
_CLOSE_TIE_RATIO = 0.96  # replaces it if the best k is a sharp knee
_ELBOW_TIE_RATIO = 0.9  # for the elbow, whose inertia is further evidence
_MAX_NEAR_TIE_K = 10  # at larger k, the neighbors of the best k always score almost as well
_MIN_KNEE_SLOPE_RATIO = 2  # the inertia falls this much faster before a knee than after it
_MIN_SHARP_KNEE_SLOPE_RATIO = 4


class Recommendation(NamedTuple):
    best: int
    alternatives: tuple[int, ...]
    clear: bool
    reason: str


def recommend_k(state: SweepState, ks: list[int], elbow: int, is_automatic: bool) -> Recommendation:
    best_k = find_best_k(state, ks)
    if best_k == 1:
        cause = "Every row is the same" if state.has_exact_fit else "No k above 1 was tried"
        return Recommendation(1, (), False, f"{cause}, so there is one cluster.")

    candidate_ks = ks
    if is_automatic and best_k > INITIAL_MAX_K:
        is_unbounded = is_silhouette_unbounded(state)
        if is_unbounded or not state.get_gap_statistic(best_k).is_significant:
            # Very small clusters have a high silhouette on noise and on duplicated rows.
            candidate_ks = ks[:INITIAL_MAX_K]
            best_k = find_best_k(state, candidate_ks)
        if is_unbounded and (
            is_near_upper_bound(best_k, INITIAL_MAX_K) or not state.get_gap_statistic(best_k).is_significant
        ):
            return _recommend_without_peak(state, ks, elbow)

    if finer_ks := _select_finer_ks(state, candidate_ks, best_k):
        return _recommend_finer_k(state, finer_ks, elbow, best_k)
    if state.get_gap_statistic(best_k).is_significant:
        return _recommend_clear_k(state, candidate_ks, elbow)
    return _recommend_without_clusters(state, ks, elbow)


def find_best_k(state: SweepState, ks: list[int]) -> int:
    """Return the k with the highest silhouette, preferring partitions that split off more than outliers."""
    scored_ks = [k for k in ks if not np.isnan(state[k].silhouette)]
    balanced_ks = [k for k in scored_ks if state[k].largest_cluster_share < _MAX_BALANCED_SHARE]
    separated_ks = [k for k in scored_ks if state[k].silhouette > _HIGH_SILHOUETTE]
    candidate_ks = [k for k in separated_ks if k in balanced_ks] or separated_ks or balanced_ks or scored_ks
    return max(candidate_ks, key=lambda k: state[k].silhouette, default=ks[0])


def find_elbow(state: SweepState, ks: list[int]) -> int:
    """Return the k whose inertia is farthest below the chord from the first k to the last."""
    inertia = [state[k].inertia for k in ks]
    chord = np.interp(ks, [ks[0], ks[-1]], [inertia[0], inertia[-1]])
    return ks[int(np.argmax(chord - inertia))]


def is_near_upper_bound(k: int, max_k: int) -> bool:
    return k > _UPPER_BOUND_FRACTION * max_k


def is_silhouette_unbounded(state: SweepState) -> bool:
    """Return whether the silhouette still has no peak at the largest allowed k, as with duplicated rows."""
    k_limit = min(MAX_AUTO_K, state.row_count // MIN_ROWS_PER_CLUSTER)
    if state.max_k <= INITIAL_MAX_K or not (state.has_exact_fit or state.max_k >= k_limit):
        return False
    best_silhouette = state[find_best_k(state, state.ks)].silhouette
    return best_silhouette - state[state.max_k].silhouette < _SILHOUETTE_TOLERANCE


def _select_finer_ks(state: SweepState, ks: list[int], coarse_k: int) -> list[int]:
    """Return the ks above `coarse_k` if its silhouette masks clear clusters among them, else an empty list.

    One small, distant cluster gives every other row a high silhouette, however those rows are grouped.
    """
    coarse = state[coarse_k]
    coarse_statistic = state.get_gap_statistic(coarse_k)
    if coarse_statistic.is_significant and coarse.largest_cluster_share < _MIN_DOMINANT_SHARE:
        return []
    finer_ks = [
        k
        for k in ks
        if coarse_k < k <= INITIAL_MAX_K and state[k].largest_cluster_share < _MIN_DOMINANT_SHARE
    ]
    if not finer_ks:
        return []
    finer_k = find_best_k(state, finer_ks)
    if not state[finer_k].silhouette > min(_HIGH_SILHOUETTE, _MIN_ALTERNATIVE_RATIO * coarse.silhouette):
        return []
    statistic = state.get_gap_statistic(finer_k)
    gap_increase = statistic.gap - max(coarse_statistic.gap, 0)
    return finer_ks if statistic.is_significant and gap_increase > _MIN_FINER_GAP_INCREASE else []


def _recommend_finer_k(state: SweepState, finer_ks: list[int], elbow: int, coarse_k: int) -> Recommendation:
    recommendation = _recommend_clear_k(state, finer_ks, elbow)
    coarse = state[coarse_k]
    subject = f"k={coarse_k} has a higher silhouette ({coarse.silhouette:.2f})"
    if coarse.largest_cluster_share >= _MIN_DOMINANT_SHARE:
        cause = f"it leaves {coarse.largest_cluster_share:.1%} of the rows in one cluster"
    else:
        cause = f"at that k {_explain_insignificance(state, coarse_k)}"
    return recommendation._replace(reason=f"{recommendation.reason} {subject}, but {cause}.")


def _recommend_clear_k(state: SweepState, ks: list[int], elbow: int) -> Recommendation:
    best_k = find_best_k(state, ks)
    alternatives = _find_alternatives(state, ks, best_k, elbow)
    reduction = -np.expm1(-state.get_gap_statistic(best_k).gap)
    sentences = [
        f"{_format_best_k(state, ks, best_k)}, and a sum of squares {reduction:.0%} below that of noise "
        "of the same shape.",
        *_format_alternatives(state, alternatives),
        f"The elbow is at k={elbow}.",
    ]
    if best_k == ks[-1] == state.max_k and len(ks) > 1 and not state.has_exact_fit:
        sentences.append("The best k is the last one tried, so a larger one may be better.")
    return Recommendation(best_k, alternatives, True, " ".join(sentences))


def _recommend_without_clusters(state: SweepState, ks: list[int], elbow: int) -> Recommendation:
    small_ks = _select_small_ks(ks)
    best_k = find_best_k(state, small_ks)
    if best_k != find_best_k(state, ks) and state.get_gap_statistic(best_k).is_significant:
        return _recommend_clear_k(state, small_ks, elbow)
    sentences = [
        f"No clear clusters: {_explain_insignificance(state, best_k)}.",
        f"As the best split into a few groups, {_format_best_k(state, small_ks, best_k)}.",
        f"The elbow is at k={elbow}.",
    ]
    alternatives: tuple[int, ...] = ()
    highest_k = max((k for k in ks if k > 1), key=lambda k: state[k].silhouette)
    if state[highest_k].silhouette > _HIGH_SILHOUETTE:
        sentences.append(_explain_high_silhouette(state, highest_k))
        if highest_k != best_k and state[highest_k].largest_cluster_share < _MIN_DOMINANT_SHARE:
            alternatives = (highest_k,)
    return Recommendation(best_k, alternatives, False, " ".join(sentences))


def _recommend_without_peak(state: SweepState, ks: list[int], elbow: int) -> Recommendation:
    small_ks = _select_small_ks(ks)
    best_k = elbow if elbow in small_ks else find_best_k(state, small_ks)
    sentences = [
        f"No clear number of clusters: the silhouette goes on rising to k={state.max_k} "
        f"({state[state.max_k].silhouette:.2f}), as it does when rows repeat or clusters hold very few rows.",
        f"The rows are split into a few groups, k={best_k}.",
        f"The elbow is at k={elbow}.",
    ]
    alternatives = () if elbow in (1, best_k) else (elbow,)
    return Recommendation(best_k, alternatives, False, " ".join(sentences))


def _select_small_ks(ks: list[int]) -> list[int]:
    """Return the values of `ks` that suit data without clusters, or all of them if there are none."""
    return [k for k in ks if 1 < k <= _MAX_K_WITHOUT_CLUSTERS] or [k for k in ks if k > 1]


def _find_alternatives(state: SweepState, ks: list[int], best_k: int, elbow: int) -> tuple[int, ...]:
    """Return the silhouette peaks, the inertia knees and the near ties, by descending silhouette."""
    best_silhouette = state[best_k].silhouette
    slope_ratios = _compute_slope_ratios(state)
    # Beside a sharp knee, most near ties only merge or split the true clusters.
    has_sharp_knee = slope_ratios.get(best_k, np.inf) >= _MIN_SHARP_KNEE_SLOPE_RATIO
    min_tie_silhouette = (_CLOSE_TIE_RATIO if has_sharp_knee else _NEAR_TIE_RATIO) * best_silhouette
    min_elbow_silhouette = _ELBOW_TIE_RATIO * best_silhouette
    max_tie_k = min(max(elbow, best_k + 1), _MAX_NEAR_TIE_K)
    alternatives = []
    for previous_k, k, next_k in zip(state.ks, state.ks[1:], state.ks[2:], strict=False):
        entry = state[k]
        if k == best_k or k not in ks or entry.largest_cluster_share >= _MAX_BALANCED_SHARE:
            continue
        neighbor_silhouette = np.fmax(state[previous_k].silhouette, state[next_k].silhouette)  # NaN at k=1
        is_peak = entry.silhouette > neighbor_silhouette + _SILHOUETTE_TOLERANCE
        is_knee = k - previous_k == 1 and slope_ratios[k] > _MIN_KNEE_SLOPE_RATIO
        is_near_tie = k <= max_tie_k and entry.silhouette >= min_tie_silhouette
        is_elbow_tie = k == elbow <= _MAX_NEAR_TIE_K and entry.silhouette >= min_elbow_silhouette
        is_competitive = entry.silhouette >= _MIN_ALTERNATIVE_RATIO * best_silhouette
        if is_near_tie or is_elbow_tie or (is_competitive and (is_peak or is_knee)):
            alternatives.append(k)
    alternatives.sort(key=lambda k: -state[k].silhouette)
    return tuple(alternatives[:_MAX_ALTERNATIVES])


def _compute_slope_ratios(state: SweepState) -> dict[int, float]:
    """Return, for each k but the first and last, the slope of the inertia before k over that after it."""
    ks = state.ks
    slopes = np.diff([state[k].inertia for k in ks]) / np.diff(ks)
    ratios = np.divide(slopes[:-1], slopes[1:], out=np.full(len(ks) - 2, np.inf), where=slopes[1:] < 0)
    return dict(zip(ks[1:-1], ratios.tolist(), strict=True))


def _format_best_k(state: SweepState, ks: list[int], best_k: int) -> str:
    return f"k={best_k} has the best silhouette ({state[best_k].silhouette:.2f}) from {ks[0]} to {ks[-1]}"


def _format_alternatives(state: SweepState, alternatives: tuple[int, ...]) -> list[str]:
    items = [f"k={k} (silhouette {state[k].silhouette:.2f})" for k in alternatives]
    return [f"Also good: {', '.join(items)}."] if items else []


def _explain_insignificance(state: SweepState, k: int) -> str:
    if state.get_gap_statistic(k).lacks_dip:
        return "there is no significant drop in density between the groups"
    return "noise of the same shape splits about as well"


def _explain_high_silhouette(state: SweepState, k: int) -> str:
    """Explain why the silhouette at `k` is high although the data has no clear clusters."""
    entry = state[k]
    subject = f"The silhouette of {entry.silhouette:.2f} at k={k}"
    if entry.largest_cluster_share >= _MIN_DOMINANT_SHARE:
        return (
            f"{subject} is high because one cluster holds {entry.largest_cluster_share:.1%} of the rows: "
            "that split only separates outliers or a long tail."
        )
    statistic = state.get_gap_statistic(k)
    if statistic.lacks_dip:
        return f"{subject} is high, but {_explain_insignificance(state, k)}."
    if statistic.gap > MIN_GAP:
        return f"{subject} is high, but with {state.row_count:,} rows it could be chance."
    return f"{subject} is no evidence of clusters: evenly spread rows of this shape are split as tightly."
