"""How a memory limit is divided among the centers, the sample and the blocks.

The sizes of the sample and of the blocks affect the result, so they depend only on the data and on a limit
that the user gave. Free memory decides only what is cached, and whether the job can run at all.
"""

import math
from dataclasses import dataclass

from ..arrays import Array, count_bytes
from ..kernels.statistics import SCALAR_COLUMN_COUNT
from ..utils.keywords import format_option
from ..utils.system import get_free_memory
from ..utils.text import format_bytes

# A fit's documented memory bound: the input, twice as much in caches, bytes for each row, and a constant.
CACHE_COPIES = 2
FIT_COPIES = 1 + CACHE_COPIES
FIT_BYTES_PER_ROW = 100
CACHE_BYTES_PER_ROW = 32  # the part of FIT_BYTES_PER_ROW that labels, norms, weights and costs leave
CACHED_CENTER_COPIES = 2  # in each block that stays in memory between passes
_FIXED_CACHE_BYTES = 2**25

BLOCKS_IN_FLIGHT = 3  # one being read, and two being processed
OVERHEAD_BYTES_PER_ROW = 64  # in a block or the sample: the row's norm, label, cost and weight

_BLOCK_BYTES = 2**25  # enough to amortize the overhead of a block
_MIN_BLOCK_ROWS = 64
_BLOCK_ROWS_PER_CENTER = 2  # each block has a fixed cost for each center, which its rows must amortize
# The size of the sample when there is no limit.
_SAMPLE_BYTES = 2**28
_SAMPLE_ROWS_PER_CENTER = 16
# Float64 copies of the centers, at the peak of the search and at that of a labeling pass.
_FIT_CENTER_COPIES = 8
_LABELING_CENTER_COPIES = 4
# Fractions of the memory that the centers leave. The mini-batches need as much again as the sample. Both are
# freed before the first pass, so the blocks can reuse their memory.
_SAMPLE_FRACTION = 0.45
_BLOCKS_FRACTION = 0.6


@dataclass(frozen=True)
class MemoryBudget:
    block_rows: int
    sample_rows: int
    row_bytes: int
    center_bytes: int  # one float64 copy
    available_bytes: int  # what the centers and the decoder leave
    description: str  # of the limit, for messages

    def require_rows(self, row_count: int) -> None:
        missing_bytes = row_count * self.row_bytes - self.available_bytes
        if missing_bytes > 0:
            raise MemoryError(
                f"This job needs {format_bytes(missing_bytes)} more than it has {self.description}. "
                f"Give a limit with {format_option('memory_limit')}, and it will use smaller blocks and a "
                "smaller sample."
            )


def compute_cache_budget(data: Array, copy_count: int, fraction: float = 1.0) -> int:
    """The bytes for the caches of a `fraction` of the rows, which have been copied `copy_count` times."""
    row_bytes = CACHE_BYTES_PER_ROW * math.prod(data.shape[:-1])
    return int(fraction * ((CACHE_COPIES - copy_count) * count_bytes(data) + row_bytes)) + _FIXED_CACHE_BYTES


def compute_memory_budget(
    shape: tuple[int, int], itemsize: int, k: int, is_fitting: bool, limit: int | None, decoder_bytes: int = 0
) -> MemoryBudget:
    """The budget for rows of `shape`. Reading them takes `decoder_bytes`, however small the blocks are."""
    n, d = shape
    row_bytes = d * itemsize + OVERHEAD_BYTES_PER_ROW
    center_bytes = 8 * k * (d + SCALAR_COLUMN_COUNT)
    center_copies = _FIT_CENTER_COPIES if is_fitting else _LABELING_CENTER_COPIES
    reserved_bytes = center_copies * center_bytes + decoder_bytes
    block_rows = max(_BLOCK_BYTES // row_bytes, _BLOCK_ROWS_PER_CENTER * k)
    if limit is None:
        sample_rows = max(_SAMPLE_BYTES // row_bytes, _SAMPLE_ROWS_PER_CENTER * k)
        limit = get_free_memory() * 3 // 4
        description = f"within {format_bytes(limit)}, three quarters of the free memory"
    else:
        max_rows = (limit - reserved_bytes) / row_bytes
        min_rows = max(
            k / _SAMPLE_FRACTION * is_fitting, BLOCKS_IN_FLIGHT * _MIN_BLOCK_ROWS / _BLOCKS_FRACTION
        )
        if max_rows < min_rows:
            min_limit = 1.01 * (reserved_bytes + min_rows * row_bytes)  # still enough when printed rounded
            decoder_note = f", stored in chunks that take {format_bytes(decoder_bytes)} to decode"
            raise ValueError(
                f"A memory limit of {format_bytes(limit)} is too small for {k:,} clusters of {d:,} columns"
                f"{decoder_note if decoder_bytes else ''}. It must be at least {format_bytes(min_limit)}."
            )
        block_rows = min(block_rows, int(max_rows * _BLOCKS_FRACTION / BLOCKS_IN_FLIGHT))
        sample_rows = int(max_rows * _SAMPLE_FRACTION)
        description = f"within {format_bytes(limit)}"
    available_bytes = limit - reserved_bytes
    budget = MemoryBudget(
        block_rows, min(sample_rows, n), row_bytes, center_bytes, available_bytes, description
    )
    budget.require_rows(min(BLOCKS_IN_FLIGHT * block_rows, n))
    return budget
