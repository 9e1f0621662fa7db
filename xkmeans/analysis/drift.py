"""Drift: how new rows differ from the rows that a model was fitted on."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..utils.text import format_count
from .features import ColumnValues, format_column_name, format_number, get_column_values
from .inputs import (
    Assignment,
    Model,
    compute_assignment,
    get_clustering,
    get_feature_matrix,
    preprocess_data,
    select_clustered_rows,
)
from .sampling import limit_sample_rows, sample_indices

if TYPE_CHECKING:
    import pandas as pd

# The tails are included so that a change in a mostly constant column is still detected.
_EDGE_QUANTILES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_RANGE_QUANTILES = (0.05, 0.95)  # the middle 90% that the notes quote
_FAR_QUANTILE = 0.99  # of the fitted rows' distances to their centers
_MAX_LEVELS = 30  # rarer levels are pooled with unseen ones
_MAX_SAMPLE_ROWS = 20_000  # gives shares a standard error under 0.4 percentage points
# A share has shifted if the change is both significant and large enough to matter.
_FALSE_POSITIVE_RATE = 0.005  # for each of: the columns, the cluster shares, the far rows
_MIN_EFFECT_SIZE = 0.2  # Cohen's h, conventionally "small": from 50% to 60%, or from 1% to 4%
_MAX_DESCRIBED_COLUMNS = 5


class NumericBaseline(TypedDict):
    missing_share: float
    median: float
    range: list[float]  # the 5th and 95th percentiles
    edges: list[float]
    shares_below: list[float]  # of the non-missing values, strictly below each edge
    shares_above: list[float]


class CategoricalBaseline(TypedDict):
    missing_share: float
    levels: list[str]
    shares: list[float]  # of the non-missing values, ending with that of all other levels


class DriftBaseline(TypedDict):
    """A summary of the fitted rows that holds only JSON values. Every share is of rows, without weights.

    Attributes
    ----------
    row_count : int
        The number of rows behind the cluster shares and the far distance.
    cluster_shares : list of float
        Each cluster's share of the rows.
    far_distance, far_share : float
        The 99th percentile of a row's distance to its centre, and the share of rows beyond it.
    sample_size : int
        The number of rows behind the column summaries.
    numeric_columns, categorical_columns : dict
        The quantiles or level shares of each feature, and its share of blanks.
    descriptions : list of str
        The description of each cluster. Only a model that was saved with its run has this key.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> baseline["row_count"]
    500
    """

    row_count: int
    cluster_shares: list[float]
    far_distance: float
    far_share: float
    sample_size: int
    numeric_columns: dict[str, NumericBaseline]
    categorical_columns: dict[str, CategoricalBaseline]
    descriptions: NotRequired[list[str]]


@dataclass(frozen=True)
class Drift:
    """The result of `compute_drift`.

    Attributes
    ----------
    columns : list of str
        The columns that shifted, the largest shift first.
    clusters : list of int
        The clusters whose share changed.
    shares_then, shares_now : list of float
        Each cluster's share of the fitted rows and of the new rows.
    far_share_then, far_share : float
        The share of the fitted rows and of the new rows that are unusually far from their centre.
    notes : list of str
        A sentence for each finding.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> analysis.compute_drift(X, model, baseline).detected
    False
    """

    columns: list[str]
    clusters: list[int]
    shares_then: list[float]
    shares_now: list[float]
    far_share_then: float
    far_share: float
    notes: list[str]

    @property
    def detected(self) -> bool:
        """Whether there is any finding."""
        return bool(self.notes)

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {"detected": self.detected, **asdict(self)}


def build_drift_baseline(
    data: object, model: Model, *, assignment: Assignment | None = None, sizes: np.ndarray | None = None
) -> DriftBaseline:
    """Summarise the rows that `model` was fitted on, for `compute_drift`.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The fitted rows.
    model : Clustering or KMeans
        The fitted model.
    assignment : pair of arrays, default=None
        The result of `model.nearest`, if it is already known. If it covers all rows, `data` may be a uniform
        sample of them, or None to leave out the columns.
    sizes : array (k,), default=None
        If `assignment` is itself a sample, the row count of each cluster in all the data.

    Returns
    -------
    DriftBaseline
        A dictionary of quantiles and shares, with no whole row.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> list(baseline["numeric_columns"])
    ['1', '2']
    """
    model = get_clustering(model)
    values, (labels, distances) = _prepare_rows(data, model, assignment)
    row_counts = np.bincount(labels, minlength=model.centers.shape[0])
    sizes = row_counts if sizes is None else sizes
    # A fitted row attracts its own center. Its leave-one-out distance is that of a comparable new row.
    corrections = sizes / np.maximum(sizes - 1, 1)
    if model.metric == "cosine":  # 1 − cos is a squared distance
        corrections **= 2
    distances = distances * corrections[labels]
    far_distance = float(np.quantile(distances, _FAR_QUANTILE, method="higher"))
    baseline = DriftBaseline(
        row_count=len(labels),
        cluster_shares=(row_counts / len(labels)).tolist(),
        far_distance=far_distance,
        far_share=float(np.mean(distances > far_distance)),
        sample_size=_count_rows(values),
        numeric_columns={},
        categorical_columns={},
    )
    for name, column in values.items():
        if _compute_missing_share(column) == 1:
            continue
        if isinstance(column, np.ndarray):
            edges = np.unique(np.nanquantile(column, _EDGE_QUANTILES, method="nearest"))
            baseline["numeric_columns"][name] = _summarize_numbers(column, edges.tolist())
        else:
            counts = column.value_counts()
            levels = [str(level) for level in counts[counts > 0].index[:_MAX_LEVELS]]
            baseline["categorical_columns"][name] = _summarize_levels(column, levels)
    return baseline


def compute_drift(
    data: object, model: Model, baseline: DriftBaseline, *, assignment: Assignment | None = None
) -> Drift:
    """Compare new rows with the rows that `model` was fitted on.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The new rows.
    model : Clustering or KMeans
        The fitted model.
    baseline : DriftBaseline
        The result of `build_drift_baseline`.
    assignment : pair of arrays, default=None
        The result of `model.nearest`, if it is already known. If it covers all rows, `data` may be a uniform
        sample of them, or None to leave out the columns.

    Returns
    -------
    Drift
        The columns and cluster shares that changed, with a sentence for each finding.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> analysis.compute_drift(X + [3, 0], model, baseline).columns
    ['1']
    """
    model = get_clustering(model)
    k = model.centers.shape[0]
    if len(baseline["cluster_shares"]) != k:
        raise ValueError(f"baseline has {len(baseline['cluster_shares'])} clusters, but the model has {k}.")
    values, (labels, distances) = _prepare_rows(data, model, assignment)
    if model.preparation is None and len(values) == len(baseline["numeric_columns"]):
        # An array's columns match by position.
        values = dict(zip(baseline["numeric_columns"], values.values(), strict=True))
    column_notes = _find_shifted_columns(values, baseline)
    notes = list(column_notes.values())[:_MAX_DESCRIBED_COLUMNS]
    if len(column_notes) > len(notes):
        notes.append(f"{format_count(len(column_notes) - len(notes), 'more column')} also shifted.")

    row_counts = (baseline["row_count"], len(labels))
    shares_then = baseline["cluster_shares"]
    shares_now = np.bincount(labels, minlength=k) / len(labels)
    cluster_shifts = _measure_shifts(shares_then, shares_now, row_counts, test_count=k)
    if cluster_shifts.any():
        cluster = int(cluster_shifts.argmax())
        other_count = int(np.count_nonzero(cluster_shifts)) - 1
        others = f"; {format_count(other_count, 'other cluster')} also changed" if other_count else ""
        change = f"from {shares_then[cluster]:.1%} to {shares_now[cluster]:.1%} of the rows"
        notes.append(f"Cluster {cluster} went {change}{others}.")

    far_share_then = baseline["far_share"]
    far_share = float(np.mean(distances > baseline["far_distance"]))
    far_shift = _measure_shifts([far_share_then], [far_share], row_counts, test_count=1)[0]
    if far_shift > 0 and far_share > far_share_then:
        notes.append(
            f"{far_share:.1%} of the rows are unusually far from their centre, "
            f"against {far_share_then:.1%} in the fit."
        )
    return Drift(
        columns=list(column_notes),
        clusters=np.flatnonzero(cluster_shifts).tolist(),
        shares_then=list(shares_then),
        shares_now=shares_now.tolist(),
        far_share_then=far_share_then,
        far_share=far_share,
        notes=notes,
    )


def _prepare_rows(
    data: object, model: Clustering, assignment: Assignment | None
) -> tuple[ColumnValues, Assignment]:
    """Return the feature values of a bounded sample of `data`, and the assignment of all rows."""
    if assignment is not None:
        assignment = select_clustered_rows(assignment)
        if data is None:
            return {}, assignment
    data = preprocess_data(data, model)
    matrix = get_feature_matrix(data)
    row_count, feature_count = matrix.shape
    sample_size = limit_sample_rows(_MAX_SAMPLE_ROWS, feature_count)
    values = get_column_values(data, model, sample_indices(row_count, sample_size), features_only=True)
    return values, assignment or compute_assignment(matrix, model)


def _count_rows(values: ColumnValues) -> int:
    return max(map(len, values.values()), default=0)


def _compute_missing_share(column: "np.ndarray | pd.Series") -> float:
    return float(np.mean(np.isnan(column) if isinstance(column, np.ndarray) else column.isna()))


def _summarize_numbers(column: np.ndarray, edges: list[float]) -> NumericBaseline:
    numbers = np.sort(column[~np.isnan(column)])
    return NumericBaseline(
        missing_share=1 - len(numbers) / len(column),
        median=float(np.median(numbers)),
        range=np.quantile(numbers, _RANGE_QUANTILES).tolist(),
        edges=edges,
        shares_below=(np.searchsorted(numbers, edges, "left") / len(numbers)).tolist(),
        shares_above=(1 - np.searchsorted(numbers, edges, "right") / len(numbers)).tolist(),
    )


def _summarize_levels(column: "pd.Series", levels: list[str]) -> CategoricalBaseline:
    counts = column.value_counts().rename(str)
    level_counts = counts.reindex(levels, fill_value=0).to_numpy()
    shares = np.append(level_counts, counts.sum() - level_counts.sum()) / counts.sum()
    return CategoricalBaseline(
        missing_share=_compute_missing_share(column), levels=levels, shares=shares.tolist()
    )


def _find_shifted_columns(values: ColumnValues, baseline: DriftBaseline) -> dict[str, str]:
    """Return a sentence for each column that shifted, the largest shift first."""
    summaries: dict[str, NumericBaseline | CategoricalBaseline] = {
        **baseline["numeric_columns"],
        **baseline["categorical_columns"],
    }
    if absent := [name for name in summaries if name not in values]:
        raise ValueError(f"baseline has a column {absent[0]!r} that data does not have.")
    test_count = len(summaries) * len(_EDGE_QUANTILES) * 2
    sample_sizes = (baseline["sample_size"], _count_rows(values))
    findings = []
    for name, summary in summaries.items():
        column = values[name]
        fitted_missing_share = summary["missing_share"]
        missing_share = _compute_missing_share(column)
        shift = _measure_shifts([fitted_missing_share], [missing_share], sample_sizes, test_count)[0]
        change = f"blank in {missing_share:.1%} of the rows, against {fitted_missing_share:.1%} in the fit"
        if missing_share < 1:
            value_counts = (
                sample_sizes[0] * (1 - fitted_missing_share),
                sample_sizes[1] * (1 - missing_share),
            )
            if isinstance(column, np.ndarray):
                comparison = _compare_numbers(
                    column, baseline["numeric_columns"][name], value_counts, test_count
                )
            else:
                comparison = _compare_levels(
                    column, baseline["categorical_columns"][name], value_counts, test_count
                )
            shift, change = max((shift, change), comparison)
        if shift > 0:
            findings.append((shift, name, f"{format_column_name(name)} has shifted: {change}."))
    findings.sort(key=lambda finding: -finding[0])
    return {name: note for _, name, note in findings}


def _compare_numbers(
    column: np.ndarray, fitted: NumericBaseline, value_counts: tuple[float, float], test_count: int
) -> tuple[float, str]:
    current = _summarize_numbers(column, fitted["edges"])
    shifts = _measure_shifts(
        fitted["shares_below"] + fitted["shares_above"],
        current["shares_below"] + current["shares_above"],
        value_counts,
        test_count,
    )
    ranges = [" to ".join(map(format_number, summary["range"])) for summary in (current, fitted)]
    change = (
        f"median {format_number(current['median'])} (middle 90% {ranges[0]}), "
        f"against {format_number(fitted['median'])} ({ranges[1]}) in the fit"
    )
    return float(shifts.max()), change


def _compare_levels(
    column: "pd.Series", fitted: CategoricalBaseline, value_counts: tuple[float, float], test_count: int
) -> tuple[float, str]:
    current = _summarize_levels(column, fitted["levels"])
    shifts = _measure_shifts(fitted["shares"], current["shares"], value_counts, test_count)
    index = int(shifts.argmax())
    level = [*fitted["levels"], "new or rare levels"][index]
    change = f"{current['shares'][index]:.1%} {level}, against {fitted['shares'][index]:.1%} in the fit"
    return float(shifts[index]), change


def _measure_shifts(
    shares_then: ArrayLike, shares_now: ArrayLike, row_counts: tuple[float, float], test_count: int
) -> np.ndarray:
    """Return Cohen's h for each pair of shares, or 0 where it is small or not significant.

    The test is a G-test, with the Chernoff bound P(G > 2t) ≤ 2 exp(−t) and a Bonferroni correction.
    """
    from scipy.special import rel_entr

    shares = np.array([shares_then, shares_now]).clip(0, 1)
    counts = np.array(row_counts)
    pooled_shares = np.clip(counts @ shares / counts.sum(), *np.sort(shares, axis=0))  # against rounding
    log_likelihood_ratios = counts @ (
        rel_entr(shares, pooled_shares) + rel_entr(1 - shares, 1 - pooled_shares)
    )
    is_significant = log_likelihood_ratios > np.log(2 * test_count / _FALSE_POSITIVE_RATE)
    angles = 2 * np.arcsin(np.sqrt(shares))
    effect_sizes = np.abs(angles[1] - angles[0])
    return np.where(is_significant & (effect_sizes >= _MIN_EFFECT_SIZE), effect_sizes, 0.0)
