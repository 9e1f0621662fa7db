"""Several reductions and row operations that share one pass over the blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..arrays import Array
from ..kernels.cache import CachedBlock
from ..kernels.reductions import Reduction
from ..kernels.row_operations import RowOperation
from .label_memo import LabelMemo

Results = tuple[Any, ...]  # one for each reduction
BlockOutput = tuple[Results, tuple[Array, ...]]  # of the reductions, and of the row operations


@dataclass(frozen=True)
class FusedPass:
    reductions: tuple[Reduction, ...]
    row_operations: tuple[RowOperation, ...] = ()

    @property
    def name(self) -> str:
        return "+".join([step.name for step in self.reductions] + [step.name for step in self.row_operations])

    def compute_block(
        self, cached: CachedBlock, arguments: tuple[Array, ...], memo: LabelMemo | None = None
    ) -> BlockOutput:
        """The results and the row outputs, the same to the bit whether the block is new or was cached."""
        try:
            if memo is not None:
                memo.restore_labels(cached, arguments[0])
            results = tuple(reduction.compute(cached, *arguments) for reduction in self.reductions)
            outputs = tuple(operation.compute(cached, *arguments) for operation in self.row_operations)
            if memo is not None:
                memo.record_labels(cached)
            return results, outputs
        finally:
            cached.clear_results()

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
