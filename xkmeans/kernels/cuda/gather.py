"""Copying a sample of a block's rows, with what has been computed from them, in one launch."""

from dataclasses import replace

import triton
import triton.language as tl

from ...arrays import Array
from ..block import Block
from .launch import launch_kernel
from .packing import PackedRows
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
    data_ptr: tl.tensor,
    squared_norms_ptr: tl.tensor,
    packed_rows_ptr: tl.tensor,
    row_norms_ptr: tl.tensor,
    row_errors_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    new_data_ptr: tl.tensor,
    new_squared_norms_ptr: tl.tensor,
    new_packed_rows_ptr: tl.tensor,
    new_row_norms_ptr: tl.tensor,
    new_row_errors_ptr: tl.tensor,
    row_count: tl.tensor,
    d: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    outputs = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = outputs < row_count
    rows = tl.load(indices_ptr + outputs, mask=mask, other=0)
    _copy_rows(data_ptr + rows * d, new_data_ptr + outputs * d, mask, d, BLOCK_D)
    _copy_rows(packed_rows_ptr + rows * WIDTH, new_packed_rows_ptr + outputs * WIDTH, mask, WIDTH, BLOCK_D)
    tl.store(new_squared_norms_ptr + outputs, tl.load(squared_norms_ptr + rows), mask=mask)
    tl.store(new_row_norms_ptr + outputs, tl.load(row_norms_ptr + rows), mask=mask)
    tl.store(new_row_errors_ptr + outputs, tl.load(row_errors_ptr + rows), mask=mask)


def gather_rows(block: Block, packed: PackedRows, indices: Array) -> tuple[Array, Array, PackedRows]:
    """The raw rows, squared norms and packed rows at `indices` (m,) of a single batch item."""
    xp = block.xp
    sources = (block.data, block.squared_norms, packed.values, packed.norms, packed.errors)
    data, squared_norms, values, norms, errors = (
        xp.empty((1, len(indices), *source.shape[2:]), dtype=source.dtype) for source in sources
    )
    block_n, block_d = select_row_tile(block.shape[2])
    launch_kernel(
        gather_rows_kernel,
        triton.cdiv(len(indices), block_n),
        data_ptr=block.data,
        squared_norms_ptr=block.squared_norms,
        packed_rows_ptr=packed.values,
        row_norms_ptr=packed.norms,
        row_errors_ptr=packed.errors,
        indices_ptr=xp.ascontiguousarray(indices),
        new_data_ptr=data,
        new_squared_norms_ptr=squared_norms,
        new_packed_rows_ptr=values,
        new_row_norms_ptr=norms,
        new_row_errors_ptr=errors,
        row_count=len(indices),
        d=block.shape[2],
        WIDTH=packed.tiling.width,
        BLOCK_N=block_n,
        BLOCK_D=block_d,
    )
    return data, squared_norms, replace(packed, values=values, norms=norms, errors=errors)
