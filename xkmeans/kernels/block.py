"""A block of rows in memory, and the operations that a kernel set implements on it.

The data is (b, n, d) and centers are (B, k, d), where b is B, or 1 when B sets of centers share the rows.
`prepared_centers` have passed through `Metric.prepare_points`. Every operation is a pure function of the
data and its arguments: packed rows and bounds are caches that change only the time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ..arrays import (
    Array,
    DType,
    argmax_by_label,
    generate_slices,
    get_array_context,
    get_center_dtype,
    take_rows,
)
from ..metrics import Metric, compute_inverse_norms
from ..utils.caching import cached_property
from .center_groups import CenterGroups
from .medians import compute_cluster_medians
from .merging import MergeCandidates, find_merge_partners
from .partition import PrefixSums, partition_values
from .statistics import Accumulator, ClusterStatistics, FloatAccumulator
from .validation import NormRange, measure_norm_range

# The temporaries of one step: within the cache of a CPU, and enough to fill a GPU.
_CPU_BLOCK_BYTES = 2**23
_DEVICE_BLOCK_BYTES = 2**28


@dataclass(frozen=True)
class BlockConfig:
    """The metric, and the memory and thread limits for the kernels of one block."""

    metric: Metric
    cache_budget_bytes: int = 0  # in addition to a few numbers per row; 0 if the block is used once
    threads: int | None = None
    may_defer_validation: bool = False  # to the first operation, which then reads the rows only once
    block_bytes: int | None = None  # caps the temporaries of one step; None leaves it to the kernels
    notes: set[str] = field(default_factory=set)  # slower paths that were taken, for the result


class TopCenters(NamedTuple):
    labels: Array  # (B, n, count), int32
    costs: Array  # (B, n, count), in the accumulator type, without the prices


class Block(ABC):
    """`norm_range`, if given, is that of validated rows which include these, and replaces validation."""

    supports_routing = False
    supports_deferred_validation = False
    may_have_ties = True  # False if the latest `find_nearest` is known not to depend on the centers' order

    def __init__(
        self,
        data: Array,
        weights: Array | None,
        config: BlockConfig,
        first_row: int = 0,
        norm_range: NormRange | None = None,
        squared_norms: Array | None = None,
    ) -> None:
        self.data = data
        self.config = config
        self.metric = config.metric
        self.first_row = first_row  # for error messages
        self.context = get_array_context(data)
        self.xp = self.context.xp
        self.is_sparse = data.ndim == 2
        self.shape: tuple[int, ...] = (1, *data.shape) if self.is_sparse else tuple(data.shape)
        self.sample_weights = weights
        self.weights = weights  # the same, but 0 for the rows in `zero_norm_mask`
        self.scales: Array | None = None  # the factor that normalizes each row
        self.zero_norm_mask: Array | None = None  # the rows that cannot be normalized, if there may be any
        self._norm_range = norm_range
        if squared_norms is not None:
            self.squared_norms = squared_norms
        if not (config.may_defer_validation and self.supports_deferred_validation):
            self.validate_rows()
        if self.metric.unit_length:
            self._normalize_rows()

    def validate_rows(self) -> NormRange:
        if self._norm_range is None:
            self._norm_range = measure_norm_range(self)
        return self._norm_range

    @property
    def norm_range(self) -> NormRange:
        return self.validate_rows()

    @property
    def max_row_norm(self) -> float:
        """The largest norm of a prepared row."""
        return 1.0 if self.metric.unit_length else self.norm_range.max_squared_norm**0.5

    def _normalize_rows(self) -> None:
        has_zero_rows = self.norm_range.has_zero_rows
        self.scales = compute_inverse_norms(self.xp, self.squared_norms)
        if has_zero_rows:
            self.zero_norm_mask = self.scales == 0
            is_nonzero = self.context.to_accumulator_dtype(~self.zero_norm_mask)
            self.weights = is_nonzero if self.weights is None else is_nonzero * self.weights

    # Operations that every kernel set implements.

    @abstractmethod
    def compute_squared_norms(self) -> Array:
        """‖x‖² of each raw row, (b, n)."""

    @abstractmethod
    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        """Exact labels (B, n) as a new int32 array. `is_iterating` says that similar centers will follow."""

    @abstractmethod
    def find_top_centers(self, prepared_centers: Array, count: int, prices: Array | None) -> TopCenters:
        """Each row's `count` ≤ k centers of least cost plus price (B, k) ≥ 0, ranked by the tie rule."""

    @abstractmethod
    def add_rows(
        self, statistics: ClusterStatistics, labels: Array, previous: Array | None
    ) -> ClusterStatistics:
        """Add each row to its cluster, possibly in place. With `previous` labels, move the changed rows."""

    @abstractmethod
    def compute_assigned_costs(self, prepared_centers: Array, labels: Array) -> Array:
        """The cost (B, n) of each row at its labelled center, in the accumulator type."""

    @abstractmethod
    def compute_costs(self, prepared_centers: Array, rows: slice, dtype: DType) -> Array:
        """The costs (B, rows, k) of some rows at every center, as precise as `dtype`."""

    @abstractmethod
    def compute_projected_statistics(self, labels: Array, axes: Array, offsets: Array) -> ClusterStatistics:
        """Statistics with each weight multiplied by x·axes[label] − offsets[label].

        The axes have norm at most 1, and no offset is larger than `max_row_norm`.
        """

    # Operations that a kernel set may override.

    def find_nearest_routed(self, prepared_centers: Array, groups: CenterGroups, probe_count: int) -> Array:
        """Labels (1, n): the nearest center within the `probe_count` nearest groups that have centers.

        Both choices are exact, so the labels are the same on every kernel set that `supports_routing`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not support routing.")

    def find_nearest_with_costs(self, prepared_centers: Array) -> tuple[Array, Array]:
        """The labels of `find_nearest` and their costs. A kernel set may read the rows once for both."""
        labels = self.find_nearest(prepared_centers, is_iterating=False)
        return labels, self.compute_assigned_costs(prepared_centers, labels)

    def compute_potential_reduction(self, prepared_centers: Array, costs: Array) -> Array:
        """How much of the weighted `costs` (B, n) each candidate center would remove, (B, candidates)."""
        xp = self.xp
        total = 0.0
        for rows in self.split_rows(prepared_centers):
            candidate_costs = self.compute_costs(prepared_centers, rows, self.context.accumulator_dtype)
            reductions = xp.maximum(costs[:, rows, None] - candidate_costs, 0.0)
            weights = xp.ones_like(costs[:, rows]) if self.weights is None else self.weights[:, rows]
            total = total + (weights[:, None, :] @ reductions)[:, 0, :]
        return total

    def compute_distances(self, prepared_centers: Array, dtype: DType) -> Array:
        """The distances (B, n, k) that users see."""
        chunks = []
        for rows in self.split_rows(prepared_centers):
            costs = self.compute_costs(prepared_centers, rows, self.context.accumulator_dtype)
            chunks.append(self.xp.astype(self.metric.convert_to_distances(self.xp, costs), dtype))
        return self.xp.concat(chunks, axis=1)

    def compute_medians(self, labels: Array, centers: Array) -> Array:
        """The weighted median (B, k, d) of each cluster. A cluster of no weight keeps its center."""
        return compute_cluster_medians(self, labels, centers)

    def find_merge_partners(self, weights: Array) -> MergeCandidates:
        """For rows that are centers with `weights` (b, n): each one's cheapest merge into a heavier one."""
        return find_merge_partners(self, weights)

    def partition_values(self, prefix: PrefixSums, k: int) -> np.ndarray:
        """The boundaries (problems, k + 1) of the least-cost k intervals of sorted values, on the host."""
        if self.context.on_cpu:
            return partition_values(prefix, k)
        from .cpu import partition  # a GPU's jobs are too large for the NumPy version

        return partition.partition_values(prefix, k)

    def make_accumulator(self, batch_size: int, k: int) -> Accumulator:
        return FloatAccumulator(self, batch_size, k)

    def permute_centers(self, order: Array) -> None:  # noqa: B027
        """Keep the bounds valid when center `order[i]` becomes center i."""

    def reset_bounds(self) -> None:  # noqa: B027
        """A hint that the next centers are unrelated to the previous ones."""

    def argmax_by_label(self, costs: Array, labels: Array, k: int) -> Array:
        """For each label, the index (B, k) of its first largest of `costs` (B, n); 0 if it has none."""
        return argmax_by_label(self.context, costs, labels, k)

    def argsort_rows(self, values: Array) -> Array:
        """A stable ascending argsort of `values` (B, m), which a replayed step may call."""
        return self.xp.argsort(values, axis=1, stable=True)

    @property
    def is_replayable(self) -> bool:
        """Whether each further pass launches the same kernels on the same buffers, and reads nothing."""
        return False

    # Access to the rows.

    @cached_property
    def squared_norms(self) -> Array:
        return self.compute_squared_norms()

    @property
    def block_bytes(self) -> int:
        default = _CPU_BLOCK_BYTES if self.context.on_cpu else _DEVICE_BLOCK_BYTES
        return min(default, self.config.block_bytes or default)

    @property
    def values_per_step(self) -> int:
        """The float64 values that fit in `block_bytes`."""
        return self.block_bytes // 8

    def split_rows(self, prepared_centers: Array) -> list[slice]:
        """Ranges of rows whose costs at the centers fit in `block_bytes`."""
        batch_size, k, d = prepared_centers.shape
        return list(generate_slices(self.shape[1], self.values_per_step // (batch_size * (k + d))))

    def make_similar_block(self, rows: Array) -> Self:
        """A block, for one use, of some of these raw `rows`."""
        return type(self)(rows, None, replace(self.config, cache_budget_bytes=0), 0, self.norm_range)

    def select_rows(self, indices: Array, weights: Array | None, config: BlockConfig) -> Self:
        """A block of the rows at `indices` (m,) of a single batch item. Nothing is read from the device."""
        data = self.data[indices] if self.is_sparse else self.take_raw_rows(indices[None, :])
        squared_norms = self.xp.take(self.squared_norms, indices, axis=1)
        return type(self)(data, weights, config, 0, self.norm_range, squared_norms)

    def take_raw_rows(self, indices: Array) -> Array:
        """Rows `indices` (B, m) as they are stored, dense, (B, m, d)."""
        return take_rows(self.context, self.data, indices)

    def take_points(self, indices: Array) -> Array:
        """Rows `indices` (B, m), prepared for the metric."""
        points = self.context.to_accumulator_dtype(self.take_raw_rows(indices))
        if self.scales is None:
            return points
        return points * take_rows(self.context, self.scales, indices)[..., None]

    def iterate_column_chunks(self, batch_index: int, rows: Array, max_values: int) -> Iterator[Array]:
        """Raw `rows` of one batch item, dense, in chunks of whole columns and about `max_values` values."""
        selected = self.xp.take(self.data[batch_index, ...], rows, axis=0)
        dtype = get_center_dtype(self.context, selected.dtype)
        for columns in generate_slices(self.shape[2], max_values // rows.shape[0]):
            yield self.xp.astype(selected[:, columns], dtype, copy=False)
