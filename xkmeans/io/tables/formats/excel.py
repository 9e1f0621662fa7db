"""Excel and OpenDocument workbooks."""

import datetime
import operator
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from ....utils.keywords import format_option
from ....utils.text import format_list
from ...errors import translate_errors
from ...limits import check_grid_size, check_memory
from ..layout import Layout, find_layout
from ..raw_table import (
    AddedColumns,
    RawTable,
    ReadOptions,
    SourceFile,
    append_to_errors,
    build_columns,
    format_cell,
)
from .xlsx_xml import Position, SheetSize, find_negative_cells, measure_large_sheet

_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_READ_ERRORS = (calamine.CalamineError, zipfile.BadZipFile, zlib.error)
_ERROR_LITERALS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
# The limits of the .xlsx format.
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_SHEET_NAME_LENGTH = 31
_FIRST_YEAR = 1900

_BYTES_PER_CELL = 100  # in calamine, as a Python value and as text
_MIN_TABLE_SIZE = SheetSize(3, 2, 6)  # a header and two rows, in two columns
_COVER_RATIO = 10  # a sheet is a cover if another has this many times its cells


def read_excel(path: Path, options: ReadOptions) -> RawTable:
    with (
        translate_errors(f"{path.name} is empty, damaged, locked or not a workbook", *_READ_ERRORS),
        path.open("rb") as file,
        calamine.CalamineWorkbook.from_filelike(file) as workbook,
    ):
        load_sheet = cache(partial(workbook.get_sheet_by_name, load_merged_cells=False))
        names = _list_sheets(workbook, path, options.sheet)
        sizes = {name: _measure_sheet(path, name, load_sheet) for name in names}
        name = _choose_sheet(sizes)
        hint = ""
        if others := format_list([other for other in names if other != name and sizes[other].cell_count]):
            hint = f"Read sheet {name!r}; {format_option('sheet')} selects another ({others})."
        description = f"Sheet {name!r} of {path.name}"
        with append_to_errors(hint), translate_errors(f"{description} cannot be read", *_READ_ERRORS):
            check_grid_size(*sizes[name], description)
            check_memory(_BYTES_PER_CELL * sizes[name].row_count * sizes[name].column_count, description)
            table = _read_sheet(load_sheet(name), path, options)
    return replace(table, notes=tuple(filter(None, [hint, *table.notes])), error_hint=hint)


def _list_sheets(workbook: calamine.CalamineWorkbook, path: Path, requested_name: str | None) -> list[str]:
    """Return the requested sheet, or else the visible sheets of cells."""
    if requested_name is not None:
        if requested_name not in workbook.sheet_names:
            sheet_names = format_list(workbook.sheet_names)
            raise ValueError(f"{path.name} has no sheet {requested_name!r}. Its sheets are {sheet_names}.")
        return [requested_name]
    sheets = (sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet)
    names = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if not names:
        raise ValueError(f"{path.name} has no visible sheet; name one with {format_option('sheet')}.")
    return names


def _measure_sheet(path: Path, name: str, load_sheet: Callable[[str], calamine.CalamineSheet]) -> SheetSize:
    if size := measure_large_sheet(path, name):
        return size
    try:
        sheet = load_sheet(name)
    except calamine.CalamineError:  # it is reported only if this sheet is chosen
        return _MIN_TABLE_SIZE
    return SheetSize(sheet.height, sheet.width, sheet.height * sheet.width)


def _choose_sheet(sizes: Mapping[str, SheetSize]) -> str:
    """Return the first sheet that is more than a cover."""
    tables = [name for name, size in sizes.items() if all(map(operator.ge, size, _MIN_TABLE_SIZE))]
    cell_counts = {name: sizes[name].cell_count for name in tables or sizes}
    max_count = max(cell_counts.values())
    return next(name for name, count in cell_counts.items() if _COVER_RATIO * count >= max_count)


