"""Select the recommended k and its alternatives from a sweep, and explain the choice."""

from typing import NamedTuple

import numpy as np

from ..utils.text import format_count
from .sweep_state import SweepState

INITIAL_MAX_K = 20  # the automatic sweep always covers 1 to this; most tables have fewer clusters

_MAX_TESTED_PEAKS = 3  # each further test adds to the chance that noise is called clear
_MAX_K_WITHOUT_CLUSTERS = 5  # an arbitrary partition is useful only if it has few groups
_HIGH_SILHOUETTE = 0.5  # the conventional lower bound of "reasonable structure"
_MIN_DOMINANT_SHARE = 0.8  # a largest cluster above this share determines the mean silhouette
_SILHOUETTE_TOLERANCE = 0.01  # about the sampling error of a mean silhouette
_MAX_ALTERNATIVES = 3
_MIN_ALTERNATIVE_RATIO = 0.75  # of the best silhouette
_MIN_TIE_RATIO = 0.95
_MAX_TIE_K = 10  # at larger k, the neighbors of the best k always score almost as well
_MIN_KNEE_SLOPE_RATIO = 2  # the inertia falls this much faster before a knee than after it


class Recommendation(NamedTuple):
    best: int
    alternatives: tuple[int, ...]
    clear: bool
    reason: str


def recommend_k(state: SweepState, ks: list[int], elbow: int) -> Recommendation:
    """Recommend the highest peak of the silhouette whose clusters are clear, or else a small k."""
    if ks == [1]:
        cause = "Every row is the same" if state.has_exact_fit else "No k above 1 was tried"
        return Recommendation(1, (), False, f"{cause}, so there is one cluster.")
    peaks = find_peaks(state, ks)[:_MAX_TESTED_PEAKS]
    best_k = next((k for k in peaks if state.measure_separation(k).is_clear), None)
    is_clear = best_k is not None
    if best_k is None:
        best_k = find_best_k(state, _select_small_ks(state, ks))
        alternatives = []
        sentences = [
            f"No clear clusters: {_explain_unclear_k(state, best_k)}.",
            f"The best split into a few groups is k={best_k} (silhouette {state[best_k].silhouette:.2f}).",
        ]
    else:
        reduction = state.measure_separation(best_k).reduction
        if (finer_k := _find_finer_k(state, ks, best_k)) is not None:
            reduction = state.measure_separation(finer_k, parent_k=best_k).reduction
            best_k = finer_k
        alternatives = _find_alternatives(state, ks, best_k)
        sentences = [
            f"k={best_k} has clear clusters, with a silhouette of {state[best_k].silhouette:.2f} and a sum "
            f"of squares {reduction:.0%} below that of noise of the same shape."
        ]
    if outlier_count := len(state[best_k].outlier_clusters):
        segments = format_count(best_k - outlier_count, "segment")
        sentences.append(f"That is {segments}, beside {format_count(outlier_count, 'cluster')} of outliers.")
    highest_k = max((k for k in ks if k > 1), key=lambda k: state[k].silhouette)
    needs_explanation = highest_k != best_k if is_clear else state[highest_k].silhouette > _HIGH_SILHOUETTE
    if needs_explanation:
        sentences.append(_explain_high_silhouette(state, highest_k, peaks))
    if alternatives:
        items = [f"k={k} (silhouette {state[k].silhouette:.2f})" for k in alternatives]
        sentences.append(f"Also good: {', '.join(items)}.")
    sentences.append(f"The elbow is at k={elbow}.")
    if is_clear and best_k == ks[-1] != ks[0] and not state.has_exact_fit:
        sentences.append("The best k is the last one tried, so a larger one may be better.")
    return Recommendation(best_k, tuple(alternatives), is_clear, " ".join(sentences))


def find_best_k(state: SweepState, ks: list[int]) -> int:
    """Return the k with the highest silhouette, preferring those with two segments beside any outliers."""
    return max(ks, key=lambda k: (state[k].segment_count > 1, np.nan_to_num(state[k].silhouette, nan=-1)))


def find_elbow(state: SweepState, ks: list[int]) -> int:
    """Return the k whose inertia is farthest below the chord from the first k to the last."""
    inertia = [state[k].inertia for k in ks]
    chord = np.interp(ks, [ks[0], ks[-1]], [inertia[0], inertia[-1]])
    return ks[int(np.argmax(chord - inertia))]


