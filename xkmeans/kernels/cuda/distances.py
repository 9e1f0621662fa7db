"""Costs in float64, directly from the rows as they are stored.

`TERM` is what is summed over the columns: the "squared" or "absolute" difference, or the "product".
"""

import triton
import triton.language as tl

from .arguments import Points
from .tiles import get_first_point, load_points, locate_tile

_SQUARED = tl.constexpr("squared")


@triton.jit
def _compute_terms(points: tl.tensor, centers: tl.tensor, TERM: tl.constexpr) -> tl.tensor:
    if TERM == "product":
        terms = points * centers
    elif TERM == "absolute":
        terms = tl.abs(points - centers)
    else:
        terms = (points - centers) * (points - centers)
    return terms


@triton.jit
def compute_pair_costs(
    data: Points,
    rows: tl.tensor,
    centers: Points,
    indices: tl.tensor,
    mask: tl.tensor,
    BLOCK_D: tl.constexpr,
    TERM: tl.constexpr = _SQUARED,
) -> tl.tensor:
    """The cost of row `rows[i]` at center `indices[i]`; without `centers`, at the origin."""
    sums = tl.full((rows.shape[0], BLOCK_D), 0, tl.float64)
    for start in range(0, data.d, BLOCK_D):
        columns = start + tl.arange(0, BLOCK_D)
        points = load_points(data, rows, mask, columns)
        if centers.data is None:
            sums += points * points
        else:
            sums += _compute_terms(points, load_points(centers, indices, mask, columns), TERM)
    return tl.sum(sums, 1)


@triton.jit
def compute_assigned_costs_kernel(
    data: Points,
    centers: Points,
    labels_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    TERM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The cost (B, n) of each row at its center, less its offset; without centers, its squared norm."""
    batch_index, start = locate_tile(tl.program_id(0), data.n, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    mask = rows < data.n
    outputs = batch_index * data.n + rows
    indices = rows
    if centers.data is not None:
        indices = batch_index * centers.n + tl.load(labels_ptr + outputs, mask=mask, other=0)
    data_rows = get_first_point(data, batch_index) + rows
    costs = compute_pair_costs(data, data_rows, centers, indices, mask, BLOCK_D, TERM)
    if offsets_ptr is not None:
        costs -= tl.load(offsets_ptr + indices)
    tl.store(costs_ptr + outputs, costs, mask=mask)


@triton.jit
def compute_costs_kernel(
    data: Points,
    centers: Points,
    first_row: tl.tensor,
    row_count: tl.tensor,
    costs_ptr: tl.tensor,
    TERM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The costs (B, row_count, k) of the rows from `first_row` on, at every center."""
    row_tile, first_center = locate_tile(tl.program_id(0), centers.n, BLOCK_K)
    batch_index, start = locate_tile(row_tile, row_count, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    row_mask = rows < row_count
    data_rows = get_first_point(data, batch_index) + first_row + rows
    indices = first_center + tl.arange(0, BLOCK_K)
    center_mask = indices < centers.n
    sums = tl.full((BLOCK_N, BLOCK_K, BLOCK_D), 0, tl.float64)
    for first_column in range(0, data.d, BLOCK_D):
        columns = first_column + tl.arange(0, BLOCK_D)
        points = load_points(data, data_rows, row_mask, columns)
        center_points = load_points(centers, batch_index * centers.n + indices, center_mask, columns)
        sums += _compute_terms(points[:, None, :], center_points[None, :, :], TERM)
    offsets = (batch_index * row_count + rows)[:, None] * centers.n + indices[None, :]
    tl.store(costs_ptr + offsets, tl.sum(sums, 2), mask=row_mask[:, None] & center_mask[None, :])
