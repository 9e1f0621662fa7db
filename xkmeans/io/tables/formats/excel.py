"""Excel and OpenDocument workbooks."""

import datetime
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ....utils.keywords import format_option
from ....utils.text import format_list
from ...limits import check_grid_size, check_memory
from ..layout import Layout, find_layout
from ..raw_table import (
    AddedColumns,
    Column,
    RawTable,
    ReadOptions,
    SourceFile,
    append_to_errors,
    build_columns,
    format_cell,
)
from .xlsx_xml import find_negative_cells, find_sheet_members, measure_large_sheet

if TYPE_CHECKING:
    from xlsxwriter.format import Format
    from xlsxwriter.worksheet import Worksheet

_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_ERROR_LITERALS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
# The limits of the .xlsx format.
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_SHEET_NAME_LENGTH = 31
_FIRST_YEAR = 1900

_BYTES_PER_CELL = 100  # in calamine, as a Python value and as text
_MIN_TABLE_CELLS = 6  # a header and two rows, in two columns
_COVER_RATIO = 10  # a sheet is a cover if another has this many times its cells


@dataclass(frozen=True)
class _Candidate:
    """A sheet, or the reason why it cannot be loaded."""

    name: str
    sheet: CalamineSheet | None
    cell_count: int
    error: str = ""

    @property
    def is_table(self) -> bool:
        if self.sheet is None:
            return self.cell_count >= _MIN_TABLE_CELLS
        return self.sheet.width > 1 and self.sheet.height > 2


def read_excel(path: Path, options: ReadOptions) -> RawTable:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            chosen, other_names = _choose_sheet(workbook, path, options.sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path.name} is empty, damaged, locked or not a workbook: {error}") from None
    hint = (
        f"Read sheet {chosen.name!r}; {format_option('sheet')} selects another ({format_list(other_names)})."
    )
    hint = hint if other_names else ""
    with append_to_errors(hint):
        if chosen.sheet is None:
            raise ValueError(chosen.error)
        table = _read_sheet(chosen.sheet, path, options)
    return replace(table, notes=tuple(filter(None, [hint, *table.notes])), error_hint=hint)


def _read_sheet(sheet: CalamineSheet, path: Path, options: ReadOptions) -> RawTable:
    if sheet.start is None or not sheet.height:
        raise ValueError(f"Sheet {sheet.name!r} of {path.name} is empty.")
    check_memory(_BYTES_PER_CELL * sheet.height * sheet.width, f"Sheet {sheet.name!r} of {path.name}")
    sheet_name = sheet.name
    origin = sheet.start
    rows: list[list[Any]] = sheet.to_python(preserve_errors=True)
    value_columns = list(zip(*rows, strict=True))
    grid = [pa.chunked_array([list(map(_format_value, values))], pa.string()) for values in value_columns]
    layout = find_layout(grid, path.name, options, first_row_number=origin[0] + 1)

    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        new_cells = zip(*(values.to_pylist() for values in added_columns.values()), strict=True)
        suffixes: dict[int | None, Sequence[Any]] = dict(
            zip(layout.data_rows.tolist(), new_cells, strict=True)
        )
        suffixes[layout.header_row] = list(added_columns)
        stop = -1 if replaces_last else None
        labeled_rows = [[*row[:stop], *suffixes.get(index, ())] for index, row in enumerate(rows)]
        _write_sheet(output_path, sheet_name, origin, labeled_rows, negative_cells)

    negative_cells = {}
    if any(datetime.time in set(map(type, values)) for values in value_columns):
        member = find_sheet_members(path).get(sheet_name)
        negative_cells = find_negative_cells(path, member) if member else {}
    write_error = None
    if origin[0] + sheet.height > _MAX_ROWS or origin[1] + sheet.width + 2 > _MAX_COLUMNS:
        write_error = (
            f"The labels of {path.name} do not fit in a sheet, which has {_MAX_ROWS:,} rows and "
            f"{_MAX_COLUMNS:,} columns. Save the table as CSV, or write the labels to a .npy file."
        )
    source_file = SourceFile(path, layout.data_rows + origin[0] + 1, ".xlsx", write_labels, write_error)
    columns = [_extract_column(layout, *pair) for pair in zip(value_columns, grid, strict=True)]
    # Blank columns before the table count towards the positions of its columns, as they do in a CSV file.
    padding = [pa.chunked_array([pa.nulls(len(layout.data_rows))])] * origin[1]
    named_columns = build_columns([""] * origin[1] + layout.names, padding + columns)
    return RawTable(named_columns, (source_file,), layout.notes)


