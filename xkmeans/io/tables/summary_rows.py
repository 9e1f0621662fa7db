"""Totals, subtotals and averages among the data rows.

A title alone proves nothing: a firm may be called Total, and a rating may be "average".
The numbers of the row must equal the sums or the means of the rows above it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import parse_numbers

_MEAN_WORDS = "average|avg|mean|mittelwert|moyenne|平均|平均值"
_SUM_WORDS = (
    "(?:grand |sub-? ?|sous-)?totals?e?|(?:zwischen|gesamt)?summe|sum|gesamt|итого|合计|总计|小计|合計|小計"
)
_KEYWORD = rf"{_SUM_WORDS}|{_MEAN_WORDS}"
# "Total", "East Total" and "Total for East". RE2 syntax.
_TITLE = rf"(?i)^\s*(?:.{{1,40}}[ :])?(?:{_KEYWORD})[^\pL\d]*$|^\s*(?:{_KEYWORD})[ :].{{1,40}}$"
_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "count": len,
    "median": np.median,
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    r"std|sd|st(andar)?d?\.? ?dev(iation)?": lambda values: values.std(ddof=1),
}

_MAX_CHECKED_COLUMNS = 32
_RELATIVE_TOLERANCE = 0.01  # the cells may have been rounded for display
_MIN_MATCHING_SHARE = 0.8  # of the rows with one title; below it, the title is an ordinary category


def find_summary_rows(
    title_columns: Sequence[pa.ChunkedArray],
    numeric_columns: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    missing: Sequence[str],
) -> np.ndarray:
    """For each of the grid's `rows`, whether it is a titled summary of rows above it."""
    is_summary = np.zeros(len(rows), bool)
    groups = _group_by_title(title_columns, rows) if numeric_columns else []
    if not groups:
        return is_summary
    values = _read_values(numeric_columns, rows, missing)
    # Rows that turn out to be data change the sums, so the check repeats without their title.
    while groups:
        is_summary[np.concatenate([indices for _, indices in groups])] = True
        is_data = ~np.isnan(values) & ~is_summary[:, None]
        sums = np.cumsum(np.where(is_data, values, 0), axis=0)
        counts = np.cumsum(is_data, axis=0)
        failures = [
            position
            for position, (is_mean, indices) in enumerate(groups)
            if _match_rows(values, sums, counts, is_summary, indices, is_mean).mean() < _MIN_MATCHING_SHARE
        ]
        if not failures:
            break
        del groups[max(failures, key=lambda position: (len(groups[position][1]), -groups[position][1][0]))]
        is_summary[:] = False
    return is_summary


def is_statistic_title(text: str) -> bool:
    return re.fullmatch(rf"({_KEYWORD}|{'|'.join(_STATISTICS)})\W*", text, re.I) is not None


def find_statistic_rows(
    tail_text: np.ndarray,
    numeric_columns: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    missing: Sequence[str],
) -> np.ndarray:
    """For each of `rows`, whether it is a median, maximum or the like in a footer of several statistics.

    `tail_text` has the cells of the last rows. A single such row is data, because Max is also a name.
    """
    is_statistic = np.zeros(len(rows), bool)
    row_titles = (next(filter(is_statistic_title, cells), "") for cells in tail_text[:1:-1])
    titles = list(takewhile(bool, row_titles))[::-1]
    if len(titles) < 2 or not numeric_columns:
        return is_statistic
    values = _read_values(numeric_columns, rows, missing)
    footer_start = len(rows) - len(titles)
    columns = [column[~np.isnan(column)] for column in values[:footer_start].T]
    for index, title in enumerate(titles, footer_start):
        for pattern, compute_statistic in _STATISTICS.items():
            if re.fullmatch(rf"({pattern})\W*", title, re.I):
                expected = np.array(
                    [compute_statistic(column) if len(column) > 1 else 0 for column in columns]
                )
                match_count = np.isclose(values[index], expected, rtol=_RELATIVE_TOLERANCE).sum()
                is_statistic[index] = 2 * match_count > np.count_nonzero(~np.isnan(values[index]))
    return is_statistic


