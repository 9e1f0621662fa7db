"""`read_table`: choose the features of a table, and fit their preprocessor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...utils.keywords import format_option, suggest_keywords
from ...utils.text import format_list
from ..cell_types import is_numeric_type
from ..vectors import find_vector_column
from .categorical_feature import CategoricalFeature, read_categories
from .dataset import Dataset, read_weights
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
from .formats import read_raw_table
from .numeric_feature import NumericFeature
from .preprocessor import TablePreprocessor, find_usable_rows
from .raw_table import CATEGORIES, Column, ColumnNames, MissingValues, RawTable, ReadOptions, append_to_errors
from .row_names import detect_name_column
from .table import Table
from .values import NumericColumn, check_no_sentinel, parse_columns, resolve_columns
from .vector_preprocessor import read_vector_table


@suggest_keywords
def read_table(
    source: object,
    *,
    columns: ColumnNames | None = None,
    exclude: ColumnNames = (),
    label: str | int | None = None,
    scale: str = "auto",
    log: ColumnNames | None = None,
    categorical: ColumnNames | None = None,
    weight: str | int | None = None,
    vector: ColumnNames | int | None = None,
    name: str | int | None = None,
    exact_names: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    missing: MissingValues = (),
    not_missing: MissingValues = (),
) -> Dataset:
    """Read a table, choose its features, and preprocess them for `kmeans`.

    A column is given by its name, in any letter case, or by its position counted from 1. Several
    columns are given as a list, or as one string with commas.

    Parameters
    ----------
    source : path, list of paths, data frame, Arrow table, list of records or dict of columns
        A path may be a glob pattern or a directory. Several files are stacked by column name.
    columns : str or list, default=None
        The features. By default, the column of vectors if there is one, and otherwise every column of
        measurements.
    exclude : str or list, default=()
        Columns to leave out of the default features.
    label : str or int, default=None
        The column of known categories, to compare the clusters with.
    scale : {"auto", "standard", "none"}, default="auto"
        "auto" takes the logarithm of heavy-tailed columns and then standardizes, but leaves arrays and
        vectors unchanged. "standard" only standardizes. "none" uses the values unchanged.
    log : str or list, default=None
        The features whose logarithm is taken, in place of the automatic choice.
    categorical : str or list, default=None
        Columns to add as one-hot encoded features. "auto" adds every yes/no column, and every column of
        text or of a categorical type that has few levels.
    weight : str or int, default=None
        The column of sample weights.
    vector : str, int or list, default=None
        The column of vectors, or one numeric column for each dimension. These are not scaled.
    name : str or int, default=None
        The column that names each row in reports. By default it is detected.
    exact_names : bool, default=False
        Keep categories such as Soup and soup apart.
    encoding : str, default=None
        The encoding of a text file, if it is not UTF-8.
    delimiter : str, default=None
        One character, "tab" or "space". By default it is detected.
    decimal : {".", ","}, default=None
        The decimal mark of ambiguous cells such as 1,234. By default it is detected in each column.
    header : int, default=None
        The row of column names, counted from 1, or 0 for none. By default it is detected.
    sheet : str, default=None
        The sheet of a workbook. By default, the first that is more than a cover.
    missing : str, number or list, default=()
        Additional values that mean a blank, such as -999.
    not_missing : str, number or list, default=()
        Values such as -9999 that are measurements although they look like codes. "-" reads a dash as 0.

    Returns
    -------
    Dataset
        A `Table`, unless `source` is a file of one array. `matrix` has the preprocessed features,
        `columns` their names, and `left_out` the reason for each other column.
        A model that is fitted on it preprocesses new rows in the same way.

    Examples
    --------
    >>> from xkmeans import kmeans, read_table
    >>> melons = read_table("examples/melons.csv", label="good")
    >>> melons.columns, melons.left_out
    (['density', 'sugar'], {'id': 'an id', 'good': 'the label'})
    >>> melons.centers(kmeans(melons, 1)).round(2).to_dict("records")
    [{'density': 0.53, 'sugar': 0.21}]
    """
    if scale not in ("auto", "standard", "none"):
        raise ValueError(f"{format_option('scale')} must be auto, standard or none; got {scale!r}.")
    if vector not in (None, "", [], ()) and (columns or log or categorical):
        others = format_list([format_option(keyword) for keyword in ("columns", "log", "categorical")])
        raise ValueError(f"{format_option('vector')} cannot be combined with any of {others}.")
    options = ReadOptions(encoding, delimiter, decimal, header, sheet, missing, not_missing)
    column_keys = (
        label,
        weight,
        name,
        columns,
        exclude,
        log,
        None if categorical == "auto" else categorical,
        vector,
    )
    keys = [key for names in column_keys for key in _split_keys(names)]
    table = read_raw_table(source, options, keys)
    if table.matrix is not None and table.files[0].path and scale != "standard" and not keys:
        return Dataset.from_matrix(table.matrix, table)

    with append_to_errors(table.error_hint):
        table = table.split_matrix()
        label, weight, name = (
            None if key is None else table.find_column(key) for key in (label, weight, name)
        )
        excluded = dict.fromkeys(table.find_columns(exclude or ()), "excluded")
        roles = {name: "the name", weight: "the weight", label: "the label"}
        excluded |= {column: role for column, role in roles.items() if column is not None}
        weights = None if weight is None else read_weights(table, weight, options)

        requested = table.find_columns(columns) if columns else None
        vector_names = table.find_columns([vector] if isinstance(vector, int) else vector or ())
        if len(vector_names) > 1 or any(_is_typed_number(table.columns[key]) for key in vector_names):
            requested = vector_names  # one column for each dimension, as in `read_shards`
            vector_names = []
            scale = "none" if scale == "auto" else scale
        elif not vector_names and not log and not categorical and len(requested or ()) <= 1:
            candidates = {
                key: table.columns[key] for key in requested or table.columns if key not in excluded
            }
            detected = find_vector_column(candidates, table.name, required=len(candidates) == 1)
            vector_names = [detected] if detected else []

        if vector_names:
            dataset = _read_vector_column(table, vector_names[0], excluded, scale, options)
        else:
            selection = _select_features(table, requested, excluded, categorical, options)
            scale = "none" if scale == "auto" and table.is_array else scale
            dataset = _fit_table(table, selection, weights, scale, log, exact_names, options)
        if name is None:
            name = detect_name_column(table, {*dataset.feature_columns, *vector_names, *excluded})
        weights = None if weights is None else weights[dataset.usable]
        dataset = replace(dataset, weights=weights, weight_column=weight, name_column=name)
        return dataset.with_label(label, exact_names, options.missing)


@dataclass(frozen=True)
class _Selection:
    """The features of a table, and the reason for each other column."""

    numeric: dict[str, NumericColumn]
    zero_filled_names: set[str]  # the numeric features whose blanks are 0
    categorical_names: list[str]
    left_out: dict[str, str]


def _split_keys(names: ColumnNames | int | None) -> Sequence[str | int]:
    if isinstance(names, str):
        return names.split(",") if names else []
    return [names] if isinstance(names, int) else names or []


def _is_typed_number(column: Column) -> bool:
    return not isinstance(column, list) and is_numeric_type(column.type)


def _read_vector_column(
    table: RawTable, name: str, excluded: Mapping[str, str], scale: str, options: ReadOptions
) -> Table:
    if scale == "standard":
        raise ValueError(
            f"Column {name!r} holds vectors, which are clustered unchanged. "
            f"Remove {format_option('scale', scale)}, or cluster the other columns with "
            f"{format_option('exclude', name)}."
        )
    left_out = {key: excluded.get(key, "not the vectors") for key in table.columns if key != name}
    return replace(read_vector_table(table, name, options), left_out=left_out)


def _select_features(
    table: RawTable,
    requested: list[str] | None,
    excluded: Mapping[str, str],
    categorical: ColumnNames | None,
    options: ReadOptions,
) -> _Selection:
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
        # A pivot table leaves its zeros blank. A total column shows that, and so does a column of only 1.
        total_name = find_total_column(numeric) if is_automatic else None
        for name, column in numeric.items():
            is_marker = column.number_format.minimum == column.number_format.maximum == 1
            if (total_name or is_marker) and np.isnan(column.values).any():
                numeric[name] = column.fill_with_zeros()
                zero_filled_names.add(name)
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
    return _Selection(numeric, zero_filled_names, categorical_names, left_out)


def _is_constant(values: np.ndarray) -> bool:
    return np.fmin.reduce(values) == np.fmax.reduce(values)


def _fit_table(
    table: RawTable,
    selection: _Selection,
    weights: np.ndarray | None,
    scale: str,
    log: ColumnNames | None,
    exact_names: bool,
    options: ReadOptions,
) -> Table:
    """Fit the preprocessor on the usable rows of positive weight, and apply it to all the usable rows."""
    numeric = list(selection.numeric.values())
    log_names = table.find_columns(log or ())
    if invalid_names := [name for name in log_names if name not in selection.numeric]:
        raise ValueError(
            f"{format_option('log')} names {invalid_names[0]!r}, which is not a numeric feature."
        )
    categorical = []
    for name in selection.categorical_names:
        column = read_categories(table, name, options.missing, exact_names)
        is_marker = len(column.levels) == 1 and (column.codes < 0).any()  # such as "x" or a blank
        categorical.append(column.add_blank_level() if is_marker else column)
    is_fitted = find_usable_rows(numeric, categorical)
    if weights is not None:
        is_fitted &= weights > 0
        weights = weights[is_fitted]

    numeric_features = []
    for name, numbers in selection.numeric.items():
        feature = NumericFeature.fit(
            name,
            replace(numbers, values=numbers.values[is_fitted]),
            weights,
            standardize=scale != "none",
            log=None if scale == "auto" and log is None else name in log_names,
            is_robust=scale == "auto",
        )
        if name in selection.zero_filled_names:
            feature = replace(feature, fill=0.0, is_blank_zero=True)
        numeric_features.append(feature)
    categorical_features = tuple(
        CategoricalFeature.fit(name, replace(column, codes=column.codes[is_fitted]), weights, exact_names)
        for name, column in zip(selection.categorical_names, categorical, strict=True)
    )
    preprocessor = TablePreprocessor(
        tuple(numeric_features), categorical_features, tuple(options.missing), tuple(options.not_missing)
    )
    return replace(
        preprocessor.build_table(table, options, numeric, categorical), left_out=selection.left_out
    )
