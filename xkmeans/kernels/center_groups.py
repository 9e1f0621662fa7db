"""Groups of nearby centers, for kernels that prune by one lower bound per row and group.

A row needs a group only if its lower bound to that group is at most the upper bound to its assigned
center. When the centers move, upper bounds grow by the assigned center's drift, and lower bounds shrink by
the largest drift in the group (Ding et al., "Yinyang k-means", 2015).
"""

from typing import NamedTuple

from ..arrays import Array, ArrayContext, take_rows
from ..metrics import Metric

_POWER_ITERATIONS = 4  # a rough principal axis splits as well as the exact one
# Added to divisors that may be 0. Both are normal float32 numbers.
_MIN_EXTENT = 1e-37
_MIN_DIVISOR = 1e-30


class CenterGroups(NamedTuple):
    """A partition of the centers, for routed assignment. Groups differ in size, and may be empty."""

    means: Array  # (1, group_count, d), prepared for the metric
    labels: Array  # (1, k), int32: the group of each center


class Routing(NamedTuple):
    groups: CenterGroups
    probe_count: int  # the nearest groups whose centers a row is compared with


def order_by_bisection(context: ArrayContext, centers: Array, group_size: int) -> Array:
    """An order (B, k) of the centers in which each run of `group_size` lies close together.

    Each level halves every partition along its principal axis. Partitions are equal and padded at the end,
    so that a level is a few array operations however many partitions it has.
    """
    xp = context.xp
    batch_size, k, d = centers.shape
    level_count = (-(-k // group_size) - 1).bit_length()
    padded_count = group_size << level_count
    order = xp.broadcast_to(context.arange(padded_count), (batch_size, padded_count))
    points = centers - xp.mean(centers, axis=1, keepdims=True)
    points = xp.astype(points / (xp.max(xp.abs(points)) + _MIN_EXTENT), xp.float32)
    for level in range(level_count):
        shape = (batch_size << level, padded_count >> level)
        mask = xp.reshape(order < k, shape)
        members = xp.reshape(take_rows(context, points, xp.where(order < k, order, 0)), (*shape, d))
        projections = _project_on_principal_axis(context, members, xp.astype(mask, xp.float32))
        ranks = xp.argsort(xp.where(mask, projections, xp.inf), axis=1, stable=True)
        order = xp.reshape(take_rows(context, xp.reshape(order, shape), ranks), (batch_size, -1))
    return order[:, :k]


def _project_on_principal_axis(context: ArrayContext, members: Array, mask: Array) -> Array:
    """Power iteration on each partition (partitions, m, d). It centers the projections, not the points."""
    xp = context.xp
    count = xp.sum(mask, axis=1, keepdims=True) + _MIN_DIVISOR
    projections = xp.astype(context.arange(mask.shape[1]) == 0, xp.float32) * mask
    for _ in range(_POWER_ITERATIONS):
        projections = (projections - xp.sum(projections * mask, axis=1, keepdims=True) / count) * mask
        projections = projections / (xp.max(xp.abs(projections), axis=1, keepdims=True) + _MIN_DIVISOR)
        projections = (members @ (projections[:, None, :] @ members).mT)[..., 0]
    return projections


def compute_center_drift(context: ArrayContext, metric: Metric, centers: Array, previous: Array) -> Array:
    """How far (B, k) each prepared center has moved, as a distance that obeys the triangle inequality."""
    costs = metric.compute_costs(context.xp, centers - previous)
    return context.xp.sqrt(costs) if metric.squared else costs
