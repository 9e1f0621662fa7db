"""The column that names a row in examples, when the user has not named one."""

from collections.abc import Collection

import pyarrow.compute as pc

from ..columns import is_id_name
from .numbers import count_matches
from .raw_table import RawTable, convert_to_text, is_nested, is_text

NAME_SAMPLE_ROWS = 1000
_STARTS_WITH_WORD = r"^\D*\pL"  # excludes measurements such as "51 months"


def detect_name_column(table: RawTable, excluded: Collection[str | None]) -> str | None:
    """Find a column of mostly distinct cells. Prefer one called name or title, then text, and then an id."""
    ranks = {}
    for name, column in table.columns.items():
        is_id = is_id_name(name)
        if name in excluded or is_nested(column) or not (is_id or is_text(column)):
            continue
        cells = convert_to_text(column[:NAME_SAMPLE_ROWS])
        has_words = 2 * count_matches(cells, _STARTS_WITH_WORD) > len(cells)
        if (has_words or is_id) and 2 * pc.count_distinct(cells).as_py() > len(cells):
            ranks[name] = (name.casefold() not in ("name", "title"), is_id)
    return min(ranks, key=ranks.__getitem__, default=None)
