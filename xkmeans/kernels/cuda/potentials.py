"""How much of the rows' costs each candidate seed would remove.

A candidate is nearer than the earlier seeds for only a few rows. The tensor cores rule out the others, and
those few are computed in float64, so the result is as precise as that of the other kernel sets.
"""

import triton
import triton.language as tl

from ...arrays import Array
from ..block import Block
from .distances import compute_pair_costs
from .error_bounds import BOUND_ROUNDING, UNBOUNDED_DISTANCE, compute_score_error, compute_search_radius
from .launch import launch_kernel
from .packing import PackedCenters, PackedRows
from .products import load_operand, multiply_operands
from .tiles import MAX_WARPS, get_data_index, locate_tile, select_row_tile

_TILE_ROWS = 16  # the fewest for a product; a tile takes as many steps as its row with the most candidates
_PANEL_SIZE = 32  # a candidate for each bit of a word


@triton.jit
def reduce_potential_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    centers_ptr: tl.tensor,
    packed_rows_ptr: tl.tensor,
    row_norms_ptr: tl.tensor,
    row_errors_ptr: tl.tensor,
    packed_centers_ptr: tl.tensor,
    center_norms_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    reductions_ptr: tl.tensor,
    data_batch_size: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    part_count: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    padded_k: tl.tensor,
    WIDTH: tl.constexpr,
    PRODUCT_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The reductions (B, part_count, k) over interleaved parts of the rows, for one panel of candidates."""
    output_row, first_center = locate_tile(tl.program_id(0), k, BLOCK_K)
    batch_index, part = locate_tile(output_row, part_count, 1)
    data_index = get_data_index(batch_index, data_batch_size)
    lanes = tl.arange(0, BLOCK_K)
    packed_centers = batch_index * padded_k + first_center + lanes
    center_operand = load_operand(
        packed_centers_ptr + packed_centers * WIDTH, WIDTH, PRODUCT_D, IS_RIGHT=True
    )
    center_norms = tl.load(center_norms_ptr + packed_centers)
    totals = tl.full((BLOCK_N, BLOCK_K), 0, tl.float64)
    for start in range(part * BLOCK_N, row_count, part_count * BLOCK_N):
        positions = start + tl.arange(0, BLOCK_N)
        rows = tl.minimum(positions, row_count - 1)
        packed_rows = data_index * row_count + rows
        data_rows = data_index * n + first_row + rows
        row_norms = tl.load(row_norms_ptr + packed_rows)
        row_errors = tl.load(row_errors_ptr + packed_rows)
        costs = tl.load(costs_ptr + batch_index * n + first_row + rows)
        distances = tl.sqrt((costs * tl.load(scale_ptr) * tl.load(scale_ptr)).to(tl.float32))
        distances = tl.minimum(distances * (1 + BOUND_ROUNDING), UNBOUNDED_DISTANCE)
        radii = compute_search_radius(distances, row_errors, WIDTH)
        limits = radii * radii + compute_score_error(row_norms, WIDTH) - row_norms
        row_operand = load_operand(packed_rows_ptr + packed_rows * WIDTH, WIDTH, PRODUCT_D, IS_RIGHT=False)
        scores = center_norms[None, :] - 2 * multiply_operands(row_operand, center_operand, WIDTH, PRODUCT_D)
        words = tl.sum((scores <= limits[:, None]).to(tl.int32) << lanes[None, :], 1)
        words = tl.where((positions < row_count) & (row_errors >= 0), words, 0)
        while tl.max((words != 0).to(tl.int32), 0) > 0:
            bits = words & -words
            words ^= bits
            selected = (bits.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 255) - 127
            centers = batch_index * k + first_center + selected
            new_costs = compute_pair_costs(
                data_ptr, scales_ptr, data_rows, centers_ptr, centers, bits != 0, d, "squared", BLOCK_D
            )
            reductions = tl.maximum(costs - new_costs, 0.0)
            if weights_ptr is not None:
                reductions *= tl.load(weights_ptr + data_rows)
            totals += tl.where(lanes[None, :] == selected[:, None], reductions[:, None], 0.0)
    outputs = output_row * k + first_center + lanes
    tl.store(reductions_ptr + outputs, tl.sum(totals, 0), mask=first_center + lanes < k)


def compute_potential_reduction(
    block: Block, rows: PackedRows, prepared_centers: Array, costs: Array
) -> Array:
    """`Block.compute_potential_reduction` over the range of `rows`."""
    xp = block.xp
    data_batch_size, n, d = block.shape
    batch_size, k, _ = prepared_centers.shape
    packed_centers = PackedCenters(xp, prepared_centers.shape)
    packed_centers.pack_points(prepared_centers, rows.normalization)
    panel_count = batch_size * triton.cdiv(k, _PANEL_SIZE)
    part_count = min(triton.cdiv(rows.row_count, 2 * _TILE_ROWS), triton.cdiv(MAX_WARPS // 2, panel_count))
    reductions = xp.empty((batch_size, part_count, k), dtype=xp.float64)
    launch_kernel(
        reduce_potential_kernel,
        panel_count * part_count,
        num_warps=1,
        data_ptr=block.data,
        scales_ptr=block.scales,
        weights_ptr=None if block.weights is None else xp.ascontiguousarray(block.weights),
        costs_ptr=xp.ascontiguousarray(costs),
        centers_ptr=prepared_centers,
        packed_rows_ptr=rows.values,
        row_norms_ptr=rows.norms,
        row_errors_ptr=rows.errors,
        packed_centers_ptr=packed_centers.values,
        center_norms_ptr=packed_centers.norms,
        scale_ptr=rows.normalization.scale,
        reductions_ptr=reductions,
        data_batch_size=data_batch_size,
        first_row=rows.first_row,
        row_count=rows.row_count,
        part_count=part_count,
        n=n,
        d=d,
        k=k,
        padded_k=packed_centers.padded_k,
        WIDTH=rows.tiling.width,
        PRODUCT_D=rows.tiling.block_d,
        BLOCK_N=_TILE_ROWS,
        BLOCK_K=_PANEL_SIZE,
        BLOCK_D=min(select_row_tile(d)[1], 16),
    )
    return xp.sum(reductions, axis=1)
