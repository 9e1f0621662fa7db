"""Arrow IPC files and streams, Feather included."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from ...limits import check_memory
from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile
from .memory import convert_arrow_table

_FILE_MAGIC = b"ARROW1"  # the stream format, which Hugging Face datasets use, has none


def read_file(path: Path, options: ReadOptions, requested_columns: Sequence[str]) -> RawTable:
    check_memory(path.stat().st_size, path.name)
    try:
        with pa.OSFile(os.fsencode(path)) as file:
            is_stream = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC
            file.seek(0)
            table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} cannot be read as Arrow: {error}") from None

    def write_table(labeled: pa.Table, output_path: Path) -> None:
        with (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(
            str(output_path), labeled.schema
        ) as writer:
            writer.write_table(labeled)

    return build_raw_table(table, path, path.suffix.lower(), write_table)


def build_raw_table(
    table: pa.Table, path: Path, suffix: str, write_table: Callable[[pa.Table, Path], None]
) -> RawTable:
    """The raw table for an Arrow table that was read from `path`."""
    if not len(table):
        raise ValueError(f"{path.name} has no rows.")

    def write_labels(output_path: Path, added_columns: AddedColumns) -> None:
        labeled = table
        for name, values in added_columns.items():
            labeled = labeled.append_column(name, values)
        write_table(labeled, output_path)

    columns, non_features = convert_arrow_table(table)
    file = SourceFile(path, range(1, len(table) + 1), suffix, write_labels)
    return RawTable(columns, (file,), non_features=non_features)
