"""Parsing the tags in a cell: a list, counts, or delimited text. A tag is never split into words."""

import ast
import csv
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse

from ..cell_types import MISSING_LIST_SPELLINGS
from ..columns import is_id_name
from ..tables.raw_table import RawTable, format_cell

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_STRING = re.compile(_QUOTED)
# NumPy's ['a' 'b'], R's c("a", "b") and Python's ('a', 'b').
_QUOTED_SEQUENCE = re.compile(rf"(?:\[|c?\()\s*(?:(?:{_QUOTED}),?\s*)+[\])]")
_NUMPY_INTEGERS = re.compile(r"\[\s*\d+(\s+\d+)+\s*\]")
# The fields of an object that describes one tag, in order of preference.
_TAG_KEYS = ("tag", "name", "label", "title", "term", "text", "key")
_COUNT_KEYS = ("count", "weight", "n", "freq", "frequency", "score")


def parse_cell(cell: Any) -> Any:
    """Parse a list or an object that was saved as text. Strip other text. A missing cell becomes None."""
    if not isinstance(cell, str):
        return None if isinstance(cell, float) and math.isnan(cell) else cell
    text = cell.strip()
    if text in MISSING_LIST_SPELLINGS:
        return None
    if text[-1] not in "]})":
        return text
    brackets = text[0] + text[-1]
    if brackets in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        # This precedes `literal_eval`, which would concatenate adjacent strings.
        if _QUOTED_SEQUENCE.fullmatch(text):
            return [_unquote_string(string) for string in _QUOTED_STRING.findall(text)]
        if brackets in ("[]", "{}"):
            return ast.literal_eval(text)
    content = text[1:-1]
    if brackets == "{}" and ('"' in content or not set(content) & set("[]{}|;")):  # a PostgreSQL array
        with suppress(csv.Error):
            tags = next(csv.reader([content], escapechar="\\", skipinitialspace=True))
            return [tag for tag in tags if tag != "NULL"]
    if _NUMPY_INTEGERS.fullmatch(text):
        return content.split()
    # Spark writes brackets around unquoted tags.
    return content if brackets in ("[]", "{}") and not set(content) & set("[]{}") else text


def _unquote_string(string: str) -> str:
    return ast.literal_eval(string) if "\\" in string else string[1:-1]


def count_tags(
    table: RawTable, column: str, cells: Sequence[Any], separators: Sequence[str]
) -> tuple[scipy.sparse.csr_array, list[str]]:
    """Return the count of each tag in each row, and the tags. `cells` are results of `parse_cell`."""
    tag_indices: dict[Any, int] = {}  # by the tag's original spelling
    indices = []
    counts = []
    row_offsets = [0]
    for row, cell in enumerate(cells):
        try:
            for tag, raw_count in _iterate_counts(cell, separators):
                count = float(raw_count or 0)
                if not 0 <= count < math.inf:
                    raise ValueError(count)
                indices.append(tag_indices.setdefault(tag, len(tag_indices)))
                counts.append(count)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"Column {column!r} has {format_cell(cell)[:80]} in {table.describe_row_location(row)}. "
                "Tags are a list, delimited text, or an object of counts that are 0 or more."
            ) from None
        row_offsets.append(len(indices))

    names = [normalize_tag(tag) for tag in tag_indices]
    matrix = scipy.sparse.csr_array((counts, indices, row_offsets), (len(cells), len(names)), dtype=float)
    tags = sorted(set(names) - {""})
    return merge_columns(matrix, names, tags), tags


def merge_columns(
    counts: scipy.sparse.csr_array, names: Sequence[str], tags: Sequence[str]
) -> scipy.sparse.csr_array:
    """Sum the columns of `counts`, named `names`, into one column for each of `tags`. Drop other names."""
    tag_indices = {tag: index for index, tag in enumerate(tags)}
    pairs = [(index, tag_indices[name]) for index, name in enumerate(names) if name in tag_indices]
    coordinates = np.array(pairs, int).reshape(-1, 2).T
    merged = counts @ scipy.sparse.csr_array((np.ones(len(pairs)), coordinates), (len(names), len(tags)))
    merged.sum_duplicates()
    merged.eliminate_zeros()
    return merged


def normalize_tag(tag: object) -> str:
    return unicodedata.normalize("NFC", format_cell(tag)).replace("\xa0", " ").strip()


def split_tags(text: str, separators: Sequence[str]) -> list[str]:
    for separator in separators[1:]:
        text = text.replace(separator, separators[0])
    return text.split(separators[0]) if separators else [text]


def _iterate_counts(cell: Any, separators: Sequence[str]) -> Iterable[tuple[Any, Any]]:
    if isinstance(cell, str):
        return ((tag, 1) for tag in split_tags(cell, separators))
    if isinstance(cell, Mapping):
        return cell.items()
    if isinstance(cell, Iterable):
        return map(_parse_entry, cell)
    return [(cell, 1)]


def _parse_entry(entry: Any) -> tuple[Any, Any]:
    """The tag and the count of a list entry: a tag, [tag], [tag, count] or an object."""
    if isinstance(entry, Mapping):
        return _parse_object(entry)
    if not isinstance(entry, list | tuple):
        return entry, 1
    tag, count = entry if len(entry) != 1 else (entry[0], 1)
    return tag, count


def _parse_object(entry: Mapping[Any, Any]) -> tuple[Any, Any]:
    """The tag and the count of an object such as {"id": 12, "name": "Drama"}. An id is never a count."""
    values = {str(key).lower(): value for key, value in entry.items()}
    id_keys = [str(key).lower() for key in entry if is_id_name(str(key))]
    text_keys = [key for key, value in values.items() if isinstance(value, str) and key not in id_keys]
    tag_keys = [key for key in _TAG_KEYS if key in text_keys] or text_keys or id_keys or list(values)
    if not tag_keys:
        return None, 0
    count_keys = [key for key in _COUNT_KEYS if key in values and key != tag_keys[0]]
    return values[tag_keys[0]], values[count_keys[0]] if count_keys else 1
