"""The thresholds of the default fit. They decide its time and its objective, never its correctness.

Each depends on the shape (n, d, k) alone, so that every backend and kernel set runs the same algorithm.
`python -m benchmarks` measures their effect with `same-job`, `untuned`, `point-sets` and `tiny`.
"""

import math
from typing import NamedTuple

import numpy as np

# Which algorithm runs.

# Up to this many rows, an exact iteration costs little more than the fixed cost of a mini-batch.
MIN_SAMPLE_ROWS = 2**14
MAX_POPULATION_WORK = 2**28  # n × k × d; above it, the population's many exact iterations dominate the time
MAX_SMALL_K = 32  # up to this k, a population search of a sample takes a fraction of the whole fit
POPULATION_ROWS_PER_CLUSTER = 32  # enough to estimate a cluster's principal axis
SEEDING_ROWS_PER_CLUSTER = 128  # for plain Lloyd, where no merge-split move corrects the seeds
# Stop when an update lowers the inertia by less than this factor × `tol` × inertia.
MIN_IMPROVEMENT_PER_TOL = 4
MIN_STREAMED_IMPROVEMENT_PER_TOL = 10  # larger, since each iteration of a stream reads all rows again

# Seeding.

GAIN_TIE_TOLERANCE = 1e-9  # relative; gains this close are equal, so rounding cannot decide between them
MAX_GREEDY_BATCH_WORK = 2**32  # b × n × k × d; above it, the trials of greedy seeding dominate the time
MINIBATCH_SEEDING_TRIALS = 2  # for init='k-means++' and `start`; merge-split moves correct the seeds
MIN_DISTINCT_SEED_FRACTION = 0.9  # with more repeated rows among random seeds, the moves cannot correct them
MIN_SEEDING_ROWS = 2**12
MINIBATCH_SEEDING_ROWS_PER_CLUSTER = 4


