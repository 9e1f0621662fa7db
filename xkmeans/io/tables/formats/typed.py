"""Formats with typed columns, each read by one library call: Parquet, Arrow IPC and Stata."""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import translate_errors
from ...limits import check_memory
from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile
from .memory import convert_to_raw_table

_IPC_FILE_MAGIC = b"ARROW1"  # the stream format, which Hugging Face datasets use, has none


def read_parquet(path: Path, options: ReadOptions) -> RawTable:
    message = f"{path.name} cannot be read as Parquet"
    with translate_errors(message, pa.ArrowException), path.open("rb") as file:
        parquet_file = pq.ParquetFile(file)
        groups = map(parquet_file.metadata.row_group, range(parquet_file.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        check_memory(pa.float32().byte_width * sum(chunk.num_values for chunk in chunks), path.name)
        table = parquet_file.read()
    return _build_raw_table(table, path, ".parquet", pq.write_table)


def read_arrow(path: Path, options: ReadOptions) -> RawTable:
    check_memory(path.stat().st_size, path.name)
    with translate_errors(f"{path.name} cannot be read as Arrow", pa.ArrowException, OSError):
        with pa.OSFile(os.fsencode(path)) as file:
            is_stream = file.read(len(_IPC_FILE_MAGIC)) != _IPC_FILE_MAGIC
            file.seek(0)
            table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
        table.validate(full=True)

    def write_table(labeled: pa.Table, output: BinaryIO) -> None:
        with (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(output, labeled.schema) as writer:
            writer.write_table(labeled)

    return _build_raw_table(table, path, path.suffix.lower(), write_table)


def read_stata(path: Path, options: ReadOptions) -> RawTable:
    import pandas as pd

    check_memory(path.stat().st_size, path.name)
    with translate_errors(f"{path.name} cannot be read as Stata", ValueError, struct.error, StopIteration):
        frame = pd.read_stata(path)
    for name in frame.select_dtypes("category"):  # a column may have labels for only some of its values
        frame[name] = frame[name].cat.rename_categories(str)

    def write_table(labeled: pa.Table, output: BinaryIO) -> None:
        labeled.to_pandas().to_stata(output, write_index=False, version=None)

    return _build_raw_table(pa.Table.from_pandas(frame, preserve_index=False), path, ".dta", write_table)


def _build_raw_table(
    table: pa.Table, path: Path, suffix: str, write_table: Callable[[pa.Table, BinaryIO], None]
) -> RawTable:
    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        labeled = table.remove_column(table.num_columns - 1) if replaces_last else table
        for name, values in added_columns.items():
            labeled = labeled.append_column(name, values)
        with output_path.open("wb") as output:
            write_table(labeled, output)

    return convert_to_raw_table(table, SourceFile(path, range(1, len(table) + 1), suffix, write_labels))
