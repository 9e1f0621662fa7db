"""The stopping rule of Lloyd's iteration."""

from dataclasses import dataclass, replace
from typing import Self

from ..arrays import Array
from ..kernels.reductions import SCATTER
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from .assignment import Assignment

# A variance below eps to this power of the mean square has lost too many digits to cancellation.
_CANCELLATION_EXPONENT = 0.4


@dataclass
class ConvergenceCriterion:
    max_iter: int
    tol: float = 0.0  # of the summed squared shift of the centers, as a fraction of the mean column variance
    min_improvement: Array | float | None = None  # also stop when an update lowers the cost by less
    # False lets a synchronous source save a pass: the weights are then those before the last update.
    assigns_after_convergence: bool = True
    _max_shift: Array | None = None

    def with_min_improvement(self, min_improvement: Array | float) -> Self:
        return replace(self, min_improvement=min_improvement)

    def calibrate_tolerance(self, source: DataSource, statistics: ClusterStatistics) -> None:
        """Turn `tol` into an absolute shift, from the first rows that this criterion is used on."""
        if self.tol > 0 and self.max_iter > 0 and self._max_shift is None:
            self._max_shift = self.tol * _compute_mean_column_variance(source, statistics)

    def check_convergence(self, source: DataSource, assignment: Assignment, updated_centers: Array) -> Array:
        """Which batch items (B,) have converged with this update."""
        xp = source.context.xp
        if self._max_shift is None and self.min_improvement is None:
            # Two reductions, because a GPU library runs a single one in one thread block.
            return xp.all(xp.all(updated_centers == assignment.centers, axis=2), axis=1)
        steps = source.context.to_accumulator_dtype(updated_centers - assignment.centers)
        shifts = xp.vecdot(steps, steps)
        converged = xp.sum(shifts, axis=1) <= (0.0 if self._max_shift is None else self._max_shift)
        if source.metric.squared and self.min_improvement is not None:
            # Moving a center to its cluster's mean lowers the cost by the weight times the squared step.
            converged = converged | (xp.vecdot(shifts, assignment.statistics.weights) < self.min_improvement)
        return converged


def _compute_mean_column_variance(source: DataSource, statistics: ClusterStatistics) -> Array:
    xp = source.context.xp
    data_batch_size, _, d = source.shape
    total = ClusterStatistics(xp.sum(statistics.packed[:data_batch_size, ...], axis=1, keepdims=True))
    mean = total.sums / total.weights[..., None]
    mean_square = source.metric.compute_mean_square(total.squared_norms, total.weights)
    variance = mean_square - xp.vecdot(mean, mean)
    if xp.any(variance < mean_square * source.context.eps**_CANCELLATION_EXPONENT):
        variance = source.reduce_rows(SCATTER, mean)[:, None] / total.weights
    return variance[:, 0] / d