def get_rough_seed_counts(k: int) -> list[int]:
    """The number of seeds after each round of k-means++ without trials."""
    counts = [1]
    while (count := counts[-1]) < k:  # seeds of one round can share a cluster, most often when few are left
        counts.append(count + 1 + min(count // 4, (k - count) // 3))
    return counts


# Mini-batches.

MIN_MINIBATCHES = 24  # fewer do not correct random seeds
MAX_MINIBATCHES = 128  # at least two epochs, since a mini-batch grows with n
SCATTER_DECAY = 0.6  # per step; a larger value reduces the noise of a principal axis, but makes it lag
MIN_SPARSE_AXIS_STEPS = 96  # with this many steps, only those that make moves estimate the principal axes
LAST_MOVE_FRACTION = 0.9  # the fraction of the steps that may make moves; the others let the centers converge
SPLIT_GAIN_FACTOR = 1.5  # the neighbors of a new center adapt too, which the estimate omits


class MinibatchPlan(NamedTuple):
    sample_count: int  # the samples that the mini-batches are drawn from; each takes a pass over a stream
    minibatch_size: int
    step_count: int


def plan_minibatches(n: int, d: int, k: int, sample_limit: int, has_size_limits: bool) -> MinibatchPlan:
    """A mini-batch has enough rows to estimate each cluster's mean and to amortize the fixed cost of a step.

    It has at most half of the rows. Without sampling noise, small clusters stay where they were seeded, and
    the inertia ends 2% higher.
    """
    is_streamed = sample_limit < n
    sample_count = min(math.ceil(1024 * k / sample_limit), 4) if is_streamed else 1
    n = min(n, sample_count * sample_limit)
    # Prices follow the sizes of the clusters, which take twice as many rows to estimate as their means.
    cluster_rows = 16 * k * (2 if has_size_limits else 1)
    size = min(max(cluster_rows, MIN_SAMPLE_ROWS, n // 64), max(n // 5, min(cluster_rows // 4, n // 2)))
    if is_streamed:
        size = min(size, sample_limit // 2)
    if has_size_limits:  # the prices make each step slow
        return MinibatchPlan(sample_count, size, MIN_MINIBATCHES)
    # Five epochs. Cheap steps get a higher minimum, since they add little to the time of the fit.
    min_step_count = MIN_MINIBATCHES if k * d > 2**17 else 40
    step_count = min(max(5 * n // size, min_step_count), MAX_MINIBATCHES)
    # Wide rows take longer each, so a smaller mini-batch amortizes the fixed cost of a step.
    size = min(size, max(cluster_rows, 2**20 // d, n // 64))
    return MinibatchPlan(sample_count, size, step_count)


def get_decays(step_count: int, steps_per_epoch: int) -> np.ndarray:
    """The fraction of the earlier statistics that each step keeps. As it rises, the noise falls.

    It ends where the statistics span most of an epoch, so that one or two full iterations finish the fit.
    """
    first = 0.3
    last = min(max(1 - 1.5 / steps_per_epoch, 0.62), 0.95)
    return first + (last - first) * (1 - np.cos(np.pi * np.arange(step_count) / step_count)) / 2


# Merge-split moves.

MIN_CLUSTERS_PER_MOVE = 4  # a move involves three clusters, and the estimates assume that the others stay
MAX_ALL_PAIRS_K = 512  # above this k, comparing all centers would add a tenth to the time of a step
MERGE_WINDOW_SIZE = 64
MAX_NO_IMPROVEMENT = 3  # the rounds of moves without a gain that end a search
MIN_OUTLIER_INERTIA_RATIO = 1.1  # outliers dominate if moves to them divide the inertia by this
MIN_OUTLIER_GAIN = 0.005  # of the inertia; at large k, errors in the merge costs promise nearly this much


def get_outlier_count(d: int) -> int:
    """The costly rows that are examined: enough for several small clusters, in at most 32 MB."""
    return max(min(2**22 // d, 256), 16)


def get_pivot_count(k: int) -> int:
    """Two pivots for each window of centers, or fewer where assigning the centers to them would dominate."""
    return min(2 * k // MERGE_WINDOW_SIZE, 4 * math.isqrt(k))


# Routed assignment.

GROUPING_ITERATIONS = 4  # Lloyd iterations on the first centers; each round of moves runs one more
PROBE_SAMPLE_ROWS = 2048
MIN_PROBES = 2  # the sample may miss the rare rows that lie between two groups
MAX_PROBES = 64
# A probe count that is measured on the seeds can be wrong by a factor of three. This fraction of the steps
# therefore uses a fixed count, and the count is measured afterwards.
WARMUP_FRACTION = 0.25
WARMUP_PROBES = 6
MAX_ROUTED_WORK = 0.6  # as a fraction of an exact assignment; grouping the centers takes time too
MAX_ROUTED_WORK_WITH_BOUNDS = 0.2  # in memory, exact iterations after the first skip most distances too
# The fraction by which routing may raise the inertia. Mini-batches allow more, since they are noisy anyway.
MAX_MINIBATCH_EXCESS = 0.003
MAX_REFINEMENT_EXCESS = 0.001


def get_group_count(k: int) -> int:
    """Groups of 32 centers, or larger ones once scoring the means would cost more than the probes."""
    return min(k // 32, 3 * math.isqrt(k))


def estimate_routed_work(k: int, d: int, scored_count: float, probe_count: int) -> float:
    """As a fraction of an exact assignment by the cpu kernels. Each probe adds padding and overhead."""
    return (scored_count + probe_count * (8 + 1024 / (d + 8))) / k


def may_route(k: int, d: int) -> bool:
    return k >= 512 and estimate_routed_work(k, d, k / 4, 4) < MAX_ROUTED_WORK


# The population search.

# A fraction of the inertia. A round that gains less found a variant of the same local optimum, and a trial's
# iterations stop at an update that gains less.
MIN_SEARCH_GAIN = 3e-4
MAX_POPULATION_ROUNDS = 60  # bounds the time on data with no clusters
MAX_MEDIAN_POPULATION = 4  # medians are computed for one solution at a time, so they share no cost


def get_population_sample_size(n: int, k: int, d: int, allows_minibatches: bool) -> int | None:
    """The most rows that a population searches, or None if mini-batches are faster."""
    if not allows_minibatches or (n <= MIN_SAMPLE_ROWS and n * k * d <= MAX_POPULATION_WORK):
        return max(MIN_SAMPLE_ROWS, POPULATION_ROWS_PER_CLUSTER * k)
    # A sample determines a few narrow centers about as precisely as mini-batches would.
    return max(MIN_SEEDING_ROWS, 512 * k) if k <= MAX_SMALL_K and k * d <= 2**10 else None


def get_search_chunk_size(values_per_problem: int) -> int:
    """The problems of a batch that are searched at once. This bounds the copies of their rows."""
    return max(2**24 // values_per_problem, 1)


def get_population_size(n: int, k: int, d: int) -> int:
    """More solutions for smaller jobs, on which an iteration takes little more than its fixed cost."""
    work = n * max(1, d / 64, k / 16)
    return max(int(min(125 / math.sqrt(work), 8 * k)), 1)


def get_max_no_improvement(population_size: int) -> int:
    """The rounds without improvement that end the search: enough for eight trials, or at most three."""
    return min(math.ceil(8 / population_size), MAX_NO_IMPROVEMENT)


def get_min_agreement(population_size: int) -> int:
    """The search ends when this many solutions reach the best inertia: a better one is then unlikely."""
    return max(population_size // 4, 3)


def get_move_noise(no_improvement_count: int) -> float:
    """The log-normal σ on estimated costs and gains. It grows, so that a failed move is not repeated."""
    return 0.1 + 0.15 * no_improvement_count


# Hartigan's rule. A row's effect on its own center shrinks with the cluster's size, and so does the gain.

MAX_HARTIGAN_ROWS = 2000
MAX_HARTIGAN_WORK = 2**24  # n × k × d
MAX_HARTIGAN_SWEEPS = 200  # ends a cycle that rounding could cause
