"""Rows that are the chunks of a Dask array. They stay in place: a pass is a map and a tree of merges."""

import math
import operator
import uuid
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.bag import Bag
from dask.base import get_scheduler, tokenize
from dask.task_spec import DataNode, Task, TaskRef

from ..arrays import Array, generate_slices, to_host
from ..arrays.nested import iterate_arrays
from ..io.shards import Shards
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.reductions import Reduction
from ..kernels.row_operations import RowOperation
from ..utils.caching import cached_property
from ..utils.progress import track_pass_progress
from .budget import (
    CACHED_CENTER_COPIES,
    FIT_COPIES,
    OVERHEAD_BYTES_PER_ROW,
)
from .checkpoint import CheckpointRecord, compute_digest
from .dask_worker import BlockFactory, Chunk, map_chunk
from .fused_pass import FusedPass, Results
from .partitioned import PartitionConfig, PartitionedSource

Argument = TypeVar("Argument")
Result = TypeVar("Result")

# A merge holds all its inputs at once, so large ones are merged in pairs.
_MAX_MERGE_BYTES = 2**26
_MAX_MERGE_INPUTS = 32
_WORKER_MEMORY_FRACTION = 0.5  # Dask spills from 60%


class _ChunkGraph(NamedTuple):
    tasks: dict[Hashable, object]
    keys: list[tuple[str, int]]  # of a `Chunk` for each chunk that has rows


