"""The host side of the fixed-point sums of `sums`: their number format, buffers and launches."""

import math
from typing import NamedTuple

from triton import cdiv

from ...arrays import Array, get_center_dtype, to_host
from ..block import Block
from ..statistics import SCALAR_COLUMN_COUNT, ClusterStatistics
from .arguments import Points
from .buckets import Buckets
from .launch import launch_kernel
from .packing import get_points
from .sums import (
    MAX_LIMB_BITS,
    MIN_ENTRIES_PER_RANGE,
    FixedPointFormat,
    add_rows_kernel,
    read_statistics_kernel,
)
from .tiles import MAX_WARPS, select_row_tile

_ROWS_PER_BUCKET = 1024  # larger clusters get several buckets, while there are few in all
_MAX_COPIED_BUCKETS = 2048
_VALUES_PER_STEP = 256  # eight for each thread, which is one load of float16
_READ_TILE_SIZE = 16
_FLOAT64_BITS = 53
_FLOAT32_BITS = 24
_FLOAT16_STEP_EXPONENT = -24


class ExponentRange(NamedTuple):
    """Powers of two below the smallest magnitude that is not zero, and above the largest."""

    low: int
    high: int

    @classmethod
    def from_magnitudes(cls, smallest: float, largest: float) -> "ExponentRange":
        return cls(math.frexp(smallest)[1] - 1, math.frexp(largest)[1])


UNIT_WEIGHTS = ExponentRange(0, 1)


def measure_weight_range(block: Block) -> ExponentRange:
    if (weights := block.sample_weights) is None:
        return UNIT_WEIGHTS
    xp = block.xp
    largest = xp.max(weights)
    smallest = xp.min(xp.where(weights > 0, weights, largest))
    return ExponentRange.from_magnitudes(*to_host(xp.stack([smallest, largest])))


def _has_exact_sums(block: Block, has_weights: bool) -> bool:
    """Whether every term is a multiple of one step, which one limb usually holds."""
    dtype = block.data.dtype
    return block.scales is None and not has_weights and (dtype.kind in "biu" or dtype == block.xp.float16)


def compute_fixed_point_format(block: Block, weights: ExponentRange, has_weights: bool) -> FixedPointFormat:
    """Enough limbs to keep the smallest terms precise, with no overflow in a sum over all rows."""
    dtype = block.data.dtype
    limb_bits = min(62 - block.shape[1].bit_length(), MAX_LIMB_BITS)
    norms = ExponentRange.from_magnitudes(
        block.norm_range.min_squared_norm, block.norm_range.max_squared_norm
    )
    point_exponent = math.frexp(block.max_row_norm)[1] + 1
    if _has_exact_sums(block, has_weights):
        norms = norms._replace(low=2 * _FLOAT16_STEP_EXPONENT if dtype.kind == "f" else 0)
        guard_bits = 0
    else:
        # A center's full precision, in a column so much smaller than its row that no distance shows it.
        is_narrow = get_center_dtype(block.context, dtype) == block.xp.float32 and not has_weights
        guard_bits = _FLOAT64_BITS + (_FLOAT32_BITS if is_narrow else _FLOAT64_BITS)
    weight_bits = weights.high - weights.low
    point_bits = 0 if block.scales is not None else point_exponent - norms.low // 2
    limb_count = max(cdiv(weight_bits + point_bits + guard_bits, limb_bits), 1)
    scalar_bits = weight_bits + norms.high - norms.low + 1 + min(guard_bits, _FLOAT64_BITS)

    scalar_limb_count = max(limb_count, cdiv(scalar_bits, limb_bits))
    limbs_per_cluster = limb_count * block.shape[2] + SCALAR_COLUMN_COUNT * scalar_limb_count

    def compute_shift(max_exponent: int) -> int:
        return min(max(limb_bits - max_exponent, -1022), 1022)

    return FixedPointFormat(
        limb_bits=limb_bits,
        limb_count=limb_count,
        scalar_limb_count=scalar_limb_count,
        point_shift=compute_shift(weights.high + point_exponent),
        weight_shift=compute_shift(weights.high),
        norm_shift=compute_shift(weights.high + norms.high + 1),
        cluster_stride=cdiv(limbs_per_cluster, 4) * 4,  # whole 32-byte sectors
    )


class FixedPointAccumulator:
    """The statistics of a block's rows as their labels change. No rounding error builds up in them."""

    def __init__(
        self, block: Block, batch_size: int, k: int, weights: Array | None, weight_range: ExponentRange
    ) -> None:
        xp = block.xp
        _, n, d = block.shape
        self.block = block
        self.weights = Points.from_array(
            None if weights is None else xp.ascontiguousarray(weights)[..., None]
        )
        self.format = compute_fixed_point_format(block, weight_range, weights is not None)
        self.accumulators = xp.zeros((batch_size * k, self.format.cluster_stride), dtype=xp.int64)
        copy_count = min(n // (_ROWS_PER_BUCKET * k), _MAX_COPIED_BUCKETS // (batch_size * k))
        self.buckets = Buckets(xp, batch_size, k, max(copy_count, 1))
        self.summed_labels = xp.empty((batch_size, n), dtype=xp.int32)
        self.statistics = ClusterStatistics(
            xp.empty((batch_size, k, d + SCALAR_COLUMN_COUNT), dtype=xp.float64)
        )

    def update_statistics(self, labels: Array) -> ClusterStatistics:
        xp = self.block.xp
        entries = xp.empty(2 * labels.size, dtype=xp.int64)  # each row may leave a cluster and join another
        self._add_entries(self.buckets.sort_rows(labels, entries, self.summed_labels))
        cluster_count = len(self.accumulators)
        d = self.block.shape[2]
        grid_size = cdiv(cluster_count, _READ_TILE_SIZE) * cdiv(d + SCALAR_COLUMN_COUNT, _READ_TILE_SIZE)
        arguments = (self.accumulators, self.format, self.statistics.packed, cluster_count, d)
        launch_kernel(read_statistics_kernel, grid_size, *arguments, num_warps=2, BLOCK_SIZE=_READ_TILE_SIZE)
        return self.statistics

    def _add_entries(self, entries: Array) -> None:
        block = self.block
        _, block_d = select_row_tile(block.shape[2])
        tile_count = cdiv(block.shape[2], block_d) + 1
        max_range_count = cdiv(2 * MAX_WARPS, tile_count)
        range_count = min(cdiv(self.summed_labels.size, MIN_ENTRIES_PER_RANGE.value), max_range_count)
        range_bits = range_count.bit_length() - 1
        launch_kernel(
            add_rows_kernel,
            tile_count << range_bits,
            get_points(block),
            Points.from_array(block.squared_norms[..., None]),
            self.weights,
            entries,
            self.buckets.table,
            range_bits,
            self.accumulators,
            self.format,
            num_warps=1,
            LIMBS_PER_PASS=1 if _has_exact_sums(block, self.weights.data is not None) else 3,
            BLOCK_N=_VALUES_PER_STEP // block_d,
            BLOCK_D=block_d,
        )
