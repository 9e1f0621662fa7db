"""Which center each row belongs to: the value that every reduction and row operation receives."""

from typing import Any, NamedTuple

from ..arrays import Array, move_array
from ..arrays.nested import move_nested
from ..utils.caching import cached_property
from .block import Block, TopCenters
from .center_groups import Routing
from .statistics import Accumulator, ClusterStatistics

_ORTHOGONAL_COST = 2.0  # between unit vectors; a zero row counts as orthogonal to every center

Accumulators = dict[tuple[int, int], Accumulator]  # at most one, by (B, k)


class Assignment(NamedTuple):
    """Each row belongs to its nearest center, unless `labels` or `routing` is given."""

    centers: Array  # (B, k, d)
    labels: Array | None = None  # (B, n), int32: of all the rows of the source
    routing: Routing | None = None  # restricts the search to each row's nearest groups of centers
    prices: Array | None = None  # (B, k), added to the costs by which `find_top_centers` ranks
    # The reductions that a source of many blocks has computed for this assignment, each of which took a pass.
    results: dict[Any, Any] | None = None


class AssignedBlock:
    """The rows of one block under an assignment. The labels and the costs are computed once, on first use.

    `first_row` is the index of the block's first row in its source. With the `accumulators` of earlier
    assignments of this block, only the rows that changed cluster are summed again.
    """

    def __init__(
        self,
        block: Block,
        assignment: Assignment,
        first_row: int = 0,
        accumulators: Accumulators | None = None,
    ) -> None:
        self.block = block
        self.assignment = assignment
        self.centers = move_array(assignment.centers, block.context)
        self.rows = slice(first_row, first_row + block.shape[1])
        self.untied_labels: Array | None = None  # the labels, if renumbering the centers cannot change them
        self._accumulators = {} if accumulators is None else accumulators
        self._labels: Array | None = None
        self._costs: Array | None = None
        self._top_centers: dict[int, TopCenters] = {}

    @cached_property
    def prepared_centers(self) -> Array:
        return self.block.metric.prepare_points(self.block.context, self.centers)

    def get_labels(self, is_iterating: bool = False, needs_costs: bool = False) -> Array:
        """The label (B, n) of each row. `is_iterating` says that similar centers will follow.

        With `needs_costs`, an exact search also computes the costs, which `costs` then returns.
        """
        if self._labels is None:
            labels = self.assignment.labels
            if labels is None:
                labels = self._search_centers(is_iterating, needs_costs)
            elif labels.shape[1] > self.block.shape[1]:
                labels = labels[:, self.rows].copy()
            self._labels = move_array(labels, self.block.context)
        return self._labels

    @cached_property
    def costs(self) -> Array:
        """The cost (B, n) of each row at its center."""
        block = self.block
        labels = self.get_labels(needs_costs=True)
        costs = self._costs
        if costs is None:
            costs = block.compute_assigned_costs(self.prepared_centers, labels)
        if block.zero_norm_mask is None:
            return costs
        return block.xp.where(block.zero_norm_mask, _ORTHOGONAL_COST, costs)

    def compute_statistics(self) -> ClusterStatistics:
        """The sums of each cluster's rows, valid until the accumulators are next used."""
        labels = self.get_labels(is_iterating=True)
        shape = (self.centers.shape[0], self.centers.shape[1])
        if shape not in self._accumulators:
            self._accumulators.clear()
            self._accumulators[shape] = self.block.make_accumulator(*shape)
        return self._accumulators[shape].update_statistics(labels)

    def find_top_centers(self, count: int) -> TopCenters:
        """Each row's `count` centers of least cost plus price."""
        if count not in self._top_centers:
            self._top_centers[count] = self._rank_centers(count)
        return self._top_centers[count]

    def _search_centers(self, is_iterating: bool, needs_costs: bool) -> Array:
        block = self.block
        routing = self.assignment.routing
        batch_size, k, _ = self.centers.shape
        if k == 1:
            return block.context.full((batch_size, block.shape[1]), 0, block.xp.int32)
        if routing is not None and block.supports_routing:
            groups = move_nested(routing.groups, block.context)
            labels = block.find_nearest_routed(self.prepared_centers, groups, routing.probe_count)
        else:
            if needs_costs:
                labels, self._costs = block.find_nearest_with_costs(self.prepared_centers)
            else:
                labels = block.find_nearest(self.prepared_centers, is_iterating)
            if not block.may_have_ties and block.zero_norm_mask is None:
                self.untied_labels = labels
        return labels if block.zero_norm_mask is None else block.xp.where(block.zero_norm_mask, 0, labels)

    def _rank_centers(self, count: int) -> TopCenters:
        block = self.block
        context = block.context
        xp = block.xp
        prices = self.assignment.prices
        if prices is not None:
            prices = context.to_accumulator_dtype(move_array(prices, context))
        top = block.find_top_centers(self.prepared_centers, count, prices)
        if block.zero_norm_mask is None:
            return top
        order = context.arange(count) if prices is None else xp.argsort(prices, axis=1)[:, None, :count]
        is_zero = block.zero_norm_mask[..., None]
        labels = xp.where(is_zero, xp.astype(order, xp.int32), top.labels)
        return TopCenters(labels, xp.where(is_zero, _ORTHOGONAL_COST, top.costs))
