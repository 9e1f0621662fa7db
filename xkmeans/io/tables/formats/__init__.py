"""The file formats. Each has a module with `read_file(path, options, requested_columns) -> RawTable`."""

from collections.abc import Sequence
from importlib import import_module

from ...paths import detect_format, get_source_paths
from ..raw_table import RawTable, ReadOptions, concatenate_tables
from .memory import convert_to_raw_table


def read_raw_table(
    source: object, options: ReadOptions, requested_columns: Sequence[str | int | None] = ()
) -> RawTable:
    """Read a path, a list of paths, a data frame, a list of records, a 2-D array or a dataset's input."""
    table = getattr(source, "raw_table", source)
    if isinstance(table, RawTable):
        return table
    paths = get_source_paths(source)
    if not paths:
        return convert_to_raw_table(source)
    names = [str(name) for name in requested_columns if name is not None]
    tables = []
    for path in paths:
        format_module = import_module(f".{detect_format(path)}", __name__)
        tables.append(format_module.read_file(path, options, names))
    return concatenate_tables(tables)
