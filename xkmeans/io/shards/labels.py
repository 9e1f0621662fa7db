"""The labels of shards: read beside other columns, and written to one file for each shard, in batches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Array, generate_slices
from ...utils.atomic import replace_atomically
from ..paths import PARQUET_SUFFIXES
from .base import Shard, Shards
from .opening import read_shards

if TYPE_CHECKING:
    import pyarrow as pa

LABEL_SUFFIXES = (".npy", ".csv", *PARQUET_SUFFIXES)

_ROWS_PER_BATCH = 2**16
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class AssignmentBatch:
    """Consecutive file rows. A row with no cluster has the label −1."""

    values: np.ndarray  # (rows, 2 × ranks): the label and the distance of each rank
    columns: "pa.RecordBatch | None"
    shard_name: str
    first_file_row: int

    @property
    def labels(self) -> np.ndarray:
        return self.values[:, 0].astype(np.int32)

    @property
    def distances(self) -> np.ndarray:
        return self.values[:, 1]


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to CSV text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def get_label_names(shards: Shards) -> list[str]:
    """`labels.NAME` for each shard. If names repeat across directories, all get an index."""
    suffixes = [".parquet" if part.column_names else ".npy" for part in shards.parts]
    stems = [Path(part.name).stem for part in shards.parts]
    if len(stems) == 1:
        return [f"labels{suffixes[0]}"]
    if len(set(map(str.casefold, stems))) < len(stems):
        digit_count = len(str(len(stems) - 1))
        stems = [f"{index:0{digit_count}}.{stem}" for index, stem in enumerate(stems)]
    return [f"labels.{stem}{suffix}" for stem, suffix in zip(stems, suffixes, strict=True)]


def iterate_assignment(
    shards: Shards, assignment: Array, columns: Sequence[str]
) -> Iterator[AssignmentBatch]:
    """`assignment` (n, 2), which may be on disk or on Dask workers, beside the shards' `columns`."""
    pairs = read_shards(assignment)
    for part, offset in zip(shards.parts, shards.offsets, strict=False):
        yield from _iterate_shard_assignment(part, pairs, offset, columns)


def write_labels(shards: Shards, assignment: Array, paths: Sequence[Path], names: Mapping[int, str]) -> None:
    """Write `assignment` (n, 2 × ranks) to one path for each shard, in the format of the path's suffix."""
    pairs = read_shards(assignment)
    rank_count = pairs.shape[1] // 2
    for part, offset, path in zip(shards.parts, shards.offsets[:-1], paths, strict=True):
        is_array = path.suffix.lower() == ".npy"
        batches = _iterate_shard_assignment(part, pairs, offset, () if is_array else part.id_columns)
        with replace_atomically(path) as temporary_path:
            if is_array:
                shape = (part.file_row_count,) if rank_count == 1 else (part.file_row_count, rank_count)
                _write_npy(batches, shape, temporary_path)
            else:
                _write_table(batches, temporary_path, names)


def _iterate_shard_assignment(
    part: Shard, pairs: Shards, offset: int, columns: Sequence[str]
) -> Iterator[AssignmentBatch]:
    """At least one batch, even for an empty shard. `offset` is the shard's first row in `pairs`."""
    rows_per_batch = max(2 * _ROWS_PER_BATCH // pairs.shape[1], 1)
    if columns:
        sized_batches = ((len(batch), batch) for batch in part.iterate_columns(columns, rows_per_batch))
    else:
        row_ranges = list(generate_slices(part.file_row_count, rows_per_batch)) or [slice(0, 0)]
        sized_batches = ((rows.stop - rows.start, None) for rows in row_ranges)
    file_row = 0
    for row_count, batch in sized_batches:
        start, stop = np.searchsorted(part.missing_rows, [file_row, file_row + row_count])
        has_vector = np.ones(row_count, bool)
        has_vector[part.missing_rows[start:stop] - file_row] = False
        values = np.full((row_count, pairs.shape[1]), -1.0)
        if vector_count := int(has_vector.sum()):
            (values[has_vector],) = pairs.read_ranges([slice(offset, offset + vector_count)])
        offset += vector_count
        yield AssignmentBatch(values, batch, part.name, file_row)
        file_row += row_count


def _write_npy(batches: Iterator[AssignmentBatch], shape: tuple[int, ...], path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": np.dtype(np.int32).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(batch.values[:, ::2].astype(np.int32).tobytes() for batch in batches)


def _write_table(batches: Iterator[AssignmentBatch], path: Path, names: Mapping[int, str]) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    tables: Iterator[pa.Table] = (_build_table(batch, names) for batch in batches)
    writer_class = pyarrow.parquet.ParquetWriter
    if path.suffix.lower() == ".csv":
        tables = map(_escape_formulas, tables)
        writer_class = pyarrow.csv.CSVWriter
    first_table = next(tables)
    with writer_class(path, first_table.schema) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def _build_table(batch: AssignmentBatch, names: Mapping[int, str]) -> "pa.Table":
    import pyarrow as pa

    from ..label_columns import build_label_columns

    ids = {} if batch.columns is None else dict(zip(batch.columns.schema.names, batch.columns, strict=True))
    return pa.table(ids | build_label_columns(batch.values, names, ids))


def _escape_formulas(table: "pa.Table") -> "pa.Table":
    import pyarrow as pa
    import pyarrow.compute as pc

    from ..tables.raw_table import convert_to_text

    pattern = f"^([{re.escape(''.join(_FORMULA_PREFIXES))}])"
    columns = table.columns
    for index, column in enumerate(columns):
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            columns[index] = pc.replace_substring_regex(convert_to_text(column), pattern, r"'\1")
    return pa.table(columns, [escape_formula(name) for name in table.column_names])
