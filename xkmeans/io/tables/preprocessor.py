"""The preprocessor of a table, which converts its rows to matrix rows for both a fit and a prediction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ...arrays import Array, to_host
from ...utils.caching import cached_property
from ...utils.keywords import format_option
from ...utils.text import format_count, format_list
from ..columns import are_positional_names
from ..limits import check_memory
from ..paths import PathLike
from .categorical_feature import BLANK_LEVEL, ONE_HOT_SCALE, CategoricalColumn, CategoricalFeature
from .formats import read_raw_table
from .numbers import ParsedNumbers
from .numeric_feature import NumericFeature
from .raw_table import RawTable, ReadOptions, append_to_errors
from .table import Table
from .values import (
    NumberFormat,
    NumericColumn,
    check_no_sentinel,
    parse_columns,
    read_numbers,
    resolve_columns,
)

_BYTES_PER_MATRIX_VALUE = 16  # a float64 in the matrix, and one in the column that it is copied from
_OPTIONAL_NUMBERS = ("lower_bound", "upper_bound", "log_threshold")


@dataclass(frozen=True)
class TablePreprocessor:
    """The features of a table. In the matrix, the numeric ones precede the levels of the categorical ones."""

    kind: ClassVar[Literal["table"]] = "table"
    is_geographic: ClassVar[bool] = False  # True for `CoordinatePreprocessor`

    numeric_features: tuple[NumericFeature, ...]
    categorical_features: tuple[CategoricalFeature, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    # Format version 1 saved no number formats. Its models take the decimal mark from any feature of a file.
    shares_decimal_mark: bool = field(default=False, compare=False)

    @classmethod
    def from_columns(cls, names: Sequence[str]) -> Self:
        """A preprocessor that only selects the named columns."""
        return cls(tuple(NumericFeature(name) for name in names))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The name of each matrix column. A level is named as in "channel=web"."""
        levels = (column for feature in self.categorical_features for column in feature.columns)
        return (*(feature.name for feature in self.numeric_features), *levels)

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (*(feature.name for feature in self.numeric_features), *self.categorical_columns)

    @property
    def categorical_columns(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.categorical_features)

    @property
    def log_columns(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.numeric_features if feature.log_threshold is not None)

    @property
    def is_standardized(self) -> bool:
        return any(feature.offset != 0 or feature.scale != 1 for feature in self.numeric_features)

    @property
    def needs_format_3(self) -> bool:
        """Whether a release that reads only version 2 of the model file would preprocess rows differently."""
        has_blank_level = any(BLANK_LEVEL in feature.levels for feature in self.categorical_features)
        has_blank_zero = any(feature.is_blank_zero for feature in self.numeric_features)
        return self.is_geographic or has_blank_level or has_blank_zero

    def remove_clipping(self) -> Self:
        """This preprocessor without the clipping bounds that a model file of version 0.2.0 may have."""
        features = (replace(feature, lower_bound=None, upper_bound=None) for feature in self.numeric_features)
        return replace(self, numeric_features=tuple(features))

    def read_rows(self, source: object, **options: Any) -> Table:
        """Read and preprocess new rows. Named columns match by name, and those of an array by position."""
        read_options = ReadOptions(**options)
        missing = (*self.missing, *read_options.missing)
        not_missing = (*self.not_missing, *read_options.not_missing)
        read_options = replace(read_options, missing=missing, not_missing=not_missing)
        table = read_raw_table(source, read_options, self.input_columns).split_matrix()
        with append_to_errors(table.error_hint):
            names = _match_columns(table, self.input_columns)
            numeric = self._read_numeric_columns(table, names[: len(self.numeric_features)])
            pairs = zip(self.categorical_features, names[len(numeric) :], strict=True)
            categorical = [feature.read_column(table, name) for feature, name in pairs]
        return self.build_table(table, numeric, categorical)

    def _read_numeric_columns(self, table: RawTable, names: Sequence[str]) -> list[NumericColumn]:
        """Read the columns `names`, one for each numeric feature, in the number formats of the fit."""
        features = dict(zip(names, self.numeric_features, strict=True))
        formats = {name: feature.number_format for name, feature in features.items()}
        parsed_columns = parse_columns(table, names)
        if self.shares_decimal_mark:
            formats = _infer_shared_formats(parsed_columns)
        columns = resolve_columns(table, parsed_columns, formats)
        if not table.is_array and all(feature.number_format for feature in self.numeric_features):
            check_no_sentinel(table, columns, formats)
        return [
            columns[name].fill_with_zeros() if feature.is_blank_zero else columns[name]
            for name, feature in features.items()
        ]

    def read_centers(self, path: PathLike) -> np.ndarray:
        """Read centers in original units, such as `centers.csv`, and convert them to matrix rows."""
        table = read_raw_table(path).split_matrix()
        # Names that a spreadsheet would evaluate are written after an apostrophe.
        names = [f"'{name}" if f"'{name}" in table.columns else name for name in self.columns]
        if table.columns.keys() & self.categorical_columns:  # levels as text, and not as shares
            return self.read_rows(table).matrix
        names = _match_columns(table, names)
        columns = read_numbers(table, names)
        centers = np.column_stack([columns[name].values for name in names])
        centers = centers[~np.isnan(centers).all(axis=1)]
        for index, feature in enumerate(self.numeric_features):
            centers[:, index] = feature.transform(centers[:, index])
        centers[:, len(self.numeric_features) :] *= ONE_HOT_SCALE
        return centers

    def build_table(
        self, table: RawTable, numeric: Sequence[NumericColumn], categorical: Sequence[CategoricalColumn]
    ) -> Table:
        """Transform the columns, which are in the order of the features."""
        usable = find_usable_rows(numeric, categorical)
        value_count = len(self.columns) * int(usable.sum())
        check_memory(_BYTES_PER_MATRIX_VALUE * value_count, f"The feature matrix of {table.name}")
        blocks = []
        filled = {}
        for feature, column in zip(self.numeric_features, numeric, strict=True):
            values = column.values[usable]
            blocks.append(feature.transform(values))
            if blank_count := int(np.count_nonzero(np.isnan(values))):
                filled[feature.name] = blank_count

        notes = (*table.notes, *_format_blank_notes(self.numeric_features, numeric))
        for encoder, categories in zip(self.categorical_features, categorical, strict=True):
            codes = encoder.encode_levels(categories)
            blocks.append(encoder.transform(codes[usable]))
            if (is_filled := usable & (codes < 0)).any():
                notes += (_format_level_note(encoder.name, categories, is_filled),)
        columns: dict[str, Any] = dict(zip(self.input_columns, [*numeric, *categorical], strict=True))
        matrix = np.column_stack(blocks)
        return Table(matrix, usable, table, self, notes=notes, filled=filled, feature_columns=columns)

    def inverse_transform(self, points: Array) -> np.ndarray:
        """Convert matrix rows to the original units, with each level as a share from 0 to 1."""
        restored = np.array(to_host(points), np.float64)
        for index, feature in enumerate(self.numeric_features):
            restored[..., index] = feature.inverse_transform(restored[..., index])
        restored[..., len(self.numeric_features) :] /= ONE_HOT_SCALE
        return restored

    def to_json(self) -> dict[str, Any]:
        features = self.numeric_features
        state: dict[str, Any] = {"columns": [feature.name for feature in features], "missing": self.missing}
        for key in ("fill", "offset", "scale", *_OPTIONAL_NUMBERS, "is_blank_zero"):
            state[f"{key}s"] = [getattr(feature, key) for feature in features]
        state["not_missing"] = self.not_missing
        state["categorical"] = [asdict(feature) for feature in self.categorical_features]
        if not self.shares_decimal_mark:
            formats = [feature.number_format for feature in features]
            state["number_formats"] = [number_format and asdict(number_format) for number_format in formats]
        return state

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Version 1 has only columns, fills, offsets, scales and missing."""
        absent = [None] * len(state["columns"])
        fields: list[list[Any]] = [list(map(str, state["columns"]))]
        fields += [list(map(float, state[key])) for key in ("fills", "offsets", "scales")]
        for key in _OPTIONAL_NUMBERS:
            fields.append([None if value is None else float(value) for value in state.get(f"{key}s", absent)])
        fields.append(list(map(bool, state.get("is_blank_zeros", absent))))
        fields.append([saved and NumberFormat(**saved) for saved in state.get("number_formats", absent)])
        numeric = tuple(NumericFeature(*values) for values in zip(*fields, strict=True))
        categorical = tuple(
            CategoricalFeature(**saved | {"levels": tuple(saved["levels"]), "shares": tuple(saved["shares"])})
            for saved in state.get("categorical", ())
        )
        if any(not 0 < feature.scale < math.inf or feature.log_threshold == 0 for feature in numeric):
            raise ValueError("a scale or a log threshold is not a positive number")
        if any(len(feature.levels) != len(feature.shares) for feature in categorical):
            raise ValueError("its levels and shares do not match")
        not_missing = tuple(state.get("not_missing", ()))
        return cls(numeric, categorical, tuple(state["missing"]), not_missing, "number_formats" not in state)


def find_usable_rows(
    numeric: Sequence[NumericColumn], categorical: Sequence[CategoricalColumn]
) -> np.ndarray:
    """Return the mask of the rows that have a value in at least one feature."""
    masks = [~np.isnan(column.values) for column in numeric] + [column.codes >= 0 for column in categorical]
    return np.logical_or.reduce(masks)


def _match_columns(table: RawTable, fitted_names: Sequence[str]) -> list[str]:
    """Return the name in `table` of each of `fitted_names`."""
    names = [name for name in table.columns if name != "unnamed 1"]  # the index that pandas saves
    by_order = table.is_array or (are_positional_names(names) and are_positional_names(fitted_names))
    if by_order and len(names) == len(fitted_names):
        return names
    if table.is_array and not are_positional_names(fitted_names):
        raise ValueError(
            f"{table.name} has {format_count(len(names), 'column')}, but the model needs "
            f"{len(fitted_names)}: {format_list(fitted_names)}."
        )
    return [table.find_column(name, by_position=False) for name in fitted_names]


def _infer_shared_formats(columns: Mapping[str, ParsedNumbers]) -> dict[str, NumberFormat | None]:
    """Give each column the decimal mark that it requires, or else the one that the other columns require."""
    shared_marks = set().union(*(parsed.decimal_marks for parsed in columns.values()))
    formats: dict[str, NumberFormat | None] = {}
    for name, parsed in columns.items():
        marks = parsed.decimal_marks or shared_marks
        formats[name] = NumberFormat(min(marks) if len(marks) == 1 else None)
    return formats


def _format_blank_notes(features: Sequence[NumericFeature], columns: Sequence[NumericColumn]) -> list[str]:
    notes = []
    if names := [feature.name for feature in features if feature.is_blank_zero]:
        notes.append(f"A blank in {format_list(names)} is read as 0.")
    pairs = zip(features, columns, strict=True)
    if names := [repr(feature.name) for feature, column in pairs if column.has_ambiguous_dash]:
        notes.append(
            f"A dash in {format_list(names)} is read as blank, but no cell there is 0. "
            f"Add {format_option('not_missing', '-')} if a dash stands for 0, "
            f"or {format_option('missing', '-')} if it is a blank."
        )
    return notes


def _format_level_note(name: str, column: CategoricalColumn, is_filled: np.ndarray) -> str:
    codes = np.unique(column.codes[is_filled])
    causes = ["blank" if code < 0 else f"the new level {column.levels[code]!r}" for code in codes]
    rows = format_count(int(is_filled.sum()), "row")
    examples = format_list(causes)
    return f"Column {name!r} has no known level in {rows} ({examples}), so the overall shares are used."
