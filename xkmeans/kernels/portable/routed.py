"""Routed assignment in the Array API: the (row, group) pairs are sorted, and multiplied in tiles."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Array, assign_in_rows, assign_masked, generate_slices, take_rows, to_host
from ..center_groups import CenterGroups
from ..label_sort import narrow_labels, sort_by_label
from ..ties import argmin_with_tolerance, resolve_near_ties

if TYPE_CHECKING:
    from .dense import PortableBlock

_PAIRS_PER_TILE = 64
_MIN_TILES_PER_GROUP = 3  # in a range of rows, so that little of the last one is padding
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
        if block.context.is_jax:  # it would compile every product for its own shape
            labels = block.find_nearest(self.prepared_centers, is_iterating=False)[0, :]
            probes = self._find_probes(slice(0, n))
            return self._reassign_missed_rows(block.context.arange(n), probes, labels)[None, :]
        factors = self.xp.take(block.compute_score_factors(self.prepared_centers), self.members, axis=1)
        padding = block.context.asarray([[[0.0] * d + [math.inf]]], factors.dtype)  # scores infinity
        factors = self.xp.concat([factors, padding], axis=1)
        row_count = block.block_bytes // (4 * (d + _WORDS_PER_PROBE * self.probe_count))
        min_pair_count = _MIN_TILES_PER_GROUP * _PAIRS_PER_TILE * self.groups.means.shape[1]
        ranges = generate_slices(n, max(row_count, min_pair_count // self.probe_count))
        return self.xp.concat([self._assign_rows(rows, factors) for rows in ranges])[None, :]

    def _sort_by_group(self, group_labels: Array) -> tuple[Array, np.ndarray]:
        """The order of the items, and the offset of each group in it."""
        order, offsets = sort_by_label(self.block.context, group_labels, self.groups.means.shape[1])
        return order, to_host(offsets)

    def _find_probes(self, rows: slice) -> Array:
        """The nearest groups (probe_count, rows) that have centers."""
        block = self.block
        xp = self.xp
        means = self.groups.means
        chunks = []
        for part in generate_slices(
            rows.stop - rows.start, block.values_per_step // (_PROBE_COST_COPIES * sum(means.shape[1:]))
        ):
            chunk = slice(rows.start + part.start, rows.start + part.stop)
            costs = block.compute_costs(means, chunk, block.context.accumulator_dtype)[0, ...]
            costs = xp.where(self.is_empty, math.inf, costs)
            probes = []
            for _ in range(self.probe_count):
                probes.append(xp.argmin(costs, axis=1))
                costs = assign_in_rows(block.context, costs, probes[-1], math.inf)
            chunks.append(xp.stack(probes))
        return narrow_labels(block.context, xp.concat(chunks, axis=1), means.shape[1])

    def _iterate_tiles(self, pair_offsets: np.ndarray) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of tiles whose groups have about as many centers, which are padded to the same number.

        Each has the positions (tiles, pairs) in the sorted pairs; which of those are not padding; and the
        positions (tiles, centers) in `members`, with k for padding.
        """
        context = self.block.context
        k, d = self.prepared_centers.shape[1:]
        tile_counts = -(-np.diff(pair_offsets) // _PAIRS_PER_TILE)
        groups = np.repeat(np.arange(len(tile_counts)), tile_counts)
        indices_in_group = np.arange(len(groups)) - np.searchsorted(groups, groups)
        starts = pair_offsets[groups] + _PAIRS_PER_TILE * indices_in_group
        sizes = np.diff(self.member_offsets)[groups]
        table = np.stack([starts, pair_offsets[groups + 1], self.member_offsets[groups], sizes])
        size_classes = np.frexp(sizes - 1)[1]
        for size_class in np.unique(size_classes):
            (tiles,) = np.nonzero(size_classes == size_class)
            width = int(sizes[tiles].max())
            values_per_tile = (_PAIRS_PER_TILE + width) * d + _PAIRS_PER_TILE * width
            for chunk in generate_slices(len(tiles), self.block.values_per_step // values_per_tile):
                columns = context.asarray(table[:, tiles[chunk], None], context.index_dtype)
                start, stop, first_member, size = (columns[index, ...] for index in range(len(table)))
                positions = start + context.arange(_PAIRS_PER_TILE)
                ranks = context.arange(width)
                members = context.xp.where(ranks < size, first_member + ranks, k)
                yield context.xp.minimum(positions, stop - 1), positions < stop, members

    def _assign_rows(self, rows: slice, factors: Array) -> Array:
        block = self.block
        context = block.context
        xp = self.xp
        probes = self._find_probes(rows)
        row_count = probes.shape[1]
        order, offsets = self._sort_by_group(xp.reshape(probes, (-1,)))
        pair_count = order.shape[0]
        columns, margins = block.get_packed_rows(rows)
        results = []
        for positions, is_pair, members in self._iterate_tiles(offsets):
            pairs = take_rows(context, order[None, :], positions)
            tile_rows = pairs % row_count
            points = take_rows(context, columns.mT, tile_rows)
            tile_scores = take_rows(context, factors, members) @ points.mT
            tile_margins = take_rows(context, margins[:, 0, :], tile_rows)[:, None, :]
            best_scores = xp.min(tile_scores, axis=1)  # first, since the selection may overwrite the scores
            labels = block.select_certain_labels(tile_scores, tile_margins)
            tile_slots = xp.where(labels < 0, -1, labels + members[:, :1])
            results.append((xp.where(is_pair, pairs, pair_count), best_scores, tile_slots))
        pairs, scores, slots = (xp.reshape(xp.concat(arrays), (-1,)) for arrays in zip(*results, strict=True))

        inverse_order = xp.argsort(pairs, stable=False)[:pair_count]
        probe_scores = xp.reshape(xp.take(scores, inverse_order), (1, *probes.shape))
        best_probes = xp.astype(block.select_certain_labels(probe_scores, margins)[0, :], order.dtype)
        best_pairs = xp.maximum(best_probes, 0) * row_count + block.context.arange(row_count, order.dtype)
        best_slots = xp.take(slots, xp.take(inverse_order, best_pairs))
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
