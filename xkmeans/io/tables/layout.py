"""Locating the table in a grid of cells: its header, and its data rows among titles, totals and notes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...utils.text import format_list
from ..columns import make_column_names, normalize_name
from .numbers import parse_numbers
from .raw_table import Column, ReadOptions, build_columns
from .summary_rows import find_statistic_rows, find_summary_rows, is_statistic_title, is_untitled_total

_HEAD_ROW_COUNT = 100  # rows searched for the header
_TAIL_ROW_COUNT = 10  # rows searched for notes
_MAX_TITLE_ROWS = 10  # rows above a header that is found by its names
# A row of years is a header if few values below it could be years, even in a wider range.
_HEADER_YEARS = (1800, 2200)
_DATA_YEARS = (1500, 2500)
_MAX_DATA_YEAR_SHARE = 0.25
# A data row is often a short arithmetic sequence by chance. A short one needs fractions below it.
_MIN_SEQUENCE_COLUMNS = 4
_MIN_CERTAIN_SEQUENCE_COLUMNS = 8
_MIN_ROWS_WITHOUT_0_OR_1 = 20  # fewer may lack both values by chance


@dataclass(frozen=True)
class Layout:
    """Row indices in the grid, from 0."""

    header_row: int | None
    data_rows: np.ndarray
    names: list[str]
    notes: tuple[str, ...]

    def select_data(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        start = int(self.data_rows[0])
        row_count = len(self.data_rows)
        is_contiguous = self.data_rows[-1] - start + 1 == row_count
        return cells[start : start + row_count] if is_contiguous else cells.take(self.data_rows)

    def extract_columns(self, grid: Sequence[pa.ChunkedArray]) -> dict[str, Column]:
        return build_columns(self.names, map(self.select_data, grid))


class _RowSample:
    """Some rows of the grid. Each array but `indices` has the shape (rows, columns)."""

    def __init__(self, grid: Sequence[pa.ChunkedArray], indices: np.ndarray, missing: Sequence[str]) -> None:
        self.indices = indices
        start = int(indices[0])
        offsets = pa.array(indices - start)
        stop = int(indices[-1]) + 1
        cells = pa.concat_arrays([column[start:stop].take(offsets).combine_chunks() for column in grid])
        parsed = parse_numbers(cells, missing)

        def reshape_to_rows(flat: np.ndarray) -> np.ndarray:
            return flat.reshape(len(grid), len(indices)).T

        self.text = reshape_to_rows(pc.utf8_trim_whitespace(cells).to_numpy(zero_copy_only=False))
        self.is_filled = self.text != ""
        self.is_number = reshape_to_rows(parsed.is_number)
        self.is_text = reshape_to_rows(parsed.is_non_numeric)
        self.values = reshape_to_rows(parsed.get_values("."))

    def find_full_rows(self) -> np.ndarray:
        """The mask of the rows that span the table, which titles do not."""
        counts = self.is_filled.sum(axis=1)
        return 2 * counts > np.median(counts[len(counts) // 2 :])


def find_filled_rows(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """The mask of the rows that have a non-blank cell in any of the columns."""
    is_filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        is_filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
        if is_filled.all():
            break
    return is_filled


def find_layout(
    grid: Sequence[pa.ChunkedArray],
    source_name: str,
    options: ReadOptions,
    requested_columns: Sequence[str],
    first_row_number: int = 1,
) -> Layout:
    """Separate the header and the data from the rows around them.

    `first_row_number` is the number of the grid's first row in the user's editor.
    """
    filled_rows = np.flatnonzero(find_filled_rows(grid)) if grid else np.zeros(0, int)
    first_row = options.header - first_row_number if options.header else 0
    if options.header and first_row not in filled_rows:
        raise ValueError(f"--header {options.header}: that row of {source_name} is blank or beyond its end.")
    if not len(filled_rows):
        raise ValueError(f"{source_name} is empty.")

    candidate_rows = filled_rows[filled_rows >= first_row]
    head = _RowSample(grid, candidate_rows[:_HEAD_ROW_COUNT], options.missing)
    lower_half = slice(len(head.indices) // 2, None)  # below any title and header
    number_counts = head.is_number[lower_half].sum(axis=0)
    is_numeric = (number_counts > 0) & (number_counts >= head.is_text[lower_half].sum(axis=0))
    if options.header is None:
        header = _find_header(head, is_numeric, requested_columns)
    else:
        header = 0 if options.header else None
    if header is not None:
        first_data = header + 1 + _is_units_row(head, header + 1, is_numeric)
    elif options.header == 0:
        first_data = 0
    else:
        first_data = int(np.argmax(head.find_full_rows() | head.is_number[:, is_numeric].any(axis=1)))

    data_rows = candidate_rows[first_data:]
    if header is not None and head.is_text[header].sum() > 1:  # a lone name may also be a value
        data_rows = _remove_repeated_headers(grid, data_rows, head.text[header])
    if not len(data_rows):
        raise ValueError(f"{source_name} has a header but no rows.")
    has_text = np.asarray(head.is_text[first_data:].any(axis=0))
    data_rows = _remove_non_data_rows(grid, data_rows, is_numeric, has_text, options.missing)
    is_skipped = np.zeros(len(grid[0]), bool)
    is_skipped[filled_rows] = True
    is_skipped[data_rows] = False
    notes = []
    if header is None:
        header_row = None
        names = [""] * len(grid)
        notes.append("No header row, so the columns are numbered from 1.")
    else:
        header_row = int(head.indices[header])
        names = list(head.text[header])
        is_skipped[header_row] = False
        if options.header is None and not head.is_text[header].any():
            notes.append(
                f"Row {header_row + first_row_number} is taken for the header; --header 0 makes it data."
            )
    if skipped_numbers := (np.flatnonzero(is_skipped) + first_row_number).tolist():
        subject = "Rows {} are" if len(skipped_numbers) > 1 else "Row {} is"
        kinds = "a title, a header, units, a total or a note"
        notes.append(f"{subject.format(format_list(skipped_numbers))} not data ({kinds}).")
    return Layout(header_row, data_rows, names, tuple(notes))


def _find_header(head: _RowSample, is_numeric: np.ndarray, requested_columns: Sequence[str]) -> int | None:
    """The index in `head` of the header row."""
    names = {normalize_name(name).casefold() for name in requested_columns if not name.isdecimal()}
    if not is_numeric.any() and requested_columns and not names:
        return None
    if is_numeric.any():
        first_data = int(np.argmax(2 * head.is_number[:, is_numeric].sum(axis=1) > is_numeric.sum()))
        if _is_numeric_header(head, first_data, is_numeric):
            return first_data
        used_columns = np.flatnonzero(head.is_filled.any(axis=0))
        is_wider_than_title = head.is_filled[:, used_columns[1:]].any(axis=1) | (len(used_columns) == 1)
        names_numeric_columns = 2 * head.is_text[:, is_numeric].sum(axis=1) >= is_numeric.sum()
        candidates = np.flatnonzero((names_numeric_columns & is_wider_than_title)[:first_data])
        if len(candidates):
            # A blank row separates export details from the header. Group names fill fewer cells than it.
            blank_rows_above = head.indices[candidates] - candidates
            last_block = candidates[blank_rows_above == blank_rows_above[-1]]
            return int(max(last_block, key=lambda row: len(set(head.text[row]) - {""})))
    full_rows = np.flatnonzero(head.find_full_rows())
    for row in full_rows[:_MAX_TITLE_ROWS]:
        if names and names <= {normalize_name(cell).casefold() for cell in head.text[row]}:
            return int(row)
    return None if is_numeric.any() else int(full_rows[0])


def _is_numeric_header(head: _RowSample, row: int, is_numeric: np.ndarray) -> bool:
    """Whether a row of numbers names its columns: years, or an arithmetic sequence above other numbers."""
    columns = is_numeric & head.is_number[row]
    if _is_pandas_header(head, row, columns):
        return True
    values = head.values[row, columns]
    values_below = head.values[row + 1 :, columns]
    steps = np.diff(values)
    if not len(steps) or not len(values_below) or (values % 1).any() or (steps <= 0).any():
        return False
    if _is_in_range(values, _HEADER_YEARS).all():
        could_be_year = _is_in_range(values_below, _DATA_YEARS) & (values_below % 1 == 0)
        return bool(could_be_year.mean() < _MAX_DATA_YEAR_SHARE)
    if (steps == 1).all() and head.is_text[row, is_numeric].any() and values[0] in (0, 1):
        return True
    counts_from_zero = values[0] == 0 and steps[0] == 1
    is_sequence = (steps == steps[0]).all() and (len(values) >= _MIN_SEQUENCE_COLUMNS or counts_from_zero)
    if not is_sequence or "." in "".join(head.text[row, columns]):
        return False
    fraction_share = np.mean(
        [not cell.lstrip("-").isdecimal() for cell in head.text[row + 1 :, columns].flat]
    )
    return bool(len(values) >= _MIN_CERTAIN_SEQUENCE_COLUMNS or fraction_share > 0.5)


def _is_in_range(values: np.ndarray, bounds: tuple[int, int]) -> np.ndarray:
    low, high = bounds
    return (values >= low) & (values <= high)


def _is_pandas_header(head: _RowSample, row: int, columns: np.ndarray) -> bool:
    """Whether a row is the header 0, 1, 2 of a frame that was made from an array."""
    names = head.text[row, head.is_filled[row]].tolist()
    values_below = head.values[row + 1 :]
    if not len(values_below) or names != make_column_names(len(names), 0):
        return False
    has_index = not head.is_filled[row, 0] and (values_below[:, 0] == np.arange(len(values_below))).all()
    # 0,1 is also a likely point, unless neither value occurs in many other rows.
    is_unlike_data = (
        len(values_below) >= _MIN_ROWS_WITHOUT_0_OR_1 and not np.isin(values_below[:, columns], (0, 1)).any()
    )
    return bool(has_index or len(names) > 2 or (len(names) == 2 and is_unlike_data))


def _is_units_row(head: _RowSample, row: int, is_numeric: np.ndarray) -> bool:
    if row + 1 >= len(head.indices) or head.is_number[row].any():
        return False
    is_text_column = ~is_numeric & head.is_filled[row + 1 :].any(axis=0)
    text_columns_are_blank = is_text_column.any() and not head.is_filled[row, is_text_column].any()
    unit_count = head.is_text[row, is_numeric].sum()
    return bool(unit_count >= 2 or (unit_count and text_columns_are_blank))


def _remove_repeated_headers(
    grid: Sequence[pa.ChunkedArray], rows: np.ndarray, names: np.ndarray
) -> np.ndarray:
    """`rows` without the copies of the header that concatenated or paged exports have."""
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
    """`rows` without the totals among them, and without the footer."""
    tail = _RowSample(grid, rows[-_TAIL_ROW_COUNT:], missing)
    numeric_columns = list(compress(grid, is_numeric))
    may_have_titles = has_text | tail.is_text.any(axis=0)
    title_columns = list(compress(grid, may_have_titles))
    is_summary = find_statistic_rows(tail.text, numeric_columns, rows, missing)
    is_summary[~is_summary] = find_summary_rows(title_columns, numeric_columns, rows[~is_summary], missing)

    tail_start = len(rows) - len(tail.indices)
    footer_start = len(rows)
    for row in range(len(tail.indices) - 1, 0, -1):
        index = tail_start + row
        is_lone_text = len(grid) > 1 and tail.is_filled[row].sum() == 1 and tail.is_text[row].any()
        if is_lone_text:
            # It is a note, unless it could be the name of a row whose values are missing.
            follows_blank_row = tail.indices[row] - tail.indices[row - 1] > 1
            is_comment = re.match("#|```", "".join(tail.text[row]))
            if (
                follows_blank_row
                or is_comment
                or tail.is_text[row, is_numeric].any()
                or is_summary[index - 1]
            ):
                footer_start = index
        elif is_summary[index]:
            footer_start = index
        elif not any(map(is_statistic_title, tail.text[row])):  # such a row is dropped only below a summary
            lacks_title = not tail.is_text[row].any() and (tail.is_filled[0] & ~tail.is_filled[row]).any()
            rows_above = rows[:index][~is_summary[:index]]
            if not (lacks_title and is_untitled_total(numeric_columns, rows_above, rows[index], missing)):
                break
            footer_start = index
    return rows[:footer_start][~is_summary[:footer_start]]
