"""What calamine does not report about an .xlsx sheet: its size before it is loaded, and negative dates."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias
from xml.etree import ElementTree

from ...limits import MAX_PADDED_CELLS

Position: TypeAlias = tuple[int, int]  # the row and the column of a cell, from 0

_CHUNK_BYTES = 2**22
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_NEGATIVE_CELL = re.compile(
    rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?:<f[^>]*>(?:[^<]*</f>)?)?<v>(-[^<]+)<'
)


class SheetSize(NamedTuple):
    row_count: int
    column_count: int
    cell_count: int


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheets = {sheet.get("name"): sheet.attrib for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    identifier = next((value for key, value in sheets[sheet_name].items() if key.endswith("}id")), None)
    targets = {element.get("Id"): element.attrib["Target"] for element in relationships}
    return str(PurePosixPath("xl", targets[identifier])).lstrip("/")


def measure_large_sheet(path: Path, sheet_name: str) -> SheetSize | None:
    """Return a sheet's counts of rows, columns and filled cells, or None if its declared size is small."""
    rows: set[bytes] = set()
    columns: set[bytes] = set()
    filled_count = 0
    for chunk in _iterate_chunks(path, sheet_name):
        # The declared size includes cells that are only formatted, so a large sheet is scanned.
        declared = None if filled_count else _DIMENSION.search(chunk)
        if declared and (_parse_column(declared[1]) + 1) * int(declared[2]) <= MAX_PADDED_CELLS:
            return None
        cells = _FILLED_CELL.findall(chunk)
        columns.update(column for column, _ in cells)
        rows.update(row for _, row in cells)
        filled_count += len(cells)
    if not filled_count:
        return None
    row_count = max(map(int, rows)) - min(map(int, rows)) + 1
    column_count = max(map(_parse_column, columns)) - min(map(_parse_column, columns)) + 1
    return SheetSize(row_count, column_count, filled_count)


def find_negative_cells(path: Path, sheet_name: str) -> dict[Position, float]:
    """Return the negative numbers by position. calamine reads a date before 1900 as a time of day."""
    return {
        (int(row) - 1, _parse_column(column)): float(value)
        for chunk in _iterate_chunks(path, sheet_name)
        for column, row, value in _NEGATIVE_CELL.findall(chunk)
    }


def _iterate_chunks(path: Path, sheet_name: str) -> Iterator[bytes]:
    """Yield a sheet's XML in chunks that do not split a cell. Other workbook formats yield nothing."""
    remainder = b""
    with (
        suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError),
        zipfile.ZipFile(path) as archive,
        archive.open(_find_sheet_member(archive, sheet_name)) as file,
    ):
        while chunk := file.read(_CHUNK_BYTES):
            complete, end_tag, remainder = (remainder[-_CHUNK_BYTES:] + chunk).rpartition(b"c>")
            yield complete + end_tag


def _parse_column(letters: bytes) -> int:
    """The index, from 0, of a column such as AB."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
