"""What calamine does not report about an .xlsx sheet: its size before it is loaded, and negative dates."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from ...limits import MAX_PADDED_CELLS

_CHUNK_BYTES = 2**22
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_NEGATIVE_CELL = re.compile(
    rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?:<f[^>]*>(?:[^<]*</f>)?)?<v>(-[^<]+)<'
)


def find_sheet_members(path: Path) -> dict[str, str]:
    """The archive member of each sheet, by the sheet's name. Empty for other workbook formats."""
    try:
        with zipfile.ZipFile(path) as archive:
            workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            existing_members = set(archive.namelist())
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return {}
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    members = {}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        identifier = next((value for key, value in sheet.attrib.items() if key.endswith("}id")), None)
        member = str(PurePosixPath("xl", targets.get(identifier, ""))).lstrip("/")
        if member in existing_members:
            members[sheet.attrib["name"]] = member
    return members


def measure_large_sheet(path: Path, member: str) -> tuple[int, int, int] | None:
    """Return a sheet's counts of rows, columns and filled cells, or None if its declared size is small."""
    rows: set[bytes] = set()
    columns: set[bytes] = set()
    filled_count = 0
    for chunk in _iterate_chunks(path, member):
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
    return row_count, column_count, filled_count


def find_negative_cells(path: Path, member: str) -> dict[tuple[int, int], float]:
    """Map (row, column) to each negative number. calamine reads a date before 1900 as a time of day."""
    return {
        (int(row) - 1, _parse_column(column)): float(value)
        for chunk in _iterate_chunks(path, member)
        for column, row, value in _NEGATIVE_CELL.findall(chunk)
    }


def _iterate_chunks(path: Path, member: str) -> Iterator[bytes]:
    """Yield the XML of an archive member in chunks that do not split a cell."""
    remainder = b""
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        while chunk := file.read(_CHUNK_BYTES):
            complete, end_tag, remainder = (remainder[-_CHUNK_BYTES:] + chunk).rpartition(b"c>")
            yield complete + end_tag


def _parse_column(letters: bytes) -> int:
    """The index, from 0, of a column such as AB."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
