"""The cells of a table as they were read, before any column is chosen as a feature."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Array
from ...utils.keywords import format_option
from ..cell_types import is_nested_type, is_text_type
from ..columns import find_column, make_unique_names, normalize_name
from ..paths import format_path

# Lists and objects, whose shapes Arrow cannot always type, stay as Python values.
Column: TypeAlias = pa.ChunkedArray | list[Any]
AddedColumns: TypeAlias = dict[str, pa.Array]
ColumnNames: TypeAlias = str | Sequence[str | int]
MissingValues: TypeAlias = str | float | Sequence[str | float]

CATEGORIES = "categories"  # the reason for leaving out a column of a categorical type
_CONTAINER_TYPES = (list, tuple, set, frozenset, dict, np.ndarray)


@dataclass(frozen=True)
class ReadOptions:
    """Options that override what is inferred about a file. `read_table` documents them."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None  # the row that holds the names; 0 for none
    sheet: str | None = None
    # These two take `MissingValues`, and store a tuple of strings.
    missing: Any = ()  # additional spellings of a missing value
    not_missing: Any = ()  # numbers such as -9999 that are measurements, or a dash that is 0
    requested_columns: Sequence[str] = ()  # the columns that the caller named; they help to find the header

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"{format_option('decimal')} must be '.' or ','; got {self.decimal!r}.")
        for name in ("missing", "not_missing"):
            values = getattr(self, name)
            values = [values] if isinstance(values, str | int | float) else values or ()
            object.__setattr__(self, name, tuple(map(str, values)))


@dataclass(frozen=True)
class SourceFile:
    """One input, and the function that writes a copy of it with columns added."""

    path: Path | None  # None for data in memory
    row_numbers: Sequence[int] | np.ndarray  # of each data row, as the user's editor counts them
    suffix: str = ".npy"  # of its labels file
    # Its third argument drops the last column, which the same function added. None if only .npy is possible.
    write: Callable[[Path, AddedColumns, bool], None] | None = None
    write_error: str | None = None  # why `write` would lose cells
    # The separators that are ambiguous in 1.234 or 1,234 if no cell of the column shows the decimal mark.
    # Otherwise the decimal mark is a point.
    ambiguous_separators: str = ","

    @property
    def name(self) -> str:
        return format_path(self.path.name) if self.path else "the table"


@dataclass(frozen=True)
class RawTable:
    """Named columns of raw cells, from one input or from several concatenated."""

    columns: dict[str, Column]
    files: tuple[SourceFile, ...]
    notes: tuple[str, ...] = ()
    is_array: bool = False  # every column is a feature, and none has a name
    # Columns that the file's own metadata rules out as features, each with the reason.
    non_features: dict[str, str] = field(default_factory=dict)
    matrix: Array | None = None  # the array of a file, until `split_matrix` moves it to `columns`
    error_hint: str = ""  # what the user should know about any error in this table
    options: ReadOptions = field(default_factory=ReadOptions)  # they also apply to the values of its cells

    def __len__(self) -> int:
        return sum(len(file.row_numbers) for file in self.files)

    @property
    def name(self) -> str:
        other_count = len(self.files) - 1
        return self.files[0].name + (f" and {other_count} more" if other_count else "")

    def split_matrix(self) -> "RawTable":
        """Return the table with its `matrix`, if it has one, as numbered columns."""
        if self.matrix is None:
            return self
        if not isinstance(self.matrix, np.ndarray):
            raise ValueError(f"{self.name} is sparse: its columns cannot be selected, filled or scaled.")
        cells = (pa.chunked_array([values.astype(np.float64)]) for values in self.matrix.T)
        return replace(self, columns=build_columns([""] * self.matrix.shape[1], cells), matrix=None)

    def iterate_files(self) -> Iterator[tuple[SourceFile, slice]]:
        """Each input with the range of its rows."""
        start = 0
        for file in self.files:
            stop = start + len(file.row_numbers)
            yield file, slice(start, stop)
            start = stop

    def describe_row_location(self, index: int) -> str:
        """Where the user finds the data row at `index`, such as "row 7 of a.csv"."""
        for file, rows in self.iterate_files():
            if index < rows.stop:
                location = f"row {file.row_numbers[index - rows.start]}"
                return f"{location} of {file.name}" if len(self.files) > 1 else location
        raise IndexError(index)

    def describe_cell(self, name: str, index: int) -> str:
        """A cell's text and location, such as "'3,1' in row 4"."""
        text = convert_to_text(self.columns[name][index : index + 1])[0].as_py()
        return f"{text.strip()[:80]!r} in {self.describe_row_location(index)}"

    def find_column(self, key: str | int, *, by_position: bool = True) -> str:
        """The column with this name, in any letter case, or at this position counted from 1."""
        name = normalize_name(str(key))
        return name if name in self.columns else find_column(name, list(self.columns), self.name, by_position)

    def find_columns(self, keys: ColumnNames | int | None) -> list[str]:
        """The distinct columns of `keys`, in any form that `split_keys` takes."""
        return list(dict.fromkeys(map(self.find_column, split_keys(keys, self.columns))))

    def get_text(self, name: str, indices: np.ndarray | None = None) -> pa.ChunkedArray:
        """A column, or its cells at `indices`, as trimmed text that is null where it is empty."""
        cells = self.columns[name]
        if indices is not None:
            cells = [cells[index] for index in indices] if isinstance(cells, list) else cells.take(indices)
        text = pc.utf8_trim_whitespace(convert_to_text(cells))
        return pc.if_else(pc.equal(text, ""), None, text)


