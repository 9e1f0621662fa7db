"""What a Dask worker runs on one chunk of rows."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from ..arrays import HOST, Array, get_array_context, move_array, to_host
from ..arrays.nested import move_nested
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.block import Block, BlockConfig
from ..kernels.row_operations import RowOperation
from ..utils.caching import cached_property
from .budget import CACHE_COPIES
from .fused_pass import FusedPass, Results


class WorkerBlock(NamedTuple):
    """A block, and the names of the backend and the kernels that its worker chose."""

    block: Block
    backend: str
    kernels: str


# Called on a worker with rows (1, m, d), their weights, the configuration and the index of the first row.
BlockFactory = Callable[[Array, Array | None, BlockConfig, int], WorkerBlock]


@dataclass(eq=False, repr=False)
class Chunk:
    """A chunk on its worker. Its block is a cache, which is dropped when Dask moves or spills the chunk."""

    values: Array
    weights: np.ndarray | None
    first_row: int
    factory: BlockFactory
    config: BlockConfig
    is_persisted: bool

    def __post_init__(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Chunk, tuple(getattr(self, field.name) for field in fields(self))

    def __sizeof__(self) -> int:
        return self.values.nbytes + self._cache_bytes

    @property
    def _cache_bytes(self) -> int:
        return CACHE_COPIES * self.values.nbytes if self.is_persisted else 0

    @cached_property
    def _worker_block(self) -> WorkerBlock:
        config = replace(self.config, cache_budget_bytes=self._cache_bytes)
        return self.factory(self.values[None], self.weights, config, self.first_row)

    def get_backend_and_kernels(self) -> tuple[str, str]:
        return self._worker_block.backend, self._worker_block.kernels

    def compute_results(self, assignment: Assignment, fused: FusedPass) -> Results:
        with self._lock:
            assigned = AssignedBlock(self._worker_block.block, assignment, self.first_row)
            results, _ = fused.compute_block(assigned)
            return move_nested(results, HOST)

    def take_rows(self, indices: np.ndarray) -> list[np.ndarray]:
        """This chunk's rows among the ascending `indices`, in a list, so that merging copies no rows."""
        start, stop = np.searchsorted(indices, [self.first_row, self.first_row + len(self.values)])
        local_indices = indices[None, start:stop] - self.first_row
        with self._lock:
            block = self._worker_block.block  # validates the values
            rows = block.take_raw_rows(block.context.asarray(local_indices, block.context.index_dtype))
            return [to_host(rows)[0]]


def map_chunk(
    operation: RowOperation,
    empty_output: np.ndarray,
    factory: BlockFactory,
    config: BlockConfig,
    chunk_offsets: list[int],
    values: Array,
    assignment: Assignment,
    block_id: tuple[int, ...] = (0, 0),
) -> Array:
    """The output of `operation` for the rows `values` (1, m, d), in their array library."""
    context = get_array_context(values)
    if not values.shape[1]:
        return move_array(empty_output, context)
    first_row = chunk_offsets[block_id[1]]
    block = factory(values, None, config, first_row).block
    output = operation.compute(AssignedBlock(block, assignment, first_row))
    return move_array(output, context)
