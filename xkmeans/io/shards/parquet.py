"""Parquet shards: a column of vectors, or several numeric columns."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...utils.keywords import format_option
from ..cell_types import is_nested_type, is_numeric_type
from ..columns import find_column, is_id_name
from ..paths import format_path
from ..vectors import VECTOR_SAMPLE_ROWS, find_vector_column, read_vectors
from .base import Chunks, Shard, clip_ranges

_VALUES_PER_BATCH = 2**18  # amortizes Python's overhead, and is far below any memory limit
_READ_BUFFER_BYTES = 2**20
_MIN_SEGMENT_VALUES = 2**21  # amortizes parsing the footer, which each segment does again


class ParquetShard(Shard):
    path: Path

    def __init__(self, path: Path, columns: Sequence[str], ids: Sequence[str] | None) -> None:
        self.name = format_path(path)
        self.path = path.absolute()
        with _open_parquet(self.path, self.name) as file:
            schema = file.schema_arrow
            self.row_count = file.metadata.num_rows
            row_groups = _list_row_groups(file)
        self.column_names = schema.names
        self.text_and_id_columns = [
            field.name
            for field in schema
            if is_id_name(field.name) or not (_is_feature_type(field.type) or pa.types.is_nested(field.type))
        ]
        self._columns = [find_column(name, schema.names, self.name) for name in columns]
        if ids is None:
            ids = [name for name in schema.names if is_id_name(name) and name not in self._columns]
        self.id_columns = [find_column(name, schema.names, self.name) for name in ids]

        types = [schema.field(name).type for name in self._columns]
        if len(types) == 1 and not _is_feature_type(types[0]):
            self._open_vector_column()
        else:
            self._open_numeric_columns(types)
        self.segment_starts = self._find_segment_starts(row_groups)

    def read_ranges(self, row_ranges: Sequence[slice]) -> Chunks:
        file_ranges = [
            slice(self.get_file_row(rows.start), self.get_file_row(rows.stop - 1) + 1) for rows in row_ranges
        ]
        for start, batch in self._iterate_feature_batches(file_ranges):
            for rows in clip_ranges(file_ranges, start, start + len(batch)):
                yield self._decode_batch(batch[rows], start + rows.start).astype(self.dtype)
            if start + len(batch) >= file_ranges[-1].stop:
                return

    def iterate_columns(self, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        columns = [find_column(name, self.column_names, self.name) for name in names]
        with _open_parquet(self.path, self.name) as file:
            if not self.file_row_count:  # one empty batch, for the schema
                yield pa.RecordBatch.from_pylist([], pa.schema(map(file.schema_arrow.field, columns)))
            yield from file.iter_batches(batch_rows, columns=columns, use_threads=False)

    def compute_fingerprint(self) -> list[object]:
        return [*super().compute_fingerprint(), *self._columns]

    def _open_numeric_columns(self, types: Sequence[pa.DataType]) -> None:
        for name, data_type in zip(self._columns, types, strict=True):
            if self.row_count and not _is_feature_type(data_type):
                raise ValueError(f"Column {name!r} of {self.name} holds {data_type}, not numbers.")
        self.feature_names = tuple(self._columns)
        self.dimension = len(types)
        self.dtype = np.result_type(*(_convert_numbers(pa.array([], data_type)).dtype for data_type in types))

    def _find_segment_starts(self, row_groups: Sequence[slice]) -> list[int]:
        """The first row of each run of row groups that has at least `_MIN_SEGMENT_VALUES`."""
        starts = [0]
        for file_rows in row_groups:
            row = file_rows.start - int(np.searchsorted(self.missing_rows, file_rows.start))
            if (row - starts[-1]) * self.dimension >= _MIN_SEGMENT_VALUES:
                starts.append(row)
        return starts

    def _open_vector_column(self) -> None:
        """Take the dimension and dtype from the first vectors, and find the rows that have none."""
        self.vector_column = self._columns[0]
        self.dimension = 0
        self.dtype = np.dtype(np.float32)
        start = 0
        for batch in self.iterate_columns(self._columns, VECTOR_SAMPLE_ROWS):
            matrix, _ = self._read_vectors(batch, start)
            start += len(batch)
            if len(matrix):
                self.dimension = matrix.shape[1]
                # In a column of text, later vectors may have decimals.
                self.dtype = matrix.dtype if is_nested_type(batch[0].type) else np.dtype(np.float64)
                break
        missing_rows = [self.missing_rows]
        for start, batch in self._iterate_feature_batches(self._find_irregular_row_groups()):
            _, has_vector = self._read_vectors(batch, start)
            missing_rows.append(start + np.flatnonzero(~has_vector))
        self.missing_rows = np.concatenate(missing_rows)
        self.row_count -= len(self.missing_rows)

    def _find_irregular_row_groups(self) -> list[slice]:
        """The file rows of each row group whose metadata does not show `dimension` values in every row."""
        irregular_groups = []
        with _open_parquet(self.path, self.name) as file:
            leaf_paths = [leaf.path for leaf in file.schema]
            leaves = [
                index for index, path in enumerate(leaf_paths) if path.startswith(f"{self.vector_column}.")
            ]
            for group, file_rows in enumerate(_list_row_groups(file)):
                metadata = file.metadata.row_group(group)
                value_counts = {metadata.column(leaf).num_values for leaf in leaves}
                # A null or empty list counts as one value.
                if self.dimension <= 1 or metadata.num_rows * self.dimension not in value_counts:
                    irregular_groups.append(file_rows)
        return irregular_groups

    def _iterate_feature_batches(self, file_ranges: Sequence[slice]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The batches of the row groups that overlap `file_ranges`, each with its first file row."""
        batch_rows = max(_VALUES_PER_BATCH // max(self.dimension, 1), 1)
        with _open_parquet(self.path, self.name) as file:
            if file.metadata.num_rows != self.file_row_count:
                raise ValueError(f"{self.name} has changed since the run began.")
            for group, group_rows in enumerate(_list_row_groups(file)):
                if not clip_ranges(file_ranges, group_rows.start, group_rows.stop):
                    continue
                start = group_rows.start
                try:
                    for batch in file.iter_batches(batch_rows, [group], self._columns, use_threads=False):
                        yield start, batch
                        start += len(batch)
                except (pa.ArrowException, OSError) as error:
                    raise ValueError(f"{self.name} cannot be read from row {start}: {error}") from error
                if start != group_rows.stop:
                    raise ValueError(f"{self.name} holds fewer rows than its header declares.")

    def _decode_batch(self, batch: pa.RecordBatch, start: int) -> np.ndarray:
        """Return the matrix of `batch`, whose first file row is `start`."""
        if self.vector_column is None:
            for name in self._columns:
                if batch[name].null_count:
                    row = start + pc.index(batch[name].is_null(), True).as_py()
                    raise ValueError(f"{self.name} has a missing value in {name!r} at row {row} (from 0).")
            return np.column_stack([_convert_numbers(batch[name]) for name in self._columns])
        matrix, has_vector = self._read_vectors(batch, start)
        # NaN is not visible in the metadata, so `missing_rows` may lack a vector of NaN.
        if len(matrix) < len(batch):
            nan_rows = np.setdiff1d(start + np.flatnonzero(~has_vector), self.missing_rows)
            if len(nan_rows):
                raise ValueError(f"{self.name} contains NaN at row {nan_rows[0]} (from 0).")
        return matrix

    def _read_vectors(self, batch: pa.RecordBatch, start: int) -> tuple[np.ndarray, np.ndarray]:
        def describe_row(row: int) -> str:
            return f"row {start + row} (from 0) of {self.name}"

        return read_vectors(batch[0], describe_row, self.dimension or None)


def detect_vector_column(
    paths: Sequence[Path],
    requested_columns: Sequence[str] | None = None,
    excluded_columns: Sequence[str | None] = (),
    required: bool = False,
) -> str | None:
    """The column of vectors in the first file that has rows, among `requested_columns` if there are any."""
    for path in paths:
        with _open_parquet(path, str(path)) as file:
            if not file.metadata.num_rows:
                continue
            schema = file.schema_arrow
            candidates = {field.name for field in schema if not _is_feature_type(field.type)}
            keys = filter(None, requested_columns or excluded_columns)
            names = {find_column(key, schema.names, str(path)) for key in keys}
            candidates = candidates & names if requested_columns else candidates - names
            if not candidates or len(requested_columns or ()) > 1:
                return None
            columns = [name for name in schema.names if name in candidates]
            batch = next(file.iter_batches(VECTOR_SAMPLE_ROWS, columns=columns, use_threads=False))
            sample = dict(zip(batch.schema.names, batch, strict=True))
            return find_vector_column(sample, str(path), required=required or bool(requested_columns))
    return None


def open_parquet_shards(
    paths: Sequence[Path], columns: Sequence[str], ids: Sequence[str] | None
) -> dict[Path, ParquetShard]:
    """Open the `columns` of each file, or by default the column of vectors."""
    if not columns:
        name = detect_vector_column(paths, required=True)
        if name is None:
            raise ValueError(
                f"{paths[0]} has no column of vectors. Name numeric columns with {format_option('vector')}."
            )
        columns = [name]
    return {path: ParquetShard(path, columns, ids) for path in paths}


@contextmanager
def _open_parquet(path: Path, name: str) -> Iterator[pq.ParquetFile]:
    """The file, read through a buffer, because one row group may exceed the memory limit."""
    try:
        with pa.OSFile(os.fsencode(path)) as source:
            yield pq.ParquetFile(source, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} cannot be read as Parquet: {error}") from error
    finally:
        pa.default_memory_pool().release_unused()


def _list_row_groups(file: pq.ParquetFile) -> list[slice]:
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def _is_feature_type(data_type: pa.DataType) -> bool:
    return is_numeric_type(data_type) or pa.types.is_boolean(data_type)


def _convert_numbers(values: pa.Array) -> np.ndarray:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    return values.to_numpy(zero_copy_only=False)