def split_keys(keys: ColumnNames | int | None, names: Iterable[str] = ()) -> list[str | int]:
    """Return one key, a list, or text such as "a,b" as a list. Those `names` that have commas stay whole."""
    if not isinstance(keys, str):
        return [keys] if isinstance(keys, int) else list(keys or ())
    patterns = sorted((re.escape(name) for name in names if "," in name), key=len, reverse=True)
    key_pattern = "|".join([*patterns, "[^,]*"])
    return list(filter(None, re.findall(rf"\s*({key_pattern})\s*(?:,|$)", keys)))


@contextmanager
def append_to_errors(hint: str) -> Iterator[None]:
    """Append `hint`, unless it is empty, to the message of a ValueError that the block raises."""
    try:
        yield
    except ValueError as error:
        if not hint:
            raise
        raise ValueError(f"{error} {hint}") from None


def concatenate_tables(tables: Sequence[RawTable]) -> RawTable:
    """Stack the rows of several tables, with their columns matched by name."""
    if len(tables) == 1:
        return tables[0]
    files = tuple(file for table in tables for file in table.files)
    if all(table.matrix is not None for table in tables):
        return replace(tables[0], files=files, matrix=_stack_matrices(tables))
    tables = [table.split_matrix() for table in tables]
    first = tables[0]
    for table in tables[1:]:
        for name in table.columns:
            first.find_column(name, by_position=False)
    columns = {}
    for name in first.columns:
        pieces = [table.columns[table.find_column(name, by_position=False)] for table in tables]
        columns[name] = _concatenate_columns(pieces)
    notes = tuple(f"{table.name}: {note}" for table in tables for note in table.notes)
    non_features = {name: reason for table in tables for name, reason in table.non_features.items()}
    return RawTable(columns, files, notes, non_features=non_features, error_hint=first.error_hint)


def _stack_matrices(tables: Sequence[RawTable]) -> Array:
    matrices: list[Array] = [table.matrix for table in tables]
    widths = [matrix.shape[1] for matrix in matrices]
    for table, width in zip(tables, widths, strict=True):
        if width != widths[0]:
            raise ValueError(f"{table.name} has {width} columns, but {tables[0].name} has {widths[0]}.")
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.concatenate(matrices)
    import scipy.sparse

    return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, matrices)), format="csr")


def _concatenate_columns(pieces: list[Column]) -> Column:
    arrays = [piece for piece in pieces if not isinstance(piece, list)]
    if len(arrays) == len(pieces) and len({array.type for array in arrays}) == 1:
        return pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)
    return build_column([value for piece in pieces for value in get_python_values(piece)])


def build_column(values: list[Any]) -> Column:
    """Python values as a column: typed if they are of one type, as text if they are mixed."""
    value_types = set(map(type, values)) - {type(None)}
    if any(issubclass(value_type, _CONTAINER_TYPES) for value_type in value_types):
        return values
    if len(value_types) <= 1 or value_types == {int, float}:
        # Arrow rejects integers beyond 64 bits, lone surrogates and unknown objects.
        with suppress(OverflowError, UnicodeError, TypeError, pa.ArrowException):
            return pa.chunked_array([pa.array(values, from_pandas=True)])
    return _format_cells(values)


def build_columns(names: Iterable[object], columns: Iterable[Column]) -> dict[str, Column]:
    """Columns under distinct names. An unnamed column is named after its position."""
    header = [normalize_name(format_cell(str(name))) for name in names]
    header_names = set(header)
    for index, name in enumerate(header):
        position = str(index + 1)
        header[index] = name or (f"unnamed {position}" if position in header_names else position)

    first_indices = {name: index for index, name in reversed(list(enumerate(header)))}
    repeats = [index for index, name in enumerate(header) if first_indices[name] != index]
    new_names = make_unique_names([header[index] for index in repeats], header)
    for index, name in zip(repeats, new_names, strict=True):
        header[index] = name
    return dict(zip(header, map(_decode_column, columns), strict=True))


def _decode_column(column: Column) -> Column:
    """Replace the Arrow encodings that compute functions do not accept."""
    if isinstance(column, list):
        return column
    if pa.types.is_dictionary(column.type):
        chunks = [pc.take(_decode_column(chunk.dictionary), chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks) if chunks else column
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def get_python_values(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def is_nested(column: Column) -> bool:
    return isinstance(column, list) or is_nested_type(column.type)


def is_text(column: Column) -> bool:
    return not isinstance(column, list) and is_text_type(column.type)


def is_empty(column: pa.ChunkedArray) -> bool:
    """A fast test for padding: a column of the null type, or of empty strings."""
    return pa.types.is_null(column.type) or (is_text(column) and not pc.max(pc.binary_length(column)).as_py())


def format_cell(value: object) -> str:
    """A typed cell as valid Unicode text. A number parses to the same value under either decimal mark."""
    if isinstance(value, float | np.floating | Decimal):
        text = repr(float(value)).removesuffix(".0")
        has_three_decimals = text[-4:-3] == "." and text[-3:].isdecimal()
        return text + "0" if has_three_decimals else text
    text = "" if value is None else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _format_cells(values: list[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([[format_cell(value) for value in values]], pa.string())


def convert_to_text(column: Column) -> pa.ChunkedArray:
    if is_text(column):
        return column
    if not isinstance(column, list) and not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):  # lists, intervals and binary data have no cast to text
            return pc.cast(column, pa.string())
    return _format_cells(get_python_values(column))
