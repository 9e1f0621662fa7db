"""`choose_k`: fit a range of k, extend it where the scores call for it, and recommend one value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..core.callback import Step
from ..runtime.options import Seed
from ..utils.keywords import suggest_keywords
from ..utils.notebook import format_html_table
from ..utils.progress import show_progress_bar
from .features import format_number
from .recommendation import INITIAL_MAX_K, find_best_k, find_elbow, find_peaks, recommend_k
from .sweep_state import SweepState

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCORE_NAMES = ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin", "bic")
_DISPLAYED_KS_BELOW_BEST = 10  # so that the table in a notebook includes a large best k
_MAX_K_COUNT = 1000  # a longer range is almost certainly a mistake, and would run for hours
_MAX_AUTO_K = 320  # four doublings; the silhouette sample then has under 10 rows per cluster
_MIN_ROWS_PER_CLUSTER = 3  # on average; with fewer, noise also has a high silhouette
_UPPER_BOUND_FRACTION = 0.75  # a best k above this fraction of the range may not be the global peak
_K_GROWTH_FACTOR = 1.2  # between consecutive k above INITIAL_MAX_K; bisection then refines the best
_MIN_ROWS_PER_PROBED_CLUSTER = 6  # with fewer, the silhouette estimate is high on noise too


@dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `choose_k`: the scores at each k, and a recommendation.

    Attributes
    ----------
    ks : array of int
        The values of k that were fitted, in ascending order.
    inertia, silhouette, calinski_harabasz, davies_bouldin, bic : array of float
        The objective and the scores at each of `ks`. A score is NaN where it is undefined, as at k=1.
    elbow : int
        The k whose inertia is farthest below the chord from the first k to the last.
    best : int
        The recommended k. It includes any clusters of outliers.
    alternatives : tuple of int
        Up to three other good values of k, best first.
    clear : bool
        Whether the data has clear clusters. If not, `best` is only the best split into a few groups.
    reason : str
        The explanation of `best`.
    model : Clustering
        The fit at `best`.

    Examples
    --------
    >>> from xkmeans import choose_k, read_table
    >>> sweep = choose_k(read_table("examples/watermelon.csv", scale="none"), range(1, 10), random_state=0)
    >>> sweep
    Sweep(elbow=4, best=4, alternatives=(), clear=False)
    """

    ks: np.ndarray = field(repr=False)
    inertia: np.ndarray = field(repr=False)
    silhouette: np.ndarray = field(repr=False)
    calinski_harabasz: np.ndarray = field(repr=False)
    davies_bouldin: np.ndarray = field(repr=False)
    bic: np.ndarray = field(repr=False)
    elbow: int
    best: int
    alternatives: tuple[int, ...]
    clear: bool
    reason: str = field(repr=False)
    model: Clustering = field(repr=False)

    def _repr_html_(self) -> str:
        indices = np.flatnonzero(self.ks >= self.best - _DISPLAYED_KS_BELOW_BEST)
        marks = dict.fromkeys(self.alternatives, "also good") | {self.best: "best"}
        rows = []
        for index, k in zip(indices, self.ks[indices].tolist(), strict=True):
            scores = [getattr(self, name)[index] for name in SCORE_NAMES]
            rows.append(
                [k, *("" if np.isnan(score) else format_number(score) for score in scores), marks.get(k, "")]
            )
        return format_html_table(self.reason, ["k", *SCORE_NAMES, ""], rows, len(rows))

    def to_json(self) -> dict[str, Any]:
        """Return the sweep as JSON values.

        Returns
        -------
        dict
            Every attribute except `model`. `ks` has the key "k", and an undefined score is None.

        Examples
        --------
        >>> from xkmeans import choose_k
        >>> choose_k([[0], [1], [9], [10]], [1, 2]).to_json()["inertia"]
        [82.0, 1.0]
        """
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

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the inertia at each k, as `plots.sweep` does.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from xkmeans import choose_k
        >>> ax = choose_k([[0], [1], [9], [10]], [1, 2, 3]).plot()
        """
        from ..plots import sweep

        return sweep(self, ax)


@suggest_keywords
def choose_k(
    X: object,
    ks: Iterable[int] | str = "auto",
    *,
    sample_weight: ArrayLike | None = None,
    metric: str | None = None,
    init: str = "auto",
    algorithm: str = "auto",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    size_min: int | None = None,
    size_max: int | None = None,
    callback: Callable[[Step], object] | None = None,
    verbose: bool = False,
    backend: str = "auto",
    kernels: str = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
) -> Sweep:
    """Fit and score a range of k, recommend one value, and say whether its clusters are clear.

    Parameters
    ----------
    X : array (n, d), data frame, sparse matrix, table or tag set
        The rows.
    ks : iterable of int or "auto", default="auto"
        The values of k. "auto" covers 1 to 20, and continues while a larger k is estimated to score higher.
    sample_weight : array (n,), default=None
        The weight of each row, in the fits and in every score. None uses a table's weight column, or else 1.
    metric, random_state, size_min, size_max, callback, n_threads, memory_limit : default=None
        As in `kmeans`, for each fit.
    init, algorithm, n_init, backend, kernels : default="auto"
        As in `kmeans`, for each fit. `init` must name a seeding method.
    max_iter : int, default=300
        As in `kmeans`.
    tol : float, default=1e-4
        As in `kmeans`.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Returns
    -------
    Sweep
        The scores at each k, the recommended k and its fit.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import choose_k
    >>> X = np.repeat(10 * np.eye(3), 50, axis=0) + np.random.default_rng(0).normal(size=(150, 3))
    >>> sweep = choose_k(X, range(1, 7), random_state=0)
    >>> sweep.best, sweep.clear
    (3, True)
    """
    options = locals() | {"verbose": False}
    if not isinstance(init, str):
        raise ValueError("choose_k requires init to be a string, because given centres fix k.")
    is_automatic = isinstance(ks, str) and ks == "auto"
    requested_ks = [] if is_automatic else validate_ks(ks)
    with show_progress_bar("Choosing k", verbose) as report_progress:
        state = SweepState(X, sample_weight, options, report_progress)
        if is_automatic:
            _fit_automatic_range(state)
        elif requested_ks[0] > state.row_count:
            raise ValueError(
                f"The smallest k is {requested_ks[0]:,}, but there are only {state.row_count:,} rows."
            )
        else:
            state.fit_ks([k for k in requested_ks if k <= state.row_count])
        # A requested k may exceed the number of distinct rows. The sweep then ends at that number.
        fitted_ks = [k for k in state.ks if is_automatic or k in requested_ks or k == state.max_k]
        elbow = find_elbow(state, fitted_ks)
        recommendation = recommend_k(state, fitted_ks, elbow)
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
    k_limit = min(_MAX_AUTO_K, max(state.row_count // _MIN_ROWS_PER_CLUSTER, initial_max_k))
    state.fit_ks(range(1, initial_max_k + 1))
    while state.max_k < k_limit and not state.has_exact_fit:
        next_max_k = _find_next_max_k(state, k_limit)
        if next_max_k is None:
            break
        step_count = int(np.ceil(np.log(next_max_k / state.max_k) / np.log(_K_GROWTH_FACTOR)))
        state.fit_ks(np.geomspace(state.max_k, next_max_k, step_count + 1).round().astype(int).tolist())
    state.is_exhausted = state.max_k >= k_limit or state.has_exact_fit
    _bisect_around_best_k(state)


def _find_next_max_k(state: SweepState, k_limit: int) -> int | None:
    """Return the k up to which the sweep should continue, or None to stop."""
    best_k = find_best_k(state, state.ks)
    if best_k > _UPPER_BOUND_FRACTION * state.max_k and (
        state.max_k == INITIAL_MAX_K or state.measure_separation(best_k).is_clear
    ):
        return min(2 * state.max_k, k_limit)
    # Many small clusters do not raise the silhouette until k approaches their number, so probe larger k.
    probe_k = 2 * state.max_k
    while probe_k <= min(k_limit, state.row_count // _MIN_ROWS_PER_PROBED_CLUSTER):
        if state.has_better_clusters(probe_k, state[best_k].silhouette):
            return probe_k
        probe_k *= 2
    return None


def _bisect_around_best_k(state: SweepState) -> None:
    """Halve the intervals on both sides of the best k until k − 1 and k + 1 are fitted."""
    while (peaks := find_peaks(state, state.ks)) and peaks[0] < state.max_k:
        ks = state.ks
        best_k = peaks[0]
        index = ks.index(best_k)
        midpoints = {(ks[index - 1] + best_k + 1) // 2, (best_k + ks[index + 1]) // 2} - set(ks)
        if not midpoints:
            return
        state.fit_ks(midpoints)