def _format_value(value: object) -> str:
    return "#N/A" if isinstance(value, CellError) else format_cell(value)


def _extract_column(layout: Layout, values: Sequence[Any], text: pa.ChunkedArray) -> Column:
    """A column's data rows: typed if all are numbers, since typed numbers have no decimal mark."""
    data = [values[row] for row in layout.data_rows.tolist()]
    numbers = [None if value == "" or isinstance(value, CellError) else value for value in data]
    if set(map(type, numbers)) <= {float, type(None)}:
        column = pa.chunked_array([numbers], pa.float64())
        with suppress(pa.ArrowInvalid):  # as text, a long integer id must not get an exponent
            return column.cast(pa.int64())
        return column
    return layout.select_data(text)


def _choose_sheet(
    workbook: CalamineWorkbook, path: Path, requested_name: str | None
) -> tuple[_Candidate, list[str]]:
    """Return the requested sheet, or else the first that is more than a cover, and the others' names."""
    if requested_name is not None and requested_name not in workbook.sheet_names:
        sheet_names = format_list(workbook.sheet_names)
        raise ValueError(f"{path.name} has no sheet {requested_name!r}. Its sheets are {sheet_names}.")
    visible_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    names = visible_names if requested_name is None else [requested_name]
    if not names:
        raise ValueError(
            f"{path.name} has no visible sheet of cells; name one with {format_option('sheet')}."
        )
    members = find_sheet_members(path)
    candidates = [_load_sheet(workbook, path, name, members.get(name)) for name in names]
    tables = [candidate for candidate in candidates if candidate.is_table] or candidates
    max_cell_count = max(table.cell_count for table in tables)
    chosen = next(table for table in tables if _COVER_RATIO * table.cell_count >= max_cell_count)
    return chosen, [other.name for other in candidates if other is not chosen and other.cell_count]


def _load_sheet(workbook: CalamineWorkbook, path: Path, name: str, member: str | None) -> _Candidate:
    description = f"Sheet {name!r} of {path.name}"
    if member and (size := measure_large_sheet(path, member)):
        row_count, column_count, filled_count = size
        try:
            check_grid_size(row_count, column_count, filled_count, description)
            check_memory(_BYTES_PER_CELL * row_count * column_count, description)
        except ValueError as error:
            return _Candidate(name, None, filled_count, str(error))
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        return _Candidate(name, None, _MIN_TABLE_CELLS, f"{description} is damaged or too large: {error}")
    return _Candidate(name, sheet, sheet.width * sheet.height)


def _write_sheet(
    path: Path,
    name: str,
    origin: tuple[int, int],
    rows: list[list[Any]],
    negative_cells: dict[tuple[int, int], float],
) -> None:
    import xlsxwriter

    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet(name[:_MAX_SHEET_NAME_LENGTH])
        formats = {
            value_type: workbook.add_format({"num_format": code})
            for value_type, code in _TIME_FORMATS.items()
        }
        for row_index, row in enumerate(rows, origin[0]):
            for column_index, value in enumerate(row, origin[1]):
                position = (row_index, column_index)
                if isinstance(value, datetime.time) and position in negative_cells:
                    serial = negative_cells[position]
                    sheet.write_number(
                        *position, serial, formats[datetime.datetime if serial % 1 else datetime.date]
                    )
                else:
                    _write_cell(sheet, position, value, formats.get(type(value)))


def _write_cell(
    sheet: "Worksheet", position: tuple[int, int], value: object, cell_format: "Format | None"
) -> None:
    if isinstance(value, CellError):
        if value.value in _ERROR_LITERALS:  # xlsxwriter stores an error only as the result of a formula
            sheet.write_formula(*position, f"={value.value}", None, value.value)
            return
        value = value.value
    if isinstance(value, datetime.date) and value.year < _FIRST_YEAR:
        value = value.isoformat()
    if not isinstance(value, str):
        sheet.write(*position, value, cell_format)
    elif value:  # `write` would turn some text into a formula or a link
        sheet.write_string(*position, value)
