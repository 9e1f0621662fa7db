"""Routed assignment: at large k, training compares a row only with the centers of its nearest groups.

A center belongs to the group with the nearest mean. A row can miss its nearest center, so the last
assignment of a fit is always exact.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.center_groups import CenterGroups, Routing
from ..sources import DataSource
from . import tuning
from .assignment import AssignmentRule
from .sampling import Sampler


@dataclass(frozen=True)
class RoutedRule(AssignmentRule):
    """Each row goes to the nearest center within its nearest groups. The groups' means stay fixed."""

    routing: Routing
    is_exact = False

    def assign_rows(self, source: DataSource, centers: Array) -> Assignment:
        groups = regroup_centers(source, centers, self.routing.groups.means, 0)
        return source.assign_rows(Assignment(centers, routing=self.routing._replace(groups=groups)))


def group_centers(source: DataSource, centers: Array, rng: np.random.Generator) -> CenterGroups:
    """Cluster the `centers` (1, k, d) by k-means."""
    context = source.context
    k = centers.shape[1]
    indices = context.asarray(
        rng.choice(k, (1, tuning.get_group_count(k)), replace=False), context.index_dtype
    )
    means = source.metric.prepare_points(context, take_rows(context, centers, indices))
    return regroup_centers(source, centers, means, tuning.GROUPING_ITERATIONS)


def regroup_centers(source: DataSource, centers: Array, means: Array, iteration_count: int) -> CenterGroups:
    """The groups after some of Lloyd's iterations on the `centers`, from `means`. Nothing is read."""
    block = source.make_center_block(centers)
    for _ in range(iteration_count):
        statistics = AssignedBlock(block, Assignment(means)).compute_statistics()
        means = source.metric.compute_centers(source.context, statistics.sums, statistics.weights, means)
    return CenterGroups(means, AssignedBlock(block, Assignment(means)).get_labels())


def choose_routing(
    sampler: Sampler, centers: Array, groups: CenterGroups, max_excess: float, max_work: float
) -> Routing | None:
    """The fewest probes that raise a sample's cost by at most the fraction `max_excess`.

    None if they take more than the fraction `max_work` of an exact assignment.
    """
    sample = sampler.select_strata(sampler.draw_jitters(tuning.PROBE_SAMPLE_ROWS))
    context = sample.context
    xp = context.xp
    top = AssignedBlock(sample.block, Assignment(centers)).find_top_centers(2)
    nearest_groups = take_rows(context, groups.labels, top.labels[..., 0])[0, :, None]
    group_indices = context.arange(groups.means.shape[1])
    group_costs = sample.block.compute_costs(
        groups.means, slice(0, sample.shape[1]), context.accumulator_dtype
    )
    probes = xp.argsort(group_costs[0, ...], axis=1, stable=True)[
        :, : min(tuning.MAX_PROBES, groups.means.shape[1])
    ]
    is_found = xp.cumulative_sum(
        xp.astype(probes == xp.astype(nearest_groups, probes.dtype), xp.int32), axis=1
    )
    # A row that misses its nearest center usually finds the second nearest.
    penalties = top.costs[0, :, 1:] - top.costs[0, :, :1]
    excess = xp.sum(xp.where(is_found > 0, 0.0, penalties), axis=0) - max_excess * xp.sum(top.costs[0, :, 0])

    sorted_labels = xp.astype(xp.sort(groups.labels[0, :]), group_indices.dtype)
    sizes = xp.searchsorted(sorted_labels, group_indices, side="right") - xp.searchsorted(
        sorted_labels, group_indices
    )
    probed_sizes = context.to_accumulator_dtype(take_rows(context, sizes[None, :], probes))
    excess, mean_sizes = to_host(xp.stack([excess, xp.mean(probed_sizes, axis=0)]))
    probe_count = max(int(np.count_nonzero(excess > 0)) + 1, tuning.MIN_PROBES)
    _, k, d = centers.shape
    scored_count = groups.means.shape[1] + np.sum(mean_sizes[:probe_count])
    is_faster = tuning.estimate_routed_work(k, d, scored_count, probe_count) < max_work
    return Routing(groups, probe_count) if is_faster and probe_count <= len(excess) else None


def estimate_min_work(routing: Routing) -> float:
    """The work of `routing` as a fraction of an exact assignment, if its groups were equal."""
    _, group_count, d = routing.groups.means.shape
    k = routing.groups.labels.shape[1]
    scored_count = group_count + routing.probe_count * k / group_count
    return tuning.estimate_routed_work(k, d, scored_count, routing.probe_count)
