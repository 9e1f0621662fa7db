"""The file formats. Each has a function from a path and `ReadOptions` to a `RawTable`."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ...paths import detect_format, expand_source
from ..raw_table import RawTable, ReadOptions, concatenate_tables
from .memory import convert_to_raw_table

# The module of each format that shares one. A module is imported on first use, with its library.
_MODULE_NAMES = {"arrow": "typed", "parquet": "typed", "stata": "typed"}


def read_raw_table(
    source: object, options: ReadOptions | None = None, requested_columns: Sequence[str | int | None] = ()
) -> RawTable:
    """Read a path, a list of paths, a data frame, a list of records, a 2-D array or a dataset's input."""
    table = getattr(source, "raw_table", source)
    if isinstance(table, RawTable):
        return replace(table, options=options or table.options)
    keys = [str(key) for key in requested_columns if key is not None]
    options = replace(options or ReadOptions(), requested_columns=keys)
    paths = expand_source(source)
    if not paths or not all(isinstance(path, Path) for path in paths):
        return replace(convert_to_raw_table(source), options=options)
    tables = []
    for path in paths:
        format_name = detect_format(path)
        module = import_module(f".{_MODULE_NAMES.get(format_name, format_name)}", __name__)
        tables.append(getattr(module, f"read_{format_name}")(path, options))
    return replace(concatenate_tables(tables), options=options)
