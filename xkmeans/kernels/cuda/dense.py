"""The `cuda` kernels for dense rows."""

import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import Self
from weakref import proxy

from triton import cdiv

from ...arrays import Array, DType, generate_slices, get_array_context
from ...utils.caching import cached_property
from ..block import BlockConfig
from ..center_groups import CenterGroups
from ..merging import MergeCandidates
from ..portable.dense import PortableBlock
from ..statistics import ClusterStatistics
from ..validation import NormRange
from . import sorting
from .accumulator import ExponentRange, FixedPointAccumulator, measure_weight_range
from .arguments import Normalization, PackedRows, Points
from .assigner import ROW_STATE_BYTES, CudaAssigner
from .distances import compute_assigned_costs_kernel, compute_costs_kernel
from .error_bounds import MAX_COLUMNS
from .gather import gather_rows
from .launch import launch_kernel
from .merges import find_merge_partners
from .packing import (
    TILE_ROWS,
    estimate_normalization,
    get_points,
    pack_rows,
    select_tiling,
    slice_packed_rows,
)
from .potentials import compute_potential_reduction
from .router import CudaRouter
from .tiles import select_row_tile

# Beyond both, cuBLAS's product is faster, despite converting the rows to float64 and synchronizing once.
_MAX_DIRECT_CENTERS = 16
_MAX_DIRECT_TERMS = 2**32
_MAX_ASSIGNER_ROWS = 2**30  # its lists hold 32-bit row indices
_COST_TILE_VALUES = 1024
_COST_TILE_CENTERS = 8


