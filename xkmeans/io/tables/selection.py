"""Reading a table's features: those that the caller names, or else the automatic choice."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ...utils.keywords import format_option
from ...utils.text import format_list
from .features import EMPTY, TEXT, YES_NO, choose_features, explain_reason, has_few_levels
from .raw_table import CATEGORIES, ColumnNames, RawTable
from .values import NumericColumn, check_no_sentinel, parse_columns, resolve_columns

_MIN_BLANK_SHARE = 0.1  # a column of 1 with fewer blanks is a constant with missing values
_MIN_TOTAL_ROWS = 4  # in fewer rows, a column can be the sum of the others by chance


def select_categorical(table: RawTable, keys: ColumnNames | None, excluded: Mapping[str, str]) -> list[str]:
    """Return the columns `keys`, or for "auto" the yes/no columns and those with few levels."""
    if keys == "auto" and "auto" not in table.columns:
        _, reasons = choose_features(table, excluded)
        names = [name for name in table.columns if reasons.get(name) in (YES_NO, CATEGORIES, TEXT)]
        return [name for name in names if reasons[name] == YES_NO or has_few_levels(table, name)]
    names = table.find_columns(keys)
    if conflicts := [name for name in names if name in excluded]:
        raise ValueError(f"Column {conflicts[0]!r} is {excluded[conflicts[0]]}, so it cannot be a feature.")
    return names


def select_numeric(
    table: RawTable, requested: list[str], excluded: Mapping[str, str], categorical_names: list[str]
) -> tuple[dict[str, NumericColumn], dict[str, str]]:
    """Return the `requested` columns, or by default the measurements, and the reason for each non-feature."""
    reserved = dict.fromkeys(categorical_names, "") | dict(excluded)
    is_automatic = not requested and not table.is_array
    if is_automatic:
        parsed_columns, reasons = choose_features(table, reserved)
    else:
        names = [name for name in requested or table.columns if name not in reserved]
        parsed_columns = parse_columns(table, names)
        reasons = dict.fromkeys(table.columns.keys() - names, f"not in {format_option('columns')}") | reserved
    numeric = resolve_columns(table, parsed_columns, {})
    if not table.is_array:
        check_no_sentinel(table, numeric, {})
        total_name = _find_total_column(numeric, len(table)) if is_automatic else None
        numeric |= _fill_pivot_blanks(numeric, has_total=total_name is not None)
        if total_name:
            reasons[total_name] = "the sum of the other features"
    if is_automatic:
        constant_names = [name for name, column in numeric.items() if _is_constant(column.values)]
        if len(constant_names) < len(numeric) or categorical_names:
            reasons |= dict.fromkeys(constant_names, "the same in every row")
    numeric = {name: column for name, column in numeric.items() if name not in reasons}

    # An empty column without a name is padding, and is not reported.
    names = [name for name in table.columns if not (name.isdecimal() and reasons.get(name) == EMPTY)]
    left_out = {name: explain_reason(reasons[name]) for name in names if reasons.get(name)}
    if not numeric and not categorical_names:
        found = format_list([f"{name} ({reason})" for name, reason in left_out.items()])
        keywords = format_list(list(map(format_option, ("columns", "categorical", "tags", "vector"))))
        raise ValueError(
            f"There is no column of numbers to cluster in {table.name}: {found}. "
            f"Name the features with one of {keywords}, or check {format_option('delimiter')}."
        )
    return numeric, left_out


def _find_total_column(columns: Mapping[str, NumericColumn], row_count: int) -> str | None:
    """Return the column that equals the sum of the others in every row, with their blanks as 0."""
    nonzero = {name: column.values for name, column in columns.items() if np.nan_to_num(column.values).any()}
    if len(nonzero) < 3 or row_count < _MIN_TOTAL_ROWS:
        return None
    half_sums = reduce(np.add, map(np.nan_to_num, nonzero.values())) / 2
    row = np.argmax(np.abs(half_sums))  # one row rules out most columns at little cost
    for name, values in nonzero.items():
        if np.isclose(values[row], half_sums[row]) and np.allclose(np.nan_to_num(values), half_sums, atol=0):
            return name
    return None


def _fill_pivot_blanks(columns: Mapping[str, NumericColumn], has_total: bool) -> dict[str, NumericColumn]:
    """Fill the columns whose blanks are 0, as in a pivot table: all beside a total, or those of only 1."""
    blank_shares = {
        name: np.isnan(column.values).mean()
        for name, column in columns.items()
        if has_total or column.number_format.minimum == column.number_format.maximum == 1
    }
    if not has_total and max(blank_shares.values(), default=0) < _MIN_BLANK_SHARE:
        return {}
    return {name: columns[name].fill_with_zeros() for name, share in blank_shares.items() if share}


def _is_constant(values: np.ndarray) -> bool:
    return np.fmin.reduce(values) == np.fmax.reduce(values)
