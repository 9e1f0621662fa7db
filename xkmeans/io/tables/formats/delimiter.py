"""Detecting the delimiter of a text table."""

import re
from collections.abc import Sequence
from itertools import islice

import pyarrow as pa

from ..numbers import parse_numbers
from ..raw_table import ReadOptions

_DELIMITERS = ",;\t|"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
_SPACED_NUMBERS = re.compile(r" *-?\d+(,\d+)?( +-?\d+(,\d+)?)+ *")
_QUOTED_CELL = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+"(?![^,;|\s])')
_BRACKETED_LIST = re.compile(r'\[[^\[\]"\n]*\]')
_SAMPLE_LINE_COUNT = 40
_SAMPLE_CHARACTERS = 20_000


def get_delimiter(lines: pa.Array, options: ReadOptions) -> str:
    """Return the delimiter that `options` names, or else the one that the first `lines` show."""
    delimiter = _DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
    delimiter = delimiter or _detect_delimiter(lines, options.requested_columns)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError(f"The delimiter must be one ASCII character, 'tab' or 'space'; got {delimiter!r}.")
    return delimiter


def _detect_delimiter(lines: pa.Array, requested_columns: Sequence[str]) -> str:
    filled_lines = (line.as_py() for line in lines if line.as_py().strip())
    text = "\n".join(line.rstrip("\r\n") for line in islice(filled_lines, _SAMPLE_LINE_COUNT))
    # Line breaks inside quotes, and the separators inside a list, are not part of the table's structure.
    masked_text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text.replace("\0", ""))
    head = _BRACKETED_LIST.sub("[]", masked_text).split("\n")
    if declaration := re.fullmatch(r'"?sep=(.)"?', head[0]):
        return declaration[1]
    if head[0].strip() in requested_columns:  # a single column, whose cells may hold delimited tags
        return next((candidate for candidate in "\t;,|" if candidate not in text), ",")
    if len({len(line.split()) for line in head}) == 1:
        mixes_tabs_and_spaces = len({line.count("\t") for line in head}) > 1
        if mixes_tabs_and_spaces or all(map(_SPACED_NUMBERS.fullmatch, head[1:] or head)):
            return " "

    # The delimiter must occur in a data row, and not only in a title.
    middle_line = head[len(head) // 2].strip(" ")
    sample = "\n".join(head[: max(3, _SAMPLE_CHARACTERS // len(middle_line or " "))])
    unquoted_line = _QUOTED_CELL.sub('""', middle_line)
    for characters in (_DELIMITERS, " "):
        candidates = [candidate for candidate in characters if candidate in unquoted_line]
        if candidates and (delimiter := _choose_delimiter(sample, candidates)):
            # If the header is a single name, a cell such as 1,5 is one number with a decimal comma.
            if delimiter not in head[0] and not parse_numbers(pa.array(head[1:])).is_non_numeric.any():
                return ";"
            return delimiter
    shared_characters = set(head[0]) & set(head[-1])
    return next((candidate for candidate in _DELIMITERS if candidate in shared_characters), ",")


def _choose_delimiter(sample: str, candidates: list[str]) -> str | None:
    if len(candidates) == 1 and '"' not in sample:
        return candidates[0]
    import clevercsv  # a slow import, which most files do not need

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return dialect.delimiter if dialect else None
