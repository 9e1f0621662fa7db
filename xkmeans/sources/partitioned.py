"""What all sources with many blocks have in common, whether the blocks are on disk or on other machines."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..arrays import HOST, ArrayContext, get_center_dtype, move_array
from ..arrays.nested import move_nested
from ..kernels import KernelSet
from ..kernels.assignment import Assignment
from ..kernels.block import BlockConfig
from ..kernels.reductions import Reduction, Result, make_costly_rows_reduction
from .base import NO_DIRECTION_MESSAGE, DataSource
from .budget import MemoryBudget, compute_cache_budget
from .checkpoint import Checkpoint, CheckpointRecord
from .fused_pass import FusedPass, Results
from .in_memory import InMemorySource


@dataclass(frozen=True)
class PartitionConfig:
    """How a job on many blocks is to run."""

    context: ArrayContext  # of the centers and the sample
    config: BlockConfig  # its `cache_budget_bytes` is 0 if there is one pass only
    kernel_set: KernelSet
    budget: MemoryBudget
    checkpoint: Checkpoint | None = None


class _StoredMatrix(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


class PartitionedSource(DataSource):
    """`weights` are (1, n), on the host."""

    def __init__(self, data: _StoredMatrix, weights: np.ndarray | None, partition: PartitionConfig) -> None:
        self.weights = weights
        self.budget = partition.budget
        self.checkpoint = partition.checkpoint
        self.context = partition.context
        self.config = partition.config
        self.kernel_set = partition.kernel_set
        self.shape = (1, *data.shape)
        self.sample_limit = partition.budget.sample_rows
        is_narrow = get_center_dtype(HOST, data.dtype) == np.float32
        self.dtype = self.context.xp.float32 if is_narrow else self.context.accumulator_dtype

    @abstractmethod
    def _run_pass(self, fused: FusedPass, assignment: Assignment, record: CheckpointRecord) -> Results:
        """The merged results. `record` holds an earlier run's progress in this pass, and takes this run's."""

    @abstractmethod
    def _read_rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows at ascending `indices`, on the host, checked to be finite."""

    def assign_rows(self, assignment: Assignment) -> Assignment:
        return assignment._replace(results={})

    def reduce_rows(
        self, reduction: Reduction[Result], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> Result:
        results = {} if assignment.results is None else assignment.results
        if reduction not in results:
            fused = FusedPass((reduction, *(other for other in prefetch if other not in results)))
            results.update(zip(fused.reductions, self._load_or_run_pass(fused, assignment), strict=True))
        return results[reduction]

    def _load_or_run_pass(self, fused: FusedPass, assignment: Assignment) -> Results:
        record = self._open_record(fused, assignment)
        if record.progress == self.shape[1]:
            return move_nested(fused.unflatten_results(record.arrays), self.context)
        return self._run_pass(fused, assignment._replace(results=None), record)

    def _open_record(self, fused: FusedPass, assignment: Assignment) -> CheckpointRecord:
        if self.checkpoint is None:
            return CheckpointRecord()
        return self.checkpoint.open_record(fused.name, assignment._replace(results=None))

    def select_rows(
        self, indices: np.ndarray, weights: np.ndarray | None, is_reused: bool = True
    ) -> InMemorySource:
        self.budget.require_rows(len(indices))
        values = self._read_rows(indices)
        if self.metric.unit_length and len(indices) < self.shape[1]:
            values = self._replace_zero_rows(values)
        # The search copies parts of the sample, so the sample's own caches get only half of what is left.
        available_bytes = self.budget.available_bytes - len(indices) * self.budget.row_bytes
        cache_budget = (
            min(compute_cache_budget(values, copy_count=1), available_bytes // 2) if is_reused else 0
        )
        block = self.kernel_set.dense(
            move_array(values[None], self.context),
            None if weights is None else self.context.asarray(weights[None], self.context.accumulator_dtype),
            replace(self.config, cache_budget_bytes=cache_budget),
        )
        return InMemorySource(block, self.kernel_set)

    def get_host_weights(self) -> np.ndarray | None:
        return self.weights

    def _replace_zero_rows(self, values: np.ndarray) -> np.ndarray:
        """Zero rows are not known until they are read. They must not be seeds, so other rows replace them."""
        is_zero = ~values.any(axis=1)
        if not is_zero.all():
            values[is_zero] = values[np.resize(np.flatnonzero(~is_zero), np.count_nonzero(is_zero))]
            return values
        any_center = Assignment(self.context.full((1, 1, self.shape[2]), 1.0))
        rows = move_nested(self.reduce_rows(make_costly_rows_reduction(len(values)), any_center), HOST)
        if rows.costs.max() < 0:
            raise ValueError(NO_DIRECTION_MESSAGE)
        points = rows.points[rows.costs >= 0]
        return np.resize(points, values.shape).astype(get_center_dtype(HOST, values.dtype))
