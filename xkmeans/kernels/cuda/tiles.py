"""What the kernels share: which rows a program has, loading them, and appending to a list.

Integer arguments have 64 bits, and so has every offset that is computed from one.
"""

import triton
import triton.language as tl

from .arguments import PackedRows, Points

MAX_WARPS = 2**13  # about as many as a GPU runs at once
_VALUES_PER_TILE = 2048


def select_row_tile(d: int) -> tuple[int, int]:
    """`BLOCK_N` and `BLOCK_D` for reading raw rows. There are few sizes, because each is compiled."""
    block_d = 4 if d <= 4 else 16 if d <= 48 else 64
    return _VALUES_PER_TILE // block_d, block_d


@triton.jit
def locate_tile(tile: tl.tensor, row_count: tl.tensor, BLOCK_N: tl.constexpr) -> tl.tuple:
    """The batch index and first row of a tile, where each batch item starts a new tile."""
    tiles_per_item = ((row_count + (BLOCK_N - 1)) // BLOCK_N).to(tl.int32)  # 64-bit division is slow
    tile = tile.to(tl.int32)
    return (tile // tiles_per_item).to(tl.int64), (tile % tiles_per_item).to(tl.int64) * BLOCK_N


@triton.jit
def get_first_point(points: Points, batch_index: tl.tensor) -> tl.tensor:
    """The index of a batch item's first point, counted over all items."""
    return tl.minimum(batch_index, points.batch_size - 1) * points.n


@triton.jit
def get_first_packed_row(packed: PackedRows, batch_index: tl.tensor) -> tl.tensor:
    return tl.minimum(batch_index, packed.normalization.batch_size - 1) * packed.row_count


@triton.jit
def load_points(points: Points, rows: tl.tensor, mask: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Some columns of some rows, prepared for the metric, in float64; zero outside the mask."""
    tile_mask = mask[:, None] & (columns < points.d)[None, :]
    values = tl.load(points.data + rows[:, None] * points.d + columns[None, :], mask=tile_mask, other=0)
    if values.dtype == tl.bfloat16:
        values = values.to(tl.float32)
    prepared = values.to(tl.float64)
    if points.scales is not None:
        prepared *= tl.load(points.scales + rows, mask=mask, other=0)[:, None]
    return prepared


@triton.jit
def get_bit_index(bits: tl.tensor) -> tl.tensor:
    """Of words with one bit set; negative for 0."""
    return (bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127


@triton.jit
def append_to_list(list_ptr: tl.tensor, length_ptr: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Append the `values` in `mask`. Programs arrive in any order."""
    flags = mask.to(tl.int32)
    count = tl.sum(flags, 0)
    if count > 0:
        start = tl.atomic_add(length_ptr, count, sem="relaxed")
        tl.store(list_ptr + start + (tl.cumsum(flags, 0) - flags), values.to(tl.int32), mask=mask)
