"""A table's feature matrix, with its columns in their original units."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from ...utils.caching import cached_property
from .categorical_feature import CategoricalColumn, read_categories
from .dataset import Dataset
from .features import TEXT, WITH_UNIT, YES_NO, choose_features, has_few_levels
from .raw_table import CATEGORIES
from .values import NumericColumn, parse_columns, resolve_columns

if TYPE_CHECKING:
    import pandas as pd

_MAX_UNCLUSTERED_COLUMNS = 200  # bounds the cost of describing the clusters of a wide table


@dataclass(frozen=True, eq=False, repr=False)
class Table(Dataset):
    """The `Dataset` that `read_table` returns. Its columns can also be read in their original units."""

    feature_columns: dict[str, NumericColumn | CategoricalColumn] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.preparation.columns)

    def get_values(
        self, matrix_rows: np.ndarray | None = None, *, features_only: bool = False
    ) -> "pd.DataFrame":
        """Return the columns that can describe a cluster, in original units.

        Parameters
        ----------
        matrix_rows : array of int, default=None
            The rows of `matrix` to return. None returns all of them.
        features_only : bool, default=False
            Omit the other measurements, and the text columns with few levels.

        Returns
        -------
        DataFrame
            The features come first. Numbers are float64, levels are categorical, and blanks are NaN.

        Examples
        --------
        >>> from xkmeans import read_table
        >>> read_table({"age": [20, 22, 60], "spend": [5, 9, 4]}, columns="age").get_values().spend.tolist()
        [5.0, 9.0, 4.0]
        """
        import pandas as pd

        rows = np.flatnonzero(self.usable)
        if matrix_rows is not None:
            rows = rows[matrix_rows]
        columns = self.feature_columns if features_only else self.feature_columns | self._unclustered_columns
        values = {}
        for name, column in columns.items():
            if isinstance(column, NumericColumn):
                values[name] = column.values[rows]
            else:
                values[name] = pd.Categorical.from_codes(column.codes[rows], column.levels)
        return pd.DataFrame(values, index=range(len(rows)), copy=False)

    @cached_property
    def _unclustered_columns(self) -> dict[str, NumericColumn | CategoricalColumn]:
        table = self.raw_table
        if table.is_array:
            return {}
        used_names = [*self.feature_columns, self.label, self.weight_column, self.name_column]
        used_names.append(getattr(self.preparation, "column", None))
        excluded = {name.casefold() for name in used_names if name}
        candidates = (name for name in table.columns if name.casefold() not in excluded)
        names = list(islice(candidates, _MAX_UNCLUSTERED_COLUMNS))
        numeric = [column for column in self.feature_columns.values() if isinstance(column, NumericColumn)]
        has_points = any(column.number_format.decimal == "." for column in numeric)
        other_columns = dict.fromkeys(table.columns.keys() - names, "")
        parsed_columns, reasons = choose_features(table, other_columns, has_points)
        parsed_columns |= parse_columns(table, [name for name in names if reasons.get(name) == WITH_UNIT])

        columns: dict[str, NumericColumn | CategoricalColumn] = {}
        for name in names:
            if name in parsed_columns:
                with suppress(ValueError):  # an unreadable column that is no feature must not stop a run
                    columns |= resolve_columns(table, {name: parsed_columns[name]}, {})
            elif reasons[name] in (TEXT, YES_NO, CATEGORIES) and has_few_levels(table, name):
                columns[name] = read_categories(table, name)
        return columns
