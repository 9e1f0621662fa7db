"""The reference kernels, in the Array API alone: ‖x‖² − 2x·c + ‖c‖² in blocks."""

from collections.abc import Callable
from weakref import proxy

import numpy as np

from ...arrays import HOST, Array, DType, assign_masked, generate_slices, take_rows, to_host
from ...utils.caching import cached_property
from ..block import Block, TopCenters
from ..center_groups import CenterGroups
from ..direct_costs import compute_direct_costs
from ..normalization import compute_scale, estimate_origin
from ..statistics import ClusterStatistics
from ..ties import argmin_with_tolerance, get_product_error, resolve_near_ties
from .routed import RoutedAssigner
from .sums import OneHotSums
from .top import find_top_centers

AMBIGUOUS = -1  # in place of a label
CANCELLATION_RATIO = 2.0**-20  # a cost below this fraction of ‖x‖² + ‖c‖² has lost too many digits
_MIN_ROWS_PER_PRODUCT = 256  # with fewer rows, a wide matrix product is memory-bound


class PortableBlock(Block):
    supports_routing = True

    def compute_squared_norms(self) -> Array:
        batch_size, n, d = self.shape
        chunks = []
        for rows in generate_slices(n, self.values_per_step // (batch_size * d)):
            points = self.context.to_accumulator_dtype(self.data[:, rows, :])
            with np.errstate(all="ignore"):
                chunks.append(self.xp.vecdot(points, points))
        return self.xp.concat(chunks, axis=1)

    def _slice_points(self, rows: slice) -> Array:
        points = self.context.to_accumulator_dtype(self.data[:, rows, :])
        return points if self.scales is None else points * self.scales[:, rows, None]

    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        if not self.metric.squared:
            return self._find_nearest_directly(prepared_centers)
        batch_size, k, d = prepared_centers.shape
        row_count = max(self.values_per_step // (batch_size * max(k, d)), min(d, _MIN_ROWS_PER_PRODUCT))
        chunks = []
        with np.errstate(all="ignore"):  # a score that overflows makes its row ambiguous
            center_terms = self.compute_score_factors(prepared_centers)
            for rows in generate_slices(self.shape[1], row_count):
                row_terms, margins = self.get_packed_rows(rows)
                # ‖x − c‖² = ‖x‖² − 2 x·c + ‖c‖², and ‖x‖² is the same for every center. So the nearest
                # center has the least score −2 c·x + ‖c‖² = [−2c, ‖c‖²] · [x, 1], a single product.
                scores = center_terms @ row_terms
                chunks.append(self.select_certain_labels(scores, margins))
                del scores
        return self._resolve_ambiguous_labels(prepared_centers, self.xp.concat(chunks, axis=1))

    def _find_nearest_directly(self, prepared_centers: Array) -> Array:
        chunks = []
        for rows in self.split_rows(prepared_centers):
            costs = self.compute_costs(prepared_centers, rows, self.context.accumulator_dtype)
            chunks.append(argmin_with_tolerance(self.context, costs))
        return self.xp.concat(chunks, axis=1)

    def _resolve_ambiguous_labels(self, prepared_centers: Array, labels: Array) -> Array:
        """`labels`, with each `AMBIGUOUS` replaced by the nearest center in full precision."""
        if self.context.is_jax and self.context.eps == HOST.eps:  # the number of such rows varies
            labels = self._host_block._resolve_ambiguous_labels(to_host(prepared_centers), np.array(labels))
            return self.context.asarray(labels)
        is_ambiguous = labels == AMBIGUOUS
        if self.zero_norm_mask is not None:
            is_ambiguous = is_ambiguous & ~self.zero_norm_mask
        batch_indices, rows = self.xp.nonzero(is_ambiguous)
        if rows.shape[0] == 0:
            return labels
        exact_labels = resolve_near_ties(self, prepared_centers, batch_indices, rows)
        return assign_masked(labels, is_ambiguous, exact_labels)

    def find_nearest_routed(self, prepared_centers: Array, groups: CenterGroups, probe_count: int) -> Array:
        with np.errstate(all="ignore"):  # a score that overflows makes its row ambiguous
            return RoutedAssigner(self, prepared_centers, groups, probe_count).find_nearest()

    def compute_score_factors(self, prepared_centers: Array) -> Array:
        """[−2c, ‖c‖²] of each center, (B, k, d + 1), in float32 and relative to the rows' origin."""
        xp = self.xp
        centers = (prepared_centers - self._origin) * self._scale
        # A score errs by at most γ(‖x‖² + 2‖c‖²). With the center's term subtracted, it errs only downwards.
        norms = xp.vecdot(centers, centers)[..., None] * (1 - 2 * self._product_error)
        return xp.astype(xp.concat([-2 * centers, norms], axis=2), xp.float32)

    def select_certain_labels(self, scores: Array, margins: Array) -> Array:
        """The index of each row's least score, or `AMBIGUOUS` if another is within the error margin.

        `scores` are (B, k, rows), so that reducing over k runs along contiguous memory.
        """
        xp = self.xp
        k = scores.shape[1]
        count_dtype = xp.uint8 if k < 2**8 else xp.int16 if k < 2**15 else xp.int32
        limits = self._compute_score_limits(xp.min(scores, axis=1, keepdims=True), margins)
        is_candidate = xp.astype(scores <= limits, count_dtype)
        is_certain = xp.sum(is_candidate, axis=1, dtype=count_dtype) == 1
        labels = xp.max(is_candidate * self.context.arange(k, count_dtype)[:, None], axis=1)
        return xp.where(is_certain, xp.astype(labels, xp.int32), AMBIGUOUS)

    def _compute_score_limits(self, best: Array, margins: Array) -> Array:
        """The score up to which another center might be the nearer one."""
        return best * (1 + 24 * self._product_error) + margins

    def get_packed_rows(self, rows: slice) -> tuple[Array, Array]:
        """[x, 1] of each centered row, in float32, as columns (b, d + 1, rows); and their error margins."""
        key = (rows.start, rows.stop)
        if key in self._packed_rows:
            return self._packed_rows[key]
        xp = self.xp
        batch_size, n, d = self.shape
        points = xp.astype((self._slice_points(rows) - self._origin) * self._scale, xp.float32)
        # The best center has ‖c‖² ≤ 1.25‖x‖² + 5‖x − c‖², so γ(8‖x‖² + 24‖x − c‖²) covers both errors.
        margins = xp.vecdot(points, points)[:, None, :] * (32 * self._product_error) + d * 2.0**-120
        columns = xp.concat([points, xp.ones_like(points[..., :1])], axis=2).mT
        if batch_size * n * (d + 2) * 4 <= self.config.cache_budget_bytes:
            if rows.start == 0:  # the ranges have changed
                self._packed_rows.clear()
            self._packed_rows[key] = (columns, margins)
        return columns, margins

    @cached_property
    def _packed_rows(self) -> dict[tuple[int, int], tuple[Array, Array]]:
        return {}

    @cached_property
    def _host_block(self) -> "PortableBlock":
        return PortableBlock(to_host(self.data), None, self.config, self.first_row, self.norm_range)

    @cached_property
    def _origin(self) -> Array:
        return estimate_origin(self)

    @cached_property
    def _scale(self) -> float:
        return compute_scale(self.max_row_norm)

    @cached_property
    def _product_error(self) -> float:
        return get_product_error(self.context, self.xp.float32, self.shape[2])

    def find_top_centers(self, prepared_centers: Array, count: int, prices: Array | None) -> TopCenters:
        return find_top_centers(self, prepared_centers, count, prices, CANCELLATION_RATIO)

    def compute_assigned_costs(self, prepared_centers: Array, labels: Array) -> Array:
        return self._map_assigned_pairs(prepared_centers, labels, self._compute_pair_costs)

    def _compute_pair_costs(self, points: Array, centers: Array) -> Array:
        return self.metric.compute_costs(self.xp, points - centers)

    def _compute_assigned_products(self, vectors: Array, labels: Array) -> Array:
        return self._map_assigned_pairs(vectors, labels, self.xp.vecdot)

    def _map_assigned_pairs(
        self, vectors: Array, labels: Array, function: Callable[[Array, Array], Array]
    ) -> Array:
        """`function(row, vectors[label])` of each row, (B, n)."""
        batch_size, _, d = vectors.shape
        chunks = [
            function(self._slice_points(rows), take_rows(self.context, vectors, labels[:, rows]))
            for rows in generate_slices(self.shape[1], self.values_per_step // (batch_size * d))
        ]
        return self.xp.concat(chunks, axis=1)

    def compute_costs(self, prepared_centers: Array, rows: slice, dtype: DType) -> Array:
        xp = self.xp
        batch_size, k, d = prepared_centers.shape
        if self.metric.squared and self.context.accumulator_dtype != xp.float32:
            costs = self._compute_expanded_costs(prepared_centers, rows)
        else:
            points = self._slice_points(rows)
            chunks = [
                self._compute_pair_costs(points[:, chunk, None, :], prepared_centers[:, None, :, :])
                for chunk in generate_slices(points.shape[1], self.values_per_step // (batch_size * k * d))
            ]
            costs = xp.concat(chunks, axis=1)
        return xp.astype(costs, dtype, copy=False)

    def _compute_expanded_costs(self, prepared_centers: Array, rows: slice) -> Array:
        """‖x‖² − 2 x·c + ‖c‖². A cost that loses too many digits to cancellation is computed directly."""
        xp = self.xp
        points = self._slice_points(rows) - self._origin
        centers = prepared_centers - self._origin
        norms = xp.vecdot(points, points)[:, :, None] + xp.vecdot(centers, centers)[:, None, :]
        costs = norms - points @ (2 * centers).mT
        is_cancelled = costs < norms * CANCELLATION_RATIO
        if not xp.any(is_cancelled):
            return costs
        arrays = (prepared_centers, costs, is_cancelled)
        if self.context.is_jax:  # the number of these costs varies, so the host computes them
            return self.context.asarray(self._host_block._recompute_costs(rows, *map(np.array, arrays)))
        return self._recompute_costs(rows, *arrays)

    def _recompute_costs(self, rows: slice, prepared_centers: Array, costs: Array, mask: Array) -> Array:
        batch_indices, offsets, labels = self.xp.nonzero(mask)
        first_row = rows.start or 0
        direct_costs = compute_direct_costs(
            self, prepared_centers, batch_indices, offsets + first_row, labels
        )
        return assign_masked(costs, mask, direct_costs)

    def add_rows(
        self, statistics: ClusterStatistics, labels: Array, previous: Array | None
    ) -> ClusterStatistics:
        return self._one_hot_sums.add_rows(statistics, labels, previous)

    def _compute_projection_weights(self, labels: Array, axes: Array, offsets: Array) -> Array:
        projections = self._compute_assigned_products(axes, labels) - take_rows(self.context, offsets, labels)
        return projections if self.weights is None else projections * self.weights

    def compute_projected_statistics(self, labels: Array, axes: Array, offsets: Array) -> ClusterStatistics:
        weights = self._compute_projection_weights(labels, axes, offsets)
        return self._add_weighted_rows(
            ClusterStatistics.make_zeros(self.context, *axes.shape), labels, weights
        )

    def _add_weighted_rows(
        self, statistics: ClusterStatistics, labels: Array, weights: Array
    ) -> ClusterStatistics:
        return OneHotSums(self, weights).add_rows(statistics, labels, None)

    @cached_property
    def _one_hot_sums(self) -> OneHotSums:
        return OneHotSums(proxy(self), self.weights)
