"""Latitude and longitude as unit vectors, whose cosine distance increases with the great-circle distance."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...arrays import Array, to_host
from ...utils.keywords import format_option
from ...utils.text import format_list
from ..columns import split_name_words
from ..paths import PathLike
from .categorical_feature import CategoricalColumn
from .numeric_feature import NumericFeature
from .preprocessor import TablePreprocessor
from .raw_table import RawTable
from .table import Table
from .values import NumericColumn

# For latitude and longitude: the pattern of a word in the column's name, and the range in degrees.
_NAME_PATTERNS = (r"\b(lat|latitude)\b|纬度", r"\b(lon|lng|long|longitude)\b|经度")
_DEGREE_RANGES = ((-90, 90), (-180, 360))


def find_coordinate_columns(columns: Mapping[str, NumericColumn]) -> dict[str, NumericColumn]:
    """Return the latitude and the longitude, if these are the only `columns`, by both name and range."""
    matches = {}
    for pattern, (low, high) in zip(_NAME_PATTERNS, _DEGREE_RANGES, strict=True):
        for name, column in columns.items():
            is_in_range = low <= column.number_format.minimum and column.number_format.maximum <= high
            if is_in_range and re.search(pattern, split_name_words(name)):
                matches[name] = column
                break
    return matches if len(matches) == len(columns) == 2 else {}


@dataclass(frozen=True)
class CoordinatePreprocessor(TablePreprocessor):
    """Two unscaled features, latitude and longitude, that become the three columns of a unit vector."""

    metric: ClassVar[str] = "cosine"
    is_geographic: ClassVar[bool] = True

    def build_table(
        self, table: RawTable, numeric: Sequence[NumericColumn], categorical: Sequence[CategoricalColumn]
    ) -> Table:
        for name, column, (low, high) in zip(self.columns, numeric, _DEGREE_RANGES, strict=True):
            if len(rows := np.flatnonzero((column.values < low) | (column.values > high))):
                cell = f"{column.values[rows[0]]:g} in {table.describe_row_location(rows[0])}"
                raise ValueError(
                    f"Column {name!r} has {cell}, but must be from {low} to {high}. "
                    "Coordinates are the latitude, then the longitude, in degrees."
                )
        # A median in place of one coordinate would be an arbitrary location, so such a row gets no cluster.
        is_complete = ~np.isnan(numeric[0].values + numeric[1].values)
        numeric = [replace(column, values=np.where(is_complete, column.values, np.nan)) for column in numeric]
        degrees = super().build_table(table, numeric, categorical)
        return replace(degrees, matrix=_convert_to_unit_vectors(degrees.matrix))

    def read_centers(self, path: PathLike) -> np.ndarray:
        return _convert_to_unit_vectors(super().read_centers(path))

    def inverse_transform(self, points: Array) -> np.ndarray:
        """Convert vectors (..., 3) to degrees (..., 2). Longitudes are in the range of the fitted ones."""
        x, y, z = np.moveaxis(to_host(points).astype(np.float64), -1, 0)
        latitudes = np.degrees(np.arctan2(z, np.hypot(x, y)))
        longitudes = np.degrees(np.arctan2(y, x))
        number_format = self.numeric_features[1].number_format
        if number_format is not None and number_format.maximum > 180:
            longitudes %= 360
        return np.stack([latitudes, longitudes], axis=-1)


def read_coordinates(table: RawTable, columns: Mapping[str, NumericColumn]) -> Table:
    """Return the table of `columns`, which are the latitude and the longitude."""
    if len(columns) != 2:
        raise ValueError(
            f"{format_option('coordinates')} takes two columns, the latitude and the longitude; "
            f"got {format_list(list(columns))}."
        )
    features = tuple(NumericFeature(name, number_format=columns[name].number_format) for name in columns)
    preprocessor = CoordinatePreprocessor(features, (), table.options.missing, table.options.not_missing)
    return preprocessor.build_table(table, list(columns.values()), ())


def _convert_to_unit_vectors(degrees: np.ndarray) -> np.ndarray:
    latitudes, longitudes = np.radians(degrees).T
    radii = np.cos(latitudes)
    return np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])
