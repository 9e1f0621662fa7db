"""The metrics: how points are prepared, how far apart they are, and which center minimizes that.

Below the public interface, distances are *costs* between prepared points: the squared Euclidean
distance, or for Manhattan the sum of absolute differences.
"""

import math
from abc import ABC, abstractmethod

from .arrays import Array, ArrayContext, DType, Namespace, fuse_elementwise, may_be_true


class Metric(ABC):
    name: str
    squared: bool  # a cost is the square of a distance
    additive: bool  # centers follow from sums, which can be merged across blocks
    unit_length = False  # points are scaled to norm 1 before they are compared
    objective_scale = 1.0  # the inertia per unit of cost

    def prepare_points(self, context: ArrayContext, points: Array) -> Array:
        return context.to_accumulator_dtype(points)

    @abstractmethod
    def compute_costs(self, xp: Namespace, differences: Array) -> Array:
        """The cost of each difference (..., d) between two prepared points."""

    @abstractmethod
    def convert_to_distances(self, xp: Namespace, costs: Array) -> Array:
        """Costs in the units that users see."""

    @abstractmethod
    def estimate_split_gains(self, xp: Namespace, scatters: Array, weights: Array, divisors: Array) -> Array:
        """The cost saved by halving each cluster across an axis along which it has these `scatters`."""

    def get_cost_floor(self, xp: Namespace, center_dtype: DType) -> float:
        """The largest cost between a row and a center that is a copy of it."""
        return 0.0

    def compute_mean_square(self, squared_norms: Array, weights: Array) -> Array | float:
        """The mean ‖x‖² of prepared rows, from the sums of w·‖raw x‖² and of w."""
        return squared_norms / weights

    def compute_divisors(self, xp: Namespace, sums: Array, weights: Array) -> Array:
        """What the sums of each cluster are divided by to give its center."""
        return weights

    def compute_means(self, xp: Namespace, sums: Array, weights: Array, centers: Array) -> Array:
        """The mean of each cluster. `centers` must be those that the sums give."""
        return sums / xp.where(weights > 0, weights, 1.0)[..., None]

    def compute_centers(self, context: ArrayContext, sums: Array, weights: Array, previous: Array) -> Array:
        """The best centers (B, k, d) of an additive metric. A center whose divisor is 0 does not move."""
        divisors = self.compute_divisors(context.xp, sums, weights)
        return _divide_sums(context, sums, divisors[..., None], previous)

    def compute_joining_cost(self, xp: Namespace, costs: Array, divisors: Array, weights: Array) -> Array:
        """The growth of a cluster's cost when a row joins it and the center follows, for additive metrics.

        A negative weight removes the row.
        """
        return costs * (divisors * weights / (divisors + weights))


@fuse_elementwise
def _divide_sums(context: ArrayContext, sums: Array, divisors: Array, previous: Array) -> Array:
    xp = context.xp
    is_undefined = divisors <= 0
    if not may_be_true(context, is_undefined):
        return xp.astype(sums / divisors, previous.dtype, copy=False)
    centers = xp.astype(sums / xp.where(is_undefined, 1.0, divisors), previous.dtype, copy=False)
    return xp.where(is_undefined, previous, centers)


class Euclidean(Metric):
    name = "euclidean"
    squared = True
    additive = True

    def compute_costs(self, xp: Namespace, differences: Array) -> Array:
        return xp.vecdot(differences, differences)

    def convert_to_distances(self, xp: Namespace, costs: Array) -> Array:
        return xp.sqrt(costs)

    def estimate_split_gains(self, xp: Namespace, scatters: Array, weights: Array, divisors: Array) -> Array:
        # Halving a Gaussian removes 2/π of its variance along that axis.
        return scatters * (2 / math.pi) * (weights / xp.where(divisors > 0, divisors, math.inf))

    def compute_means(self, xp: Namespace, sums: Array, weights: Array, centers: Array) -> Array:
        return centers


class Cosine(Euclidean):
    """On unit vectors 1 − cos is half the squared distance, so the Euclidean kernels serve."""

    name = "cosine"
    unit_length = True
    objective_scale = 0.5

    def prepare_points(self, context: ArrayContext, points: Array) -> Array:
        xp = context.xp
        points = xp.astype(points, context.accumulator_dtype)
        points *= compute_inverse_norms(xp, xp.vecdot(points, points))[..., None]
        return points

    def convert_to_distances(self, xp: Namespace, costs: Array) -> Array:
        return costs * 0.5

    def get_cost_floor(self, xp: Namespace, center_dtype: DType) -> float:
        # A unit vector is rounded when it becomes a center.
        return (4 * float(xp.finfo(center_dtype).eps)) ** 2

    def compute_mean_square(self, squared_norms: Array, weights: Array) -> float:
        return 1.0

    def compute_divisors(self, xp: Namespace, sums: Array, weights: Array) -> Array:
        norms = xp.sqrt(xp.vecdot(sums, sums))
        # Rows that cancel leave only rounding error, whose direction is arbitrary.
        return xp.where(norms > weights * (8 * float(xp.finfo(sums.dtype).eps)), norms, 0.0)

    def compute_means(self, xp: Namespace, sums: Array, weights: Array, centers: Array) -> Array:
        return Metric.compute_means(self, xp, sums, weights, centers)

    def compute_joining_cost(self, xp: Namespace, costs: Array, divisors: Array, weights: Array) -> Array:
        # Twice (m + w − ‖s + w·x‖) for a sum s of norm m, in a form that does not cancel.
        aligned_norm = divisors + weights
        deficit = divisors * weights * costs
        return 2 * deficit / (aligned_norm + xp.sqrt(xp.maximum(aligned_norm**2 - deficit, 0.0)))


class Manhattan(Metric):
    """Its centers are the medians of each column: see `Block.compute_medians`."""

    name = "manhattan"
    squared = False
    additive = False

    def compute_costs(self, xp: Namespace, differences: Array) -> Array:
        return xp.sum(xp.abs(differences), axis=-1)

    def convert_to_distances(self, xp: Namespace, costs: Array) -> Array:
        return costs

    def estimate_split_gains(self, xp: Namespace, scatters: Array, weights: Array, divisors: Array) -> Array:
        return xp.sqrt(scatters * (2 / math.pi)) * xp.sqrt(weights) / 2


METRICS: dict[str, Metric] = {metric.name: metric for metric in (Euclidean(), Cosine(), Manhattan())}


def compute_inverse_norms(xp: Namespace, squared_norms: Array) -> Array:
    """The factors that scale points to norm 1; 0 for a zero point."""
    return 1 / xp.sqrt(xp.where(squared_norms > 0, squared_norms, math.inf))