def _read_sheet(sheet: calamine.CalamineSheet, path: Path, options: ReadOptions) -> RawTable:
    if sheet.start is None or not sheet.height:
        raise ValueError(f"Sheet {sheet.name!r} of {path.name} is empty.")
    sheet_name = sheet.name
    first_row, first_column = sheet.start
    rows: list[list[Any]] = sheet.to_python(preserve_errors=True)
    value_columns = list(zip(*rows, strict=True))
    grid = [pa.chunked_array([list(map(_format_value, values))], pa.string()) for values in value_columns]
    layout = find_layout(grid, path.name, options, first_row_number=first_row + 1)
    has_times = any(datetime.time in set(map(type, values)) for values in value_columns)
    negative_cells = find_negative_cells(path, sheet_name) if has_times else {}

    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        new_cells = zip(*(values.to_pylist() for values in added_columns.values()), strict=True)
        suffixes: dict[int | None, Iterable[Any]] = {layout.header_row: added_columns.keys()}
        suffixes.update(zip(layout.data_rows.tolist(), new_cells, strict=True))
        stop = -1 if replaces_last else None
        cells = (
            ((first_row + index, column_index), value)
            for index, row in enumerate(rows)
            for column_index, value in enumerate([*row[:stop], *suffixes.get(index, ())], first_column)
        )
        _write_sheet(output_path, sheet_name, cells, negative_cells)

    write_error = None
    if first_row + sheet.height > _MAX_ROWS or first_column + sheet.width + 2 > _MAX_COLUMNS:
        write_error = (
            f"The labels of {path.name} do not fit in a sheet, which has {_MAX_ROWS:,} rows and "
            f"{_MAX_COLUMNS:,} columns. Save the table as CSV, or write the labels to a .npy file."
        )
    file = SourceFile(path, layout.data_rows + first_row + 1, ".xlsx", write_labels, write_error)
    columns = [_extract_column(layout, *pair) for pair in zip(value_columns, grid, strict=True)]
    # Blank columns before the table count towards the positions of its columns, as they do in a CSV file.
    padding = [pa.chunked_array([pa.nulls(len(layout.data_rows))])] * first_column
    named_columns = build_columns([""] * first_column + layout.names, padding + columns)
    return RawTable(named_columns, (file,), layout.notes)


def _format_value(value: object) -> str:
    return "#N/A" if isinstance(value, calamine.CellError) else format_cell(value)


def _extract_column(layout: Layout, values: Sequence[Any], text: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column's data rows: typed if all are numbers, since typed numbers have no decimal mark."""
    data = [values[row] for row in layout.data_rows.tolist()]
    numbers = [None if value == "" or isinstance(value, calamine.CellError) else value for value in data]
    if set(map(type, numbers)) <= {float, type(None)}:
        column = pa.chunked_array([numbers], pa.float64())
        with suppress(pa.ArrowInvalid):  # as text, a long integer id must not get an exponent
            return column.cast(pa.int64())
        return column
    return layout.select_data(text)


def _write_sheet(
    path: Path, name: str, cells: Iterable[tuple[Position, Any]], negative_cells: Mapping[Position, float]
) -> None:
    import xlsxwriter

    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet(name[:_MAX_SHEET_NAME_LENGTH])
        formats = {kind: workbook.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}
        for position, value in cells:
            if isinstance(value, calamine.CellError) and value.value in _ERROR_LITERALS:
                # xlsxwriter stores an error only as the result of a formula.
                sheet.write_formula(*position, f"={value.value}", None, value.value)
            elif isinstance(value, calamine.CellError):
                sheet.write_string(*position, value.value)
            elif isinstance(value, datetime.time) and (days := negative_cells.get(position)):
                sheet.write_number(*position, days, formats[datetime.datetime if days % 1 else datetime.date])
            elif isinstance(value, datetime.date) and value.year < _FIRST_YEAR:
                sheet.write_string(*position, value.isoformat())
            elif not isinstance(value, str):
                sheet.write(*position, value, formats.get(type(value)))
            elif value:  # `write` would turn some text into a formula or a link
                sheet.write_string(*position, value)
