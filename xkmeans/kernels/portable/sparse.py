"""The portable kernels for CSR rows, through the interface that SciPy and CuPy share."""

from collections.abc import Iterator

import numpy as np

from ...arrays import Array, DType, generate_slices, take_rows
from ..block import Block
from ..direct_costs import compute_direct_costs
from ..statistics import ClusterStatistics
from .dense import AMBIGUOUS, CANCELLATION_RATIO, PortableBlock

_ASSIGNED_CANCELLATION_RATIO = 2.0**-12  # stricter, since assigned costs add up to the inertia
_NONZEROS_PER_PRODUCT = 2**21  # fixed, so that free memory cannot change the rounding of a sum


class SparseBlock(PortableBlock):
    """Rows are made dense a few at a time, and only where the expanded form is not precise enough."""

    supports_routing = False

    def take_raw_rows(self, indices: Array) -> Array:
        return self.xp.reshape(self.data[self.xp.reshape(indices, (-1,))].toarray(), (*indices.shape, -1))

    def iterate_column_chunks(self, batch_index: int, rows: Array, max_values: int) -> Iterator[Array]:
        selected = self.data[rows].tocsc()
        for columns in generate_slices(self.shape[2], max_values // rows.shape[0]):
            yield selected[:, columns].toarray()

    def _slice_points(self, rows: slice) -> Array:
        return self._slice_sparse_points(rows).toarray()[None, ...]

    def _slice_sparse_points(self, rows: slice) -> Array:
        points = self.data[rows].astype(self.context.accumulator_dtype)
        return points if self.scales is None else points.multiply(self.scales[0, rows, None]).tocsr()

    def _split_sparse_rows(self, outputs_per_row: int) -> list[slice]:
        n = self.shape[1]
        return list(generate_slices(n, self.values_per_step // (outputs_per_row + self.data.nnz // n)))

    def split_rows(self, prepared_centers: Array) -> list[slice]:
        if not self.metric.squared:
            return Block.split_rows(self, prepared_centers)
        # Each range costs a pass over the centers, so its output may be as large as they are.
        batch_size, k, d = prepared_centers.shape
        return list(generate_slices(self.shape[1], max(self._split_sparse_rows(batch_size * k)[0].stop, d)))

    def compute_squared_norms(self) -> Array:
        ones = self.context.full((self.shape[2],), 1.0)
        with np.errstate(all="ignore"):
            chunks = [
                self.data[rows].astype(ones.dtype).power(2) @ ones for rows in self._split_sparse_rows(1)
            ]
        return self.xp.concat(chunks)[None, :]

    def _expand_costs(self, prepared_centers: Array, rows: slice) -> tuple[Array, Array]:
        """Expanded-norm costs (B, rows, k), and the ‖x‖² + ‖c‖² to which their error is proportional."""
        xp = self.xp
        batch_size, k, d = prepared_centers.shape
        products = self._slice_sparse_points(rows) @ xp.reshape(prepared_centers, (-1, d)).T
        products = xp.permute_dims(xp.reshape(products, (-1, batch_size, k)), (1, 0, 2))
        center_norms = xp.vecdot(prepared_centers, prepared_centers)
        norms = self._get_prepared_norms(rows)[:, :, None] + center_norms[:, None, :]
        return norms - 2 * products, norms

    def _get_prepared_norms(self, rows: slice) -> Array:
        norms = self.squared_norms[:, rows]
        return norms if self.scales is None else self.context.to_accumulator_dtype(norms > 0)

    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        if not self.metric.squared:
            return self._find_nearest_directly(prepared_centers)
        xp = self.xp
        relative_error = (self.shape[2] + 256) * 2 * self.context.eps  # covers the tie tolerance too
        chunks = []
        for rows in self.split_rows(prepared_centers):
            with np.errstate(all="ignore"):  # a cost that overflows makes its row ambiguous
                costs, norms = self._expand_costs(prepared_centers, rows)
                margins = norms * relative_error
                is_candidate = costs - margins <= xp.min(costs + margins, axis=2, keepdims=True)
            labels = xp.astype(xp.argmin(costs, axis=2), xp.int32)
            chunks.append(xp.where(xp.count_nonzero(is_candidate, axis=2) == 1, labels, AMBIGUOUS))
        return self._resolve_ambiguous_labels(prepared_centers, xp.concat(chunks, axis=1))

    def compute_costs(self, prepared_centers: Array, rows: slice, dtype: DType) -> Array:
        if not self.metric.squared:
            return super().compute_costs(prepared_centers, rows, dtype)
        costs, norms = self._expand_costs(prepared_centers, rows)
        is_cancelled = costs < norms * CANCELLATION_RATIO
        batch_indices, offsets, labels = self.xp.nonzero(is_cancelled)
        costs[is_cancelled] = compute_direct_costs(
            self, prepared_centers, batch_indices, offsets + rows.start, labels
        )
        return self.xp.astype(costs, dtype, copy=False)

    def compute_assigned_costs(self, prepared_centers: Array, labels: Array) -> Array:
        if not self.metric.squared:
            return super().compute_assigned_costs(prepared_centers, labels)
        center_norms = self.xp.vecdot(prepared_centers, prepared_centers)
        norms = self._get_prepared_norms(slice(None)) + take_rows(self.context, center_norms, labels)
        costs = norms - 2 * self._compute_assigned_products(prepared_centers, labels)
        is_cancelled = costs < norms * _ASSIGNED_CANCELLATION_RATIO
        batch_indices, rows = self.xp.nonzero(is_cancelled)
        costs[is_cancelled] = compute_direct_costs(
            self, prepared_centers, batch_indices, rows, labels[is_cancelled]
        )
        return costs

    def _compute_assigned_products(self, vectors: Array, labels: Array) -> Array:
        ones = self.context.full((self.shape[2],), 1.0)
        products = self.context.full(labels.shape, 0.0)
        for batch_index in range(vectors.shape[0]):
            for rows in self._split_sparse_rows(1):
                terms = self._slice_sparse_points(rows).tocoo()
                terms.data = (
                    terms.data * vectors[batch_index][labels[batch_index, rows][terms.row], terms.col]
                )
                products[batch_index, rows] = terms @ ones
        return products

    def add_rows(
        self, statistics: ClusterStatistics, labels: Array, previous: Array | None
    ) -> ClusterStatistics:
        weights = self.context.full(self.shape[:2], 1.0) if self.weights is None else self.weights
        return self._add_weighted_rows(statistics, labels, weights, previous)

    def _add_weighted_rows(
        self, statistics: ClusterStatistics, labels: Array, weights: Array, previous: Array | None = None
    ) -> ClusterStatistics:
        xp = self.xp
        n = self.shape[1]
        batch_size, k = statistics.weights.shape
        weights = xp.broadcast_to(weights, labels.shape)
        scales = self.context.full((n,), 1.0) if self.scales is None else self.scales[0]
        scalar_terms = xp.stack([xp.ones_like(scales), self.squared_norms[0]], axis=1)
        updates = [(labels, 1.0)] if previous is None else [(labels, 1.0), (previous, -1.0)]
        for item in range(batch_size):
            rows = (
                self.context.arange(n) if previous is None else xp.nonzero(labels[item] != previous[item])[0]
            )
            # CuPy converts a whole operand to float64, so each product takes only some of the rows.
            for chunk in generate_slices(len(rows), _NONZEROS_PER_PRODUCT // (1 + self.data.nnz // n)):
                selected = rows[chunk]
                points = self.data[selected]
                positions = self.context.arange(len(selected))
                for clusters, sign in updates:
                    entries = (sign * weights[item, selected], (clusters[item, selected], positions))
                    one_hot = type(self.data)(entries, shape=(k, len(selected)))
                    statistics.scalars[item] += one_hot @ scalar_terms[selected]
                    scaled_one_hot = one_hot.multiply(scales[None, selected]).tocsr()
                    statistics.sums[item] += (scaled_one_hot @ points).toarray()
        return statistics
