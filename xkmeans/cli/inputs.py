"""From a command's parameters to its input: the files, their reader, and whether they are streamed."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..api.model_file import load, load_centers
from ..api.model_input import get_model_columns, read_table_for_model, takes_raw_numbers
from ..api.result import Clustering
from ..io.paths import STORE_SUFFIXES, detect_format, find_files
from ..io.shards import Shards
from ..io.shards.opening import is_array_file, read_shards
from ..pipeline.inputs import PipelineInput, TableInput
from ..pipeline.shards import ShardInput, StreamingConfig
from ..runtime.validation import MAX_IN_MEMORY_BYTES
from ..utils.text import format_bytes, parse_bytes
from . import terminal
from .commands import FitCommand
from .params import SEEDING_METHODS, InputParams, ReadParams, StreamingParams

if TYPE_CHECKING:
    from ..io.tables import Dataset

# The peak memory of reading data whole and fitting it, as a multiple of its size.
_IN_MEMORY_SIZE_FACTOR = 10


def find_input_files(patterns: Sequence[Path]) -> list[Path]:
    """Expand directories, and patterns that the shell did not expand. Results of earlier runs are skipped."""
    return [path for pattern in patterns for path in find_files(pattern)]


def get_model_path(path: Path) -> Path:
    return path / "model.npz" if path.is_dir() else path


def load_model(path: Path, metric: str | None) -> Clustering:
    """Open one model: a model file, the directory that holds it, or centers in a `.npy` file."""
    path = get_model_path(path)
    model = load_centers(path, metric or "euclidean") if path.suffix.lower() == ".npy" else load(path)
    if not isinstance(model, Clustering):
        raise ValueError(f"{path} holds a quantiser; use xkmeans.load in Python.")
    if model.centers.ndim != 2:
        raise ValueError(f"{path} holds a batch of models; use xkmeans.load in Python.")
    if metric not in (None, model.metric):
        raise ValueError(f"{path} was fitted with metric={model.metric!r}; got --metric {metric}.")
    return model


def open_fit_input(command: FitCommand, checkpoint_directory: Path | None) -> PipelineInput:
    params = command.input
    table = params.table
    paths = find_input_files(params.data)
    if table.columns and table.vector:
        raise ValueError("--vector and --columns both name the features. Give one of them.")
    # An array's columns can be selected only after it is read as a table.
    is_array = not _select_parquet_paths(paths)
    needs_table = {
        "--log": table.log is not None,
        "--categorical": table.categorical is not None,
        "--coordinates": table.coordinates is not None,
        "--weight": table.weight is not None,
        "--sum": command.sums,
        "--scale standard": table.scale == "standard",
        "--columns without --scale none": table.columns and table.scale == "auto",
        "--columns with --exclude": table.columns and table.exclude,
        "--label": is_array and params.label,
        "--name": is_array and params.name,
        "--columns": is_array and table.columns,
        "--exclude": is_array and table.exclude,
    }
    table_flags = params.tagging.get_changed_flags() + params.reading.get_changed_flags()
    table_flags += [flag for flag, is_given in needs_table.items() if is_given]

    columns = _as_list(table.vector) or _split_names(table.columns)
    excluded = _split_names(table.exclude) or []
    has_directory = any(pattern.is_dir() for pattern in params.data)
    non_features = [*excluded, params.label, params.name]
    shards = _open_shards(paths, command.streaming, table_flags, columns, non_features, has_directory)
    if shards is None:
        return TableInput(read_dataset(paths, params, command.fit.metric))
    data = _make_shard_input(shards, command.streaming, checkpoint_directory)
    data.select_columns(params.label, params.name, params.exact_names)
    if params.name is None:
        data.detect_name_column(excluded)
    return data


def open_predict_input(
    paths: list[Path],
    model: Clustering,
    vector: str | None,
    reading: ReadParams,
    streaming: StreamingParams,
    checkpoint_directory: Path | None,
) -> PipelineInput:
    table_flags = reading.get_changed_flags()
    if not takes_raw_numbers(model.preparation):
        if vector:
            raise ValueError("--vector does not apply: the model was fitted on a table's columns or tags.")
        table_flags.append("a model fitted on a table or on tags")
    columns = _as_list(vector)
    parquet_paths = _select_parquet_paths(paths)
    if columns is None and not table_flags and parquet_paths:
        from ..io.shards.parquet import detect_vector_column

        # A model without column names takes any column of vectors, however short.
        columns = get_model_columns(model) or _as_list(detect_vector_column(parquet_paths, required=True))
    # A model that streamed named columns labels them as shards again, so that the outputs match.
    prefer_shards = model.feature_names is not None
    shards = _open_shards(paths, streaming, table_flags, columns, [], prefer_shards)
    if shards is None:
        with terminal.show_spinner(f"Reading {paths[0].name}"):
            dataset = read_table_for_model(paths, model, vector, **reading.get_changed_values())
        return TableInput(dataset.filter_for_metric(model.metric))
    if shards.shape[1] != model.centers.shape[-1]:
        name, _ = shards.locate_row(0)
        raise ValueError(
            f"{name} has {shards.shape[1]} columns, but the model has {model.centers.shape[-1]}."
        )
    return _make_shard_input(shards, streaming, checkpoint_directory)


def read_dataset(paths: list[Path], params: InputParams, metric: str | None) -> "Dataset":
    """Read a table, tag set or array whole. Under cosine, rows of zeros are marked as unusable."""
    has_tags = params.tagging.tags is not None
    if unused_flags := (params.table if has_tags else params.tagging).get_changed_flags():
        raise ValueError(f"{unused_flags[0]} {'cannot be combined with' if has_tags else 'needs'} --tags.")
    options = params.reading.get_changed_values()
    options |= {"label": params.label, "name": params.name, "exact_names": params.exact_names}
    with terminal.show_spinner(f"Reading {paths[0].name}"):
        if has_tags:
            from ..io.tags import read_tags

            return read_tags(paths, **params.tagging.get_changed_values(), **options)
        from ..io.tables import read_table

        table = params.table
        if metric == "cosine" and table.scale == "auto":  # centering would change the angles
            table = replace(table, scale="none")
        if metric is not None and table.coordinates is None:  # the metric applies to the columns themselves
            table = replace(table, coordinates="")
        dataset = read_table(paths, **table.get_changed_values(), **options)
    dataset = dataset.filter_for_metric(metric or "euclidean")
    if not dataset.usable.any():
        raise ValueError(f"Every row of {dataset.raw_table.name} is zero, which cosine cannot normalise.")
    return dataset


def read_initial_centers(init: str, ks: int | range | str, data: PipelineInput) -> np.ndarray:
    """The centers of --init, which gives row numbers or a file, preprocessed as the rows of `data` are."""
    from ..io.tables import TablePreprocessor

    if Path(init).is_file():
        if data.preparation is not None and data.preparation.kind == "tags":
            raise ValueError("--init takes a file of centres for tables and arrays, not for --tags.")
        centers = (data.preparation or TablePreprocessor.from_columns(data.columns)).read_centers(Path(init))
    elif re.fullmatch(r"[0-9]{1,18}(, ?[0-9]{1,18})*", init):
        centers = data.take_numbered_rows([int(number) for number in init.split(",")])
    else:
        raise ValueError(
            f"--init is {', '.join(SEEDING_METHODS)}, row numbers or a file of centres, "
            f"and there is no file {init}."
        )
    if ks not in ("auto", len(centers)):
        requested = f"{ks[0]}..{ks[-1]}" if isinstance(ks, range) else ks
        raise ValueError(f"-k is {requested}, but {init} holds {len(centers)} centres.")
    return centers


@contextmanager
def suggest_resume_on_failure(checkpoint_directory: Path | None) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        if checkpoint_directory is not None and checkpoint_directory.is_dir():
            message = f"the same command with --resume continues from {checkpoint_directory}."
            terminal.print_diagnostic("Stopped", message)
        raise


def _open_shards(
    paths: list[Path],
    streaming: StreamingParams,
    table_flags: list[str],
    columns: list[str] | None,
    excluded_columns: list[str | None],
    prefer_shards: bool,
) -> Shards | None:
    """The files as shards, or None if they are to be read as a table.

    Arrays and Parquet vectors are shards at any size. Parquet's numeric `columns` are shards only with
    `prefer_shards` or when they must be streamed. `table_flags` name the options that need a table reader.
    """

    if streaming.memory is not None:
        # Arrow's own allocator keeps about 100 MB that its threads have freed. Arrow reads this variable
        # when it is imported; `set_memory_pool` would not reach the allocations of its C++ Parquet reader.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    requirement = _describe_streaming_requirement(paths, streaming)
    other_paths = [path for path in paths if not is_array_file(path) and detect_format(path) != "parquet"]
    if requirement and other_paths:
        raise ValueError(
            f"{other_paths[0]} cannot be streamed, as {requirement} requires. "
            "Only .npy, Parquet, HDF5 and Zarr can."
        )
    if requirement and table_flags:
        raise ValueError(f"{requirement} requires streaming, which does not support {table_flags[0]}.")
    if other_paths or table_flags:
        return None
    with terminal.show_spinner("Checking the shards"):
        if parquet_paths := _select_parquet_paths(paths):
            from ..io.shards.parquet import detect_vector_column

            vector_column = detect_vector_column(parquet_paths, columns, excluded_columns)
            if vector_column is not None:
                columns = [vector_column]
            elif requirement and not columns:
                raise ValueError(
                    f"{requirement} requires streaming, but {parquet_paths[0]} has no column of vectors. "
                    "Name one with --vector, or numeric columns with --columns and --scale none."
                )
            elif not (requirement or (columns and prefer_shards)):
                return None
        return read_shards(paths, vector=columns, ids=_split_names(streaming.ids))


def _describe_streaming_requirement(paths: list[Path], streaming: StreamingParams) -> str | None:
    """The option or format that rules out the table readers, if any."""
    if streaming.scheduler or streaming.ids:
        return "--scheduler" if streaming.scheduler else "--id"
    if any(path.suffix.lower() in STORE_SUFFIXES for path in paths):
        return "HDF5 or Zarr input"
    memory_limit = parse_bytes(streaming.memory)
    file_bytes = sum(path.stat().st_size for path in paths)
    if memory_limit is not None and file_bytes * _IN_MEMORY_SIZE_FACTOR > memory_limit:
        return f"--memory {streaming.memory} for {format_bytes(file_bytes)} of input"
    return None


def _make_shard_input(
    shards: Shards, streaming: StreamingParams, checkpoint_directory: Path | None
) -> ShardInput:
    # Only the command and the files decide, never the free memory, because the result depends on it.
    memory_limit = parse_bytes(streaming.memory)
    max_bytes = MAX_IN_MEMORY_BYTES if memory_limit is None else memory_limit // _IN_MEMORY_SIZE_FACTOR
    if shards.nbytes <= max_bytes and not streaming.scheduler:
        return ShardInput(shards, None)
    config = StreamingConfig(streaming.memory, checkpoint_directory, streaming.resume, streaming.scheduler)
    return ShardInput(shards, config)


def _select_parquet_paths(paths: list[Path]) -> list[Path]:
    return [path for path in paths if detect_format(path) == "parquet"]


def _as_list(name: str | None) -> list[str] | None:
    return [name] if name else None


def _split_names(text: str | None) -> list[str] | None:
    return text.split(",") if text else None
