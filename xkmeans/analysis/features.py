"""The names, original units and values of the features, as users know them."""

import re
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..api.model_input import get_vector_column
from ..api.result import Clustering
from ..arrays import is_sparse, to_host
from ..runtime.validation import is_prepared
from .inputs import get_feature_matrix, select_rows

if TYPE_CHECKING:
    import pandas as pd

# Numbers are float64 arrays, so that arrays need no pandas. Levels are `category` series.
ColumnValues: TypeAlias = dict[str, "np.ndarray | pd.Series"]

RECENCY_COLUMN = re.compile(r"recency([ _-]?\(?(in[ _-])?(days|weeks|months)\)?)?", re.IGNORECASE)
_MAX_POSITIONAL_NAME = 999  # a larger number is a real column name, such as a year


def get_matrix_columns(data: object, model: Clustering) -> list[str]:
    """Return the name of each column of the centers: the model's, the data's, or its position from 1."""
    names = getattr(model.preparation, "columns", None) or model.feature_names
    if names is None:
        names = getattr(data, "columns", range(1, model.centers.shape[1] + 1))
    return list(map(str, names))


def get_display_names(data: object, model: Clustering) -> list[str]:
    return [format_column_name(name) for name in get_matrix_columns(data, model)]


def format_column_name(name: str) -> str:
    is_positional = name.isdecimal() and int(name) <= _MAX_POSITIONAL_NAME
    return f"column {name}" if is_positional else name


def get_log_columns(model: Clustering) -> list[str]:
    """Return the display names of the features that the model log-transforms."""
    return [format_column_name(name) for name in getattr(model.preparation, "log_columns", ())]


def restore_units(points: np.ndarray, model: Clustering) -> np.ndarray:
    """Convert `points` from the model's feature space to the units of the input."""
    return getattr(model.preparation, "inverse_transform", np.asarray)(points)


def format_number(value: float) -> str:
    """Format with three significant digits, or as an integer with separators from 100 to 10⁷."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def format_percentage(share: float) -> str:
    """Format as a whole percentage, which is 100% only if `share` is 1, to within rounding."""
    return f"{share if np.isclose(share, 1, rtol=0) else min(share, 0.99):.0%}"


def format_centers(centers: np.ndarray, model: Clustering) -> np.ndarray:
    """Return the texts (k, d) of `centers` in original units, with one-hot columns as percentages."""
    values = restore_units(centers, model)
    numeric_count = len(getattr(model.preparation, "numeric_features", values.T))
    return np.array(
        [
            [*map(format_number, row[:numeric_count]), *map("{:.0%}".format, row[numeric_count:])]
            for row in values
        ]
    )


def get_column_values(
    data: object, model: Clustering, indices: np.ndarray, *, features_only: bool = False
) -> ColumnValues:
    """Return the rows at `indices` of the preprocessed `data`, in original units.

    For a table, these are the features and, unless `features_only`, the other columns that can describe a
    cluster. For an array they are the features. Tags and the dimensions of a vector column are not included.
    """
    if hasattr(data, "get_values"):
        frame = data.get_values(indices, features_only=features_only)
        return {
            name: column if column.dtype.name == "category" else column.to_numpy()
            for name, column in frame.items()
        }
    matrix = get_feature_matrix(data, model)
    if is_sparse(matrix) or get_vector_column(model) is not None:
        return {}
    points = to_host(select_rows(matrix, indices)).astype(np.float64)
    names = get_matrix_columns(data, model)
    if len(set(names)) < len(names):
        names = [f"{name} ({position})" for position, name in enumerate(names, 1)]
    return dict(zip(names, restore_units(points, model).T, strict=True))


def get_clustered_columns(values: ColumnValues, data: object) -> list[str]:
    """Return the names of the columns of `values`, from `get_column_values`, that are features."""
    if not (is_prepared(data) and hasattr(data, "get_values")):
        return list(values)
    return [name for name in getattr(data.preparation, "input_columns", ()) if name in values]
