"""`read_table`: choose the features of a table and fit their preprocessor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...utils.text import format_list
from ..cell_types import is_numeric_type
from ..paths import get_format, get_source_paths
from ..vectors import find_vector_column
from .categorical_feature import CategoricalFeature, read_categories
from .dataset import Dataset, read_arrays
from .features import CONSTANT, EMPTY, choose_features
from .formats import read_raw_table
from .numeric_feature import NumericFeature
from .preprocessor import TablePreprocessor, find_usable_rows
from .raw_table import Column, ColumnNames, RawTable, ReadOptions
from .row_names import detect_name_column
from .table import Table
from .values import NumericColumn, check_no_sentinel, parse_columns, resolve_columns
from .vector_preprocessor import read_vector_table

_SCALES = ("auto", "standard", "none")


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
    **options: Any,
) -> Dataset:
    """Read a file, several files or a data frame, choose its features and preprocess them for `kmeans`.

    The features are `columns`, or the column of vectors `vector`. By default they are the table's column of
    vectors if it has one, and otherwise its measurements, less those in `exclude`. `categorical` adds
    one-hot encoded columns. `label`, `weight` and `name` are the columns with each row's known category,
    sample weight and display name.

    `scale="auto"` takes the logarithm of heavy-tailed columns and standardizes; arrays and
    vectors stay unchanged. "standard" only standardizes, and "none" does nothing. `log` names the columns
    whose logarithm is taken, in place of the automatic choice.

    `options` are `encoding`, `delimiter`, `decimal`, `header`, `sheet`, `missing` and `not_missing`.
    With `exact_names`, categories such as Soup and soup stay apart.
    """
    if scale not in _SCALES:
        raise ValueError(f"--scale must be auto, standard or none; got {scale!r}.")
    read_options = ReadOptions(**options)
    keys = [key for key in (label, weight, name) if key is not None]
    keys += [key for names in (columns, exclude, log, categorical, vector) for key in _split_keys(names)]
    paths = get_source_paths(source)
    if paths and all(get_format(path) == "arrays" for path in paths) and scale != "standard" and not keys:
        return read_arrays(paths)

    table = read_raw_table(paths or source, read_options, keys)
    label = None if label is None else table.find_column(label)
    weight = None if weight is None else table.find_column(weight)
    name = None if name is None else table.find_column(name)
    roles = {name: "the name", weight: "the weight", label: "the label"}
    excluded = dict.fromkeys(table.find_columns(exclude or ()), "excluded")
    excluded |= {column: role for column, role in roles.items() if column is not None}
    weights = None if weight is None else _read_weights(table, weight, read_options)

    requested = table.find_columns(columns) if columns else None
    vector_names = table.find_columns([vector] if isinstance(vector, int) else vector or ())
    if vector_names and (requested or log or categorical):
        raise ValueError("--vector cannot be combined with --columns, --log or --categorical.")
    if len(vector_names) > 1 or any(_is_typed_number(table.columns[key]) for key in vector_names):
        # One column per dimension, as `read_shards` accepts.
        requested = vector_names
        scale = "none" if scale == "auto" else scale
        vector_names = []
    elif not vector_names and not log and not categorical and len(requested or ()) <= 1:
        candidates = {key: table.columns[key] for key in requested or table.columns if key not in excluded}
        detected = find_vector_column(candidates, table.name, required=len(candidates) == 1)
        vector_names = [detected] if detected else []

    if vector_names:
        dataset = _read_vector_column(table, vector_names[0], excluded, scale, read_options)
    else:
        categorical_names = table.find_columns(categorical or ())
        log_names = None if log is None else table.find_columns(log)
        numeric, left_out = _read_numeric_columns(
            table, requested, excluded, categorical_names, log_names or [], read_options
        )
        scale = "none" if scale == "auto" and table.is_array else scale
        dataset = _fit_table(
            table, numeric, categorical_names, weights, scale, log_names, exact_names, read_options
        )
        dataset = replace(dataset, left_out=left_out)
    weights = None if weights is None else weights[dataset.usable]
    if name is None:
        used_names = [*dataset.feature_columns, *vector_names, *excluded]
        name = detect_name_column(table, set(used_names))
    dataset = replace(dataset, weights=weights, weight_column=weight, name_column=name)
    return dataset.with_label(label, exact_names, read_options.missing)


def _split_keys(names: ColumnNames | int | None) -> Sequence[str | int]:
    if isinstance(names, str):
        return names.split(",") if names else []
    return [names] if isinstance(names, int) else names or []


def _is_typed_number(column: Column) -> bool:
    return not isinstance(column, list) and is_numeric_type(column.type)


def _read_weights(table: RawTable, name: str, options: ReadOptions) -> np.ndarray:
    weights = resolve_columns(table, parse_columns(table, [name], options), options)[name].values
    invalid_rows = np.flatnonzero(~(weights >= 0))
    if len(invalid_rows):
        location = table.describe_row_location(invalid_rows[0])
        raise ValueError(f"The weight {name!r} is blank or negative in {location}; it must be 0 or more.")
    if not weights.any():
        raise ValueError(f"The weight {name!r} is 0 in every row of {table.name}.")
    return weights


def _read_vector_column(
    table: RawTable, name: str, excluded: Mapping[str, str], scale: str, options: ReadOptions
) -> Table:
    if scale == "standard":
        raise ValueError(
            f"Column {name!r} holds vectors, which are clustered unchanged. "
            f"Remove --scale standard, or cluster the other columns with --exclude {name!r}."
        )
    left_out = {key: excluded.get(key, "not the vectors") for key in table.columns if key != name}
    return replace(read_vector_table(table, name, options), left_out=left_out)


def _read_numeric_columns(
    table: RawTable,
    requested: list[str] | None,
    excluded: Mapping[str, str],
    categorical_names: list[str],
    log_names: list[str],
    options: ReadOptions,
) -> tuple[dict[str, NumericColumn], dict[str, str]]:
    """The numeric features, and the reason for each column that is no feature."""
    for name in (*categorical_names, *log_names):
        if name in excluded:
            raise ValueError(
                f"Column {name!r} is {excluded[name]}, so it cannot be in --categorical or --log."
            )
    reserved = dict.fromkeys(categorical_names, "") | dict(excluded)
    is_automatic = requested is None and not table.is_array
    if is_automatic:
        parsed_columns, reasons = choose_features(table, reserved, options)
    else:
        names = [name for name in requested or table.columns if name not in reserved]
        parsed_columns = parse_columns(table, names, options)
        reasons = dict.fromkeys(table.columns.keys() - names, "not in --columns") | reserved
    numeric = resolve_columns(table, parsed_columns, options)

    if is_automatic:
        constant_names = [name for name, column in numeric.items() if _is_constant(column)]
        if len(constant_names) < len(numeric) or categorical_names:
            reasons |= dict.fromkeys(constant_names, CONSTANT)
            numeric = {name: column for name, column in numeric.items() if name not in reasons}
    # An unnamed, empty column is padding, and is not reported.
    left_out = {
        name: reasons[name]
        for name in table.columns
        if reasons.get(name) and not (name.isdecimal() and reasons[name] == EMPTY)
    }
    for name in log_names:
        if name not in numeric:
            raise ValueError(f"--log names {name!r}, which is not a numeric feature. Add it to --columns.")
    if not numeric and not categorical_names:
        if not is_automatic:
            raise ValueError("No feature is left: each of the columns is the label or is excluded.")
        found = format_list([f"{name} ({reason})" for name, reason in left_out.items()])
        raise ValueError(
            f"There is no column of numbers to cluster in {table.name}: {found}. Name the features with "
            "--columns, --categorical, --tags or --vector, or check --delimiter."
        )
    if not table.is_array:
        for name, column in numeric.items():
            check_no_sentinel(table, name, column, options)
    return numeric, left_out


def _is_constant(column: NumericColumn) -> bool:
    return column.number_format.minimum == column.number_format.maximum


def _fit_table(
    table: RawTable,
    numeric: Mapping[str, NumericColumn],
    categorical_names: list[str],
    weights: np.ndarray | None,
    scale: str,
    log_names: list[str] | None,
    exact_names: bool,
    options: ReadOptions,
) -> Table:
    categorical = [read_categories(table, name, options.missing, exact_names) for name in categorical_names]
    is_fitted = find_usable_rows(list(numeric.values()), categorical)
    if weights is not None:
        is_fitted &= weights > 0
        weights = weights[is_fitted]

    log_choices = dict.fromkeys(log_names or (), True)
    default_log = None if scale == "auto" and log_names is None else False
    numeric_features = tuple(
        NumericFeature.fit(
            name,
            replace(column, values=column.values[is_fitted]),
            weights,
            standardize=scale != "none",
            log=log_choices.get(name, default_log),
            is_robust=scale == "auto",
        )
        for name, column in numeric.items()
    )
    categorical_features = tuple(
        CategoricalFeature.fit(name, replace(column, codes=column.codes[is_fitted]), weights, exact_names)
        for name, column in zip(categorical_names, categorical, strict=True)
    )
    preprocessor = TablePreprocessor(
        numeric_features, categorical_features, tuple(options.missing), tuple(options.not_missing)
    )
    return preprocessor.build_table(table, options, list(numeric.values()), categorical)
