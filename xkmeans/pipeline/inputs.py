"""The input of the pipeline. Tables, tag sets and shards implement one interface, so it has no branches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from ..api.fit import kmeans
from ..api.result import Clustering
from ..arrays import Array, is_sparse, to_host
from ..runtime.validation import as_matrix

if TYPE_CHECKING:
    import pandas as pd

    from ..io.preprocessors import Preprocessor
    from ..io.tables import Dataset

# (n, 2): the label and the distance of each usable row, or −1 for both if the row has no cluster.
# With `top` > 1, such a pair follows for each further rank.
# It may be a memory map or a Dask array, so it is read through `iterate_labeled_batches`.
Assignment: TypeAlias = Array


@dataclass(frozen=True)
class LabeledBatch:
    """Consecutive rows that have a cluster."""

    labels: np.ndarray
    distances: np.ndarray
    # As `Dataset.get_item_names`, for indices in the batch.
    get_names: Callable[[np.ndarray, bool], list[str]]
    categories: "pd.Series | None" = None
    weights: np.ndarray | None = None


class PipelineInput(ExitStack, ABC):
    """Opened input. Its context holds the Dask client and the checkpoints until the results are written."""

    names: list[str]  # of the files, for the summary
    paths: list[Path]
    row_count: int  # including unusable rows
    columns: list[str]  # one name for each dimension
    preparation: "Preprocessor | None" = None
    feature_names: tuple[str, ...] | None = None
    label: str | None = None
    weight_column: str | None = None
    name_column: str | None = None  # without one, a row is named by its location
    notes: tuple[str, ...] = ()
    merges_spellings = False  # whether the summary must still merge categories such as Soup and soup
    is_streamed = False
    is_sparse = False

    def attach_columns(self, model: Clustering) -> Clustering:
        """`model`, which was fitted on the matrix of this input, with the input's column metadata."""
        return replace(
            model,
            preparation=self.preparation,
            feature_names=self.feature_names,
            weight_column=self.weight_column,
        )

    def fit_model(
        self, k: int, sample_size: int | None, options: dict[str, Any]
    ) -> tuple[Clustering, Assignment | None]:
        """The model, and the assignment of all rows if the fit computed it. `options` are `kmeans`'s."""
        rows = self.get_fit_rows(k, sample_size, options)
        return self.attach_columns(kmeans(rows, k, **options)), None

    def get_sweep_rows(self, sample_size: int | None, options: dict[str, Any]) -> object:
        """Rows in memory for `choose_k`."""
        return self.get_fit_rows(1, sample_size, options)

    def count_values(self, sample_size: int | None) -> int:
        """The number of stored values that a fit reads in one pass."""
        return min(sample_size or self.row_count, self.row_count) * len(self.columns)

    @abstractmethod
    def count_limited_rows(self, metric: str | None) -> int:
        """The number of rows that size limits would apply to."""

    @abstractmethod
    def get_fit_rows(self, k: int, sample_size: int | None, options: dict[str, Any]) -> object:
        """All usable rows or `sample_size` of them, in memory, in a form that `kmeans` takes."""

    @abstractmethod
    def take_numbered_rows(self, numbers: list[int]) -> np.ndarray:
        """The features of the input rows with these `numbers`, which count from 1."""

    def _find_matrix_rows(self, numbers: list[int], usable: np.ndarray | None) -> np.ndarray:
        for number in numbers:
            if not 1 <= number <= self.row_count:
                raise ValueError(f"There is no row {number}: the input has {self.row_count:,} rows, from 1.")
            if usable is not None and not usable[number - 1]:
                raise ValueError(f"Row {number} has no usable value, so it cannot be a centre.")
        indices = np.subtract(numbers, 1)
        return indices if usable is None else np.cumsum(usable)[indices] - 1

    @abstractmethod
    def load_analysis_rows(self, metric: str, max_streamed_rows: int) -> "Dataset | np.ndarray":
        """The rows that have a cluster, in memory: all of them, or a uniform sample of streamed input."""

    @abstractmethod
    def assign_clusters(self, model: Clustering, top: int = 1, **limits: Any) -> Assignment:
        """`limits` are `size_min` and `size_max`, as for `Clustering.assign`. They need `top` = 1."""

    @abstractmethod
    def iterate_labeled_batches(self, assignment: Assignment) -> Iterator[LabeledBatch]: ...

    @abstractmethod
    def describe_features(self) -> dict[str, Any]:
        """The summary's entries about the columns and their preprocessing."""

    @abstractmethod
    def get_label_names(self) -> list[str]:
        """The name of the labels file of each input file."""

    @abstractmethod
    def check_label_paths(self, paths: Sequence[Path]) -> None:
        """Raise ValueError if the labels of an input file cannot be written in the format of its path."""

    @abstractmethod
    def write_labels(self, assignment: Assignment, paths: Sequence[Path], model: Clustering) -> None: ...


