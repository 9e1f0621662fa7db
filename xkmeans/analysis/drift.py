"""Drift: how new rows differ from the rows that a model was fitted on."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..utils.text import format_count
from .drift_baseline import (
    EDGE_QUANTILES,
    CategoricalBaseline,
    DriftBaseline,
    NumericBaseline,
    compute_missing_share,
    count_rows,
    prepare_rows,
    summarize_levels,
    summarize_numbers,
)
from .features import ColumnValues, format_column_name, format_number
from .inputs import (
    Assignment,
    Model,
    get_clustering,
)

if TYPE_CHECKING:
    import pandas as pd

# A share has shifted if the change is both significant and large enough to matter.
_FALSE_POSITIVE_RATE = 0.005  # for each of: the columns, the cluster shares, the far rows
_MIN_EFFECT_SIZE = 0.2  # Cohen's h, conventionally "small": from 50% to 60%, or from 1% to 4%
_MAX_DESCRIBED_COLUMNS = 5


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
    values, (labels, distances) = prepare_rows(data, model, assignment)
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


def _find_shifted_columns(values: ColumnValues, baseline: DriftBaseline) -> dict[str, str]:
    """Return a sentence for each column that shifted, the largest shift first."""
    summaries: dict[str, NumericBaseline | CategoricalBaseline] = {
        **baseline["numeric_columns"],
        **baseline["categorical_columns"],
    }
    if absent := [name for name in summaries if name not in values]:
        raise ValueError(f"baseline has a column {absent[0]!r} that data does not have.")
    test_count = len(summaries) * len(EDGE_QUANTILES) * 2
    sample_sizes = (baseline["sample_size"], count_rows(values))
    findings = []
    for name, summary in summaries.items():
        column = values[name]
        fitted_missing_share = summary["missing_share"]
        missing_share = compute_missing_share(column)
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
    current = summarize_numbers(column, fitted["edges"])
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
    current = summarize_levels(column, fitted["levels"])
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
