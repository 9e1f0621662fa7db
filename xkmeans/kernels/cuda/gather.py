"""Copying a sample of a block's rows, with what has been computed from them, in one launch."""

import triton
import triton.language as tl

from ...arrays import Array
from ..block import Block
from .arguments import PackedRows, Points
from .launch import launch_kernel
from .packing import allocate_packed_rows, get_points
from .tiles import select_row_tile


@triton.jit
def _copy_rows(
    source_ptrs: tl.tensor, target_ptrs: tl.tensor, mask: tl.tensor, width: tl.tensor, BLOCK_D: tl.constexpr
) -> None:
    for start in range(0, width, BLOCK_D):
        columns = (start + tl.arange(0, BLOCK_D))[None, :]
        tile_mask = mask[:, None] & (columns < width)
        values = tl.load(source_ptrs[:, None] + columns, mask=tile_mask)
        tl.store(target_ptrs[:, None] + columns, values, mask=tile_mask)


@triton.jit
def gather_rows_kernel(
    data: Points,
    squared_norms_ptr: tl.tensor,
    packed: PackedRows,
    indices_ptr: tl.tensor,
    new_data_ptr: tl.tensor,
    new_squared_norms_ptr: tl.tensor,
    new_packed: PackedRows,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    outputs = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = outputs < new_packed.row_count
    rows = tl.load(indices_ptr + outputs, mask=mask, other=0)
    _copy_rows(data.data + rows * data.d, new_data_ptr + outputs * data.d, mask, data.d, BLOCK_D)
    _copy_rows(packed.points + rows * WIDTH, new_packed.points + outputs * WIDTH, mask, WIDTH, BLOCK_D)
    tl.store(new_squared_norms_ptr + outputs, tl.load(squared_norms_ptr + rows), mask=mask)
    tl.store(new_packed.norms + outputs, tl.load(packed.norms + rows), mask=mask)
    tl.store(new_packed.errors + outputs, tl.load(packed.errors + rows), mask=mask)


def gather_rows(block: Block, packed: PackedRows, indices: Array) -> tuple[Array, Array, PackedRows]:
    """The raw rows, squared norms and packed rows at `indices` (m,) of a single batch item."""
    xp = block.xp
    row_count = len(indices)
    data = xp.empty((1, row_count, block.shape[2]), dtype=block.data.dtype)
    squared_norms = xp.empty((1, row_count), dtype=xp.float64)
    outputs = (data, squared_norms, allocate_packed_rows(block, slice(0, row_count), packed.normalization))
    inputs = (get_points(block), block.squared_norms, packed, xp.ascontiguousarray(indices))
    block_n, block_d = select_row_tile(block.shape[2])
    sizes = {"WIDTH": packed.points.shape[2], "BLOCK_N": block_n, "BLOCK_D": block_d}
    launch_kernel(gather_rows_kernel, triton.cdiv(row_count, block_n), *inputs, *outputs, **sizes)
    return outputs
