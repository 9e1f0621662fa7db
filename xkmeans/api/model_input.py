"""What a model records of its input's columns, and the matching of new rows to those columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..io.columns import are_positional_names
from ..io.paths import detect_format
from ..io.shards import Shards, is_stored, read_shards
from ..io.shards.opening import expand_source, is_array_file
from ..runtime.frames import is_frame
from ..runtime.validation import is_prepared
from ..utils.text import format_list

if TYPE_CHECKING:
    from ..io.preprocessors import Preprocessor
    from ..io.shards.base import Shard
    from ..io.tables import Dataset
    from ..io.tables.raw_table import SourceFile
    from .predictor import Predictor


def describe_input(X: object) -> dict[str, Any]:
    """The fields of a `Clustering` that record the columns and the files of its input."""
    return {
        "preparation": get_preparation(X),
        "feature_names": get_feature_names(X),
        "input_paths": get_input_paths(X),
        "weight_column": getattr(X, "weight_column", None) if is_prepared(X) else None,
    }


def get_feature_names(X: object) -> tuple[str, ...] | None:
    """The column names of a data frame, or of shards whose dimensions are named columns."""
    if isinstance(X, Shards):
        return X.feature_names
    if not is_frame(X):
        return None
    return tuple(map(str, X.column_names if hasattr(type(X), "column_names") else X.columns))


def get_preparation(X: object) -> "Preprocessor | None":
    """The preprocessor that a model fitted on `X` applies to new rows, or None."""
    if isinstance(X, Shards) and X.vector_column is not None:
        from ..io.tables import VectorPreprocessor

        return VectorPreprocessor(X.vector_column, X.shape[1])
    return X.preparation if is_prepared(X) else None


def get_input_paths(X: object) -> tuple[Path, ...]:
    """The absolute paths of the files that shards or a dataset were read from."""
    files: Sequence[Shard | SourceFile] = ()
    if isinstance(X, Shards):
        files = X.parts
    elif is_prepared(X) and hasattr(X, "raw_table"):
        files = X.raw_table.files
    return tuple(file.path.absolute() for file in files if file.path is not None)


def get_vector_column(model: "Predictor") -> str | None:
    """The name of the column of vectors that the model was fitted on, if it was."""
    preparation = model.preparation
    return preparation.column if preparation is not None and preparation.kind == "vectors" else None


def takes_raw_numbers(preparation: "Preprocessor | None") -> bool:
    """Whether the centers are in the input's own units, so that arrays and shards need no preprocessing."""
    return preparation is None or preparation.kind == "vectors"


def get_model_columns(model: "Predictor") -> list[str] | None:
    """The columns to read from Parquet shards, for a model that `takes_raw_numbers`."""
    if (vector_column := get_vector_column(model)) is not None:
        return [vector_column]
    if model.feature_names is None or are_positional_names(model.feature_names):
        return None
    return list(model.feature_names)


def match_rows(X: object, model: "Predictor") -> Any:
    """`X` in the model's column order and units: a matrix, a frame, shards, or a newly read `Dataset`."""
    preparation = model.preparation
    if is_prepared(X):
        if X.preparation == preparation or (takes_raw_numbers(preparation) and X.preparation is None):
            return X.matrix
        if preparation is not None:
            return read_table_for_model(X, model)
        assert X.preparation is not None
        names = X.preparation.tags if X.preparation.kind == "tags" else X.preparation.columns
        indices = _find_column_indices(names, model.feature_names)
        return X.matrix if indices is None else X.matrix[:, indices]
    if not takes_raw_numbers(preparation):
        return read_table_for_model(X, model)
    if is_stored(X) and not isinstance(X, np.memmap):
        return _open_files(X, model)
    vector_column = get_vector_column(model)
    if vector_column is not None and _has_named_columns(X, vector_column, model.centers.shape[-1]):
        return read_table_for_model(X, model)
    return align_columns(X, model.feature_names)


