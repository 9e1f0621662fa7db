"""CSV, TSV and whitespace-separated text."""

import csv
import re
import statistics
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....utils.keywords import format_option
from ....utils.text import format_bytes
from ...columns import make_column_names
from ...limits import MAX_LINE_BYTES, check_grid_size, check_memory
from ...paths import get_format_suffix
from ...shards.labels import escape_formula
from ..layout import Layout, find_filled_rows, find_layout
from ..numbers import count_matches, parse_numbers
from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile, build_columns, is_empty
from .delimiter import get_delimiter
from .text import read_text, write_text

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
# Comma-delimited files use decimal points. Semicolon-delimited files use either mark.
_AMBIGUOUS_SEPARATORS = {",": "", ";": ".,"}
# The peak memory between the text and the feature matrix. Python's parser needs more for a line than Arrow's.
_BYTES_PER_CELL = 64
_BYTES_PER_PYTHON_LINE = 320
_ROWS_PER_BLOCK = 1000  # Arrow allocates for each block and column, so a wide file needs large blocks
_SAMPLE_SIZE = 50  # the rows and columns that show the decimal mark for the labels, or word vectors
# A word and at least ten fractions, two of them negative. Rows of measurements seldom look like this.
_WORD_VECTOR = re.compile(r"(?![-+.]?\d)\S+(?=(.*? -){2})( -?\d+(\.\d+|(?=e))(e[-+]?\d+)?){10,}\s*")
_EUROSTAT_HEADER = re.compile(r"[\w,]+\\\w+\t")  # such as unit,geo\time
_EUROSTAT_VALUE = r"^ *(?:(-?[\d.]+)|:) *[@\pL ]*$"  # a number or a colon for a blank, then any flags


@dataclass(frozen=True)
class _Records:
    """A file's rows, both as text and as a grid of cells."""

    text: pa.Array  # of each row, with its line ending
    cell_counts: np.ndarray
    grid: list[pa.ChunkedArray]  # without any trailing blank columns


def read_delimited(path: Path, options: ReadOptions) -> RawTable:
    text, byte_order_mark = read_text(path, options.encoding)
    if not text or text.isspace():
        raise ValueError(f"{path.name} is empty.")
    check_memory(_BYTES_PER_CELL * (text.count("\n") or text.count("\r")), path.name)
    lines = _split_lines(text.encode())
    _check_line_lengths(lines, path.name)
    if word_vectors := _parse_word_vectors(lines, options):
        delimiter = " "
        records, layout, columns = word_vectors
    else:
        is_eurostat = _EUROSTAT_HEADER.match(text) is not None and options.header is None
        delimiter = "\t" if is_eurostat else get_delimiter(lines, options)
        regular_records = _parse_with_arrow(text, lines, delimiter, path.name)
        records = regular_records or _parse_with_python(text, lines, delimiter, path.name)
        if is_eurostat:
            options = replace(options, header=1)
            for index in range(1, len(records.grid)):
                records.grid[index] = pc.replace_substring_regex(records.grid[index], _EUROSTAT_VALUE, r"\1")
        layout = find_layout(records.grid, path.name, options)
        layout = _align_header(layout, records, delimiter, path.name)
        columns = list(map(layout.select_data, records.grid))

    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        labeled_text = _append_columns(records, layout, delimiter, added_columns, replaces_last)
        write_text(output_path, byte_order_mark + labeled_text, options.encoding)

    suffix = get_format_suffix(path)
    if suffix not in _TEXT_SUFFIXES:
        suffix = {"\t": ".tsv", " ": ".txt"}.get(delimiter, ".csv")
    separators = _AMBIGUOUS_SEPARATORS.get(delimiter, ",")
    file = SourceFile(path, layout.data_rows + 1, suffix, write_labels, ambiguous_separators=separators)
    return RawTable(build_columns(layout.names, columns), (file,), layout.notes)


