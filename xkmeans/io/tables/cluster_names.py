"""The column `cluster_name` of a labels file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..columns import make_unique_name
from ..label_columns import NAME_COLUMN, build_name_column
from .formats import read_raw_table
from .formats.delimited import escape_cells
from .formats.text import read_text, write_text
from .raw_table import ReadOptions


def rename_labels(
    path: Path, output_path: Path, names: Mapping[int, str], has_names: bool, read_options: dict[str, Any]
) -> None:
    """Copy the labels file `path` with a column of `names`, which replaces the old one if it `has_names`."""
    table = read_raw_table(path, ReadOptions(**read_options))
    columns = list(table.columns)

    def find_added_column(name: str, default_index: int) -> str:
        # A suffix made the name unique among those of the input. A file without a header has no names.
        matches = [column for column in columns if re.fullmatch(rf"{name}(_\d+)?", column)]
        return (matches or [columns[default_index]])[-1]

    cells = table.get_text(find_added_column("cluster", -3 if has_names else -2)).combine_chunks()
    labels = pc.if_else(pc.utf8_is_digit(cells), cells, None)  # a row without a cluster may have "NA"
    name_column = find_added_column(NAME_COLUMN, -1) if has_names else make_unique_name(NAME_COLUMN, columns)
    write = table.files[0].write
    assert write is not None
    write(output_path, {name_column: build_name_column(labels, names)}, has_names)


def rename_word_labels(
    path: Path, output_path: Path, names: Mapping[int, str], has_names: bool, read_options: dict[str, Any]
) -> None:
    """As `rename_labels`, for word vectors. Their labels file is no table, since tokens are not quoted."""
    text, byte_order_mark = read_text(path, read_options.get("encoding"))
    escaped_names = escape_cells(pa.array(list(names.values())), " ").to_pylist()
    cells = dict(zip(map(str, names), escaped_names, strict=True))
    old_name = r' (?:"(?:[^"\n]|"")*"|[^" \r\n]+)' if has_names else ""
    pattern = rf"(?m)^(.* (\d+|NA) [^ \r\n]+?){old_name}(?=\r?$)"
    text = re.sub(pattern, lambda row: f"{row[1]} {cells.get(row[2], row[2])}", text)
    write_text(output_path, byte_order_mark + text, read_options.get("encoding"))
