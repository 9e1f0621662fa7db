"""Online k-means: each center is the mean of all rows that have ever been assigned to it."""

from typing import NamedTuple

from ..arrays import Array
from ..kernels.assignment import Assignment
from ..kernels.reductions import STATISTICS
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource


class IncrementalState(NamedTuple):
    centers: Array  # (1, k, d)
    statistics: ClusterStatistics  # of the rows so far


def update_incrementally(batch: DataSource, state: IncrementalState) -> IncrementalState:
    statistics = STATISTICS.merge(state.statistics, batch.reduce_rows(STATISTICS, Assignment(state.centers)))
    centers = batch.metric.compute_centers(batch.context, statistics.sums, statistics.weights, state.centers)
    return IncrementalState(centers, statistics)
