"""The preprocessor of a table whose rows are the vectors of one column."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ...arrays import Array, to_host
from ..columns import make_column_names
from ..paths import PathLike
from ..vectors import find_vector_column, read_vectors
from .dataset import Dataset
from .formats import read_raw_table
from .preprocessor import TablePreprocessor
from .raw_table import RawTable, ReadOptions, append_to_errors
from .table import Table


@dataclass(frozen=True)
class VectorPreprocessor:
    """The name of a column of vectors, which are clustered unchanged."""

    kind: ClassVar[Literal["vectors"]] = "vectors"

    column: str
    dimension: int

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(make_column_names(self.dimension))

    def read_rows(self, source: Any, vector: str | int | None = None, **options: Any) -> Dataset:
        """New vectors: an array, or the column named `vector`, the fitted column, or the only vectors."""
        if getattr(source, "ndim", None) == 2 and not hasattr(source, "columns"):
            return Dataset.from_matrix(source, preparation=self)
        table = read_raw_table(source, ReadOptions(**options), [vector or self.column])
        if table.is_array:
            matrix = source.matrix if isinstance(source, Dataset) else table.matrix
            return Dataset.from_matrix(matrix, table, self)
        with append_to_errors(table.error_hint):
            if vector is None and self.column not in table.columns:
                vector = find_vector_column(table.columns, table.name, required=True)
            name = table.find_column(vector or self.column)
            return replace(read_vector_table(table, name, self.dimension), preparation=self)

    def read_centers(self, path: PathLike) -> np.ndarray:
        """The centers in a file with one column per dimension."""
        return TablePreprocessor.from_columns(self.columns).read_centers(path)

    def inverse_transform(self, points: Array) -> np.ndarray:
        return to_host(points)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        return cls(str(state["column"]), int(state["dimension"]))


def read_vector_table(table: RawTable, name: str, dimension: int | None = None) -> Table:
    def describe_row(index: int) -> str:
        return f"column {name!r} in {table.describe_row_location(index)}"

    matrix, usable = read_vectors(table.columns[name], describe_row, dimension)
    if not matrix.shape[1]:
        raise ValueError(f"Column {name!r} of {table.name} holds no vectors.")
    preprocessor = VectorPreprocessor(name, matrix.shape[1])
    return Table(matrix, usable, table, preprocessor, notes=table.notes)
