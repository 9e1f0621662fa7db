"""`read_table`: choose the features of a table, and fit their preprocessor."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...utils.keywords import format_option, suggest_keywords
from ..cell_types import is_numeric_type
from ..vectors import find_vector_column
from .categorical_feature import CategoricalFeature, read_categories
from .coordinates import find_coordinate_columns, read_coordinates
from .dataset import Dataset, read_weights
from .formats import read_raw_table
from .numeric_feature import NumericFeature
from .preprocessor import TablePreprocessor, find_usable_rows
from .raw_table import Column, ColumnNames, MissingValues, RawTable, ReadOptions, append_to_errors, split_keys
from .row_names import detect_name_column
from .selection import select_categorical, select_numeric
from .table import Table
from .values import NumericColumn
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
    coordinates: ColumnNames | None = None,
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
    coordinates : str or list, default=None
        The latitude and the longitude in degrees, to cluster by great-circle distance. By default they are
        detected under `scale="auto"`, if they are the only features. "" turns that off.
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
    feature_options = {
        "vector": vector,
        "coordinates": coordinates,
        "columns": columns,
        "log": log,
        "categorical": categorical,
    }
    given = [keyword for keyword, names in feature_options.items() if split_keys(names)]
    if len(given) > 1 and given[0] in ("vector", "coordinates"):
        raise ValueError(f"{format_option(given[0])} cannot be combined with {format_option(given[1])}.")
    options = ReadOptions(encoding, delimiter, decimal, header, sheet, missing, not_missing)
    named_columns = (label, weight, name, exclude, *feature_options.values())
    keys = [key for names in named_columns if names != "auto" for key in split_keys(names)]
    table = read_raw_table(source, options, keys)
    if table.matrix is not None and table.files[0].path and scale != "standard" and not keys:
        return Dataset.from_matrix(table.matrix, table)

    with append_to_errors(table.error_hint):
        table = table.split_matrix()
        label, weight, name = (
            None if key is None else table.find_column(key) for key in (label, weight, name)
        )
        excluded = dict.fromkeys(table.find_columns(exclude), "excluded")
        roles = {name: "the name", weight: "the weight", label: "the label"}
        excluded |= {column: role for column, role in roles.items() if column is not None}
        weights = None if weight is None else read_weights(table, weight)
        requested = table.find_columns(vector) or table.find_columns(coordinates or columns)

        vector_name = None
        if "vector" in given and len(requested) == 1 and not _is_typed_number(table.columns[requested[0]]):
            vector_name = requested[0]
        elif given in ([], ["columns"]) and len(requested) <= 1:
            cells = {key: table.columns[key] for key in requested or table.columns if key not in excluded}
            vector_name = find_vector_column(cells, table.name, required=len(cells) == 1)
        if scale == "auto" and (table.is_array or "vector" in given):  # each column is a dimension
            scale = "none"

        if vector_name:
            dataset = _read_vector_column(table, vector_name, scale)
            left_out = dict.fromkeys(table.columns, "not the vectors") | excluded
            del left_out[vector_name]
        else:
            categorical_names = select_categorical(table, categorical, excluded)
            numeric, left_out = select_numeric(table, requested, excluded, categorical_names)
            may_detect = coordinates is None and scale == "auto" and not log and not categorical_names
            detected_coordinates = find_coordinate_columns(numeric) if may_detect else {}
            if coordinates or detected_coordinates:
                dataset = read_coordinates(table, detected_coordinates or numeric)
            else:
                dataset = _fit_table(table, numeric, categorical_names, weights, scale, log, exact_names)
        name = name or detect_name_column(table, {*dataset.feature_columns, vector_name, *excluded})
        weights = None if weights is None else weights[dataset.usable]
        dataset = replace(dataset, left_out=left_out, weights=weights, weight_column=weight, name_column=name)
        return dataset.with_label(label, exact_names, options.missing)


def _is_typed_number(column: Column) -> bool:
    return not isinstance(column, list) and is_numeric_type(column.type)


def _read_vector_column(table: RawTable, name: str, scale: str) -> Table:
    if scale == "standard":
        raise ValueError(
            f"Column {name!r} holds vectors, which are clustered unchanged. "
            f"Remove {format_option('scale', scale)}, or cluster the other columns with "
            f"{format_option('exclude', name)}."
        )
    return read_vector_table(table, name)


def _fit_table(
    table: RawTable,
    numeric: dict[str, NumericColumn],
    categorical_names: list[str],
    weights: np.ndarray | None,
    scale: str,
    log: ColumnNames | None,
    exact_names: bool,
) -> Table:
    """Fit the preprocessor on the usable rows of positive weight, and apply it to all the usable rows."""
    log_names = table.find_columns(log)
    if others := [name for name in log_names if name not in numeric]:
        raise ValueError(f"{format_option('log')} names {others[0]!r}, which is not a numeric feature.")
    categorical = []
    for name in categorical_names:
        column = read_categories(table, name, exact_names)
        is_marker = len(column.levels) == 1 and (column.codes < 0).any()  # such as "x" or a blank
        categorical.append(column.add_blank_level() if is_marker else column)
    is_fitted = find_usable_rows(list(numeric.values()), categorical)
    if weights is not None:
        is_fitted &= weights > 0
        weights = weights[is_fitted]

    numeric_features = []
    for name, numbers in numeric.items():
        takes_log = None if scale == "auto" and log is None else name in log_names
        fitted_numbers = replace(numbers, values=numbers.values[is_fitted])
        numeric_features.append(NumericFeature.fit(name, fitted_numbers, weights, scale, takes_log))
    categorical_features = tuple(
        CategoricalFeature.fit(name, replace(column, codes=column.codes[is_fitted]), weights, exact_names)
        for name, column in zip(categorical_names, categorical, strict=True)
    )
    preprocessor = TablePreprocessor(
        tuple(numeric_features), categorical_features, table.options.missing, table.options.not_missing
    )
    return preprocessor.build_table(table, list(numeric.values()), categorical)
