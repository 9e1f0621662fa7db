"""How much of the rows' costs each candidate seed would remove.

A candidate is nearer than the earlier seeds for only a few rows. The tensor cores rule out the others, and
those few are computed in float64, so the result is as precise as that of the other kernel sets.
"""

import triton
import triton.language as tl

from ...arrays import Array
from ..block import Block
from .arguments import PackedCenters, PackedRows, Points
from .distances import compute_pair_costs
from .error_bounds import BOUND_ROUNDING, UNBOUNDED_DISTANCE, compute_score_error, compute_search_radius
from .launch import launch_kernel
from .packing import allocate_packed_centers, get_points, pack_centers
from .products import load_operand, multiply_operands
from .tiles import (
    MAX_WARPS,
    get_bit_index,
    get_first_packed_row,
    get_first_point,
    locate_tile,
    select_row_tile,
)

_TILE_ROWS = 16  # the fewest for a product; a tile takes as many steps as its row with the most candidates
_PANEL_SIZE = 32  # a candidate for each bit of a word


@triton.jit
def reduce_potential_kernel(
    data: Points,
    centers: Points,
    packed: PackedRows,
    packed_centers: PackedCenters,
    weights_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    reductions_ptr: tl.tensor,
    part_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The reductions (B, part_count, k) over interleaved parts of the rows, for one panel of candidates."""
    k = centers.n
    output_row, first_center = locate_tile(tl.program_id(0), k, BLOCK_K)
    batch_index, part = locate_tile(output_row, part_count, 1)
    lanes = tl.arange(0, BLOCK_K)
    panel = batch_index * packed_centers.padded_k + first_center + lanes
    center_operand = load_operand(packed_centers.points, panel, WIDTH, IS_RIGHT=True)
    center_norms = tl.load(packed_centers.norms + panel)
    scale = tl.load(packed.normalization.scale)
    totals = tl.full((BLOCK_N, BLOCK_K), 0, tl.float64)
    for start in range(part * BLOCK_N, packed.row_count, part_count * BLOCK_N):
        positions = start + tl.arange(0, BLOCK_N)
        rows = tl.minimum(positions, packed.row_count - 1)
        packed_rows = get_first_packed_row(packed, batch_index) + rows
        data_rows = get_first_point(data, batch_index) + packed.first_row + rows
        row_norms = tl.load(packed.norms + packed_rows)
        row_errors = tl.load(packed.errors + packed_rows)
        costs = tl.load(costs_ptr + batch_index * data.n + packed.first_row + rows)
        distances = tl.sqrt((costs * scale * scale).to(tl.float32))
        distances = tl.minimum(distances * (1 + BOUND_ROUNDING), UNBOUNDED_DISTANCE)
        radii = compute_search_radius(distances, row_errors, WIDTH)
        limits = radii * radii + compute_score_error(row_norms, WIDTH) - row_norms
        row_operand = load_operand(packed.points, packed_rows, WIDTH, IS_RIGHT=False)
        scores = center_norms[None, :] - 2 * multiply_operands(row_operand, center_operand, WIDTH)
        words = tl.sum((scores <= limits[:, None]).to(tl.int32) << lanes[None, :], 1)
        words = tl.where((positions < packed.row_count) & (row_errors >= 0), words, 0)
        while tl.max((words != 0).to(tl.int32), 0) > 0:
            bits = words & -words
            words ^= bits
            selected = get_bit_index(bits)
            indices = batch_index * k + first_center + selected
            new_costs = compute_pair_costs(data, data_rows, centers, indices, bits != 0, BLOCK_D)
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
    batch_size, k, d = prepared_centers.shape
    packed_centers = allocate_packed_centers(xp, prepared_centers.shape)
    pack_centers(prepared_centers, rows.normalization, packed_centers)
    panel_count = batch_size * triton.cdiv(k, _PANEL_SIZE)
    part_count = min(triton.cdiv(rows.row_count, 2 * _TILE_ROWS), triton.cdiv(MAX_WARPS // 2, panel_count))
    reductions = xp.empty((batch_size, part_count, k), dtype=xp.float64)
    launch_kernel(
        reduce_potential_kernel,
        panel_count * part_count,
        get_points(block),
        Points.from_array(prepared_centers),
        rows,
        packed_centers,
        None if block.weights is None else xp.ascontiguousarray(block.weights),
        xp.ascontiguousarray(costs),
        reductions,
        part_count,
        num_warps=1,
        WIDTH=rows.points.shape[2],
        BLOCK_N=_TILE_ROWS,
        BLOCK_K=_PANEL_SIZE,
        BLOCK_D=min(select_row_tile(d)[1], 16),
    )
    return xp.sum(reductions, axis=1)
