"""Sums by label as one-hot products, since the Array API has no scatter-add."""

from ...arrays import Array, generate_slices, take_rows, to_host
from ...utils.caching import cached_property
from ..block import Block
from ..label_sort import sort_by_label
from ..statistics import ClusterStatistics

# These are fixed, so that free memory cannot change the rounding of a sum.
_CLUSTERS_PER_PRODUCT = 64
_VALUES_PER_PRODUCT = 2**19
_MIN_ROWS_PER_PRODUCT = 64
_MAX_FLOAT32_ROWS_PER_PRODUCT = 128  # longer float32 sums lose too many digits


class OneHotSums:
    def __init__(self, block: Block, weights: Array | None) -> None:
        self.block = block
        self.weights = weights
        self.context = block.context
        self.xp = block.xp

    def add_rows(
        self, statistics: ClusterStatistics, labels: Array, previous: Array | None
    ) -> ClusterStatistics:
        xp = self.xp
        batch_size, k = statistics.weights.shape
        if batch_size > 1 or self.context.is_jax or (previous is None and k <= _CLUSTERS_PER_PRODUCT):
            return ClusterStatistics(self._multiply_one_hot(None, labels, slice(0, k)))
        if previous is None:
            return ClusterStatistics(
                self._sum_by_ranges(self.context.arange(labels.shape[1]), labels[0, :], k)
            )
        (changed_rows,) = xp.nonzero(labels[0, :] != previous[0, :])
        if changed_rows.shape[0] == 0:
            return statistics
        added = self._sum_by_ranges(changed_rows, xp.take(labels[0, :], changed_rows), k)
        removed = self._sum_by_ranges(changed_rows, xp.take(previous[0, :], changed_rows), k)
        return ClusterStatistics(statistics.packed + (added - removed))

    def _sum_by_ranges(self, rows: Array, labels: Array, k: int) -> Array:
        """Packed statistics (1, k, d + 2). Sorting lets each product cover only a range of the clusters."""
        xp = self.xp
        ranges = list(generate_slices(k, _CLUSTERS_PER_PRODUCT))
        if len(ranges) == 1:
            return self._multiply_one_hot(rows[None, :], labels[None, :], ranges[0])
        order, device_offsets = sort_by_label(self.context, labels // _CLUSTERS_PER_PRODUCT, len(ranges))
        offsets = to_host(device_offsets).tolist()
        rows = xp.take(rows, order)
        labels = xp.take(labels, order)
        chunks = [
            self._multiply_one_hot(rows[None, start:stop], labels[None, start:stop], clusters)
            for clusters, start, stop in zip(ranges, offsets, offsets[1:], strict=False)
        ]
        return xp.concat(chunks, axis=1)

    def _multiply_one_hot(self, rows: Array | None, labels: Array, clusters: slice) -> Array:
        """Packed statistics of `rows` (1, m), or of all rows, for some clusters, by pairwise summation."""
        xp = self.xp
        context = self.context
        batch_size, row_count = labels.shape
        cluster_count = clusters.stop - clusters.start
        d = self.block.shape[2]
        if row_count == 0:
            return ClusterStatistics.make_zeros(context, batch_size, cluster_count, d).packed
        max_rows = max(_VALUES_PER_PRODUCT // (batch_size * (cluster_count + d)), _MIN_ROWS_PER_PRODUCT)
        if context.accumulator_dtype == xp.float32:
            max_rows = min(max_rows, _MAX_FLOAT32_ROWS_PER_PRODUCT)
        if row_count > max_rows:
            rows = context.arange(row_count)[None, :] if rows is None else rows
            middle = row_count // 2
            first_half = self._multiply_one_hot(rows[:, :middle], labels[:, :middle], clusters)
            second_half = self._multiply_one_hot(rows[:, middle:], labels[:, middle:], clusters)
            return first_half + second_half
        one_hot = labels[:, None, :] == context.arange(clusters.stop, xp.int32)[clusters, None]
        terms = self._all_terms if rows is None else self._compute_terms(rows)
        return context.to_accumulator_dtype(one_hot) @ terms

    def _compute_terms(self, rows: Array) -> Array:
        """The terms (w·x, w, w·‖raw x‖²) that each of `rows` adds to the packed statistics of its cluster."""
        xp = self.xp
        rows = xp.broadcast_to(rows, (self.block.shape[0], rows.shape[1]))
        norms = take_rows(self.context, self.block.squared_norms, rows)[..., None]
        terms = xp.concat([self.block.take_points(rows), xp.ones_like(norms), norms], axis=2)
        if self.weights is None:
            return terms
        rows = xp.broadcast_to(rows, (self.weights.shape[0], rows.shape[1]))
        return terms * take_rows(self.context, self.weights, rows)[..., None]

    @cached_property
    def _all_terms(self) -> Array:
        return self._compute_terms(self.context.arange(self.block.shape[1])[None, :])
