"""Tables that are already in memory: data frames, Arrow tables, records and arrays."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from ...limits import check_grid_size
from ..raw_table import CATEGORIES, Column, RawTable, SourceFile, build_column, build_columns


def convert_to_raw_table(data: Any, file: SourceFile | None = None) -> RawTable:
    """Convert a table in memory. `file` is the input that it was loaded from, if any."""
    name = file.name if file else "The table"
    if hasattr(data, "to_frame") and not hasattr(data, "get_columns") and len(data.shape) == 1:
        data = data.to_frame()  # a pandas or Polars Series
    if isinstance(data, Mapping) and any(map(_is_scalar, data.values())):
        data = [data]  # one record
    non_features: dict[str, str] = {}
    if isinstance(data, Mapping):
        columns = build_columns(data, (build_column(list(values)) for values in data.values()))
    elif hasattr(data, "iloc") and data.ndim == 2:  # pandas, whose columns may mix types
        columns = build_columns(data.columns, (_convert_pandas_series(series) for _, series in data.items()))
        non_features = _find_categorical_columns(columns, data.dtypes)
    elif hasattr(data, "get_columns"):  # Polars
        columns = build_columns(data.columns, map(_convert_polars_series, data.get_columns()))
        non_features = _find_categorical_columns(columns, data.dtypes)
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        columns, non_features = _convert_arrow_table(pa.table(data))
    elif isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        keys = {key: None for record in data for key in record}
        check_grid_size(len(data), len(keys), sum(map(len, data)), name)
        columns = build_columns(keys, (build_column([record.get(key) for record in data]) for key in keys))
    else:
        array = np.asarray(data)
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError("A table is a path, a data frame, a list of records or a 2-D array of numbers.")
        return RawTable({}, (SourceFile(None, range(1, len(array) + 1)),), is_array=True, matrix=array)
    row_count = max(map(len, columns.values()), default=0)
    if not row_count:
        raise ValueError(f"{name} has no rows.")
    if any(len(column) != row_count for column in columns.values()):
        raise ValueError(f"{name} has columns that differ in length.")
    return RawTable(columns, (file or SourceFile(None, range(1, row_count + 1)),), non_features=non_features)


def _find_categorical_columns(names: Iterable[str], dtypes: Iterable[object]) -> dict[str, str]:
    """Return the reason to leave out each categorical column. Its numbers would be codes."""
    is_categorical = (str(dtype).lower().startswith(("categor", "enum", "dictionary")) for dtype in dtypes)
    return dict.fromkeys(compress(names, is_categorical), CATEGORIES)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _convert_arrow_table(table: pa.Table) -> tuple[dict[str, Column], dict[str, str]]:
    """Return the columns, and the reason to leave out each categorical column and pandas or Dask index."""
    columns = build_columns(table.column_names, table.columns)
    metadata = table.schema.pandas_metadata or {}
    # Parquet restores a categorical column of numbers as plain numbers. Only pandas's metadata has its type.
    pandas_types = {entry.get("field_name"): entry["pandas_type"] for entry in metadata.get("columns", ())}
    dtypes = (pandas_types.get(field.name, field.type) for field in table.schema)
    is_index = (name in metadata.get("index_columns", []) for name in table.column_names)
    index_columns = dict.fromkeys(compress(columns, is_index), "the saved index")
    return columns, _find_categorical_columns(columns, dtypes) | index_columns


def _convert_pandas_series(series: Any) -> Column:
    if series.dtype != object:
        with suppress(TypeError, UnicodeError, pa.ArrowException):  # sparse and complex have no Arrow type
            return pa.table({"": pa.array(series)})[0]
    return build_column(series.astype(object).where(series.notna(), None).tolist())


def _convert_polars_series(series: Any) -> Column:
    if str(series.dtype) != "Object":  # exporting those aborts older versions of Polars
        with suppress(pa.ArrowException):  # Int128 has no Arrow type
            return pa.table(series.to_frame())[0]
    return build_column(series.to_list())
