"""Reading a table's features: those that the caller names, or else the automatic choice."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...utils.keywords import format_option
from ...utils.text import format_list
from .features import (
    CONSTANT,
    EMPTY,
    TEXT,
    TOTAL,
    YES_NO,
    choose_features,
    explain_reason,
    find_total_column,
    has_few_levels,
)
from .raw_table import CATEGORIES, ColumnNames, RawTable, ReadOptions
from .values import NumericColumn, check_no_sentinel, parse_columns, resolve_columns

_MIN_BLANK_SHARE = 0.1  # a column of 1 with fewer blanks is a constant with missing values


@dataclass(frozen=True)
class Selection:
    """The features of a table, and the reason for each other column."""

    numeric: dict[str, NumericColumn]
    zero_filled_names: set[str]  # the numeric features whose blanks are 0
    categorical_names: list[str]
    left_out: dict[str, str]


def select_features(
    table: RawTable,
    requested: list[str] | None,
    excluded: Mapping[str, str],
    categorical: ColumnNames | None,
    options: ReadOptions,
) -> Selection:
    """Read the `requested` columns, or by default the measurements, and find the `categorical` ones."""
    detects_categories = categorical == "auto" and "auto" not in table.columns
    categorical_names = [] if detects_categories else table.find_columns(categorical or ())
    if conflicts := [name for name in categorical_names if name in excluded]:
        raise ValueError(f"Column {conflicts[0]!r} is {excluded[conflicts[0]]}, so it cannot be a feature.")
    if detects_categories:
        _, reasons = choose_features(table, excluded, options)
        names = [name for name in table.columns if reasons.get(name) in (YES_NO, CATEGORIES, TEXT)]
        categorical_names = [name for name in names if reasons[name] == YES_NO or has_few_levels(table, name)]
    reserved = dict.fromkeys(categorical_names, "") | dict(excluded)

    is_automatic = requested is None and not table.is_array
    if is_automatic:
        parsed_columns, reasons = choose_features(table, reserved, options)
    else:
        names = [name for name in requested or table.columns if name not in reserved]
        parsed_columns = parse_columns(table, names, options)
        reasons = dict.fromkeys(table.columns.keys() - names, f"not in {format_option('columns')}") | reserved
    numeric = resolve_columns(table, parsed_columns, options)
    zero_filled_names = set()
    if not table.is_array:
        check_no_sentinel(table, numeric, options, {})
        total_name = find_total_column(numeric) if is_automatic else None
        zero_filled_names = _find_blank_zero_columns(numeric, has_total=total_name is not None)
        numeric |= {name: numeric[name].fill_with_zeros() for name in zero_filled_names}
        if total_name:
            reasons[total_name] = TOTAL
    if is_automatic:
        constant_names = [name for name, column in numeric.items() if _is_constant(column.values)]
        if len(constant_names) < len(numeric) or categorical_names:
            reasons |= dict.fromkeys(constant_names, CONSTANT)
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
    return Selection(numeric, zero_filled_names, categorical_names, left_out)


def _find_blank_zero_columns(columns: Mapping[str, NumericColumn], has_total: bool) -> set[str]:
    """Find the columns whose blanks are 0, as in a pivot table: all beside a total, or those of only 1."""
    blank_shares = {name: np.isnan(column.values).mean() for name, column in columns.items()}
    names = {name for name, share in blank_shares.items() if share}
    if has_total:
        return names
    names = {
        name
        for name in names
        if columns[name].number_format.minimum == columns[name].number_format.maximum == 1
    }
    return names if any(blank_shares[name] >= _MIN_BLANK_SHARE for name in names) else set()


def _is_constant(values: np.ndarray) -> bool:
    return np.fmin.reduce(values) == np.fmax.reduce(values)
