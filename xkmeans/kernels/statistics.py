"""The sums from which centers follow, and keeping them up to date as labels change."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from ..arrays import Array, ArrayContext, get_array_context

if TYPE_CHECKING:
    from .block import Block

# The columns of `ClusterStatistics.packed` that follow the d sums.
WEIGHT_COLUMN = -2
SQUARED_NORM_COLUMN = -1
SCALAR_COLUMN_COUNT = 2

_MAX_SHRINKAGE = 2.0**12  # beyond this, the rounding error left by removed rows could show
_MIN_INCREMENTAL_VALUES = 2**14  # fewer are summed again faster than they are compared


class ClusterStatistics(NamedTuple):
    """Σ w·x, Σ w and Σ w·‖raw x‖² of each cluster, in one array, so that one kernel computes all three."""

    packed: Array  # (B, k, d + 2)

    @classmethod
    def make_zeros(cls, context: ArrayContext, batch_size: int, k: int, d: int) -> Self:
        return cls(context.full((batch_size, k, d + SCALAR_COLUMN_COUNT), 0.0))

    @classmethod
    def from_sums(cls, sums: Array, weights: Array) -> Self:
        """Statistics whose squared norms are unknown, and set to 0."""
        xp = get_array_context(sums).xp
        return cls(xp.concat([sums, weights[..., None], xp.zeros_like(weights)[..., None]], axis=-1))

    @property
    def sums(self) -> Array:
        return self.packed[..., :-SCALAR_COLUMN_COUNT]

    @property
    def scalars(self) -> Array:
        """The weights and the squared norms, (B, k, 2)."""
        return self.packed[..., -SCALAR_COLUMN_COUNT:]

    @property
    def weights(self) -> Array:
        return self.packed[..., WEIGHT_COLUMN]

    @property
    def squared_norms(self) -> Array:
        return self.packed[..., SQUARED_NORM_COLUMN]


class Accumulator(Protocol):
    def update_statistics(self, labels: Array) -> ClusterStatistics:
        """The statistics of a block's rows under `labels` (B, n), valid until the next call."""


class _RunningSums(NamedTuple):
    labels: Array
    statistics: ClusterStatistics
    peaks: Array  # the largest `statistics.scalars` since they were last summed from zero


class FloatAccumulator:
    """Moves only the rows whose label changed, and sums from zero before rounding error can build up."""

    def __init__(self, block: "Block", batch_size: int, k: int) -> None:
        self.block = block
        self.shape = (batch_size, k, block.shape[2])
        value_count = batch_size * block.shape[1] * (block.shape[2] + SCALAR_COLUMN_COUNT)
        has_float64 = block.context.accumulator_dtype != block.xp.float32
        self.is_incremental = has_float64 and value_count > _MIN_INCREMENTAL_VALUES
        self.previous: _RunningSums | None = None

    def update_statistics(self, labels: Array) -> ClusterStatistics:
        xp = self.block.xp
        if self.previous is not None:
            previous_labels, statistics, peaks = self.previous
            self.previous = None  # an interrupted update must not be built on
            if previous_labels is not labels:
                statistics = self.block.add_rows(statistics, labels, previous_labels)
            peaks = xp.maximum(peaks, statistics.scalars)
            if xp.all(peaks <= statistics.scalars * _MAX_SHRINKAGE):
                self.previous = _RunningSums(labels, statistics, peaks)
                return statistics
        statistics = self.block.add_rows(
            ClusterStatistics.make_zeros(self.block.context, *self.shape), labels, None
        )
        if self.is_incremental:
            self.previous = _RunningSums(labels, statistics, xp.asarray(statistics.scalars, copy=True))
        return statistics