def _parse_word_vectors(
    lines: pa.Array, options: ReadOptions
) -> tuple[_Records, Layout, list[pa.ChunkedArray]] | None:
    """Parse the text of word2vec, fastText and GloVe into tokens and vectors. Return None for other text."""
    if options.header is not None or any(key.isdecimal() for key in options.requested_columns):
        return None
    count_line = re.fullmatch(r"\d+ (\d+)\s*", lines[0].as_py())
    first_row = int(count_line is not None)
    sample = [line for line in lines[first_row:_SAMPLE_SIZE].to_pylist() if line.strip()]
    dimension = statistics.mode([line.rstrip().count(" ") for line in sample] or [0])
    is_declared = count_line is not None and int(count_line[1]) == dimension > 1
    # Without a count line, a few tokens may be numbers or have spaces, but most rows must look like vectors.
    vector_line_count = sum(bool(_WORD_VECTOR.fullmatch(line)) for line in sample)
    if not is_declared and 2 * vector_line_count <= len(sample):
        return None
    if not re.search(r"\d\.\d| -\d", sample[0]) and not is_declared:  # a header
        return None
    trimmed = pc.ascii_rtrim_whitespace(lines)
    rows = np.flatnonzero(np.asarray(pc.binary_length(trimmed)))[first_row:]
    # A token may contain spaces, so the values are counted from the right.
    cells = pc.split_pattern(trimmed.take(rows), " ", max_splits=dimension, reverse=True)
    vectors = pc.list_slice(cells, 1)
    with suppress(pa.ArrowInvalid):  # `read_vectors` names the row of a value that is no number
        vectors = vectors.cast(pa.large_list(pa.float32()))
    columns = [pa.chunked_array([pc.list_element(cells, 0)]), pa.chunked_array([vectors])]
    records = _Records(lines, np.full(len(lines), dimension + 1), [])
    return records, Layout(None, rows, ["token", "vector"]), columns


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
    check_memory(_BYTES_PER_CELL * (len(lines) + cell_count), source_name)
    names = make_column_names(column_count)
    block_size = int(np.clip(_ROWS_PER_BLOCK * len(text) // len(lines), 2**20, 2**30))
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
    check_memory(_BYTES_PER_PYTHON_LINE * len(lines) + _BYTES_PER_CELL * cell_count, source_name)
    original_lines = lines.to_pylist()
    clean_lines = original_lines
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL
    if delimiter == " ":  # NumPy writes its header after a #
        clean_lines = [line.replace("\t", " ").removeprefix("# ").strip() + "\n" for line in original_lines]
        # If each line with an unpaired quote is a complete row, quotes are ordinary characters.
        unpaired_widths = {len(line.split()) for line in clean_lines if line.count('"') % 2}
        if unpaired_widths == {len(clean_lines[len(clean_lines) // 2].split())}:
            quoting = csv.QUOTE_NONE
    # The extra line yields an empty row, unless a quote is still open.
    reader = csv.reader([*clean_lines, "\n"], delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    rows = []
    row_texts = []
    cell_counts = []
    start = 0
    with ExitStack() as stack:
        stack.callback(csv.field_size_limit, csv.field_size_limit(2**31 - 1))  # restore the process's limit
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
        f"header, or set {format_option('delimiter')} or {format_option('header')}."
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
        return count_matches(cells, pattern) == len(cells)

    continuation = r"^\d+$|^\d{3}\.\d+$" if delimiter == "," else r"^\d{3}([.,]\d+)?$"
    integer = r"^[-+$€£(]{0,2}(\d+|[1-9]\d{0,2}(\.\d{3})+)$"
    # Two such columns could be one number, split at an unquoted separator.
    pairs = pairwise(columns)
    return not any(matches_all(left, integer) and matches_all(right, continuation) for left, right in pairs)


def escape_cells(cells: pa.Array, delimiter: str) -> pa.Array:
    """Quote `cells` where necessary, and keep a spreadsheet from evaluating them. Few are distinct."""
    encoded = cells.dictionary_encode()
    texts = map(escape_formula, encoded.dictionary.to_pylist())
    quoted = ['"' + text.replace('"', '""') + '"' if set(text) & {'"', delimiter} else text for text in texts]
    return pa.array(quoted, pa.string()).take(encoded.indices)


def _append_columns(
    records: _Records, layout: Layout, delimiter: str, added_columns: AddedColumns, replaces_last: bool
) -> str:
    """The file's text, with cells appended to the header and to each data row."""
    data_counts = records.cell_counts[layout.data_rows]
    column_count = int(data_counts.max())
    header_suffix = ""
    if layout.header_row is not None:
        header_count = int(records.cell_counts[layout.header_row])
        column_count = max(column_count, header_count)
        has_row_names = not layout.names[0] and bool(records.grid[0][layout.header_row].as_py().strip())
        padding = delimiter * (column_count - header_count - has_row_names)
        header_suffix = delimiter.join([padding, *added_columns])

    sample_rows = layout.data_rows[:_SAMPLE_SIZE]
    uses_decimal_comma = delimiter != "," and any(
        parse_numbers(cells.take(sample_rows)).decimal_marks == {","} for cells in records.grid[:_SAMPLE_SIZE]
    )
    new_cells = [pc.binary_repeat(delimiter, pa.array(column_count - data_counts))]
    for values in added_columns.values():
        text = pc.fill_null(pc.cast(values, pa.string()), "NA" if delimiter == " " else "")
        if values.type == pa.string():
            text = escape_cells(text, delimiter)
        elif uses_decimal_comma:
            text = pc.replace_substring(text, ".", ",")
        new_cells.append(text)

    # Suffix 0 is for the rows that are not data, 1 is for the header, and the rest are for the data rows.
    data_suffixes = pc.binary_join_element_wise(*new_cells, delimiter)
    suffixes = pa.chunked_array([["", header_suffix], data_suffixes], pa.string())
    suffix_indices = (np.arange(len(records.text)) == layout.header_row).astype(np.int64)
    suffix_indices[layout.data_rows] = 2 + np.arange(len(layout.data_rows))
    contents = pc.utf8_rtrim(records.text, "\r\n")
    line_ending = records.text[0].as_py().removeprefix(contents[0].as_py()) or "\n"
    if replaces_last:
        separator = f"\\x{{{ord(delimiter):x}}}"
        shortened = pc.replace_substring_regex(contents, f'{separator}("([^"]|"")*"|[^"{separator}]*)$', "")
        contents = pc.if_else(suffix_indices > 0, shortened, contents)
    lines = pc.binary_join_element_wise(
        contents,
        suffixes.cast(contents.type).take(suffix_indices),
        pa.scalar(line_ending, contents.type),
        pa.scalar("", contents.type),
    ).combine_chunks()
    return str(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()], "utf-8")
