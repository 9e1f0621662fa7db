"""The stopping rule of Lloyd's iteration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ..arrays import Array, ArrayContext, fuse_elementwise
from ..kernels.assignment import Assignment
from ..kernels.reductions import SCATTER
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from .assignment import Clusters

# A variance below eps to this power of the mean square has lost too many digits to cancellation.
_CANCELLATION_EXPONENT = 0.4


@dataclass(frozen=True)
class ConvergenceCriterion:
    max_iter: int
    tol: float = 0.0  # on the summed squared shift of the centers, as a fraction of the mean column variance
    # Also stop where this function (B,) of the cost that an update saves (B,) is true.
    is_gain_small: Callable[[Array], Array] | None = None
    # False lets a synchronous source save a pass: the weights are then those before the last update.
    assigns_after_convergence: bool = True
    max_shift: Array | None = None  # (b,): `tol` as an absolute shift

    def calibrate_tolerance(self, source: DataSource, statistics: ClusterStatistics) -> Self:
        """This criterion with `max_shift`, from the `statistics` of any assignment of the rows."""
        if self.tol == 0 or self.max_iter == 0:
            return self
        return replace(self, max_shift=self.tol * _compute_mean_column_variance(source, statistics))

    def check_convergence(self, source: DataSource, clusters: Clusters, updated_centers: Array) -> Array:
        """Which batch items (B,) have converged with this update."""
        xp = source.context.xp
        if self.max_shift is None and self.is_gain_small is None:
            # Two reductions, because a GPU library runs a single one in one thread block.
            return xp.all(_are_points_equal(source.context, updated_centers, clusters.centers), axis=1)
        steps = source.context.to_accumulator_dtype(updated_centers - clusters.centers)
        shifts = xp.vecdot(steps, steps)
        converged = xp.sum(shifts, axis=1) <= (0.0 if self.max_shift is None else self.max_shift)
        if source.metric.squared and self.is_gain_small is not None:
            # Moving a center to its cluster's mean lowers the cost by the weight times the squared step.
            gains = xp.vecdot(shifts, clusters.statistics.weights)
            converged = converged | self.is_gain_small(gains)
        return converged


@fuse_elementwise
def _are_points_equal(context: ArrayContext, points: Array, other_points: Array) -> Array:
    return context.xp.all(points == other_points, axis=2)


def _compute_mean_column_variance(source: DataSource, statistics: ClusterStatistics) -> Array:
    xp = source.context.xp
    data_batch_size, _, d = source.shape
    total = ClusterStatistics(xp.sum(statistics.packed[:data_batch_size, ...], axis=1, keepdims=True))
    mean = total.sums / total.weights[..., None]
    mean_square = source.metric.compute_mean_square(total.squared_norms, total.weights)
    variance = mean_square - xp.vecdot(mean, mean)
    if xp.any(variance < mean_square * source.context.eps**_CANCELLATION_EXPONENT):
        variance = source.reduce_rows(SCATTER, Assignment(mean))[:, None] / total.weights
    return variance[:, 0] / d
