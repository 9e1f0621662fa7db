"""Columns of vectors: which column holds them, and their decoding. Shared by tables and shards."""

import statistics
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..utils.keywords import format_option
from ..utils.text import format_list
from .cell_types import MISSING_LIST_SPELLINGS, is_nested_type, is_numeric_type, is_text_type
from .limits import check_memory

VectorColumn: TypeAlias = pa.ChunkedArray | pa.Array | list[Any]

VECTOR_SAMPLE_ROWS = 100  # non-missing cells that decide whether a column holds vectors
# Shorter integer lists are usually attributes of a row, such as a color or a bounding box.
_MIN_INTEGER_DIMENSION = 8
# If fewer lists share one length, they are sequences. Otherwise the others are reported as damaged vectors.
_MIN_EQUAL_LENGTH_SHARE = 0.75
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_SPARK_SPARSE_TYPE = 0
_VECTOR_TEXT = r"^\s*[\[{]\s*(np\.\w+\()?[-+]?(\.?\d|nan|NaN)[^\[\]{}\"':]*[\]}]\s*$"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def find_vector_column(
    columns: Mapping[str, VectorColumn], source_name: str, *, required: bool = False
) -> str | None:
    """Find the column of equal-length lists of numbers, if any. Raise ValueError if there are several.

    Floating-point lists take precedence over integer lists. Short lists count only if `required`.
    """
    item_types = {name: _infer_item_type(column, required) for name, column in columns.items()}
    vector_columns = {name: item_type for name, item_type in item_types.items() if item_type is not None}
    float_columns = [name for name, item_type in vector_columns.items() if pa.types.is_floating(item_type)]
    candidates = float_columns or list(vector_columns)
    if len(candidates) > 1:
        raise ValueError(
            f"{source_name} has {len(candidates)} columns of vectors: {format_list(candidates)}. "
            f"Choose one with {format_option('vector')}, or other features with {format_option('columns')}."
        )
    return candidates[0] if candidates else None


