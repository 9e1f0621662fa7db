"""Rows that are one array or one sparse matrix."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array, get_center_dtype, to_host
from ..arrays.nested import map_arrays
from ..kernels import KernelSet
from ..kernels.assignment import Accumulators, AssignedBlock, Assignment
from ..kernels.block import Block
from ..kernels.reductions import Reduction, Result
from ..kernels.replay import ReplayedStep
from ..kernels.row_operations import RowOperation
from ..kernels.validation import NormRange
from .base import DataSource, State
from .budget import compute_cache_budget

_POINT_NORM_MARGIN = 4.0  # on ‖x‖²: a split can put a center outside the rows' convex hull


class InMemorySource(DataSource):
    def __init__(self, block: Block, kernel_set: KernelSet) -> None:
        self.block = block
        self.config = block.config
        self.kernel_set = kernel_set
        self.accumulators: Accumulators = {}
        self.shape = self.block.shape
        self.context = self.block.context
        self.dtype = get_center_dtype(self.context, block.data.dtype)
        self.sample_limit = self.shape[1]
        self.is_asynchronous = not self.context.on_cpu

    @property
    def supports_routing(self) -> bool:
        return self.block.supports_routing

    @property
    def point_norm_range(self) -> NormRange:
        norm_range = self.block.norm_range
        if self.metric.unit_length:
            return NormRange(1 / _POINT_NORM_MARGIN, _POINT_NORM_MARGIN, norm_range.has_zero_rows)
        return norm_range._replace(max_squared_norm=_POINT_NORM_MARGIN * norm_range.max_squared_norm)

    def assign_rows(self, assignment: Assignment) -> Assignment:
        labels = AssignedBlock(self.block, assignment).get_labels(is_iterating=True)
        return Assignment(assignment.centers, labels)

    def reduce_rows(
        self, reduction: Reduction[Result], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> Result:
        return reduction.compute(AssignedBlock(self.block, assignment, accumulators=self.accumulators))

    def map_rows(
        self, operations: Sequence[RowOperation], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> list[Array]:
        assigned = AssignedBlock(self.block, assignment)
        return [operation.compute(assigned) for operation in operations]

    def select_rows(
        self, indices: Array, weights: np.ndarray | None, is_reused: bool = True
    ) -> "InMemorySource":
        """`indices` may be on the device already. Nothing is read from it."""
        context = self.context
        rows = context.asarray(indices, context.index_dtype)
        fraction = rows.shape[0] / self.shape[1]
        cache_budget = (
            compute_cache_budget(self.block.data, copy_count=1, fraction=fraction) if is_reused else 0
        )
        config = replace(self.config, cache_budget_bytes=cache_budget)
        row_weights = None if weights is None else context.asarray(weights[None], context.accumulator_dtype)
        return InMemorySource(self.block.select_rows(rows, row_weights, config), self.kernel_set)

    def select_problems(self, problems: slice, copy_count: int) -> "InMemorySource":
        """Some items of a batch, each `copy_count` times in succession."""
        block = self.block

        def select_items(array: Array) -> Array:
            items = array[problems, ...]
            return items if copy_count == 1 else self.context.xp.repeat(items, copy_count, axis=0)

        data, weights, squared_norms = map_arrays(
            select_items, (block.data, block.sample_weights, block.squared_norms)
        )
        problem_block = self.kernel_set.dense(data, weights, self.config, 0, block.norm_range, squared_norms)
        return InMemorySource(problem_block, self.kernel_set)

    def get_host_weights(self) -> np.ndarray | None:
        return None if self.block.weights is None else to_host(self.block.weights)

    def get_single_block(self) -> Block:
        return self.block

    def permute_centers(self, order: Array) -> None:
        self.block.permute_centers(order)

    def reset_bounds(self) -> None:
        self.block.reset_bounds()

    def compile_step(self, step: Callable[[State], State], max_calls: int) -> Callable[[State], State]:
        return ReplayedStep(self.block, step, max_calls) if self.kernel_set.has_graphs else step
