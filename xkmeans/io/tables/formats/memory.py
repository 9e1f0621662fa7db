"""Tables that are already in memory: data frames, Arrow tables, records and arrays."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ...limits import check_grid_size
from ..raw_table import Column, RawTable, SourceFile, build_column, build_columns

if TYPE_CHECKING:
    import pandas as pd


def convert_to_raw_table(data: Any) -> RawTable:
    if hasattr(data, "to_frame") and not hasattr(data, "get_columns") and len(data.shape) == 1:
        data = data.to_frame()  # a pandas or Polars Series
    if isinstance(data, Mapping) and any(map(_is_scalar, data.values())):
        data = [data]  # one record
    is_array = False
    non_features: dict[str, str] = {}
    if isinstance(data, Mapping):
        columns = build_columns(data, (build_column(list(values)) for values in data.values()))
    elif hasattr(data, "iloc") and data.ndim == 2:  # pandas, whose columns may mix types
        columns = build_columns(data.columns, (_convert_pandas_series(series) for _, series in data.items()))
    elif hasattr(data, "get_columns"):
        columns = build_columns(data.columns, map(_convert_polars_series, data.get_columns()))
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        columns, non_features = convert_arrow_table(pa.table(data))
    elif isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        columns = convert_records(data, "The list of records")
    else:
        columns = _convert_array(np.asarray(data))
        is_array = True
    lengths = set(map(len, columns.values()))
    if len(lengths) != 1 or not min(lengths):
        raise ValueError("The table has no rows, or its columns differ in length.")
    file = SourceFile(None, range(1, min(lengths) + 1), ".npy")
    return RawTable(columns, (file,), is_array=is_array, non_features=non_features)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def convert_arrow_table(table: pa.Table) -> tuple[dict[str, Column], dict[str, str]]:
    """The columns, and the reason to leave out each one that stores a pandas or Dask index."""
    columns = build_columns(table.column_names, table.columns)
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = zip(columns, table.column_names, strict=True)
    return columns, {name: "the saved index" for name, stored_name in names if stored_name in index_names}


def convert_records(records: Sequence[Mapping[str, Any]], source_name: str) -> dict[str, Column]:
    keys = {key: None for record in records for key in record}
    check_grid_size(len(records), len(keys), sum(map(len, records)), source_name)
    return build_columns(keys, (build_column([record.get(key) for record in records]) for key in keys))


def _convert_array(array: np.ndarray) -> dict[str, Column]:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError("A table is a path, a data frame, a list of records or a 2-D array of numbers.")
    cells = (pa.chunked_array([values.astype(np.float64)]) for values in array.T)
    return build_columns([""] * array.shape[1], cells)


def _convert_pandas_series(series: "pd.Series") -> Column:
    if series.dtype != object:
        with suppress(TypeError, UnicodeError, pa.ArrowException):  # sparse and complex have no Arrow type
            return pa.table({"": pa.array(series)})[0]
    return build_column(series.astype(object).where(series.notna(), None).tolist())


def _convert_polars_series(series: Any) -> Column:
    if str(series.dtype) != "Object":  # exporting those aborts older versions of Polars
        with suppress(pa.ArrowException):  # Int128 has no Arrow type
            return pa.table(series.to_frame())[0]
    return build_column(series.to_list())
