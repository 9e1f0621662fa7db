"""Routed assignment in the Array API: the (row, group) pairs are sorted, so that a group is one product."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import HOST, Array, assign_masked, generate_slices, to_host
from ..center_groups import CenterGroups
from ..label_sort import narrow_labels, sort_by_label
from ..ties import argmin_with_tolerance, resolve_near_ties

if TYPE_CHECKING:
    from .dense import PortableBlock

_MIN_ROWS_PER_GROUP = 16  # in a range of rows, so that the products outweigh the loop over the groups
_WORDS_PER_PROBE = 8  # the 32-bit temporaries of a (row, group) pair: its indices, score and slot
_PROBE_COST_COPIES = 4  # masking the selected groups copies the costs


class RoutedAssigner:
    def __init__(
        self, block: "PortableBlock", prepared_centers: Array, groups: CenterGroups, probe_count: int
    ) -> None:
        self.block = block
        self.xp = block.xp
        self.prepared_centers = prepared_centers
        self.groups = groups
        self.probe_count = probe_count
        self.members, self.member_offsets = self._sort_by_group(groups.labels[0, :])
        self.is_empty = block.context.asarray(np.diff(self.member_offsets) == 0)

    def find_nearest(self) -> Array:
        block = self.block
        _, n, d = block.shape
        if self.probe_count >= np.count_nonzero(np.diff(self.member_offsets)):
            return block.find_nearest(self.prepared_centers, is_iterating=False)
        if block.context is not HOST:
            # Elsewhere, many small products of changing shapes take longer than scoring every center.
            labels = block.find_nearest(self.prepared_centers, is_iterating=False)[0, :]
            return self._reassign_missed_rows(
                block.context.arange(n), self._find_probes(slice(0, n)), labels
            )[None, :]
        factors = self.xp.take(block.compute_score_factors(self.prepared_centers), self.members, axis=1)
        row_count = block.block_bytes // (4 * (d + _WORDS_PER_PROBE * self.probe_count))
        ranges = generate_slices(n, max(row_count, _MIN_ROWS_PER_GROUP * self.groups.means.shape[1]))
        return self.xp.concat([self._assign_rows(rows, factors) for rows in ranges])[None, :]

    def _sort_by_group(self, group_labels: Array) -> tuple[Array, list[int]]:
        """The order of the items, and the offset of each group in it."""
        order, offsets = sort_by_label(self.block.context, group_labels, self.groups.means.shape[1])
        return order, to_host(offsets).tolist()

    def _find_probes(self, rows: slice) -> Array:
        """The nearest groups (probe_count, rows) that have centers."""
        block = self.block
        xp = self.xp
        means = self.groups.means
        group_indices = block.context.arange(means.shape[1])
        chunks = []
        for part in generate_slices(
            rows.stop - rows.start, block.values_per_step // (_PROBE_COST_COPIES * sum(means.shape[1:]))
        ):
            chunk = slice(rows.start + part.start, rows.start + part.stop)
            costs = block.compute_costs(means, chunk, block.context.accumulator_dtype)[0, ...]
            is_excluded = self.is_empty
            probes = []
            for _ in range(self.probe_count):
                costs = xp.where(is_excluded, math.inf, costs)
                probes.append(xp.argmin(costs, axis=1))
                is_excluded = probes[-1][:, None] == group_indices
            chunks.append(xp.stack(probes))
        return narrow_labels(block.context, xp.concat(chunks, axis=1), means.shape[1])

    def _assign_rows(self, rows: slice, factors: Array) -> Array:
        block = self.block
        xp = self.xp
        probes = self._find_probes(rows)
        row_count = probes.shape[1]
        order, offsets = self._sort_by_group(xp.reshape(probes, (-1,)))
        pair_rows = order % row_count
        columns, margins = block.get_packed_rows(rows)
        points = columns[0, ...].T
        scores = []
        slots = []
        for group, first_member in enumerate(self.member_offsets[:-1]):
            if offsets[group] < offsets[group + 1]:
                bucket = pair_rows[offsets[group] : offsets[group + 1]]
                group_factors = factors[:, first_member : self.member_offsets[group + 1], :]
                bucket_scores = group_factors @ xp.take(points, bucket, axis=0).T
                scores.append(xp.min(bucket_scores, axis=1)[0, :])
                labels = block.select_certain_labels(bucket_scores, xp.take(margins, bucket, axis=2))[0, :]
                slots.append(xp.where(labels < 0, labels, labels + first_member))

        inverse_order = xp.argsort(order, stable=False)
        probe_scores = xp.reshape(xp.take(xp.concat(scores), inverse_order), (1, *probes.shape))
        best_probes = xp.astype(block.select_certain_labels(probe_scores, margins)[0, :], order.dtype)
        best_pairs = xp.maximum(best_probes, 0) * row_count + block.context.arange(row_count, order.dtype)
        best_slots = xp.take(xp.concat(slots), xp.take(inverse_order, best_pairs))
        labels = xp.astype(xp.take(self.members, xp.astype(xp.maximum(best_slots, 0), order.dtype)), xp.int32)
        is_ambiguous = (best_probes < 0) | (best_slots < 0)
        if block.zero_norm_mask is not None:
            is_ambiguous = is_ambiguous & ~block.zero_norm_mask[0, rows]
        (ambiguous_rows,) = xp.nonzero(is_ambiguous)
        if ambiguous_rows.shape[0] == 0:
            return labels
        block_rows = ambiguous_rows + rows.start
        nearest = resolve_near_ties(block, self.prepared_centers, xp.zeros_like(block_rows), block_rows)
        nearest = self._reassign_missed_rows(block_rows, xp.take(probes, ambiguous_rows, axis=1), nearest)
        return assign_masked(labels, is_ambiguous, nearest)

    def _reassign_missed_rows(self, rows: Array, probes: Array, nearest: Array) -> Array:
        """`nearest`, the exact labels of `rows`, changed where that center's group is not among `probes`."""
        block = self.block
        xp = self.xp
        group_labels = xp.astype(self.groups.labels[0, :], probes.dtype)
        is_missed = ~xp.any(probes == xp.take(group_labels, xp.astype(nearest, rows.dtype)), axis=0)
        (missed,) = xp.nonzero(is_missed)
        if missed.shape[0] == 0:
            return nearest
        missed_block = block.make_similar_block(block.take_raw_rows(xp.take(rows, missed)[None, :]))
        chunks = []
        for chunk in missed_block.split_rows(self.prepared_centers):
            costs = missed_block.compute_costs(self.prepared_centers, chunk, block.context.accumulator_dtype)
            is_probed = xp.any(xp.take(probes, missed[chunk], axis=1)[..., None] == group_labels, axis=0)
            chunks.append(argmin_with_tolerance(block.context, xp.where(is_probed, costs[0, ...], math.inf)))
        return assign_masked(nearest, is_missed, xp.concat(chunks))
