"""`choose_k`: fit a range of k, extend it where the scores call for it, and recommend one value."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..errors import FewDistinctRowsWarning
from .recommendation import (
    INITIAL_MAX_K,
    MAX_AUTO_K,
    MIN_ROWS_PER_CLUSTER,
    find_best_k,
    find_elbow,
    is_near_upper_bound,
    is_silhouette_unbounded,
    recommend_k,
)
from .sweep_state import SweepState

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCORE_NAMES = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "bic")
_MAX_K_COUNT = 1000  # a longer range is almost certainly a mistake, and would run for hours
_K_GROWTH_FACTOR = 1.2  # between consecutive k above INITIAL_MAX_K; bisection then refines the best
_MIN_ROWS_PER_PROBED_CLUSTER = 6  # with fewer, the silhouette estimate is high on noise too


@dataclass(frozen=True, eq=False)
class Sweep:
    """The inertia and the scores at each of `ks`. A score is NaN where it is undefined, as at k=1.

    `best` is the recommended k, `model` its fit and `reason` the explanation. `alternatives` holds the other
    good values of k, best first. `clear` is false if the data shows no clear clusters; `best` is then only
    the best partition into a few groups.
    """

    ks: np.ndarray
    inertia: np.ndarray = field(repr=False)
    silhouette: np.ndarray = field(repr=False)
    calinski_harabasz: np.ndarray = field(repr=False)
    davies_bouldin: np.ndarray = field(repr=False)
    bic: np.ndarray = field(repr=False)
    elbow: int
    best: int
    alternatives: tuple[int, ...]
    clear: bool
    reason: str
    model: Clustering = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        scores = {
            name: [float(value) if np.isfinite(value) else None for value in getattr(self, name)]
            for name in SCORE_NAMES
        }
        return {
            "k": self.ks.tolist(),
            **scores,
            "elbow": self.elbow,
            "best": self.best,
            "alternatives": list(self.alternatives),
            "clear": self.clear,
            "reason": self.reason,
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from ..plots import sweep

        return sweep(self, ax)


def choose_k(
    X: object,
    ks: Iterable[int] | str = "auto",
    *,
    sample_weight: ArrayLike | None = None,
    verbose: bool = False,
    **options: Any,
) -> Sweep:
    """Fit and score each of `ks`, and recommend the one with the best silhouette.

    With "auto" the sweep covers k=1 to 20, and continues while a larger k is estimated to score higher.
    `sample_weight` applies to the fits and to every score. `options` are those of `kmeans`.
    """
    if not options.get("compute_labels", True):
        raise ValueError("choose_k scores the labels of each fit, so it cannot take compute_labels=False.")
    if not isinstance(options.get("init", ""), str):
        raise ValueError("choose_k requires init to be a string: given centres fix k.")
    is_automatic = isinstance(ks, str) and ks == "auto"
    requested_ks = [] if is_automatic else validate_ks(ks)
    # A requested k may exceed the number of distinct rows. The sweep then ends at that number.
    with (
        warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning),
        SweepState(X, sample_weight, options, verbose) as state,
    ):
        if is_automatic:
            _fit_automatic_range(state)
        elif requested_ks[0] > state.row_count:
            raise ValueError(
                f"The smallest k is {requested_ks[0]:,}, but there are only {state.row_count:,} rows."
            )
        else:
            state.fit_ks([k for k in requested_ks if k <= state.row_count])
        fitted_ks = [k for k in state.ks if is_automatic or k in requested_ks or k == state.max_k]
        elbow = find_elbow(state, fitted_ks)
        recommendation = recommend_k(state, fitted_ks, elbow, is_automatic)
        model = state.build_model(recommendation.best)
    scores: dict[str, Any] = {
        name: np.array([getattr(state[k], name) for k in fitted_ks]) for name in SCORE_NAMES
    }
    return Sweep(np.array(fitted_ks), **scores, elbow=elbow, model=model, **recommendation._asdict())


def validate_ks(ks: object) -> list[int]:
    """Return the distinct values of `ks` in ascending order, without exhausting an infinite iterable."""
    values = list(islice(ks, _MAX_K_COUNT + 1)) if isinstance(ks, Iterable) else []
    if not values or not all(isinstance(k, int | np.integer) and k >= 1 for k in values):
        raise ValueError(f"ks must be 'auto' or integers >= 1, such as range(1, 10); got {ks!r}.")
    if len(values) > _MAX_K_COUNT:
        raise ValueError(
            f"A sweep takes at most {_MAX_K_COUNT:,} values of k. Narrow the range, or use auto."
        )
    return sorted(set(map(int, values)))


def _fit_automatic_range(state: SweepState) -> None:
    """Fit the initial range, extend it while there is evidence of more clusters, and refine the best k."""
    initial_max_k = max(1, min(INITIAL_MAX_K, state.row_count - 1))
    k_limit = min(MAX_AUTO_K, max(state.row_count // MIN_ROWS_PER_CLUSTER, initial_max_k))
    state.fit_ks(range(1, initial_max_k + 1))
    while state.max_k < k_limit and not state.has_exact_fit:
        next_max_k = _find_next_max_k(state, k_limit)
        if next_max_k is None:
            break
        step_count = int(np.ceil(np.log(next_max_k / state.max_k) / np.log(_K_GROWTH_FACTOR)))
        state.fit_ks(np.geomspace(state.max_k, next_max_k, step_count + 1).round().astype(int).tolist())
    _bisect_around_best_k(state)


def _find_next_max_k(state: SweepState, k_limit: int) -> int | None:
    """Return the k up to which the sweep should continue, or None to stop."""
    best_k = find_best_k(state, state.ks)
    if is_near_upper_bound(best_k, state.max_k) and (
        state.max_k == INITIAL_MAX_K or state.get_gap_statistic(best_k).is_significant
    ):
        return min(2 * state.max_k, k_limit)
    # Many small clusters do not raise the silhouette until k approaches their number, so probe larger k.
    probe_k = 2 * state.max_k
    while probe_k <= min(k_limit, state.row_count // _MIN_ROWS_PER_PROBED_CLUSTER):
        scores_higher = state.estimate_silhouette(probe_k) > state[best_k].silhouette
        if scores_higher and state.get_gap_statistic(probe_k).is_significant:
            return probe_k
        probe_k *= 2
    return None


def _bisect_around_best_k(state: SweepState) -> None:
    """Halve the intervals on both sides of the best k until k − 1 and k + 1 are fitted."""
    while True:
        ks = state.ks
        best_k = find_best_k(state, ks)
        if best_k in (1, state.max_k) or is_silhouette_unbounded(state):
            return
        index = ks.index(best_k)
        midpoints = {(ks[index - 1] + best_k + 1) // 2, (best_k + ks[index + 1]) // 2} - set(ks)
        if not midpoints:
            return
        state.fit_ks(midpoints)