def read_vectors(
    column: VectorColumn, describe_row: Callable[[int], str], dimension: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix of the vectors that are present, and the mask of the rows that have one.

    A null, empty or all-NaN vector is missing. `describe_row` gives a row's location for error messages.
    `dimension` is the expected length; by default, the most frequent one among the first vectors.
    """
    lists = _try_convert_to_lists(column)
    if lists is None:
        candidates = range(len(column) - 1)
        row = bisect_left(candidates, True, key=lambda row: _try_convert_to_lists(column[: row + 1]) is None)
        cell = str(column[row])[:60]
        raise ValueError(f"Expected a vector of numbers in {describe_row(row)}; got {cell!r}.")
    lengths = _get_lengths(lists)
    has_vector = lengths > 0
    if not has_vector.any():
        return np.empty((0, dimension or 0), np.float32), has_vector
    dimension = dimension or statistics.mode(lengths[has_vector][:VECTOR_SAMPLE_ROWS].tolist())
    wrong_rows = np.flatnonzero(has_vector & (lengths != dimension))
    if len(wrong_rows):
        row = int(wrong_rows[0])
        raise ValueError(f"The vector in {describe_row(row)} has {lengths[row]} values, not {dimension}.")

    matrix = pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(-1, dimension)
    if np.isfinite(matrix).all():
        return matrix, has_vector
    is_finite = np.isfinite(matrix).all(axis=1)
    rows = np.flatnonzero(has_vector)[~is_finite]
    is_damaged = ~np.isnan(matrix[~is_finite]).all(axis=1)
    if is_damaged.any():
        row = int(rows[is_damaged][0])
        raise ValueError(f"The vector in {describe_row(row)} has a missing value, NaN or infinity.")
    has_vector[rows] = False
    return matrix[is_finite], has_vector


def _infer_item_type(column: VectorColumn, accepts_short_lists: bool) -> pa.DataType | None:
    """Return the item type of a column's vectors, or None if it holds none."""
    sample = _sample_cells(column)
    if sample is None:
        return None
    lists = _try_convert_to_lists(sample)
    if lists is None:  # if most cells are vectors, `read_vectors` must report the others
        cells = (_try_convert_to_lists(sample[row : row + 1]) for row in range(len(sample)))
        valid_cells = [cell for cell in cells if cell is not None]
        if 2 * len(valid_cells) <= len(sample):
            return None
        lists = max(valid_cells, key=lambda cell: _get_lengths(cell)[0])
    item_type = lists.type.value_type
    is_float = pa.types.is_floating(item_type)
    lengths = [length for length in _get_lengths(lists).tolist() if length]
    if not lengths:  # only a declared type shows that empty lists are vectors
        return item_type if is_float and not isinstance(column, list) else None
    dimension = statistics.mode(lengths)
    is_long = accepts_short_lists or dimension >= (2 if is_float else _MIN_INTEGER_DIMENSION)
    has_one_length = lengths.count(dimension) >= _MIN_EQUAL_LENGTH_SHARE * len(lengths)
    return item_type if is_long and has_one_length else None


def _sample_cells(column: VectorColumn) -> VectorColumn | None:
    """The first non-missing cells, or None if the column's type or text rules out vectors."""
    if isinstance(column, list):
        return list(islice((cell for cell in column if cell is not None), VECTOR_SAMPLE_ROWS))
    if is_nested_type(column.type):
        return (column.drop_null() if column.null_count else column)[:VECTOR_SAMPLE_ROWS]
    if not is_text_type(column.type):
        return None
    sample = _drop_missing_text(column[:VECTOR_SAMPLE_ROWS])
    if not len(sample) and len(column) > VECTOR_SAMPLE_ROWS:
        sample = _drop_missing_text(column)[:VECTOR_SAMPLE_ROWS]
    if not len(sample) or not any(pc.any(pc.match_substring(sample, bracket)).as_py() for bracket in "[{"):
        return None  # this test is cheaper than compiling `_VECTOR_TEXT` for each column of a wide table
    vector_count = pc.sum(pc.match_substring_regex(sample, _VECTOR_TEXT), min_count=0).as_py()
    if 2 * vector_count <= len(sample):
        return None
    # NumPy abbreviates long vectors with "...". Such a column is detected, so that reading reports it.
    return pc.replace_substring(sample, "...", "0")


def _drop_missing_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = text.cast(pa.large_string()).drop_null()
    return text.filter(pc.invert(pc.is_in(text, pa.array(MISSING_LIST_SPELLINGS))))


def _try_convert_to_lists(column: VectorColumn) -> pa.ChunkedArray | None:
    """Return the column as Arrow lists of numbers, or None if it holds anything else."""
    with suppress(pa.ArrowException, TypeError, OverflowError, UnicodeError):
        return _convert_to_lists(column)
    return None


def _convert_to_lists(column: VectorColumn) -> pa.ChunkedArray:
    if isinstance(column, list):
        column = _convert_python_cells(column)
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if is_text_type(column.type):
        return _parse_text(column)
    if pa.types.is_struct(column.type) and {field.name for field in column.type} == _SPARK_FIELDS:
        return _convert_spark_vectors(column)
    if pa.types.is_null(column.type):
        return column.cast(pa.list_(pa.null()))
    item_type = column.type.value_type if isinstance(column.type, _LIST_TYPES) else pa.binary()
    if is_text_type(item_type):  # numbers that were saved as JSON strings
        return _parse_items(column)
    if pa.types.is_decimal(item_type):
        return column.cast(pa.large_list(pa.float64()))
    if not (is_numeric_type(item_type) or pa.types.is_boolean(item_type) or pa.types.is_null(item_type)):
        raise TypeError(f"{column.type} is not a list of numbers")
    return column


def _convert_python_cells(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException:  # arrays of different dtypes, or a mixture of arrays, lists and text
        return pa.array(list(map(_convert_to_list, cells)), pa.large_list(pa.float64()), from_pandas=True)


def _convert_to_list(cell: object) -> object:
    if isinstance(cell, str):
        return _parse_text(pa.chunked_array([[cell]]))[0].as_py()
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _parse_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse vectors as JSON, Python, NumPy and PostgreSQL print them."""
    text = pc.utf8_trim(text.cast(pa.large_string()), "[]{} \t\r\n")
    text = pc.if_else(pc.is_in(text, pa.array(MISSING_LIST_SPELLINGS)), None, text)
    if pc.any(pc.starts_with(text, "np.")).as_py():
        text = pc.replace_substring_regex(text, r"np\.\w+\(|\)", "")
    return _parse_items(pc.ascii_split_whitespace(pc.replace_substring(text, ",", " ")))


def _parse_items(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert lists of strings to lists of integers, or of floats if any item is not an int64."""
    floats = lists.cast(pa.large_list(pa.float64()))
    items = pc.list_flatten(floats)
    if pc.all(pc.equal(items, pc.floor(items)), min_count=0).as_py():  # a failing cast of many items is slow
        with suppress(pa.ArrowInvalid):
            return lists.cast(pa.large_list(pa.int64()))
    return floats


def _convert_spark_vectors(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert Spark ML vectors, each of which is dense or sparse, to dense lists."""
    values = pc.struct_field(column, "values").cast(pa.large_list(pa.float64()))
    is_sparse = np.asarray(pc.equal(pc.struct_field(column, "type"), _SPARK_SPARSE_TYPE).fill_null(False))
    if not is_sparse.any():
        return values
    stored_counts = _get_lengths(values)
    lengths = np.where(is_sparse, np.asarray(pc.struct_field(column, "size").fill_null(0)), stored_counts)
    check_memory(8 * int(lengths.sum()), "The dense form of the sparse Spark vectors")
    rows = np.repeat(np.arange(len(column)), stored_counts)
    indices = np.arange(len(rows)) - (np.cumsum(stored_counts) - stored_counts)[rows]
    indices[is_sparse[rows]] = pc.list_flatten(pc.struct_field(column, "indices").filter(is_sparse))
    if ((indices < 0) | (indices >= lengths[rows])).any():
        raise TypeError("an index exceeds the size of its vector")
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + indices] = pc.list_flatten(values)
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, dense)])


def _get_lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))
