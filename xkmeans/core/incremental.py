"""Online k-means: each center is the mean of all rows that have ever been assigned to it."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.assignment import Assignment
from ..kernels.reductions import STATISTICS
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .seeding import init_in_rounds

_MINIBATCHES_PER_EPOCH = 8
# The fraction of the earlier statistics that each step of six epochs keeps. It rises as the centers settle.
_DECAYS = 0.4 + 0.45 * np.linspace(0, 1, 6 * _MINIBATCHES_PER_EPOCH) ** 2


class IncrementalState(NamedTuple):
    centers: Array  # (1, k, d)
    statistics: ClusterStatistics  # of the rows so far


def update_incrementally(batch: DataSource, state: IncrementalState) -> IncrementalState:
    statistics = STATISTICS.merge(state.statistics, batch.reduce_rows(STATISTICS, Assignment(state.centers)))
    centers = batch.metric.compute_centers(batch.context, statistics.sums, statistics.weights, state.centers)
    return IncrementalState(centers, statistics)


def fit_codebooks(source: DataSource, k: int, seed: int) -> Array:
    """Centers (B, k, d) for a batch of large unweighted problems, from a few epochs of online updates.

    It has no merge-split moves, so each step serves the whole batch.
    """
    batch_size, n, d = source.shape
    rng = np.random.default_rng(seed)
    index_sets = np.array_split(rng.permutation(n), _MINIBATCHES_PER_EPOCH)
    minibatches = [source.select_rows(np.sort(indices), None, is_reused=False) for indices in index_sets]
    seed_counts = sorted({-(-k // divisor) for divisor in (8, 4, 2, 1)})
    centers = init_in_rounds(minibatches[-1], seed_counts, rng)
    statistics = ClusterStatistics.make_zeros(source.context, batch_size, k, d)
    for step, decay in enumerate(_DECAYS.tolist()):
        state = IncrementalState(centers, ClusterStatistics(statistics.packed * decay))
        centers, statistics = update_incrementally(minibatches[step % _MINIBATCHES_PER_EPOCH], state)
    if source.context.xp.all(statistics.weights > 0):
        return centers
    return run_lloyd(source, centers, ConvergenceCriterion(max_iter=2)).centers  # fills the empty clusters