def align_columns(X: object, feature_names: Sequence[str] | None, subject: str = "X") -> object:
    """A frame's columns in the order of `feature_names`. Input without column names is returned as it is."""
    if feature_names is None or not is_frame(X):
        return X
    indices = _find_column_indices(get_feature_names(X) or (), feature_names, subject)
    if indices is None:
        return X
    if hasattr(type(X), "iloc"):  # pandas and Dask
        return X.iloc[:, indices]
    return X.select(indices) if hasattr(type(X), "column_names") else X[:, indices]  # Arrow; Polars


def match_centers(centers: Any, X: object) -> Any:
    """A frame of centers in the columns and units of the matrix of `X`. Other values are unchanged."""
    if not is_frame(centers):
        return centers
    preparation = get_preparation(X)
    if preparation is not None and preparation.kind == "table":
        return preparation.read_centers(centers)
    names = getattr(preparation, "tags", None) or get_feature_names(X)
    return align_columns(centers, names, "The frame of centres")


def _open_files(source: object, model: "Predictor") -> "Shards | Dataset":
    """`source` as shards with the model's columns, or as a table if its format cannot be streamed."""
    columns = get_model_columns(model)
    if isinstance(source, Shards):
        if source.feature_names is None or _find_column_indices(source.feature_names, columns) is None:
            return source
        return read_shards([part.path for part in source.parts], vector=columns)
    items = expand_source(source)
    table_paths = [item for item in items if isinstance(item, Path) and not is_array_file(item)]
    if any(detect_format(path) != "parquet" for path in table_paths):
        return read_table_for_model(source, model)
    return read_shards(items, vector=columns if table_paths else None)


def read_table_for_model(
    source: object, model: "Predictor", vector: str | None = None, **options: Any
) -> "Dataset":
    """Read a table as the model's input was read. `vector` overrides the model's column of vectors."""
    from ..io.tables import TablePreprocessor, read_table

    if model.preparation is not None:
        if model.preparation.kind == "vectors":
            options["vector"] = vector or model.preparation.column
        return model.preparation.read_rows(source, **options)
    columns = get_model_columns(model)
    if vector or columns is None:
        return read_table(source, scale="none", vector=vector, **options)
    dataset = TablePreprocessor.from_columns(columns).read_rows(source, **options)
    if dataset.filled:
        raise ValueError(
            f"{dataset.raw_table.name} has missing values in {format_list(list(dataset.filled))}, and the "
            "model has no medians to fill them with. Fill them, or fit on the result of read_table."
        )
    return dataset


def _has_named_columns(X: object, vector_column: str, dimension: int) -> bool:
    """Whether `X` is a table that should hold `vector_column`, as opposed to the vectors themselves."""
    if (names := get_feature_names(X)) is not None:
        return vector_column in names or len(names) != dimension
    return isinstance(X, Mapping) or (isinstance(X, list | tuple) and bool(X) and isinstance(X[0], Mapping))


def _find_column_indices(
    names: Sequence[str], feature_names: Sequence[str] | None, subject: str = "X"
) -> list[int] | None:
    """The index in `names` of each of `feature_names`, or None if the columns match by order."""
    if feature_names is None or tuple(names) == tuple(feature_names):
        return None
    counts = Counter(names)
    missing_names = [name for name in feature_names if name not in counts]
    if missing_names:
        if are_positional_names(names) or are_positional_names(feature_names):  # the frame of an array
            return None
        raise ValueError(
            f"{subject} has no column {format_list(list(map(repr, missing_names)))}, which the model is "
            f"fitted on. Its columns are {format_list(names)}. Pass an array to match the columns by order."
        )
    if len(set(feature_names)) < len(feature_names) or any(counts[name] > 1 for name in feature_names):
        raise ValueError(
            f"{subject} or the model has repeated column names, so it needs the model's columns in order: "
            f"{format_list(feature_names)}."
        )
    indices = {name: index for index, name in enumerate(names)}
    return [indices[name] for name in feature_names]
