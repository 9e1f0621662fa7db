"""Routed labels from exact ones. They are equal unless the nearest center's group is not among the probes.

On tensor cores a full scan is about as fast as selecting the probes exactly, so it runs first. These kernels
then find the few rows whose group may not be probed, and route those in float64.
"""

import triton
import triton.language as tl

from .distances import compute_pair_costs
from .error_bounds import BOUND_ROUNDING, UNBOUNDED_DISTANCE, compute_score_error, compute_search_radius
from .products import load_operand, multiply_operands
from .rescore import NO_INDEX, is_tied, update_nearest
from .tiles import append_to_list


@triton.jit
def find_unprobed_rows_kernel(
    packed_rows_ptr: tl.tensor,
    row_norms_ptr: tl.tensor,
    row_errors_ptr: tl.tensor,
    packed_means_ptr: tl.tensor,
    mean_norms_ptr: tl.tensor,
    group_costs_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    listed_rows_ptr: tl.tensor,
    listed_count_ptr: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    padded_k: tl.tensor,
    probe_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """List the rows for which more than `probe_count` means may be as near as their own group's."""
    positions = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(positions, row_count - 1)
    row_operand = load_operand(packed_rows_ptr + rows * WIDTH, WIDTH, BLOCK_D, IS_RIGHT=False)
    row_norms = tl.load(row_norms_ptr + rows)
    row_errors = tl.load(row_errors_ptr + rows)
    distances = (tl.sqrt(tl.load(group_costs_ptr + first_row + rows)) * tl.load(scale_ptr)).to(tl.float32)
    radii = compute_search_radius(
        tl.minimum(distances * (1 + BOUND_ROUNDING), UNBOUNDED_DISTANCE), row_errors, WIDTH
    )
    limits = radii * radii + compute_score_error(row_norms, WIDTH) - row_norms
    counts = tl.full((BLOCK_N,), 0, tl.int32)
    for panel_start in range(0, padded_k.to(tl.int32), BLOCK_K):
        groups = panel_start + tl.arange(0, BLOCK_K)
        mean_operand = load_operand(
            packed_means_ptr + groups.to(tl.int64) * WIDTH, WIDTH, BLOCK_D, IS_RIGHT=True
        )
        products = multiply_operands(row_operand, mean_operand, WIDTH, BLOCK_D)
        scores = tl.load(mean_norms_ptr + groups)[None, :] - 2 * products
        counts += tl.sum((scores <= limits[:, None]).to(tl.int32), 1)
    is_listed = (positions < row_count) & (row_errors >= 0) & (counts > probe_count)
    append_to_list(listed_rows_ptr, listed_count_ptr, rows, is_listed)


@triton.jit
def _find_next_probe(
    costs_ptr: tl.tensor,
    group_count: tl.tensor,
    last_cost: tl.tensor,
    last_group: tl.tensor,
    BLOCK_G: tl.constexpr,
) -> tl.tuple:
    """The (cost, group) that follows the last one in ascending order, or (infinity, `NO_INDEX`)."""
    best_costs = tl.full((BLOCK_G,), float("inf"), tl.float64)
    best_groups = tl.full((BLOCK_G,), NO_INDEX, tl.int32)
    for first_group in range(0, group_count, BLOCK_G):
        groups = first_group + tl.arange(0, BLOCK_G)
        costs = tl.load(costs_ptr + groups, mask=groups < group_count, other=float("inf"))
        is_later = tl.where(groups > last_group, costs >= last_cost, costs > last_cost)
        is_better = is_later & (costs < best_costs)
        best_groups = tl.where(is_better, groups, best_groups)
        best_costs = tl.where(is_better, costs, best_costs)
    cost = tl.min(best_costs, 0)
    return cost, tl.min(tl.where(best_costs == cost, best_groups, NO_INDEX), 0)


@triton.jit
def route_rows_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    centers_ptr: tl.tensor,
    means_ptr: tl.tensor,
    members_ptr: tl.tensor,
    group_sizes_ptr: tl.tensor,
    group_ends_ptr: tl.tensor,
    listed_rows_ptr: tl.tensor,
    listed_count_ptr: tl.tensor,
    scratch_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    first_row: tl.tensor,
    d: tl.tensor,
    group_count: tl.tensor,
    probe_count: tl.tensor,
    BLOCK_G: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Label each listed row with the nearest center in its nearest groups, one row per program and step."""
    lanes = tl.arange(0, BLOCK_K)
    costs_ptr = scratch_ptr + tl.program_id(0) * group_count
    group_count = group_count.to(tl.int32)
    for position in range(tl.program_id(0), tl.load(listed_count_ptr), tl.num_programs(0)):
        row = first_row + tl.load(listed_rows_ptr + position)
        rows = row + tl.full((BLOCK_K,), 0, tl.int64)
        for first_group in range(0, group_count, BLOCK_K):
            groups = (first_group + lanes).to(tl.int64)
            has_members = tl.load(group_sizes_ptr + groups, mask=groups < group_count, other=0) > 0
            costs = compute_pair_costs(
                data_ptr, scales_ptr, rows, means_ptr, groups, has_members, d, "squared", BLOCK_D
            )
            tl.store(
                costs_ptr + groups, tl.where(has_members, costs, float("inf")), mask=groups < group_count
            )
        tl.debug_barrier()

        min_costs = tl.full((BLOCK_K,), float("inf"), tl.float64)
        label_costs = min_costs
        labels = tl.full((BLOCK_K,), NO_INDEX, tl.int32)
        group_cost = tl.full((), -1, tl.float64)
        group = tl.full((), -1, tl.int32)
        for _ in range(probe_count):
            group_cost, group = _find_next_probe(costs_ptr, group_count, group_cost, group, BLOCK_G)
            end = tl.load(group_ends_ptr + group, mask=group < group_count, other=0)
            size = tl.load(group_sizes_ptr + group, mask=group < group_count, other=0)
            for first_member in range(end - size, end, BLOCK_K):
                mask = first_member + lanes < end
                centers = tl.load(members_ptr + first_member + lanes, mask=mask, other=0)
                costs = compute_pair_costs(
                    data_ptr, scales_ptr, rows, centers_ptr, centers.to(tl.int64), mask, d, "squared", BLOCK_D
                )
                costs = tl.where(mask, costs, float("inf"))
                min_costs, label_costs, labels = update_nearest(
                    min_costs, label_costs, labels, costs, centers, mask
                )
        is_nearest = is_tied(label_costs, tl.min(min_costs, 0))
        tl.store(labels_ptr + row, tl.min(tl.where(is_nearest, labels, NO_INDEX), 0))
        tl.debug_barrier()  # the next row overwrites the costs
