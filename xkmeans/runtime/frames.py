"""Recognizing data frames without importing their libraries, and converting them to arrays of numbers."""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from ..arrays import Array

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = Any  # the libraries share no static type


def is_frame(X: object) -> TypeGuard[Frame]:
    """Whether `X` is a pandas, Polars, Dask or Arrow table."""
    # Attributes are looked up on the type, because a frame exposes its columns as attributes too.
    frame_type = type(X)
    if not (hasattr(frame_type, "columns") and hasattr(frame_type, "shape")):
        return False
    return not hasattr(frame_type, "to_frame")  # a Dask Series has `columns` too


def convert_frame(frame: Frame, name: str) -> np.ndarray:
    if hasattr(type(frame), "column_names"):  # Arrow
        frame = frame.to_pandas()
    elif hasattr(type(frame), "compute"):  # Dask
        frame = frame.compute()
    _check_numeric_columns(frame, name)
    values = frame.to_numpy()
    if values.dtype == object and hasattr(type(frame), "iloc"):  # pandas with mixed or nullable columns
        return frame.to_numpy(object, na_value=np.nan).astype(np.float64)
    return values


def _check_numeric_columns(frame: Frame, name: str) -> None:
    """Raise ValueError for a column of dates or text, which a cast to float would silently accept."""
    if hasattr(type(frame), "schema"):  # Polars
        is_numeric = [dtype.is_numeric() or str(dtype) == "Boolean" for dtype in frame.dtypes]
    else:
        is_numeric = [
            dtype.kind in "biufc" or _holds_number_objects(frame.iloc[:, index])
            for index, dtype in enumerate(frame.dtypes)
        ]
    other_columns = [column for column, numeric in zip(frame.columns, is_numeric, strict=True) if not numeric]
    if other_columns:
        raise ValueError(
            f"{name} has columns that are not numbers: {', '.join(map(repr, other_columns))}. "
            "Drop them, or let xkmeans.read_table choose the features."
        )


def _holds_number_objects(series: "pd.Series") -> bool:
    from pandas.api.types import infer_dtype

    return infer_dtype(series) in ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def convert_dask_frame(frame: Frame) -> Array:
    if frame.ndim == 2:
        _check_numeric_columns(frame._meta, "X")
        # Mixed boolean and nullable columns would give object chunks.
        if frame._meta.to_numpy().dtype == object or not all(
            isinstance(dtype, np.dtype) for dtype in frame.dtypes
        ):
            frame = frame.astype(np.float64)
    return frame.to_dask_array()
