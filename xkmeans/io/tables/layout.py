"""Locating the table in a grid of cells: its header, and its data rows among titles, totals and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.keywords import format_option
from ...utils.text import format_list
from ..columns import normalize_name
from .numbers import parse_numbers
from .raw_table import ReadOptions
from .summary_rows import OTHER_STATISTIC, STATISTIC_TITLE, find_summary_rows, is_untitled_total

_HEAD_ROW_COUNT = 100  # rows that are searched for the header
_TAIL_ROW_COUNT = 10  # rows that are searched for a footer
_YEAR_RANGE = (1800, 2200)
_MIN_SEQUENCE_LENGTH = 8  # a shorter row of integers can be an arithmetic sequence by chance
_MIN_ROWS_WITHOUT_0_OR_1 = 20  # fewer rows can lack both values by chance


@dataclass(frozen=True)
class Layout:
    """The position of a table in its grid. Row indices count from 0."""

    header_row: int | None
    data_rows: np.ndarray
    names: list[str]
    notes: tuple[str, ...] = ()

    def select_data(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        start = int(self.data_rows[0])
        row_count = len(self.data_rows)
        is_contiguous = self.data_rows[-1] - start + 1 == row_count
        return cells[start : start + row_count] if is_contiguous else cells.take(self.data_rows)


class _RowSample:
    """The rows of the grid at `indices`. Every other array has the shape (rows, columns)."""

    def __init__(self, grid: Sequence[pa.ChunkedArray], indices: np.ndarray, missing: Sequence[str]) -> None:
        self.indices = indices
        rows = slice(int(indices[0]), int(indices[-1]) + 1)
        offsets = pa.array(indices - rows.start)
        cells = pa.concat_arrays([column[rows].take(offsets).combine_chunks() for column in grid])
        parsed = parse_numbers(cells, missing)
        shape = (len(grid), len(indices))
        self.text = pc.utf8_trim_whitespace(cells).to_numpy(zero_copy_only=False).reshape(shape).T
        self.is_filled = self.text != ""
        self.is_number = parsed.is_number.reshape(shape).T
        self.is_text = parsed.is_non_numeric.reshape(shape).T
        self.values = parsed.get_values(".").reshape(shape).T

    def find_full_rows(self) -> np.ndarray:
        """Return the mask of the rows that span the table, which titles do not."""
        counts = self.is_filled.sum(axis=1)
        return 2 * counts > np.median(counts[len(counts) // 2 :])


def find_filled_rows(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Return the mask of the rows that have a non-blank cell in any of `columns`."""
    is_filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        is_filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
        if is_filled.all():
            break
    return is_filled


