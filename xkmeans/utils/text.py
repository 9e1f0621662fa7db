"""Sizes, lists and counts as text."""

import math
import re
from collections.abc import Sequence

from .keywords import format_option


def format_list(items: Sequence[object], max_items: int = 12) -> str:
    """The first `max_items` items separated by commas, and the number of those omitted."""
    text = ", ".join(map(str, items[:max_items]))
    omitted_count = len(items) - max_items
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def truncate_end(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_bytes(size: float) -> str:
    """A size in the form that `--memory` takes."""
    for unit_bytes, unit in ((1e9, "GB"), (1e6, "MB")):
        if size >= unit_bytes:
            return f"{size / unit_bytes:.4g}{unit}"
    return f"{size / 1e3:.4g}kB"


def parse_bytes(size: int | str | None) -> int | None:
    """The number of bytes in a size such as "2GB" or "512 MiB"."""
    if size is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match is not None:
        number, prefix, binary_marker = match.groups()
        base = 1024 if binary_marker else 1000
        byte_count = float(number) * base ** " kmgt".index(prefix or " ")
        if 1 <= byte_count < math.inf:
            return int(byte_count)
    raise ValueError(f"{format_option('memory_limit')} must be a size such as '2GB'; got {size!r}.")
