"""A validated request for work on some rows, and its result."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..io.shards import Shards
from ..metrics import Metric
from ..sources.budget import MemoryBudget, compute_memory_budget
from ..sources.checkpoint import Checkpoint
from .options import Resources
from .validation import InputData

Value = TypeVar("Value")


@dataclass(frozen=True)
class Job:
    matrix: InputData
    weights: np.ndarray | None
    k: int
    metric: Metric
    resources: Resources
    is_iterative: bool  # True for a fit, whose later passes can reuse cached bounds
    checkpoint: Checkpoint | None = None

    @property
    def is_partitioned(self) -> bool:
        return self.matrix.lazy is not None or isinstance(self.matrix.data, Shards)


class JobResult(NamedTuple, Generic[Value]):
    value: Value
    backend: str
    kernels: str
    notes: tuple[str, ...]


def plan_budget(job: Job) -> MemoryBudget:
    _, n, d = job.matrix.shape
    limit = job.resources.memory_bytes
    data = job.matrix.data
    decoder_bytes = data.decoder_bytes if isinstance(data, Shards) else 0
    return compute_memory_budget((n, d), data.dtype.itemsize, job.k, job.is_iterative, limit, decoder_bytes)
