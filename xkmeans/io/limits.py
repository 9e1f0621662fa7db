"""The size limits of input that is read whole. Each is checked before the allocation that it guards."""

from ..utils.keywords import format_option
from ..utils.system import get_free_memory
from ..utils.text import format_bytes

MAX_COLUMNS = 100_000  # above a gene expression table, which has about 60,000
MAX_LINE_BYTES = 32_000_000  # 320 bytes for each of MAX_COLUMNS
# A table is stored as a full grid. Beyond this many cells, at least `_MIN_FILLED_SHARE` must be filled.
MAX_PADDED_CELLS = 20_000_000
_MIN_FILLED_SHARE = 0.05
_UNCHECKED_BYTES = 2**26  # up to this size, the free memory is not queried


def check_grid_size(row_count: int, column_count: int, filled_count: int, description: str) -> None:
    """Raise ValueError if a grid is too wide, or is large and almost empty."""
    if column_count > MAX_COLUMNS:
        raise ValueError(
            f"{description} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Put each item in a row of its own, or save a wide matrix as .npy."
        )
    cell_count = row_count * column_count
    if cell_count > MAX_PADDED_CELLS and filled_count < _MIN_FILLED_SHARE * cell_count:
        raise ValueError(
            f"{description} spans {row_count:,} rows and {column_count:,} columns, but only {filled_count:,} "
            f"cells have values; the limit for so sparse a table is {MAX_PADDED_CELLS:,} cells. "
            "Remove stray cells or keys, or put sparse counts in one column and read them as tags."
        )


def check_memory(required_bytes: int, description: str) -> None:
    """Raise ValueError if `required_bytes` exceeds the free memory."""
    if required_bytes <= _UNCHECKED_BYTES:
        return
    free_bytes = get_free_memory()
    if required_bytes > free_bytes:
        raise ValueError(
            f"{description} needs at least {format_bytes(required_bytes)} of memory, and "
            f"{format_bytes(free_bytes)} is free. Parquet and .npy files can be streamed with "
            f"{format_option('memory_limit')}."
        )
