"""The portable kernels, arranged for a GPU: fewer passes over the scores, and fewer, larger operations.

This needs assignment by index, which the Array API lacks, and which CuPy has as NumPy does.
"""

import os
from typing import NamedTuple

from ...arrays import Array, generate_slices
from ...utils.caching import cached_property
from ..statistics import ClusterStatistics
from ..ties import TF32_ERROR, get_product_error
from .dense import AMBIGUOUS, PortableBlock

# Both are fixed, so that free memory cannot change the rounding of a sum.
_VALUES_PER_STEP = 2**22
_TERMS_PER_SUM = 16


class _Updates(NamedTuple):
    """A list of rows to add to clusters (sign 1), or to remove from them (sign −1)."""

    batch_indices: Array
    rows: Array
    labels: Array
    signs: Array


class CupyBlock(PortableBlock):
    def select_certain_labels(self, scores: Array, margins: Array) -> Array:
        """Two reductions, where counting the candidates takes six passes."""
        xp = self.xp
        batch_size, _, row_count = scores.shape
        labels = xp.argmin(scores, axis=1)
        best_indices = (self.context.arange(batch_size)[:, None], labels, self.context.arange(row_count))
        limits = self._compute_score_limits(scores[best_indices], margins[:, 0, :])
        scores[best_indices] = xp.inf
        return xp.where(xp.min(scores, axis=1) > limits, xp.astype(labels, xp.int32), AMBIGUOUS)

    @cached_property
    def _product_error(self) -> float:
        """cuBLAS may use TF32 for large products only, so a small probe cannot rule it out."""
        may_use_tf32 = os.environ.get("CUPY_TF32", "0") != "0"
        return get_product_error(self.context, self.xp.float32, self.shape[2]) + may_use_tf32 * TF32_ERROR

    def add_rows(
        self, statistics: ClusterStatistics, labels: Array, previous: Array | None
    ) -> ClusterStatistics:
        if previous is None:
            return self._add_weighted_rows(statistics, labels, self.weights)
        xp = self.xp
        batch_indices, rows = xp.nonzero(labels != previous)
        ones = self.context.full(rows.shape, 1.0)
        updates = _Updates(
            batch_indices=xp.concat([batch_indices, batch_indices]),
            rows=xp.concat([rows, rows]),
            labels=xp.concat([labels[batch_indices, rows], previous[batch_indices, rows]]),
            signs=xp.concat([ones, -ones]),
        )
        return self._apply_updates(statistics, updates, self.weights)

    def _add_weighted_rows(
        self, statistics: ClusterStatistics, labels: Array, weights: Array | None
    ) -> ClusterStatistics:
        indices = self.context.arange(labels.size)
        n = labels.shape[1]
        signs = self.xp.broadcast_to(self.context.full((1,), 1.0), indices.shape)
        updates = _Updates(indices // n, indices % n, self.xp.reshape(labels, (-1,)), signs)
        return self._apply_updates(statistics, updates, weights)

    def _apply_updates(
        self, statistics: ClusterStatistics, updates: _Updates, weights: Array | None
    ) -> ClusterStatistics:
        """Sums in sorted order, because CuPy's own scatter-add varies from run to run."""
        xp = self.xp
        _, k, width = statistics.packed.shape
        clusters = updates.batch_indices * k + updates.labels
        flat_statistics = xp.reshape(statistics.packed, (-1, width))
        order = xp.argsort(clusters, stable=True)
        for chunk in generate_slices(len(order), _VALUES_PER_STEP // width):
            selected = order[chunk]
            batch_indices = updates.batch_indices[selected]
            rows = updates.rows[selected]
            factors = updates.signs[selected]
            if weights is not None:
                factors = factors * weights[batch_indices % len(weights), rows]
            data_indices = (batch_indices % self.shape[0], rows)
            points = self.data[data_indices]
            if self.scales is not None:
                points = points * self.scales[data_indices][:, None]
            terms = ClusterStatistics(xp.empty((len(selected), width), dtype=flat_statistics.dtype))
            xp.multiply(points, factors[:, None], out=terms.sums)
            terms.weights[...] = factors
            terms.squared_norms[...] = factors * self.squared_norms[data_indices]
            distinct_clusters, sums = self._sum_segments(clusters[selected], terms.packed)
            flat_statistics[distinct_clusters] += sums
        return ClusterStatistics(xp.reshape(flat_statistics, statistics.packed.shape))

    def _sum_segments(self, keys: Array, terms: Array) -> tuple[Array, Array]:
        """Each of the sorted `keys` once, with the sum of its `terms`. Each round shortens every segment."""
        xp = self.xp
        while True:
            ranks = self.context.arange(len(keys)) - xp.searchsorted(keys, keys)
            (starts,) = xp.nonzero(ranks % _TERMS_PER_SUM == 0)
            if len(starts) == len(keys):
                return keys, terms
            keys = keys[starts]
            indices = starts[:, None] + self.context.arange(_TERMS_PER_SUM)
            ends = xp.concat([starts[1:], self.context.full((1,), len(terms), starts.dtype)])[:, None]
            gathered = terms[xp.minimum(indices, ends - 1)]
            gathered *= (indices < ends)[..., None]
            terms = xp.sum(gathered, axis=1)