class TableInput(PipelineInput):
    """A table, a tag set or an array that was read whole."""

    def __init__(self, dataset: "Dataset", feature_names: tuple[str, ...] | None = None) -> None:
        super().__init__()
        self.dataset = dataset
        self.names = [file.name for file in dataset.raw_table.files]
        self.paths = [file.path for file in dataset.raw_table.files if file.path is not None]
        self.row_count = len(dataset.usable)
        self.columns = list(feature_names or dataset.columns)
        self.preparation = dataset.preparation
        self.feature_names = feature_names
        self.label = dataset.label
        self.weight_column = dataset.weight_column
        self.name_column = dataset.name_column
        self.notes = dataset.notes
        self.is_sparse = is_sparse(dataset.matrix)

    @classmethod
    def from_rows(cls, rows: object, model: Clustering) -> Self:
        """An array or a frame in the model's column order. Its labels can be written only as `.npy`."""
        from ..io.tables import Dataset

        data = as_matrix(rows).data
        matrix = data if is_sparse(data) else to_host(data)[0]
        return cls(Dataset.from_matrix(matrix).filter_for_metric(model.metric), model.feature_names)

    def count_values(self, sample_size: int | None) -> int:
        # A sparse matrix's size is the number of its nonzeros.
        return self.dataset.matrix.size * min(sample_size or self.row_count, self.row_count) // self.row_count

    def count_limited_rows(self, metric: str | None) -> int:
        return self.dataset.matrix.shape[0]

    def get_fit_rows(self, k: int, sample_size: int | None, options: dict[str, Any]) -> object:
        return self.dataset.sample(sample_size, options["random_state"]) if sample_size else self.dataset

    def take_numbered_rows(self, numbers: list[int]) -> np.ndarray:
        rows = self.dataset.matrix[self._find_matrix_rows(numbers, self.dataset.usable)]
        return rows.toarray() if self.is_sparse else rows

    def load_analysis_rows(self, metric: str, max_streamed_rows: int) -> "Dataset":
        return self.dataset

    def assign_clusters(self, model: Clustering, top: int = 1, **limits: Any) -> Assignment:
        if top > 1:
            if not self.dataset.usable.any():
                return np.zeros((0, 2 * top))
            ranks = replace(model, preparation=None).nearest(self.dataset.matrix, top)
            return np.stack([to_host(values) for values in ranks], axis=2).reshape(-1, 2 * top)
        return self.dataset.assign_clusters(model, **limits)

    def iterate_labeled_batches(self, assignment: Assignment) -> Iterator[LabeledBatch]:
        categories = self.dataset.categories if self.label else None
        labels = assignment[:, 0].astype(np.int32)
        yield LabeledBatch(
            labels, assignment[:, 1], self.dataset.get_item_names, categories, self.dataset.weights
        )

    def describe_features(self) -> dict[str, Any]:
        dataset: Any = self.dataset  # a Table or a TagSet, according to `preparation.kind`
        preparation = self.preparation
        if preparation is not None and preparation.kind == "tags":
            tags = {
                "used": len(self.columns),
                "rare_dropped": dataset.rare_tag_count,
                "idf": dataset.idf,
                "min_tags": preparation.min_tags,
            }
            return {"columns": [preparation.column], "tags": tags}
        entries: dict[str, Any] = {"columns": self.columns, "scale": "none"}
        if preparation is not None and preparation.kind == "vectors":
            entries |= {"columns": [preparation.column], "vector": preparation.column}
        elif preparation is not None:
            entries["scale"] = "standard" if preparation.is_standardized else "none"
            if preparation.is_geographic:
                entries["coordinates"] = list(preparation.columns)
            if preparation.log_columns:
                entries["log"] = list(preparation.log_columns)
            if preparation.categorical_columns:
                entries["categorical"] = list(preparation.categorical_columns)
        if dataset.weight_column is not None:
            entries["weight"] = dataset.weight_column
        if preparation is not None:
            entries |= {"left_out": dataset.left_out, "filled": dataset.filled}
        return entries

    def get_label_names(self) -> list[str]:
        return [path.name for path in self.dataset.get_label_paths("")]

    def check_label_paths(self, paths: Sequence[Path]) -> None:
        self.dataset.check_output_paths(paths)

    def write_labels(self, assignment: Assignment, paths: Sequence[Path], model: Clustering) -> None:
        self.dataset.write_assignment(assignment, paths, model)
