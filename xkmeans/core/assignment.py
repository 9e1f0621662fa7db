"""The assignment step, which labels and sums the rows, and the update step, which moves the centers."""

from typing import NamedTuple

from ..arrays import Array, ArrayContext, fuse_elementwise
from ..kernels.assignment import Assignment
from ..kernels.reductions import FARTHEST_PER_CLUSTER, STATISTICS, Reduction
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource

# From this k, some cluster is often empty, and finding the farthest rows adds little to a pass.
_MIN_K_TO_PREFETCH = 2048


class AssignmentRule:
    """Each row goes to its nearest center. The subclasses route the rows, or limit the clusters' sizes."""

    # Any other rule may read from the device, and may leave a center that lies on a row without that row.
    is_exact = True

    def assign_rows(self, source: DataSource, centers: Array) -> Assignment:
        return source.assign_rows(Assignment(centers))


EXACT_RULE = AssignmentRule()


class Clusters(NamedTuple):
    assignment: Assignment
    statistics: ClusterStatistics  # valid until the source sums another assignment
    empty_counts: Array  # (B,): the number of clusters that have no weight

    @property
    def centers(self) -> Array:
        return self.assignment.centers


def list_reductions(centers: Array, expect_empty: bool = False) -> list[Reduction]:
    """The reductions that `sum_clusters` and the relocation of empty clusters will probably request."""
    needs_farthest = expect_empty or centers.shape[1] >= _MIN_K_TO_PREFETCH
    return [STATISTICS, FARTHEST_PER_CLUSTER] if needs_farthest else [STATISTICS]


def sum_clusters(source: DataSource, assignment: Assignment, expect_empty: bool = False) -> Clusters:
    """With `expect_empty`, a streamed pass also finds the rows to which empty clusters are relocated."""
    prefetch = list_reductions(assignment.centers, expect_empty)[1:]
    statistics = source.reduce_rows(STATISTICS, assignment, prefetch)
    return Clusters(assignment, statistics, _count_empty_clusters(source.context, statistics.weights))


@fuse_elementwise
def _count_empty_clusters(context: ArrayContext, weights: Array) -> Array:
    return context.xp.sum(context.xp.astype(weights <= 0, context.index_dtype), axis=1)


def update_centers(source: DataSource, assignment: Assignment, statistics: ClusterStatistics) -> Array:
    """The point that minimizes each cluster's cost. An empty cluster keeps its center."""
    centers = assignment.centers
    if source.metric.additive:
        return source.metric.compute_centers(source.context, statistics.sums, statistics.weights, centers)
    return source.get_single_block().compute_medians(assignment.labels, centers)
