"""CSV, TSV and whitespace-separated text."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....utils.text import format_bytes
from ...columns import make_column_names
from ...limits import MAX_LINE_BYTES, check_grid_size, check_memory
from ...paths import get_format_suffix
from ..layout import Layout, find_filled_rows, find_layout
from ..numbers import parse_numbers
from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile, is_empty
from .delimiter import get_delimiter
from .text import read_text, write_text

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
# Comma-delimited files use decimal points. Semicolon-delimited files use either mark.
_AMBIGUOUS_SEPARATORS = {",": "", ";": ".,"}
# Peak memory from the text to the feature matrix, for Arrow's parser and for Python's.
_BYTES_PER_LINE = 64
_BYTES_PER_CELL = 64
_BYTES_PER_PYTHON_LINE = 320
_BYTES_PER_PYTHON_CELL = 64
_ROWS_PER_BLOCK = 1000  # Arrow allocates per block and column, so a block must hold many rows of a wide file
_MIN_BLOCK_BYTES = 2**20
_MAX_BLOCK_BYTES = 2**30
_MARK_SAMPLE_ROWS = 100
_MARK_SAMPLE_COLUMNS = 50


@dataclass(frozen=True)
class _Records:
    """A file's rows, both as text and as a grid of cells."""

    text: pa.Array  # of each row, with its line ending
    cell_counts: np.ndarray
    grid: list[pa.ChunkedArray]  # without any trailing blank columns


def read_file(path: Path, options: ReadOptions, requested_columns: Sequence[str]) -> RawTable:
    text, byte_order_mark = read_text(path, options.encoding)
    if not text or text.isspace():
        raise ValueError(f"{path.name} is empty.")
    check_memory(_BYTES_PER_LINE * (text.count("\n") or text.count("\r")), path.name)
    lines = _split_lines(text.encode())
    _check_line_lengths(lines, path.name)
    delimiter = get_delimiter(options.delimiter, lines, requested_columns)
    records = _parse_with_arrow(text, lines, delimiter, path.name)
    records = records or _parse_with_python(text, lines, delimiter, path.name)
    layout = find_layout(records.grid, path.name, options, requested_columns)
    layout = _align_header(layout, records, delimiter, path.name)

    def write_labels(output_path: Path, added_columns: AddedColumns) -> None:
        labeled_text = _append_columns(records, layout, delimiter, added_columns)
        write_text(output_path, byte_order_mark + labeled_text, options.encoding)

    suffix = get_format_suffix(path)
    if suffix not in _TEXT_SUFFIXES:
        suffix = {"\t": ".tsv", " ": ".txt"}.get(delimiter, ".csv")
    separators = _AMBIGUOUS_SEPARATORS.get(delimiter, ",")
    file = SourceFile(path, layout.data_rows + 1, suffix, write_labels, ambiguous_separators=separators)
    return RawTable(layout.extract_columns(records.grid), (file,), layout.notes)


