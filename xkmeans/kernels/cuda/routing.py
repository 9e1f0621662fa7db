"""Routed assignment: each row is scored only against the centers of its nearest groups, its *probes*.

The (row, probe) pairs are sorted by group, so that a tile of pairs and its group's centers are one product.
Both choices, of the probes and of the center, are made in float64 wherever the scores are too close to tell.
"""

import triton
import triton.language as tl

from .arguments import Groups, PackedCenters, PackedRows, Pairs, Points
from .assign import find_best_two
from .buckets import unpack_entries
from .distances import compute_pair_costs
from .error_bounds import UNBOUNDED_SCORE, compute_score_limit
from .products import load_operand, multiply_operands
from .rescore import NO_INDEX, is_tied, update_nearest


@triton.jit
def _get_member_range(group_ends_ptr: tl.tensor, groups: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Where the centers of `groups` start and stop in the list of members."""
    starts = tl.load(group_ends_ptr + groups - 1, mask=mask & (groups > 0), other=0)
    return starts.to(tl.int32), tl.load(group_ends_ptr + groups, mask=mask, other=0).to(tl.int32)


@triton.jit
def score_means_kernel(
    packed: PackedRows,
    means: PackedCenters,
    groups: Groups,
    scores_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """The scores (row_count, padded_k) at the groups' means. A group with no center scores highest."""
    positions = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(positions, packed.row_count - 1)
    row_operand = load_operand(packed.points, rows, WIDTH, IS_RIGHT=False)
    row_norms = tl.load(packed.norms + rows)
    for panel_start in range(0, means.padded_k.to(tl.int32), BLOCK_K):
        indices = panel_start + tl.arange(0, BLOCK_K)
        products = multiply_operands(
            row_operand, load_operand(means.points, indices, WIDTH, IS_RIGHT=True), WIDTH
        )
        starts, stops = _get_member_range(groups.ends, indices, indices < groups.group_count)
        mean_norms = tl.where(starts < stops, tl.load(means.norms + indices), UNBOUNDED_SCORE)
        scores = tl.maximum(mean_norms[None, :] - 2 * products + row_norms[:, None], 0.0)
        score_ptrs = scores_ptr + rows[:, None] * means.padded_k + indices[None, :]
        tl.store(score_ptrs, scores, mask=(positions < packed.row_count)[:, None])


@triton.jit
def _decode_score(keys: tl.tensor, IS_UPPER: tl.constexpr, BLOCK_G: tl.constexpr) -> tl.tensor:
    """A bound on the score of a key, whose low bits hold the group."""
    return (keys | (BLOCK_G - 1) if IS_UPPER else keys & -BLOCK_G).to(tl.float32, bitcast=True)


@triton.jit
def select_probes_kernel(
    data: Points,
    means: Points,
    packed: PackedRows,
    scores_ptr: tl.tensor,
    padded_k: tl.tensor,
    pairs: Pairs,
    WIDTH: tl.constexpr,
    BLOCK_G: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The nearest groups (row_count, probe_count), for one row at a time."""
    groups = tl.arange(0, BLOCK_G)
    probe_count = pairs.probe_count.to(tl.int32)
    for row in range(tl.program_id(0), packed.row_count.to(tl.int32), tl.num_programs(0)):
        scores = tl.load(scores_ptr + row * padded_k + groups, mask=groups < padded_k, other=UNBOUNDED_SCORE)
        keys = scores.to(tl.int32, bitcast=True) & -BLOCK_G | groups
        row_probes_ptr = pairs.probes + row * probe_count
        last_key = tl.full((), 0, tl.int32)
        next_key = tl.min(keys, 0)
        for probe in range(probe_count):
            last_key = next_key
            tl.store(row_probes_ptr + probe, last_key & (BLOCK_G - 1))
            # The keys that were taken wrap around, and become the largest.
            gaps = (keys - (last_key + 1)).to(tl.uint32, bitcast=True)
            next_key = tl.min(gaps, 0).to(tl.int32, bitcast=True) + (last_key + 1)

        row_norm = tl.load(packed.norms + row)
        row_error = tl.load(packed.errors + row)
        limit = compute_score_limit(_decode_score(last_key, True, BLOCK_G), row_norm, row_error, WIDTH)
        next_score = _decode_score(next_key, False, BLOCK_G)
        if (row_error >= 0) & (next_score <= limit):
            # The first probes are certain. The float64 costs decide among the other groups within the limit.
            limits = compute_score_limit(_decode_score(keys, True, BLOCK_G), row_norm, row_error, WIDTH)
            is_certain = limits < next_score
            pending = tl.where(is_certain | (_decode_score(keys, False, BLOCK_G) > limit), NO_INDEX, groups)
            costs = tl.full((BLOCK_G,), float("inf"), tl.float64)
            one = tl.full((1,), 1, tl.int64)
            group = tl.min(pending, 0)
            while group < NO_INDEX:
                data_rows = one * (packed.first_row + row)
                cost = compute_pair_costs(data, data_rows, means, one * group, one > 0, BLOCK_D)
                costs = tl.where(groups == group, tl.sum(cost, 0), costs)
                group = tl.min(tl.where(pending > group, pending, NO_INDEX), 0)
            for probe in range(tl.sum(is_certain.to(tl.int32), 0), probe_count):
                group = tl.min(tl.where(costs == tl.min(costs, 0), pending, NO_INDEX), 0)
                tl.store(row_probes_ptr + probe, group)
                costs = tl.where(groups == group, float("inf"), costs)
                pending = tl.where(groups == group, NO_INDEX, pending)


@triton.jit
def score_pairs_kernel(
    packed: PackedRows,
    centers: PackedCenters,
    groups: Groups,
    entries_ptr: tl.tensor,
    pairs: Pairs,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """For a tile of the sorted pairs, each row's best two scores in its probe. `centers` are sorted too."""
    positions = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    pair_count = packed.row_count * pairs.probe_count
    probes, indices, _ = unpack_entries(tl.load(entries_ptr + tl.minimum(positions, pair_count - 1)))
    rows = (indices.to(tl.uint32) // pairs.probe_count.to(tl.uint32)).to(tl.int64)
    row_operand = load_operand(packed.points, rows, WIDTH, IS_RIGHT=False)
    group = tl.min(probes, 0)
    while group < NO_INDEX:
        start, stop = _get_member_range(groups.ends, group, group >= 0)
        best, second_best, best_members = find_best_two(
            row_operand, centers, 0, start, stop, True, WIDTH, BLOCK_N, BLOCK_K
        )
        mask = (probes == group) & (positions < pair_count)
        tl.store(pairs.best_scores + indices, best, mask=mask)
        tl.store(pairs.second_scores + indices, second_best, mask=mask)
        tl.store(pairs.best_members + indices, best_members, mask=mask)
        group = tl.min(tl.where(probes > group, probes, NO_INDEX), 0)


@triton.jit
def merge_pairs_kernel(
    data: Points,
    centers: Points,
    packed: PackedRows,
    groups: Groups,
    pairs: Pairs,
    labels_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Label each row by the best of its pairs, and rescore the rows that have several candidates."""
    positions = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.minimum(positions, packed.row_count.to(tl.int32) - 1)
    probe_count = pairs.probe_count.to(tl.int32)
    best = tl.full((BLOCK_N,), UNBOUNDED_SCORE, tl.float32)
    second_best = best
    best_pairs = rows * probe_count
    for probe in range(probe_count):
        scores = tl.load(pairs.best_scores + rows * probe_count + probe)
        second_best = tl.minimum(second_best, tl.maximum(best, scores))
        best_pairs = tl.where(scores < best, rows * probe_count + probe, best_pairs)
        best = tl.minimum(best, scores)
    second_best = tl.minimum(second_best, tl.load(pairs.second_scores + best_pairs))
    row_norms = tl.load(packed.norms + rows)
    row_errors = tl.load(packed.errors + rows)
    limits = compute_score_limit(best + row_norms, row_norms, row_errors, WIDTH) - row_norms
    is_ambiguous = (row_errors >= 0) & (second_best <= limits)
    labels = tl.load(groups.members + tl.load(pairs.best_members + best_pairs))
    tl.store(
        labels_ptr + packed.first_row + rows, labels, mask=(positions < packed.row_count) & ~is_ambiguous
    )

    lanes = tl.arange(0, BLOCK_K)
    pending = tl.where(is_ambiguous, rows, NO_INDEX)
    row = tl.min(pending, 0)
    while row < NO_INDEX:
        limit = tl.max(tl.where(rows == row, limits, -UNBOUNDED_SCORE), 0)
        data_rows = tl.full((BLOCK_K,), 0, tl.int64) + packed.first_row + row
        min_costs = tl.full((BLOCK_K,), float("inf"), tl.float64)
        label_costs = min_costs
        nearest = tl.full((BLOCK_K,), NO_INDEX, tl.int32)
        for pair in range(row * probe_count, (row + 1) * probe_count):
            if tl.load(pairs.best_scores + pair) <= limit:
                start = tl.load(pairs.best_members + pair)
                stop = start + 1
                if tl.load(pairs.second_scores + pair) <= limit:
                    start, stop = _get_member_range(groups.ends, tl.load(pairs.probes + pair), stop > 0)
                for first_member in range(start, stop, BLOCK_K):
                    mask = first_member + lanes < stop
                    members = tl.load(groups.members + first_member + lanes, mask=mask, other=0)
                    costs = compute_pair_costs(data, data_rows, centers, members, mask, BLOCK_D)
                    min_costs, label_costs, nearest = update_nearest(
                        min_costs, label_costs, nearest, costs, members, mask
                    )
        is_nearest = is_tied(label_costs, tl.min(min_costs, 0))
        tl.store(labels_ptr + packed.first_row + row, tl.min(tl.where(is_nearest, nearest, NO_INDEX), 0))
        row = tl.min(tl.where(pending > row, pending, NO_INDEX), 0)
