"""The assignment step: label each row with its nearest center, and sum the rows of each cluster."""

from typing import NamedTuple

from ..arrays import Array
from ..kernels.reductions import FARTHEST_PER_CLUSTER, STATISTICS, Reduction
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource

# From this k, some cluster is often empty, and finding the farthest rows adds little to a pass.
_MIN_K_TO_PREFETCH = 2048


class Assignment(NamedTuple):
    centers: Array  # (B, k, d)
    statistics: ClusterStatistics  # valid until the next assignment
    empty_counts: Array  # (B,): of the clusters that have no weight


def list_reductions(centers: Array, expect_empty: bool = False) -> list[Reduction]:
    """What one pass should compute for an assignment."""
    needs_farthest = expect_empty or centers.shape[1] >= _MIN_K_TO_PREFETCH
    return [STATISTICS, FARTHEST_PER_CLUSTER] if needs_farthest else [STATISTICS]


def assign_clusters(source: DataSource, centers: Array, expect_empty: bool = False) -> Assignment:
    """`expect_empty` says that the farthest rows will probably be needed, to relocate empty clusters."""
    statistics = source.reduce_rows(STATISTICS, centers, prefetch=list_reductions(centers, expect_empty)[1:])
    return Assignment(centers, statistics, source.context.xp.count_nonzero(statistics.weights <= 0, axis=1))