def _split_lines(data: bytes) -> pa.Array:
    """The lines with their endings, as a view of the bytes."""
    codes = np.frombuffer(data, np.uint8)
    controls = np.flatnonzero(codes[:-1] <= ord("\r"))
    is_line_feed = codes[controls] == ord("\n")
    is_lone_return = (codes[controls] == ord("\r")) & (codes[controls + 1] != ord("\n"))
    offsets = np.concatenate([[0], controls[is_line_feed | is_lone_return] + 1, [len(data)]], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _check_line_lengths(lines: pa.Array, source_name: str) -> None:
    lengths = np.asarray(pc.binary_length(lines))
    if lengths.max() > MAX_LINE_BYTES:
        raise ValueError(
            f"Line {lengths.argmax() + 1} of {source_name} has {format_bytes(lengths.max())}; the limit is "
            f"{format_bytes(MAX_LINE_BYTES)}. Put each item in a row of its own."
        )


def _parse_with_arrow(text: str, lines: pa.Array, delimiter: str, source_name: str) -> _Records | None:
    """The fast parser, for a file whose every line is a row of the same width. None for any other file."""
    paddings = ("  ", "\n ", "\t", "#") if delimiter == " " else (f'{delimiter} "',)
    if text[0] == " " or any(padding[-1] in text and padding in text for padding in paddings):
        return None
    try:
        column_count = max(1, len(next(csv.reader([lines[0].as_py()], delimiter=delimiter, strict=True))))
    except csv.Error:
        return None
    check_grid_size(1, column_count, column_count, f"Row 1 of {source_name}")
    cell_count = min(column_count * len(lines), len(text))
    check_memory(_BYTES_PER_LINE * len(lines) + _BYTES_PER_CELL * cell_count, source_name)
    names = make_column_names(column_count)
    block_size = int(np.clip(_ROWS_PER_BLOCK * len(text) // len(lines), _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES))
    try:
        table = pyarrow.csv.read_csv(
            lines.buffers()[2],
            pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines) or lines[-1].as_py().count('"') % 2:
        return None
    grid = table.columns
    while grid and is_empty(grid[-1]):
        grid.pop()
    return _Records(lines, np.full(len(lines), column_count), grid)


def _parse_with_python(text: str, lines: pa.Array, delimiter: str, source_name: str) -> _Records:
    """The general parser, for a file with titles, short rows, padding or line breaks inside cells."""
    cell_count = text.count(delimiter)
    if delimiter == " ":  # most spaces may be padding
        cell_count = min(cell_count, len(lines) * len(lines[len(lines) // 2].as_py().split()))
    check_memory(_BYTES_PER_PYTHON_LINE * len(lines) + _BYTES_PER_PYTHON_CELL * cell_count, source_name)
    original_lines = lines.to_pylist()
    clean_lines = original_lines
    if delimiter == " ":  # NumPy writes its header after a #
        clean_lines = [line.replace("\t", " ").removeprefix("# ").strip() + "\n" for line in original_lines]
    csv.field_size_limit(2**31 - 1)
    # The extra line yields an empty row, unless a quote is still open.
    reader = csv.reader([*clean_lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    rows = []
    row_texts = []
    cell_counts = []
    start = 0
    for cells in reader:
        cell_counts.append(len(cells))
        while cells and not cells[-1]:
            cells.pop()
        rows.append(tuple(cells))
        row_texts.append("".join(original_lines[start : reader.line_num]))
        start = reader.line_num
    row_texts.pop()
    rows.pop()
    if cell_counts.pop():
        raise ValueError(f"A quote opened in row {len(rows) + 1} of {source_name} is never closed.")

    filled_counts = np.fromiter(map(len, rows), int, len(rows))
    description = f"{source_name}, whose widest row is row {filled_counts.argmax() + 1},"
    check_grid_size(len(rows), int(filled_counts.max()), int(filled_counts.sum()), description)
    # Excess trailing delimiters are removed, or the labels file would pad every row to their number.
    counts = np.array(cell_counts)
    max_count = max(int(filled_counts.max()), int(np.median(counts)))
    for index in np.flatnonzero(counts > max_count):
        content = row_texts[index].rstrip("\r\n")
        line_ending = row_texts[index][len(content) :]
        row_texts[index] = content.rsplit(delimiter, counts[index] - max_count)[0] + line_ending
    grid = [pa.chunked_array([cells], pa.string()) for cells in zip_longest(*rows, fillvalue="")]
    return _Records(pa.array(row_texts, pa.large_string()), np.minimum(counts, max_count), grid)


def _align_header(layout: Layout, records: _Records, delimiter: str, source_name: str) -> Layout:
    """Check that the cells of every row are under the right names."""
    counts = records.cell_counts[layout.data_rows]
    expected = int(np.median(counts) if layout.header_row is None else records.cell_counts[layout.header_row])
    is_misaligned = np.zeros(len(counts), bool)
    if extra_columns := records.grid[expected:]:
        is_misaligned = find_filled_rows(extra_columns)[layout.data_rows]
    if is_misaligned.any() and (counts == expected + 1).all() and _has_row_names(layout, records, delimiter):
        return replace(layout, names=["", *layout.names[:-1]])
    if delimiter == " ":  # nothing shows which cell a short row lacks
        is_misaligned |= counts < expected
    if not is_misaligned.any():
        return layout

    index = int(np.argmax(is_misaligned))
    row = int(layout.data_rows[index])
    extra_cells = [cell for column in extra_columns if (cell := column[row].as_py().strip())]
    extra = f" The cell {extra_cells[0][:40]!r} has no column." if extra_cells else ""
    raise ValueError(
        f"Row {row + 1} of {source_name} has {counts[index]} cells where {expected} are expected, split at "
        f"{delimiter!r}.{extra} Quote any cell that holds that character, add the missing name to the "
        "header, or set --delimiter or --header."
    )


def _has_row_names(layout: Layout, records: _Records, delimiter: str) -> bool:
    """Whether each row's extra cell is a row name, for which R writes no header cell."""
    columns = [layout.select_data(cells) for cells in records.grid]
    if pc.count_distinct(columns[0]).as_py() != len(columns[0]):
        return False
    row_texts = records.text.take(layout.data_rows)
    if pc.all(pc.starts_with(row_texts, '"')).as_py() and layout.header_row is not None:
        return records.text[layout.header_row].as_py().startswith('"')
    if delimiter not in ", ":  # no other delimiter occurs inside a number
        return True

    def matches_all(cells: pa.ChunkedArray, pattern: str) -> bool:
        return pc.all(pc.match_substring_regex(cells, pattern)).as_py()

    continuation = r"^\d+$|^\d{3}\.\d+$" if delimiter == "," else r"^\d{3}([.,]\d+)?$"
    integer = r"^[-+$€£(]{0,2}(\d+|[1-9]\d{0,2}(\.\d{3})+)$"
    # Two such columns could be one number, split at an unquoted separator.
    pairs = pairwise(columns)
    return not any(matches_all(left, integer) and matches_all(right, continuation) for left, right in pairs)


def _append_columns(records: _Records, layout: Layout, delimiter: str, added_columns: AddedColumns) -> str:
    """The file's text, with cells appended to the header and to each data row."""
    data_counts = records.cell_counts[layout.data_rows]
    column_count = int(data_counts.max())
    header_suffix = ""
    if layout.header_row is not None:
        header_count = int(records.cell_counts[layout.header_row])
        column_count = max(column_count, header_count)
        has_row_names = layout.names[0] != records.grid[0][layout.header_row].as_py().strip()
        padding = delimiter * (column_count - header_count - has_row_names)
        header_suffix = delimiter.join([padding, *added_columns])

    sample_rows = layout.data_rows[:_MARK_SAMPLE_ROWS]
    uses_decimal_comma = delimiter != "," and any(
        parse_numbers(cells.take(sample_rows)).decimal_marks == {","}
        for cells in records.grid[:_MARK_SAMPLE_COLUMNS]
    )
    new_cells = [pc.binary_repeat(delimiter, pa.array(column_count - data_counts))]
    for values in added_columns.values():
        text = pc.fill_null(pc.cast(values, pa.string()), "NA" if delimiter == " " else "")
        new_cells.append(pc.replace_substring(text, ".", ",") if uses_decimal_comma else text)

    # Suffix 0 is for the rows that are not data, 1 is for the header, and the rest are for the data rows.
    data_suffixes = pc.binary_join_element_wise(*new_cells, delimiter)
    suffixes = pa.chunked_array([["", header_suffix], data_suffixes], pa.string())
    suffix_indices = (np.arange(len(records.text)) == layout.header_row).astype(np.int64)
    suffix_indices[layout.data_rows] = 2 + np.arange(len(layout.data_rows))
    contents = pc.utf8_rtrim(records.text, "\r\n")
    line_ending = records.text[0].as_py().removeprefix(contents[0].as_py()) or "\n"
    lines = pc.binary_join_element_wise(
        contents,
        suffixes.cast(contents.type).take(suffix_indices),
        pa.scalar(line_ending, contents.type),
        pa.scalar("", contents.type),
    ).combine_chunks()
    return str(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()], "utf-8")