class DaskSource(PartitionedSource):
    """`user_array` is the input, whose chunks the row outputs share. `data` is it with known chunk sizes."""

    def __init__(
        self,
        data: da.Array,
        user_array: da.Array,
        weights: np.ndarray | None,
        partition: PartitionConfig,
        factory: BlockFactory,
        is_iterative: bool,
    ) -> None:
        super().__init__(data, weights, partition)
        self.data = data
        self._user_array = user_array
        self._factory = factory
        self._is_iterative = is_iterative
        self._chunk_offsets: list[int] = np.cumsum([0, *data.chunks[0]]).tolist()
        self._scheduler = get_scheduler(collections=[data])
        # Dask runs one task per thread, so a task starts no threads unless the user asks for them.
        self._worker_config = replace(self.config, threads=self.config.threads or 1)

    def map_rows(
        self, operations: Sequence[RowOperation], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> list[Array]:
        assignment = assignment._replace(results=None)
        return [self._map_rows_lazily(operation, assignment) for operation in operations]

    def get_backend_and_kernels(self) -> tuple[str, str]:
        """Those that the first chunk's worker chose."""
        graph = self._chunk_graph
        task = Task(_make_unique_key("kernels"), Chunk.get_backend_and_kernels, TaskRef(graph.keys[0]))
        return self._scheduler(graph.tasks | {task.key: task}, task.key)

    def _map_rows_lazily(self, operation: RowOperation, assignment: Assignment) -> da.Array:
        """A lazy array that depends only on the user's array, and so outlives this source."""
        one_row = self.make_block(np.ones((1, 1, self.shape[2]), self.data.dtype))
        empty_output = to_host(operation.compute(AssignedBlock(one_row, assignment)))[:, :0]
        trailing_shape = empty_output.shape[2:]
        # Dask treats equal keys as equal results, so the key covers everything that the result depends on.
        token = compute_digest(
            self._user_array.name, self.metric.name, self.kernel_set.name, *iterate_arrays(assignment)
        )
        return da.map_blocks(
            partial(
                map_chunk, operation, empty_output, self._factory, self._worker_config, self._chunk_offsets
            ),
            self._user_array[None],
            dask.delayed(assignment, name=f"xkmeans-centers-{token}", traverse=False),
            name=f"xkmeans-{operation.name}-{token}",
            chunks=((1,), self._user_array.chunks[0], *((length,) for length in trailing_shape)),
            drop_axis=() if trailing_shape else 2,
            meta=np.empty_like(self._user_array._meta, empty_output.dtype, shape=(0,) * empty_output.ndim),
        )

    def _run_pass(self, fused: FusedPass, assignment: Assignment, record: CheckpointRecord) -> Results:
        with track_pass_progress(self.shape[1]) as report_progress:
            compute_results = partial(Chunk.compute_results, fused=fused)
            total = self._map_reduce(fused.name, compute_results, fused.merge_results, assignment)
            report_progress(self.shape[1])
        record.save_progress(self.shape[1], iterate_arrays(total))
        return total

    def _read_rows(self, indices: np.ndarray) -> np.ndarray:
        return np.concatenate(self._map_reduce("sample", Chunk.take_rows, operator.add, indices))

    def _map_reduce(
        self,
        name: str,
        compute: Callable[[Chunk, Argument], Result],
        merge: Callable[[Result, Result], Result],
        argument: Argument,
    ) -> Result:
        """Merge `compute(chunk, argument)` in a fixed tree, so that sums do not depend on the workers."""
        graph = self._chunk_graph
        argument_node = DataNode(_make_unique_key("argument"), argument)
        level_name = _make_unique_key(name)
        level = [
            Task((level_name, index), compute, TaskRef(key), argument_node.ref())
            for index, key in enumerate(graph.keys)
        ]
        nodes = [argument_node, *level]
        input_count = min(max(_MAX_MERGE_BYTES // self.budget.center_bytes, 2), _MAX_MERGE_INPUTS)
        while len(level) > 1:
            level_name = _make_unique_key("merge")
            level = [
                Task((level_name, inputs.start), _merge_all, merge, *(task.ref() for task in level[inputs]))
                for inputs in generate_slices(len(level), input_count)
            ]
            nodes += level
        with warnings.catch_warnings():
            # The centers are in the graph on purpose: scattered ones would be lost with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._scheduler(graph.tasks | {node.key: node for node in nodes}, level[0].key)

    @cached_property
    def _chunk_graph(self) -> _ChunkGraph:
        """The chunks are persisted if there will be several passes, and the workers have the memory."""
        required_bytes = FIT_COPIES * self.data.nbytes + OVERHEAD_BYTES_PER_ROW * self.shape[1]
        required_bytes += CACHED_CENTER_COPIES * self.budget.center_bytes * len(self._chunk_offsets)
        is_persisted = (
            self._is_iterative and required_bytes <= _WORKER_MEMORY_FRACTION * self._get_worker_memory()
        )
        name = _make_unique_key("chunk")
        (data,) = dask.optimize(self.data)
        tasks = dict(data.__dask_graph__())
        keys: list[tuple[str, int]] = []
        for index, (start, stop) in enumerate(pairwise(self._chunk_offsets)):
            if start < stop:
                weights = None if self.weights is None else self.weights[:, start:stop]
                make_chunk = partial(
                    Chunk,
                    weights=weights,
                    first_row=start,
                    factory=self._factory,
                    config=self._worker_config,
                    is_persisted=is_persisted,
                )
                key = (name, len(keys))
                tasks[key] = Task(key, make_chunk, TaskRef((data.name, index, 0)))
                keys.append(key)
        if is_persisted:
            bag = Bag(tasks, name, len(keys))  # any Dask collection of these keys can be persisted
            tasks = dict(bag.persist(scheduler=self._scheduler, optimize_graph=False).__dask_graph__())
        return _ChunkGraph(tasks, keys)

    def _get_worker_memory(self) -> float:
        """The memory limits of all workers together, in bytes."""
        client = getattr(self._scheduler, "__self__", None)
        if client is None or not hasattr(client, "scheduler_info"):  # the workers are threads of this process
            return self.budget.available_bytes
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        return sum(worker["memory_limit"] or math.inf for worker in workers)


def _make_unique_key(name: str) -> str:
    return f"xkmeans-{name}-{uuid.uuid4().hex}"


def _merge_all(merge: Callable[[Result, Result], Result], *results: Result) -> Result:
    return reduce(merge, results)


def convert_shards_to_dask(shards: Shards, block_rows: int) -> da.Array:
    """Shards as a Dask array. The workers read them, so the paths must be the same there."""
    row_ranges = shards.split_into_blocks(block_rows)
    fingerprints = [(part.name, part.path, part.compute_fingerprint()) for part in shards.parts]
    return da.map_blocks(
        partial(_read_block, shards, row_ranges),
        name=f"shards-{tokenize(fingerprints, block_rows)}",
        chunks=(tuple(rows.stop - rows.start for rows in row_ranges), (shards.shape[1],)),
        meta=np.empty((0, 0), shards.dtype),
    )


def _read_block(shards: Shards, row_ranges: list[slice], block_id: tuple[int, ...] = (0,)) -> np.ndarray:
    rows = row_ranges[block_id[0]]
    (values,) = shards.read_ranges([rows])
    shards.check_finite(values, range(rows.start, rows.stop))
    return np.require(values, requirements=["OWNDATA"])  # a mapping would keep its file open
