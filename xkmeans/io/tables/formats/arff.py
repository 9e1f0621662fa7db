"""Weka's ARFF files, parsed by SciPy."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.io import arff

from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile, build_columns
from .text import read_text, write_text

_DATA_MARKER = re.compile(r"\s*@data", re.I)


def read_file(path: Path, options: ReadOptions, requested_columns: Sequence[str]) -> RawTable:
    text, byte_order_mark = read_text(path, options.encoding)
    lines = io.StringIO(text, newline=None).readlines()
    try:
        records, metadata = arff.loadarff(io.StringIO("".join(lines)))
    except (arff.ArffError, ValueError, NotImplementedError, StopIteration, IndexError) as error:
        raise ValueError(
            f"{path.name} cannot be read as ARFF ({error or 'it has no @data section'}). "
            "Sparse rows, string attributes and non-ASCII levels are not supported; save such data as CSV."
        ) from None
    if not len(records):
        raise ValueError(f"{path.name} has no rows.")
    marker_index = next(index for index, line in enumerate(lines) if _DATA_MARKER.match(line))
    data_indices = [
        index for index in range(marker_index + 1, len(lines)) if lines[index].strip()[:1] not in ("", "%")
    ]

    def write_labels(output_path: Path, added_columns: AddedColumns) -> None:
        output_lines = [line.rstrip("\n") for line in lines]
        attributes = [f"@attribute {name} numeric\n" for name in added_columns]
        output_lines[marker_index] = "".join(attributes) + output_lines[marker_index]
        delimiter = "," if "," in lines[data_indices[0]] or len(metadata.names()) == 1 else "\t"
        for values in added_columns.values():
            for index, value in zip(data_indices, values.to_pylist(), strict=True):
                output_lines[index] += f"{delimiter}{'?' if value is None else value}"
        write_text(output_path, byte_order_mark + "\n".join(output_lines) + "\n", options.encoding)

    columns = build_columns(
        metadata.names(), (_convert_attribute(records[name]) for name in metadata.names())
    )
    attribute_types = zip(columns, metadata.types(), strict=True)
    nominal = {name: "text" for name, attribute_type in attribute_types if attribute_type == "nominal"}
    file = SourceFile(path, np.array(data_indices) + 1, ".arff", write_labels)
    return RawTable(columns, (file,), non_features=nominal)


def _convert_attribute(values: np.ndarray) -> pa.ChunkedArray:
    if values.dtype.kind == "S":
        return pa.chunked_array([pa.array(values.astype(str), mask=values == b"?")])
    return pa.chunked_array([values.astype("datetime64[s]") if values.dtype.kind == "M" else values])
