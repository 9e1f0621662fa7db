"""Weka's ARFF files with dense rows. SciPy's reader is not used, because it ignores a row's extra values."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..raw_table import (
    CATEGORIES,
    AddedColumns,
    RawTable,
    ReadOptions,
    SourceFile,
    build_column,
    build_columns,
)
from .text import read_text, write_text

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)", re.I)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s]+")
_NON_NUMERIC_REASONS = {"{": CATEGORIES, "date": "dates", "string": "text"}


def read_arff(path: Path, options: ReadOptions) -> RawTable:
    text, byte_order_mark = read_text(path, options.encoding)
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
    marker_index = next((index for index, line in enumerate(lines) if line.strip().lower()[:5] == "@data"), 0)
    attributes = [match for line in lines[:marker_index] if (match := _ATTRIBUTE.match(line))]
    indices = [index for index in range(marker_index + 1, len(lines)) if lines[index].strip()[:1] not in "%"]
    if not attributes or not indices:
        raise ValueError(f"{path.name} cannot be read as ARFF: it has no @attribute lines, or no @data rows.")
    rows = [_VALUE.findall(lines[index]) for index in indices]
    for index, values in zip(indices, rows, strict=True):
        if values and values[0].startswith("{"):
            raise ValueError(f"Row {index + 1} of {path.name} is sparse. Only dense ARFF rows are supported.")
        if len(values) != len(attributes):
            raise ValueError(
                f"Row {index + 1} of {path.name} has {len(values)} values for {len(attributes)} attributes. "
                "Write numbers with a decimal point, a blank as ?, and text with spaces or commas in quotes."
            )

    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        output_lines = list(lines)
        if replaces_last:
            output_lines[marker_index - 1] = ""
            for index, values in zip(indices, rows, strict=True):
                output_lines[index] = lines[index][: -len(values[-1]) - 1]
        declarations = [
            f"@attribute {name} {'string' if values.type == pa.string() else 'numeric'}\n"
            for name, values in added_columns.items()
        ]
        output_lines[marker_index] = "".join(declarations) + lines[marker_index]
        delimiter = "," if "," in lines[indices[0]] or len(attributes) == 1 else "\t"
        for values in added_columns.values():
            for index, value in zip(indices, values.to_pylist(), strict=True):
                output_lines[index] += f"{delimiter}{_quote(value)}"
        write_text(output_path, byte_order_mark + "\n".join(output_lines) + "\n", options.encoding)

    cells = (build_column(list(map(_unquote, values))) for values in zip(*rows, strict=True))
    columns = build_columns((_unquote(attribute[1]) for attribute in attributes), cells)
    reasons = (_NON_NUMERIC_REASONS.get(attribute[2].lower()) for attribute in attributes)
    non_features = {name: reason for name, reason in zip(columns, reasons, strict=True) if reason}
    file = SourceFile(path, np.array(indices) + 1, ".arff", write_labels, ambiguous_separators="")
    return RawTable(columns, (file,), non_features=non_features)


def _quote(value: object) -> str:
    return "?" if value is None else json.dumps(value, ensure_ascii=False)


def _unquote(value: str) -> str:
    if value == "?":
        return ""
    return re.sub(r"\\(['\"\\%])", r"\1", value[1:-1]) if value[0] in "'\"" else value
