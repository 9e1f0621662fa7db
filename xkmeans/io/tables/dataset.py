"""A matrix for k-means, with the link from its rows back to the rows of the input files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...arrays import Array, is_sparse, to_host
from ...utils.atomic import replace_atomically
from ...utils.notebook import MAX_DISPLAYED_ROWS, format_html_table
from ...utils.sampling import draw_row_indices
from ...utils.text import format_count, format_list, truncate_end
from ..columns import make_column_names, make_unique_name, make_unique_names
from ..distances import convert_distances
from ..label_columns import build_label_columns
from ..paths import PathLike, check_no_input_overwrite, get_format
from .categorical_feature import get_missing_spellings
from .raw_table import RawTable, SourceFile
from .spellings import build_canonical_names, format_spelling_notes
from .values import read_numbers

if TYPE_CHECKING:
    import pandas as pd

    from ...api.result import Clustering


@dataclass(frozen=True)
class Sample:
    """Some rows of a dataset. A model fitted on them can label the whole dataset."""

    matrix: Array
    preparation: Any
    weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows that were read for `kmeans`: a matrix, and the link from its rows to the rows of the input.

    Attributes
    ----------
    matrix : array (n, d)
        The preprocessed rows, one for each input row that is `usable`.
    usable : array of bool
        For each input row, whether it has a value in some feature.
    columns : list of str
        The name of each feature.
    left_out : dict
        The reason for each column that is no feature.
    filled : dict
        The number of blanks that were filled in each feature.
    categories : Series
        The value of the `label` column in each row of the matrix.
    weights : array (n,) or None
        The values of the `weight` column.
    notes : tuple of str
        What the reader inferred, such as the rows that are not data.
    preparation : preprocessor or None
        The preprocessing, which a fitted model applies to new rows. None for an array.

    Examples
    --------
    >>> from xkmeans import read_table
    >>> read_table("examples/melons.csv", label="good")
    Table(17 rows, 2 features: density, sugar)
    """

    matrix: Array
    usable: np.ndarray
    raw_table: RawTable
    preparation: Any = None  # a table, vector or tag preprocessor; None for arrays
    label: str | None = None
    notes: tuple[str, ...] = ()
    category_names: dict[str, str] = field(default_factory=dict)  # for each non-blank spelling in `label`
    weights: np.ndarray | None = None  # one for each row of the matrix
    weight_column: str | None = None
    name_column: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # the reason for each column that is no feature
    filled: dict[str, int] = field(default_factory=dict)  # the number of blanks filled in each feature

    def __repr__(self) -> str:
        names = format_list([truncate_end(name, 20) for name in self.columns], 6)
        return f"{type(self).__name__}({self._format_size()}: {names})"

    def _repr_html_(self) -> str:
        """List the features, and the columns that are left out, for a notebook."""
        fills = {name: f"; {format_count(count, 'blank')} filled" for name, count in self.filled.items()}
        features = [(name, f"feature{fills.get(name, '')}") for name in self.columns]
        others = [(name, f"left out: {reason}") for name, reason in self.left_out.items()]
        # A wide table's features must not hide the columns that are left out.
        rows = others + features if len(features) + len(others) > MAX_DISPLAYED_ROWS else features + others
        caption = " ".join([f"{self._format_size()}, from {self.raw_table.name}.", *self.notes])
        return format_html_table(caption, ["Column", "Use"], rows, len(rows))

    def _format_size(self) -> str:
        return f"{format_count(self.matrix.shape[0], 'row')}, {format_count(len(self.columns), 'feature')}"

    @classmethod
    def from_matrix(cls, matrix: Array, table: RawTable | None = None, preparation: Any = None) -> Self:
        """Wrap a matrix whose rows are all usable. `table` describes its files, if it came from any."""
        if table is None:
            table = RawTable({}, (SourceFile(None, range(matrix.shape[0])),), is_array=True)
        return cls(matrix, np.ones(matrix.shape[0], bool), table, preparation)

    @property
    def columns(self) -> list[str]:
        """The name of each column of the matrix."""
        return make_column_names(self.matrix.shape[1])

    @property
    def categories(self) -> "pd.Series":
        """The label of each row of the matrix; missing where it is blank."""
        if self.label is None:
            raise ValueError("No label column was named when the data was read.")
        cells = self.raw_table.get_text(self.label).filter(self.usable).to_pandas().rename(self.label)
        return cells.map(self.category_names).astype(cells.dtype)

    def with_weights(self, column: str) -> Self:
        """Return the dataset with the weights in `column` of its input."""
        name = self.raw_table.find_column(column)
        weights = read_weights(self.raw_table, name)
        return replace(self, weights=weights[self.usable], weight_column=name)

    def with_label(self, label: str | None, exact_names: bool, missing: Sequence[str]) -> Self:
        if label is None:
            return self
        cells = self.raw_table.get_text(label).filter(self.usable).drop_null()
        names, counts = cells.value_counts().flatten()
        blanks = get_missing_spellings(missing)
        pairs = zip(names.to_pylist(), counts.to_pylist(), strict=True)
        name_counts = {name: count for name, count in pairs if name.lower() not in blanks}
        if not name_counts:
            raise ValueError(f"The label {label!r} is blank in every usable row of {self.raw_table.name}.")
        canonical_names = {} if exact_names else build_canonical_names(name_counts)
        category_names = {name: canonical_names.get(name, name) for name in name_counts}
        notes = self.notes + format_spelling_notes("categories", canonical_names)
        return replace(self, label=label, category_names=category_names, notes=notes)

    def get_item_names(self, matrix_rows: np.ndarray, use_locations: bool = True) -> list[str]:
        """The `name_column` of these matrix rows. A row without a name gets its location, or no text."""
        indices = np.flatnonzero(self.usable)[matrix_rows]
        names = [None] * len(indices)
        if self.name_column:
            names = self.raw_table.get_text(self.name_column, indices).to_pylist()
        if not use_locations:
            return [name or "" for name in names]
        describe_location = self.raw_table.describe_row_location
        return [name or describe_location(index) for name, index in zip(names, indices, strict=True)]

    def centers(self, model: "Clustering") -> "pd.DataFrame":
        """Convert a model's centres to the original units.

        Parameters
        ----------
        model : Clustering
            A model that was fitted on this dataset, or on a sample of it.

        Returns
        -------
        DataFrame
            One row for each cluster. A level of a category is given as its share of the cluster.

        Examples
        --------
        >>> from xkmeans import kmeans, read_table
        >>> table = read_table({"age": [20, 22, 27, 60]})
        >>> table.centers(kmeans(table, 2, random_state=0)).age.round().tolist()
        [23.0, 60.0]
        """
        import pandas as pd

        inverse_transform = getattr(model.preparation, "inverse_transform", to_host)
        frame = pd.DataFrame(inverse_transform(model.centers), columns=self.columns)
        return frame.rename_axis(make_unique_name("cluster", self.columns))

    def sample(self, size: int, random_state: int | None = 0) -> Sample:
        """Draw rows without replacement. A model that is fitted on them can label the whole dataset.

        Parameters
        ----------
        size : int
            The number of rows. A smaller dataset gives all of its rows.
        random_state : int or None, default=0
            The seed.

        Returns
        -------
        Sample
            The rows with their weights and preprocessing, which `kmeans` takes.

        Examples
        --------
        >>> from xkmeans import read_table
        >>> read_table("examples/melons.csv").sample(5).matrix.shape
        (5, 2)
        """
        if size < 1:
            raise ValueError(f"The sample size must be at least 1; got {size}.")
        rows = draw_row_indices(self.matrix.shape[0], size, random_state)
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.matrix[rows], self.preparation, weights)

    def filter_for_metric(self, metric: str) -> Self:
        """The dataset without the rows for which the metric is undefined: under cosine, the zero rows."""
        if metric != "cosine":
            return self
        matrix = self.matrix
        is_nonzero = (matrix != 0).sum(axis=1) > 0 if is_sparse(matrix) else matrix.any(axis=1)
        if is_nonzero.all():
            return self
        usable = self.usable.copy()
        usable[usable] = is_nonzero
        weights = None if self.weights is None else self.weights[is_nonzero]
        return replace(self, matrix=matrix[is_nonzero], usable=usable, weights=weights)

    def get_label_paths(self, output_directory: PathLike) -> list[Path]:
        """The path of the labels file of each input."""
        files = self.raw_table.files
        stems = ["labels"]
        if len(files) > 1:
            stems = make_unique_names(f"labels.{file.name.split('.')[0]}" for file in files)
        return [Path(output_directory, stem + file.suffix) for stem, file in zip(stems, files, strict=True)]

    def write_labels(self, model: "Clustering", path: PathLike | Sequence[PathLike]) -> None:
        """Write a copy of each input, in its own format, with each row's cluster and distance added.

        Parameters
        ----------
        model : Clustering
            The model that labels the rows. Its own preprocessing is applied.
        path : path or list of paths
            One for each input file, in the same format or as `.npy`. An input is never replaced.

        Examples
        --------
        >>> from pathlib import Path
        >>> from xkmeans import kmeans, read_table
        >>> melons = read_table("examples/melons.csv")
        >>> melons.write_labels(kmeans(melons, 2), "labels.csv")
        >>> Path("labels.csv").read_text(encoding="utf-8").splitlines()[0]
        'id,density,sugar,good,cluster,distance'
        """
        dataset: Dataset = self
        if model.preparation != self.preparation:
            if model.preparation is None:
                raise ValueError("The model has no preprocessing: fit it on the dataset, not on its matrix.")
            dataset = model.preparation.read_rows(self)
        dataset = dataset.filter_for_metric(model.metric)
        paths = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
        dataset.write_assignment(dataset.assign_clusters(model), paths, model)

    def assign_clusters(self, model: "Clustering", **limits: Any) -> np.ndarray:
        """Return the label and the distance (n, 2) of each row of the matrix, within any size `limits`."""
        if not self.usable.any():
            return np.zeros((0, 2))
        labels, distances = replace(model, preparation=None).find_assignment(self.matrix, **limits)
        return np.column_stack([to_host(labels), to_host(distances)])

    def write_assignment(self, assignment: np.ndarray, paths: Sequence[Path], model: "Clustering") -> None:
        """Write `assignment` (n, 2 × ranks), the label and the distance of each rank, to a path per input."""
        self.check_output_paths(paths)
        values = np.full((len(self.usable), assignment.shape[1]), -1.0)
        values[self.usable, ::2] = assignment[:, ::2]
        values[self.usable, 1::2] = convert_distances(assignment[:, 1::2], model)
        for (file, rows), path in zip(self.raw_table.iterate_files(), paths, strict=True):
            with replace_atomically(path) as temporary_path:
                if file.write is None or get_format(path) == "arrays":
                    labels = values[rows, 0] if values.shape[1] == 2 else values[rows, ::2]
                    with temporary_path.open("wb") as stream:
                        np.save(stream, labels.astype(np.int32))
                else:
                    columns = build_label_columns(values[rows], model.names, self.raw_table.columns)
                    file.write(temporary_path, columns, False)

    def check_output_paths(self, output_paths: Sequence[Path]) -> None:
        """Raise ValueError unless the labels of each input can be written to its path."""
        files = self.raw_table.files
        if len(output_paths) != len(files):
            raise ValueError(f"There are {len(files)} inputs, so the labels need as many paths.")
        check_no_input_overwrite([file.path for file in files], output_paths)
        for file, path in zip(files, output_paths, strict=True):
            suffix = path.suffix.lower()
            if suffix == ".npy":
                continue
            output_format = get_format(path)
            if output_format in ("arrays", "excel"):  # only one suffix of these formats can be written
                has_same_format = suffix == file.suffix
            else:
                has_same_format = output_format == get_format(f"labels{file.suffix}")
            if not has_same_format:
                raise ValueError(f"Labels keep the format of {file.name}: end {path.name} in {file.suffix}.")
            if file.write_error:
                raise ValueError(file.write_error)


def read_weights(table: RawTable, name: str) -> np.ndarray:
    weights = read_numbers(table, [name])[name].values
    invalid_rows = np.flatnonzero(~(weights >= 0))
    if len(invalid_rows):
        location = table.describe_row_location(invalid_rows[0])
        raise ValueError(f"The weight {name!r} is blank or negative in {location}; it must be 0 or more.")
    if not weights.any():
        raise ValueError(f"The weight {name!r} is 0 in every row of {table.name}.")
    return weights