def find_peaks(state: SweepState, ks: list[int]) -> list[int]:
    """Return each k whose silhouette is above the previous k's and highest up to 2k, the highest first.

    Where rows repeat, the silhouette rises until each distinct row is a cluster. So beyond `INITIAL_MAX_K`
    a peak must also be above the silhouette at the end of an automatic sweep.
    """
    silhouettes = {k: state[k].silhouette for k in ks if state[k].segment_count > 1}
    end_silhouette = state[ks[-1]].silhouette + _SILHOUETTE_TOLERANCE if state.is_exhausted else -1
    peaks = []
    previous_silhouette = -1.0
    for k, silhouette in silhouettes.items():
        window = [value for other_k, value in silhouettes.items() if k <= other_k <= 2 * k]
        is_peak = silhouette > previous_silhouette and silhouette == max(window)
        if is_peak and (k <= INITIAL_MAX_K or silhouette > end_silhouette):
            peaks.append(k)
        previous_silhouette = silhouette
    return sorted(peaks, key=lambda k: -silhouettes[k])


def _select_small_ks(state: SweepState, ks: list[int]) -> list[int]:
    """Return the values of `ks` that suit data without clusters, or all of them if there are none."""
    return [k for k in ks if 1 < state[k].segment_count <= _MAX_K_WITHOUT_CLUSTERS] or ks


def _find_finer_k(state: SweepState, ks: list[int], coarse_k: int) -> int | None:
    """Return a larger k if the largest cluster at `coarse_k` is dominant and itself has clear clusters.

    One small, distant cluster gives every other row a high silhouette, however those rows are grouped.
    """
    if state[coarse_k].largest_cluster_share < _MIN_DOMINANT_SHARE:
        return None
    finer_ks = [k for k in ks if k > coarse_k and state[k].largest_cluster_share < _MIN_DOMINANT_SHARE]
    peaks = find_peaks(state, finer_ks)[:_MAX_TESTED_PEAKS] if finer_ks else []
    return next((k for k in peaks if state.measure_separation(k, parent_k=coarse_k).is_clear), None)


def _find_alternatives(state: SweepState, ks: list[int], best_k: int) -> list[int]:
    """Return the peaks of the silhouette, the knees of the inertia and the near ties, best first."""
    alternatives = []
    for previous_k, k, next_k in zip(state.ks, state.ks[1:], state.ks[2:], strict=False):
        previous, entry, following = state[previous_k], state[k], state[next_k]
        is_competitive = entry.silhouette >= _MIN_ALTERNATIVE_RATIO * state[best_k].silhouette
        if k == best_k or k not in ks or entry.segment_count < 2 or not is_competitive:
            continue
        neighbor_silhouette = np.fmax(previous.silhouette, following.silhouette)  # NaN at k=1
        is_peak = entry.silhouette > neighbor_silhouette + _SILHOUETTE_TOLERANCE
        slope_before = (previous.inertia - entry.inertia) / (k - previous_k)
        slope_after = (entry.inertia - following.inertia) / (next_k - k)
        is_knee = slope_before > _MIN_KNEE_SLOPE_RATIO * slope_after
        is_tie = k <= _MAX_TIE_K and entry.silhouette >= _MIN_TIE_RATIO * state[best_k].silhouette
        if is_peak or is_knee or is_tie:
            alternatives.append(k)
    return sorted(alternatives, key=lambda k: -state[k].silhouette)[:_MAX_ALTERNATIVES]


def _explain_unclear_k(state: SweepState, k: int) -> str:
    separation = state.measure_separation(k)
    if separation.is_clear:
        return "the silhouette has no peak, as happens when rows repeat"
    if separation.has_dip:
        return "noise of the same shape splits about as well"
    return "there is no significant drop in density between the groups"


def _explain_high_silhouette(state: SweepState, k: int, peaks: list[int]) -> str:
    """Explain why the silhouette at `k`, the highest of the sweep, is not a reason to recommend it."""
    entry = state[k]
    subject = f"The silhouette of {entry.silhouette:.2f} at k={k} is high"
    if entry.largest_cluster_share >= _MIN_DOMINANT_SHARE:
        return f"{subject} because that leaves {entry.largest_cluster_share:.1%} of the rows in one cluster."
    if k not in peaks:
        return f"{subject} because rows repeat, or clusters hold very few rows."
    return f"{subject}, but at that k {_explain_unclear_k(state, k)}."