class CudaBlock(PortableBlock):
    def __init__(
        self,
        data: Array,
        weights: Array | None,
        config: BlockConfig,
        first_row: int = 0,
        norm_range: NormRange | None = None,
        squared_norms: Array | None = None,
    ) -> None:
        data = get_array_context(data).xp.ascontiguousarray(data)
        super().__init__(data, weights, config, first_row, norm_range, squared_norms)
        self.assigner: CudaAssigner | None = None
        self._packed_block: PackedRows | None = None

    @property
    def is_replayable(self) -> bool:
        return self._uses_tensor_cores and (self.assigner is None or self.assigner.is_steady)

    @property
    def _uses_tensor_cores(self) -> bool:
        return self.metric.squared and self.shape[2] <= MAX_COLUMNS

    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        if not self._uses_tensor_cores:
            return super().find_nearest(prepared_centers, is_iterating)
        centers = self.xp.ascontiguousarray(prepared_centers)
        bounds_budget = self._compute_bounds_budget(len(centers))
        assigner = self.assigner
        is_continued = assigner is not None and assigner.shape == centers.shape
        if bounds_budget < 0 or not (is_iterating or is_continued):
            return self._find_nearest_once(centers)
        self.assigner = None  # an interrupted pass leaves no valid state
        if assigner is None or not is_continued:
            del assigner  # before its replacement is allocated
            assigner = CudaAssigner(proxy(self), self._get_packed_block(), centers.shape, bounds_budget)
        labels = assigner.find_nearest(centers, is_iterating).copy()
        self.assigner = assigner
        return labels

    def _find_nearest_once(self, centers: Array) -> Array:
        """Labels for which no state is kept. A graph cannot capture a concatenation of many ranges."""
        labels = self.xp.empty((len(centers), self.shape[1]), dtype=self.xp.int32)
        for rows in self._iterate_packed_ranges(len(centers)):
            assigner = CudaAssigner(self, rows, centers.shape, 0)
            range_labels = assigner.find_nearest(centers, is_iterating=False)
            if rows.row_count == self.shape[1]:
                return range_labels
            labels[:, rows.first_row : rows.first_row + rows.row_count] = range_labels
        return labels

    def find_nearest_routed(self, prepared_centers: Array, groups: CenterGroups, probe_count: int) -> Array:
        if not self._uses_tensor_cores:
            return super().find_nearest_routed(prepared_centers, groups, probe_count)
        if probe_count >= groups.means.shape[1]:
            return self.find_nearest(prepared_centers, is_iterating=False)
        router = CudaRouter(self, self._normalization, prepared_centers, groups, probe_count)
        range_size = cdiv(self.block_bytes // router.bytes_per_row + 1, TILE_ROWS) * TILE_ROWS
        for packed in self._iterate_packed_ranges(1):
            for rows in generate_slices(packed.row_count, range_size):
                router.route_rows(slice_packed_rows(packed, rows))
        return router.labels

    def _count_bytes_per_row(self, batch_size: int) -> int:
        return self.shape[0] * select_tiling(self.shape[2]).bytes_per_row + batch_size * ROW_STATE_BYTES

    def _compute_bounds_budget(self, batch_size: int) -> int:
        """The cache budget that the packed rows and their state leave; negative if those cannot be kept."""
        n = self.shape[1]
        if n > _MAX_ASSIGNER_ROWS:
            return -1
        return self.config.cache_budget_bytes - n * self._count_bytes_per_row(batch_size)

    def _iterate_packed_ranges(self, batch_size: int) -> Iterator[PackedRows]:
        if self._packed_block is not None or self._compute_bounds_budget(batch_size) >= 0:
            yield self._get_packed_block()
            return
        range_size = max(self.block_bytes // self._count_bytes_per_row(batch_size), TILE_ROWS)
        for rows in generate_slices(self.shape[1], range_size):
            yield pack_rows(self, rows, self._normalization)

    @cached_property
    def _normalization(self) -> Normalization:
        return estimate_normalization(self)

    def _get_packed_block(self) -> PackedRows:
        if self._packed_block is None:
            self._packed_block = pack_rows(self, slice(0, self.shape[1]), self._normalization)
        return self._packed_block

    def select_rows(self, indices: Array, weights: Array | None, config: BlockConfig) -> Self:
        """The new block shares the origin, and copies its packed rows if this one keeps them."""
        if self._uses_tensor_cores and self._compute_bounds_budget(1) >= 0:
            data, squared_norms, packed = gather_rows(self, self._get_packed_block(), indices)
            block = type(self)(data, weights, config, 0, self.norm_range, squared_norms)
            block._packed_block = packed
        else:
            block = super().select_rows(indices, weights, config)
        block._normalization = self._normalization
        return block

    def compute_potential_reduction(self, prepared_centers: Array, costs: Array) -> Array:
        if not self._uses_tensor_cores:
            return super().compute_potential_reduction(prepared_centers, costs)
        centers = self.xp.ascontiguousarray(prepared_centers)
        ranges = self._iterate_packed_ranges(len(centers))
        parts = (compute_potential_reduction(self, rows, centers, costs) for rows in ranges)
        return reduce(operator.add, parts)

    def find_merge_partners(self, weights: Array) -> MergeCandidates:
        if not self.metric.squared:
            return super().find_merge_partners(weights)
        return find_merge_partners(self.xp, self.metric.prepare_points(self.context, self.data), weights)

    def permute_centers(self, order: Array) -> None:
        if self.assigner is not None and self.assigner.shape[:2] == order.shape:
            self.assigner.permute_centers(order)

    def reset_bounds(self) -> None:
        if self.assigner is not None:
            self.assigner.reset_bounds()

    def make_accumulator(self, batch_size: int, k: int) -> FixedPointAccumulator:
        return FixedPointAccumulator(self, batch_size, k, self.weights, self._weight_range)

    @cached_property
    def _weight_range(self) -> ExponentRange:
        return measure_weight_range(self)

    def compute_projected_statistics(self, labels: Array, axes: Array, offsets: Array) -> ClusterStatistics:
        weights = self._reduce_pairs(
            get_points(self), axes, labels, self.xp.ascontiguousarray(offsets), "product"
        )
        if self.weights is not None:
            weights *= self.weights
        # |x·axis − offset| is at most twice the largest row norm, which avoids reading the true range.
        exponent = math.frexp(self.max_row_norm)[1] + 1
        weight_range = ExponentRange(self._weight_range.low + exponent, self._weight_range.high + exponent)
        return FixedPointAccumulator(self, len(axes), axes.shape[1], weights, weight_range).update_statistics(
            labels
        )

    def compute_squared_norms(self) -> Array:
        return self._reduce_pairs(Points.from_array(self.data), None, None, None, "squared")

    def compute_assigned_costs(self, prepared_centers: Array, labels: Array) -> Array:
        return self._reduce_pairs(get_points(self), prepared_centers, labels, None, self._cost_term)

    @property
    def _cost_term(self) -> str:
        return "squared" if self.metric.squared else "absolute"

    def _reduce_pairs(self, data: Points, vectors: Array, labels: Array, offsets: Array, term: str) -> Array:
        """See `compute_assigned_costs_kernel`, whose arguments may be None."""
        batch_size = data.batch_size if vectors is None else len(vectors)
        centers = Points.from_array(None if vectors is None else self.xp.ascontiguousarray(vectors))
        results = self.xp.empty((batch_size, data.n), dtype=self.xp.float64)
        block_n, block_d = select_row_tile(data.d)
        arguments = (data, centers, labels, offsets, results)
        grid_size = batch_size * cdiv(data.n, block_n)
        launch_kernel(
            compute_assigned_costs_kernel, grid_size, *arguments, TERM=term, BLOCK_N=block_n, BLOCK_D=block_d
        )
        return results

    def compute_costs(self, prepared_centers: Array, rows: slice, dtype: DType) -> Array:
        batch_size, k, d = prepared_centers.shape
        row_range = range(self.shape[1])[rows]
        term_count = batch_size * len(row_range) * k * d
        # A graph cannot capture cuBLAS. Its steps compare only points with as many other points.
        if self.metric.squared and _MAX_DIRECT_CENTERS < k < self.shape[1] and term_count > _MAX_DIRECT_TERMS:
            return super().compute_costs(prepared_centers, rows, dtype)
        costs = self.xp.empty((batch_size, len(row_range), k), dtype=self.xp.float64)
        block_d = min(select_row_tile(d)[1], 16)
        block_n = _COST_TILE_VALUES // block_d
        launch_kernel(
            compute_costs_kernel,
            batch_size * cdiv(len(row_range), block_n) * cdiv(k, _COST_TILE_CENTERS),
            get_points(self),
            Points.from_array(self.xp.ascontiguousarray(prepared_centers)),
            row_range.start,
            len(row_range),
            costs,
            num_warps=8,
            TERM=self._cost_term,
            BLOCK_N=block_n,
            BLOCK_K=_COST_TILE_CENTERS,
            BLOCK_D=block_d,
        )
        return self.xp.astype(costs, dtype, copy=False)

    def argmax_by_label(self, costs: Array, labels: Array, k: int) -> Array:
        return sorting.argmax_by_label(self.xp, costs, labels, k)

    def argsort_rows(self, values: Array) -> Array:
        return sorting.argsort_rows(self.xp, values)
