"""Totals, subtotals and averages among the data rows.

A title alone is no evidence: a firm can be called Total, and a rating can be "average".
The numbers of the row must equal the sums or the means of a block of data rows.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import parse_numbers

_MEAN_WORDS = "average|avg|mean|mittelwert|moyenne|平均|平均值"
_SUM_WORDS = (
    "(?:grand |sub-? ?|sous-)?totals?e?|(?:zwischen|gesamt)?summe|sum|gesamt|итого|合计|总计|小计|合計|小計"
)
_KEYWORD = rf"{_SUM_WORDS}|{_MEAN_WORDS}"
# Matches "Total", "East Total" and "Total for East". This is RE2 syntax, for Arrow.
_TITLE = rf"(?i)^\s*(?:.{{1,40}}[ :])?(?:{_KEYWORD})[^\pL\d]*$|^\s*(?:{_KEYWORD})[ :].{{1,40}}$"
OTHER_STATISTIC = re.compile(r"count|median|min(imum)?|max(imum)?|std|sd|st(andar)?d?\.? ?dev(iation)?")
STATISTIC_TITLE = re.compile(rf"({_KEYWORD}|{OTHER_STATISTIC.pattern})\W*", re.I)

_MAX_CHECKED_COLUMNS = 32
_RELATIVE_TOLERANCE = 0.01  # the cells may have been rounded for display
_MIN_MATCHING_SHARE = 0.8  # if fewer rows with one title match, the title is an ordinary category


def find_summary_rows(
    title_columns: Sequence[pa.ChunkedArray],
    numeric_columns: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    missing: Sequence[str],
) -> np.ndarray:
    """Return, for each of the grid's `rows`, whether it has a summary's title and a summary's numbers."""
    is_summary = np.zeros(len(rows), bool)
    groups = _group_by_title(title_columns, rows) if numeric_columns else []
    if not groups:
        return is_summary
    values = _read_values(numeric_columns, rows, missing)
    # A group that turns out to be data changes the sums, so the others are then checked again.
    while groups:
        is_summary[np.concatenate([indices for _, indices in groups])] = True
        failures = [group for group in groups if not _is_matching_group(values, is_summary, *group)]
        if not failures:
            break
        largest_failure = max(failures, key=lambda group: (len(group[1]), -group[1][0]))
        groups = [group for group in groups if group is not largest_failure]
        is_summary[:] = False
    return is_summary


def is_untitled_total(
    numeric_columns: Sequence[pa.ChunkedArray], rows: np.ndarray, missing: Sequence[str]
) -> bool:
    """Whether the last of `rows` has at least two numbers, and each is the sum of those above it."""
    if len(numeric_columns) < 2:
        return False
    values = _read_values(numeric_columns, rows, missing)
    is_present = ~np.isnan(values[-1])
    matches = _is_close(values[-1], np.nansum(values[:-1], axis=0))
    return bool(is_present.sum() > 1 and matches[is_present].all())


def _group_by_title(columns: Sequence[pa.ChunkedArray], rows: np.ndarray) -> list[tuple[bool, np.ndarray]]:
    """Return, for each column and keyword, whether it denotes a mean, and its indices in `rows`."""
    groups = []
    for cells in columns:
        indices = np.flatnonzero(np.asarray(pc.match_substring_regex(cells, _TITLE))[rows])
        keyword_indices = defaultdict(list)
        for index, title in zip(indices, cells.take(rows[indices]).to_pylist(), strict=True):
            keyword = "".join(re.findall(rf"\b(?:{_KEYWORD})\b", title.lower())[-1:])
            # A plain "Total" is a group of its own: a grand total beside "East Total", or a firm.
            keyword_indices[keyword, title.lower().strip(" :.") == keyword].append(index)
        for (keyword, _), members in keyword_indices.items():
            groups.append((re.fullmatch(_MEAN_WORDS, keyword) is not None, np.array(members)))
    return groups


def _read_values(columns: Sequence[pa.ChunkedArray], rows: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    parsed_columns = (parse_numbers(cells.take(rows), missing) for cells in columns[:_MAX_CHECKED_COLUMNS])
    return np.column_stack(
        [parsed.get_values("," if "," in parsed.decimal_marks else ".") for parsed in parsed_columns]
    )


def _is_matching_group(
    values: np.ndarray, is_summary: np.ndarray, is_mean: bool, indices: np.ndarray
) -> bool:
    """Whether the rows at `indices` summarize the data rows above them, or else those below them."""
    counts_above = _count_matching_columns(values, is_summary, is_mean, indices)
    reversed_indices = len(values) - 1 - indices[::-1]
    counts_below = _count_matching_columns(values[::-1], is_summary[::-1], is_mean, reversed_indices)[::-1]
    # Below the last data row, one matching column suffices, because ratios and years do not add up.
    is_in_footer = indices > np.flatnonzero(~is_summary).max(initial=-1)
    required_counts = np.where(is_in_footer, 1, np.count_nonzero(np.abs(values[indices]) > 0, axis=1) / 2)
    matches = np.maximum(counts_above, counts_below) >= np.maximum(required_counts, 1)
    return bool(matches.mean() >= _MIN_MATCHING_SHARE)


def _count_matching_columns(
    values: np.ndarray, is_summary: np.ndarray, is_mean: bool, indices: np.ndarray
) -> np.ndarray:
    """Count, for each row at `indices`, the columns that summarize a block of data rows above it."""
    is_data = ~np.isnan(values) & ~is_summary[:, None]
    sums = np.cumsum(np.where(is_data, values, 0), axis=0)
    counts = np.cumsum(is_data, axis=0)
    # A block starts at the top, after the previous row with this title, or after the previous summaries.
    data_counts = np.cumsum(~is_summary)
    summary_indices = np.append(-1, np.flatnonzero(is_summary))
    previous_summaries = summary_indices[np.searchsorted(data_counts[is_summary], data_counts[indices])]
    actual = values[indices]
    match_counts = np.zeros(len(indices), int)
    for boundaries in (np.full(len(indices), -1), np.append(-1, indices[:-1]), previous_summaries):
        has_boundary = (boundaries >= 0)[:, None]
        expected = sums[indices] - has_boundary * sums[boundaries]
        matches = _is_close(actual, expected)
        if is_mean:
            block_counts = counts[indices] - has_boundary * counts[boundaries]
            means = expected / np.maximum(block_counts, 1)
            matches = (_is_close(actual, means) | _is_close(actual, means.round(1))) & (block_counts > 1)
        match_counts = np.maximum(match_counts, matches.sum(axis=1))
    return match_counts


def _is_close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (expected != 0) & np.isclose(actual, expected, rtol=_RELATIVE_TOLERANCE, atol=0)
