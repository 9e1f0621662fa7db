"""Several reductions and row operations that share one pass over the blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..arrays import Array
from ..kernels.assignment import AssignedBlock
from ..kernels.reductions import Reduction
from ..kernels.row_operations import RowOperation

Results = tuple[Any, ...]  # one for each reduction
BlockOutput = tuple[Results, tuple[Array, ...]]  # of the reductions, and of the row operations


@dataclass(frozen=True)
class FusedPass:
    reductions: tuple[Reduction, ...]
    row_operations: tuple[RowOperation, ...] = ()

    @property
    def name(self) -> str:
        return "+".join([step.name for step in self.reductions] + [step.name for step in self.row_operations])

    def compute_block(self, assigned: AssignedBlock) -> BlockOutput:
        results = tuple(reduction.compute(assigned) for reduction in self.reductions)
        return results, tuple(operation.compute(assigned) for operation in self.row_operations)

    def merge_results(self, first: Results, second: Results, in_place: bool = False) -> Results:
        merges = [(in_place and reduction.merge_in_place) or reduction.merge for reduction in self.reductions]
        return tuple(merge(*pair) for merge, *pair in zip(merges, first, second, strict=True))

    def unflatten_results(self, arrays: Iterable[Array]) -> Results:
        """The inverse of `iterate_arrays`. It consumes no more of an iterator than that produced."""
        remaining = iter(arrays)
        result_types: list[Any] = [reduction.result_type for reduction in self.reductions]
        return tuple(
            next(remaining)
            if result_type is None
            else result_type(*islice(remaining, len(result_type._fields)))
            for result_type in result_types
        )