def find_layout(
    grid: Sequence[pa.ChunkedArray], source_name: str, options: ReadOptions, first_row_number: int = 1
) -> Layout:
    """Separate the header and the data from the rows around them.

    `first_row_number` is the number of the grid's first row in the user's editor.
    """
    filled_rows = np.flatnonzero(find_filled_rows(grid)) if grid else np.zeros(0, int)
    if not len(filled_rows):
        raise ValueError(f"{source_name} is empty.")
    first_row = options.header - first_row_number if options.header else 0
    if options.header and first_row not in filled_rows:
        option = format_option("header", options.header)
        raise ValueError(f"{option}: that row of {source_name} is blank or beyond its end.")

    candidate_rows = filled_rows[filled_rows >= first_row]
    head = _RowSample(grid, candidate_rows[:_HEAD_ROW_COUNT], options.missing)
    lower_half = slice(len(head.indices) // 2, None)  # below any title and header
    number_counts = head.is_number[lower_half].sum(axis=0)
    is_numeric = (number_counts > 0) & (number_counts >= head.is_text[lower_half].sum(axis=0))
    header = 0 if options.header else None
    if options.header is None:
        header = _find_header(head, is_numeric, options.requested_columns)

    names = [""] * len(grid)
    first_data = 0
    notes = []
    if header is not None:
        names = _read_names(head, header)
        first_data = header + 1
        while _is_header_continuation(head, first_data, is_numeric):
            first_data += 1
    elif options.header is None:
        first_data = int(np.argmax(head.find_full_rows() | head.is_number[:, is_numeric].any(axis=1)))
    data_rows = candidate_rows[first_data:]
    if header is not None and head.is_text[header].sum() > 1:  # a single name could also be a value
        data_rows = _remove_repeated_headers(grid, data_rows, head.text[header])
    if not len(data_rows):
        raise ValueError(f"{source_name} has a header but no rows.")
    has_text = np.asarray(head.is_text[first_data:].any(axis=0))
    data_rows = _remove_non_data_rows(grid, data_rows, is_numeric, has_text, options.missing)

    header_row = None if header is None else int(head.indices[header])
    if header_row is None:
        notes.append("No header row, so the columns are numbered from 1.")
    elif options.header is None and not head.is_text[header].any():
        option = format_option("header", 0)
        notes.append(f"Row {header_row + first_row_number} is taken for the header; {option} makes it data.")
    is_skipped = ~np.isin(filled_rows, data_rows, kind="table") & (filled_rows != header_row)
    if skipped_numbers := (filled_rows[is_skipped] + first_row_number).tolist():
        subject = "Rows {} are" if len(skipped_numbers) > 1 else "Row {} is"
        kinds = "a title, a header, units, a total or a note"
        notes.append(f"{subject.format(format_list(skipped_numbers))} not data ({kinds}).")
    return Layout(header_row, data_rows, names, tuple(notes))


def _find_header(head: _RowSample, is_numeric: np.ndarray, requested_columns: Sequence[str]) -> int | None:
    """Return the index in `head` of the header row, or None if there is no header."""
    if is_numeric.any():
        number_counts = head.is_number[:, is_numeric].sum(axis=1)
        text_counts = head.is_text[:, is_numeric].sum(axis=1)
        typical_count = np.median(number_counts[len(number_counts) // 2 :])
        first_data = int(np.argmax((2 * number_counts > typical_count) & (number_counts > text_counts)))
        if _is_numeric_header(head, first_data, is_numeric):
            return first_data
        used_columns = np.flatnonzero(head.is_filled.any(axis=0))
        is_wider_than_title = head.is_filled[:, used_columns[1:]].any(axis=1) | (len(used_columns) == 1)
        has_names = (2 * text_counts >= is_numeric.sum()) & is_wider_than_title
        candidates = np.flatnonzero(has_names[:first_data])
        if len(candidates):
            return _choose_header(head, candidates, is_numeric)
    names = {normalize_name(name).casefold() for name in requested_columns if not name.isdecimal()}
    full_rows = np.flatnonzero(head.find_full_rows())
    for row in full_rows if names else ():
        if names <= {normalize_name(cell).casefold() for cell in head.text[row]}:
            return int(row)
    return None if is_numeric.any() or (requested_columns and not names) else int(full_rows[0])


def _choose_header(head: _RowSample, candidates: np.ndarray, is_numeric: np.ndarray) -> int:
    """Choose among the rows of text above the data: export details, group names, names and units."""
    blank_rows_above = head.indices[candidates] - candidates
    block = candidates[blank_rows_above == blank_rows_above[-1]]  # a blank row ends the export details

    def rank_row(row: int) -> tuple[int, int, bool, int]:
        is_filled = head.is_filled[row]
        is_distinct = len(set(head.text[row, is_filled])) == is_filled.sum()
        # Units and descriptions follow distinct names. Group names precede repeated ones.
        return is_filled[is_numeric].sum(), is_filled.sum(), is_distinct, -row if is_distinct else row

    return int(max(block, key=rank_row))


def _read_names(head: _RowSample, row: int) -> list[str]:
    """Return the header's names. A repeated or blank name is completed from a row of group names above it."""
    names = list(head.text[row])
    if not row or head.indices[row - 1] + 1 < head.indices[row] or head.is_filled[row - 1].sum() < 2:
        return names
    cells_above: list[str] = head.text[row - 1].tolist()
    # A merged cell has its text in the first of its columns.
    groups: Iterator[str] = accumulate(cells_above, lambda group, cell: cell or group)
    name_counts = Counter(names)
    completed_names = [
        f"{group} {name}" if name and name_counts[name] > 1 else name or cell_above
        for name, group, cell_above in zip(names, groups, cells_above, strict=True)
    ]
    filled_names = list(filter(None, completed_names))
    return completed_names if len(set(filled_names)) == len(filled_names) else names


def _is_numeric_header(head: _RowSample, row: int, is_numeric: np.ndarray) -> bool:
    """Whether a row of integers names its columns: years, positions, or another arithmetic sequence."""
    columns = is_numeric & head.is_number[row]
    values = head.values[row, columns]
    below = head.values[row + 1 :, columns]
    steps = np.diff(values)
    if not below.size or not all(map(str.isdecimal, head.text[row, columns])):
        return False
    is_ordered = len(steps) > 0 and ((steps > 0).all() or (steps == -1).all())
    if is_ordered and (values == values.clip(*_YEAR_RANGE)).all():
        could_be_year = (np.abs(below - values.mean()) < np.ptp(_YEAR_RANGE)) & (below % 1 == 0)
        return bool(could_be_year.mean() < 1 / 4)

    is_positional = (steps == 1).all() and values[0] in (0, 1)
    has_index = not head.is_filled[row, 0] and (head.values[row + 1 :, 0] == np.arange(len(below))).all()
    if is_positional and (has_index or (len(steps) and head.is_text[row, is_numeric].any())):
        return True
    if not len(steps) or steps[0] <= 0 or (steps != steps[0]).any():
        return False
    cells_below = head.text[row + 1 :, columns].flat
    has_fractions = np.mean([not cell.lstrip("-").isdecimal() for cell in cells_below]) > 1 / 2
    if is_positional and values[0] == 0 and not head.is_text[row].any():  # pandas writes this above an array
        # 0,1 is also a likely point, unless neither value occurs in many other rows.
        lacks_0_and_1 = len(below) >= _MIN_ROWS_WITHOUT_0_OR_1 and not np.isin(below, (0, 1)).any()
        return bool(len(values) > 2 or lacks_0_and_1 or has_fractions)
    return len(values) >= (_MIN_SEQUENCE_LENGTH // 2 if has_fractions else _MIN_SEQUENCE_LENGTH)


def _is_header_continuation(head: _RowSample, row: int, is_numeric: np.ndarray) -> bool:
    """Whether a row below the header has units or descriptions in place of numbers."""
    if row + 1 >= len(head.indices) or head.is_number[row].any():
        return False
    is_text_column = ~is_numeric & head.is_filled[row + 1 :].any(axis=0)
    text_columns_are_blank = is_text_column.any() and not head.is_filled[row, is_text_column].any()
    unit_count = head.is_text[row, is_numeric].sum()
    return bool(unit_count >= 2 or (unit_count and text_columns_are_blank))


def _remove_repeated_headers(
    grid: Sequence[pa.ChunkedArray], rows: np.ndarray, names: np.ndarray
) -> np.ndarray:
    """Return `rows` without the copies of the header that concatenated or paged exports have."""
    repeats = rows
    for cells, name in zip(grid, names, strict=True):
        # Each concatenated file may start with a byte-order mark.
        text = pc.utf8_trim(cells.take(repeats), " \t\ufeff")
        repeats = repeats[np.asarray(pc.equal(text, name))]
        if not len(repeats):
            return rows
    return np.setdiff1d(rows, repeats)


def _remove_non_data_rows(
    grid: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    is_numeric: np.ndarray,
    has_text: np.ndarray,
    missing: Sequence[str],
) -> np.ndarray:
    """Return `rows` without the totals among them, and without the footer."""
    tail = _RowSample(grid, rows[-_TAIL_ROW_COUNT:], missing)
    numeric_columns = list(compress(grid, is_numeric))
    title_columns = list(compress(grid, has_text | tail.is_text.any(axis=0)))
    tail_start = len(rows) - len(tail.indices)
    footer_start = len(rows) - _count_statistic_rows(tail) * bool(numeric_columns)
    is_summary = np.ones(len(rows), bool)
    body_rows = rows[:footer_start]
    is_summary[:footer_start] = find_summary_rows(title_columns, numeric_columns, body_rows, missing)

    # Move the start of the footer upwards, until a data row is reached.
    for row in range(footer_start - tail_start - 1, 0, -1):
        index = tail_start + row
        if len(grid) > 1 and tail.is_filled[row].sum() == 1 and tail.is_text[row].any():
            # A single text cell is a note, unless it could be the name of a row whose values are missing.
            is_detached = tail.indices[row] - tail.indices[row - 1] > 1 or is_summary[index - 1]
            is_comment = re.match("#|```", "".join(tail.text[row]))
            if is_detached or is_comment or tail.is_text[row, is_numeric].any():
                footer_start = index
        elif is_summary[index]:
            footer_start = index
        elif not any(map(STATISTIC_TITLE.fullmatch, tail.text[row])):  # such a row is data above a summary
            lacks_title = not tail.is_text[row].any() and (tail.is_filled[0] & ~tail.is_filled[row]).any()
            block = rows[: index + 1][~is_summary[: index + 1]]
            if not (lacks_title and is_untitled_total(numeric_columns, block, missing)):
                break
            footer_start = index
    return rows[:footer_start][~is_summary[:footer_start]]


def _count_statistic_rows(tail: _RowSample) -> int:
    """Count the last rows that are titled with a statistic, such as Median, if there are several."""
    row_titles = (next(filter(STATISTIC_TITLE.fullmatch, cells), "").lower() for cells in tail.text[:1:-1])
    titles = list(takewhile(bool, row_titles))
    if titles[-1:] == ["max"] and "min" not in titles:  # Max is also a name
        titles.pop()
    # Totals and averages alone are checked against the data instead.
    return len(titles) if len(set(titles)) > 1 and any(map(OTHER_STATISTIC.match, titles)) else 0
