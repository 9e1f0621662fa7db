"""Each cluster's total of a column, and its share of the overall total."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..api.result import Clustering
from ..utils.text import format_count, format_list
from .features import RECENCY_COLUMN, format_column_name, format_percentage

_MAX_DOMINANT_ROWS = 5
# A row dominates a total if it holds this share of it, and this many times as much as the average row.
_MIN_DOMINANT_SHARE = 0.05
_MIN_DOMINANT_RATIO = 10


class Totals(NamedTuple):
    """`sums` has an entry for each cluster and then for all rows. It maps a column to "total" and "share"."""

    sums: list[dict[str, dict[str, float | None]]]
    notes: list[str]


def read_summed_columns(
    source: object, data: Any, model: Clustering, columns: str | Sequence[str] | None
) -> dict[str, np.ndarray]:
    """Return `columns` of the user's `source`, for the rows of `data`, its preprocessed form.

    None selects the heavy-tailed amounts, which are the features whose logarithm the model takes.
    """
    if columns is None:
        log_columns = getattr(model.preparation, "log_columns", ())
        columns = [name for name in log_columns if not RECENCY_COLUMN.fullmatch(name)]
        features = getattr(data, "feature_columns", {})
        return {name: features[name].values[data.usable] for name in columns if name in features}
    if not len(columns):
        return {}
    return read_columns(data if hasattr(data, "raw_table") else source, columns)


def read_columns(source: Any, columns: str | Sequence[str]) -> dict[str, np.ndarray]:
    """Parse `columns` of a dataset, a data frame or an array as numbers, for the rows that are clustered."""
    from ..io.tables.formats import read_raw_table
    from ..io.tables.values import read_numbers

    table = read_raw_table(source).split_matrix()
    numbers = read_numbers(table, table.find_columns(columns))
    return {name: column.values[getattr(source, "usable", ...)] for name, column in numbers.items()}


def compute_totals(
    columns: dict[str, np.ndarray], data: object, labels: np.ndarray, weights: np.ndarray | None, k: int
) -> Totals:
    """Sum each of `columns` by cluster, with a blank as 0. `data` supplies the names of the rows."""
    totals = Totals([{} for _ in range(k + 1)], [])
    for name, values in columns.items():
        amounts = np.nan_to_num(values) * (1 if weights is None else weights)
        overall_total = float(amounts.sum())
        for sums, total in zip(
            totals.sums, [*np.bincount(labels, amounts, k).tolist(), overall_total], strict=True
        ):
            sums[name] = {"total": total, "share": total / overall_total if overall_total else None}
        shares = amounts / (overall_total or np.inf)
        rows = np.flatnonzero(shares >= max(_MIN_DOMINANT_SHARE, _MIN_DOMINANT_RATIO / len(shares)))
        rows = rows[np.argsort(-shares[rows], kind="stable")[:_MAX_DOMINANT_ROWS]]
        if len(rows) and shares[rows].sum() <= 1:  # above 1, other rows cancel them and a share means little
            row_names = (
                data.get_item_names(rows)
                if hasattr(data, "get_item_names")
                else [f"index {row}" for row in rows]
            )
            totals.notes.append(
                f"{format_percentage(shares[rows].sum())} of the total of {format_column_name(name)} is in "
                f"{format_count(len(rows), 'row')}: {format_list(row_names)}."
            )
    return totals