def is_untitled_total(
    numeric_columns: Sequence[pa.ChunkedArray], rows_above: np.ndarray, row: int, missing: Sequence[str]
) -> bool:
    """Whether `row` has at least two numbers, and each is the sum of its column."""
    if len(numeric_columns) < 2:
        return False
    values = _read_values(numeric_columns, np.append(rows_above, row), missing)
    is_present = ~np.isnan(values[-1])
    matches = _is_close(values[-1], np.nansum(values[:-1], axis=0))
    return bool(is_present.sum() > 1 and matches[is_present].all())


def _group_by_title(columns: Sequence[pa.ChunkedArray], rows: np.ndarray) -> list[tuple[bool, np.ndarray]]:
    """For each column and keyword: whether it denotes a mean, and the indices in `rows` that have it."""
    groups = []
    for cells in columns:
        indices = np.flatnonzero(np.asarray(pc.match_substring_regex(cells, _TITLE))[rows])
        if not len(indices):
            continue
        keyword_indices = defaultdict(list)
        for index, title in zip(indices, cells.take(rows[indices]).to_pylist(), strict=True):
            keyword = "".join(re.findall(rf"\b(?:{_KEYWORD})\b", title.lower())[-1:])
            # A plain "Total" is a grand total beside "East Total", and a firm beside "Total Energies".
            keyword_indices[keyword, title.lower().strip(" :.") == keyword].append(index)
        for (keyword, _), members in keyword_indices.items():
            groups.append((re.fullmatch(_MEAN_WORDS, keyword) is not None, np.array(members)))
    return groups


def _read_values(columns: Sequence[pa.ChunkedArray], rows: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    parsed_columns = (parse_numbers(cells.take(rows), missing) for cells in columns[:_MAX_CHECKED_COLUMNS])
    return np.column_stack(
        [parsed.get_values("," if "," in parsed.decimal_marks else ".") for parsed in parsed_columns]
    )


def _match_rows(
    values: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    is_summary: np.ndarray,
    indices: np.ndarray,
    is_mean: bool,
) -> np.ndarray:
    """Whether each row at `indices` summarizes a block of data rows. `sums` and `counts` are cumulative."""
    # A block starts at the top, after the previous row with this title, or after the previous summaries.
    data_counts = np.cumsum(~is_summary)
    summary_indices = np.append(-1, np.flatnonzero(is_summary))
    earlier_count = np.searchsorted(data_counts[summary_indices[1:]], data_counts[indices])
    block_boundaries = (
        np.full(len(indices), -1),
        np.append(-1, indices[:-1]),
        summary_indices[earlier_count],
    )

    actual = values[indices]
    match_counts = np.zeros(len(indices), int)
    for boundaries in block_boundaries:
        has_boundary = (boundaries >= 0)[:, None]
        expected = sums[indices] - has_boundary * sums[boundaries]
        block_counts = counts[indices] - has_boundary * counts[boundaries]
        if is_mean:
            expected = expected / np.maximum(block_counts, 1)
        matches = _is_close(actual, expected)
        if is_mean:
            matches = (matches | _is_close(actual, expected.round(1))) & (block_counts > 1)
        match_counts = np.maximum(match_counts, matches.sum(axis=1))

    # Below the last data row one matching column suffices, since ratios and years do not add up.
    is_in_footer = counts[indices].sum(axis=1) == counts[-1].sum()
    required_counts = np.where(is_in_footer, 1, np.count_nonzero(np.abs(actual) > 0, axis=1) / 2)
    return match_counts >= np.maximum(required_counts, 1)


def _is_close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (expected != 0) & np.isclose(actual, expected, rtol=_RELATIVE_TOLERANCE, atol=0)
