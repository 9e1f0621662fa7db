"""What the core may ask of the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..arrays import Array, ArrayContext, DType
from ..kernels import KernelSet
from ..kernels.assignment import Assignment
from ..kernels.block import Block, BlockConfig
from ..kernels.reductions import Reduction, Result
from ..kernels.row_operations import RowOperation
from ..kernels.validation import NormRange
from ..metrics import Metric

if TYPE_CHECKING:
    from .in_memory import InMemorySource

State = TypeVar("State")

NO_DIRECTION_MESSAGE = "Every row of positive weight is zero, so none has a direction for metric='cosine'."


class DataSource(ABC):
    """`shape` = (b, n, d) rows, in one or more blocks. Only an array can have b > 1.

    `prefetch` lists reductions of the same assignment that will be requested next. A source for which a pass
    is expensive computes them in the same pass; for the others it has no effect.
    """

    shape: tuple[int, ...]
    context: ArrayContext  # of the centers and the statistics
    dtype: DType  # of the centers
    sample_limit: int  # the most rows that `select_rows` may be asked for
    config: BlockConfig
    kernel_set: KernelSet
    is_asynchronous = False  # operations return before they finish, so reading a result stalls the device

    @abstractmethod
    def assign_rows(self, assignment: Assignment) -> Assignment:
        """`assignment`, such that the reductions that receive it share one search among the centers."""

    @abstractmethod
    def reduce_rows(
        self, reduction: Reduction[Result], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> Result:
        """The blocks' results, merged in the order of the rows."""

    @abstractmethod
    def map_rows(
        self, operations: Sequence[RowOperation], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> list[Array]:
        """The result (B, n, ...) of each operation, from one pass."""

    @abstractmethod
    def select_rows(
        self, indices: np.ndarray, weights: np.ndarray | None, is_reused: bool = True
    ) -> "InMemorySource":
        """The rows at ascending `indices`, in memory, with new `weights`."""

    @abstractmethod
    def get_host_weights(self) -> np.ndarray | None:
        """The weights (b, n) to sample by, or None if all are 1."""

    def get_single_block(self) -> Block:
        """All rows as one block, for what cannot be merged across blocks."""
        raise ValueError(f"metric={self.metric.name!r} needs exact medians, so the data must fit in memory.")

    def permute_centers(self, order: Array) -> None:  # noqa: B027
        """A hint that the latest centers will come back as `centers[order]`, for `order` (B, k)."""

    def reset_bounds(self) -> None:  # noqa: B027
        """A hint that the next centers are unrelated to the previous ones."""

    def compile_step(self, step: Callable[[State], State], max_calls: int) -> Callable[[State], State]:
        """`step`, or a faster equivalent whose results are valid until its next call.

        `step` must map nested tuples of arrays to others of the same shapes, and never read from the device.
        """
        return step

    def make_block(self, points: Array, norm_range: NormRange | None = None) -> Block:
        """A block, for one use, of other dense points (B, m, d), such as the centers themselves."""
        return self.kernel_set.dense(points, None, replace(self.config, cache_budget_bytes=0), 0, norm_range)

    def make_center_block(self, centers: Array) -> Block:
        """A block of prepared rows, or of centers computed from them. In memory, it reads nothing."""
        return self.make_block(centers, self.point_norm_range)

    def compute_pairwise_costs(self, points: Array, centers: Array) -> Array:
        """The costs (B, m, k) between a few prepared rows `points` (B, m, d) and `centers` (B, k, d)."""
        prepared_centers = self.metric.prepare_points(self.context, centers)
        rows = slice(0, points.shape[1])
        block = self.make_center_block(points)
        return block.compute_costs(prepared_centers, rows, self.context.accumulator_dtype)

    @property
    def supports_routing(self) -> bool:
        return self.kernel_set.dense.supports_routing

    @property
    def point_norm_range(self) -> NormRange | None:
        """A range that covers prepared rows and centers computed from them, if it is known without a read."""
        return None

    @property
    def metric(self) -> Metric:
        return self.config.metric
