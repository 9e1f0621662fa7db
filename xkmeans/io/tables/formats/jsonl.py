"""JSON Lines, and a JSON array of objects."""

import json
import re
from pathlib import Path
from typing import Any

from ...limits import check_memory
from ...paths import get_format_suffix
from ..raw_table import AddedColumns, RawTable, ReadOptions, SourceFile
from .memory import convert_to_raw_table
from .text import read_text, write_text

_RECORD_START = re.compile(r"[^\s,]")
# The memory of the Python objects that the decoder creates.
_BYTES_PER_OBJECT = 250
_BYTES_PER_VALUE = 40


def read_jsonl(path: Path, options: ReadOptions) -> RawTable:
    text, byte_order_mark = read_text(path, options.encoding)
    check_memory(_BYTES_PER_OBJECT * text.count("{") + _BYTES_PER_VALUE * text.count(","), path.name)
    records, end_offsets, line_numbers = _parse_records(text, path.name)
    if not records:
        raise ValueError(f"{path.name} is empty.")

    def write_labels(output_path: Path, added_columns: AddedColumns, replaces_last: bool) -> None:
        # The fields are inserted before each closing brace, so every other character is preserved.
        names = list(map(json.dumps, added_columns))
        template = ", ".join(f"{name}: %s" for name in names)
        columns = [
            [value if isinstance(value, int | float) else json.dumps(value) for value in column.to_pylist()]
            for column in added_columns.values()
        ]
        pieces = [byte_order_mark]
        start = 0
        for record, end, fields in zip(records, end_offsets, zip(*columns, strict=True), strict=True):
            stop = text.rindex(f", {names[0]}: ", start, end) if replaces_last else end - 1
            pieces += [text[start:stop], ", " if record else "", template % fields]
            start = end - 1
        write_text(output_path, "".join([*pieces, text[start:]]), options.encoding)

    file = SourceFile(path, line_numbers, get_format_suffix(path), write_labels)
    return convert_to_raw_table(records, file)


def _parse_records(text: str, source_name: str) -> tuple[list[dict[str, Any]], list[int], list[int]]:
    """Each object, the offset of its end and the number of the line where it starts."""
    decoder = json.JSONDecoder()
    offset = len(text) - len(text.lstrip())
    stop = len(text.rstrip())
    if text[offset : offset + 1] == "[" and text[stop - 1] == "]":
        offset += 1
        stop -= 1
    records = []
    end_offsets = []
    line_numbers = []
    line_number = 1
    previous_start = 0
    while match := _RECORD_START.search(text, offset, stop):
        line_number += text.count("\n", previous_start, match.start())
        previous_start = match.start()
        try:
            record, offset = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"Line {line_number} of {source_name} is not valid JSON: {error}") from None
        if not isinstance(record, dict):
            raise ValueError(f"Line {line_number} of {source_name} is not a JSON object with named fields.")
        records.append(record)
        end_offsets.append(offset)
        line_numbers.append(line_number)
    return records, end_offsets, line_numbers
