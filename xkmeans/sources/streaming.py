"""Rows that are read again on each pass, one block at a time, while earlier blocks are processed."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from threading import Lock

import numpy as np

from ..arrays import HOST, Array, move_array, to_host
from ..arrays.nested import iterate_arrays, move_nested
from ..io.shards import Shards
from ..io.shards.base import Chunks
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.block import Block
from ..kernels.reductions import Reduction
from ..kernels.row_operations import RowOperation
from ..utils.progress import track_pass_progress
from ..utils.system import trim_heap
from ..utils.threads import get_thread_count
from .budget import BLOCKS_IN_FLIGHT, CACHE_BYTES_PER_ROW, CACHE_COPIES, CACHED_CENTER_COPIES, FIT_COPIES
from .checkpoint import CheckpointRecord
from .fused_pass import BlockOutput, FusedPass, Results
from .label_memo import LabelMemo
from .partitioned import PartitionConfig, PartitionedSource
from .spill import SpillBuffer

# Two blocks at once, with half the threads each, overlap each other's serial steps. That needs several
# blocks, and centers that are small beside a block.
_CONCURRENT_BLOCKS = 2
_MIN_BLOCKS_FOR_CONCURRENCY = 4
_MIN_BLOCK_TO_CENTER_RATIO = 4
_OUTPUT_BYTES_PER_VALUE = 16  # a float64, and one temporary copy
_BYTES_PER_DECODER = 2**24  # the pages and the batch that one thread holds while it decodes Parquet
_MEMO_FRACTION = 0.3  # of the memory beside the blocks; it is freed before a sample is read
_PAGE_TOUCH_STRIDE = 2**16  # Linux maps this many bytes around a page fault


class StreamingSource(PartitionedSource):
    def __init__(self, data: Shards, weights: np.ndarray | None, partition: PartitionConfig) -> None:
        super().__init__(data, weights, partition)
        self.data = data
        self._resident_blocks: dict[int, Block] = {}  # by first row
        self._block_bytes = self.budget.block_rows * self.budget.row_bytes
        remaining_bytes = self.budget.available_bytes - BLOCKS_IN_FLIGHT * self._block_bytes
        thread_count = get_thread_count(self.config.threads)
        # A fit makes several passes. A single pass gains only if more threads can decode.
        if data.needs_decoding and (self.config.cache_budget_bytes or thread_count > 2):
            decoder_count = min(thread_count, max(2, self.budget.available_bytes // _BYTES_PER_DECODER))
            with track_pass_progress(self.shape[1], name="Decoding") as report_progress:
                data.cache_decoded_rows(decoder_count, report_progress)
        memo_bytes = LabelMemo.BYTES_PER_ROW * self.shape[1]
        self._label_memo = None
        if (
            self.config.cache_budget_bytes
            and self.context is HOST
            and memo_bytes <= remaining_bytes * _MEMO_FRACTION
        ):
            self._label_memo = LabelMemo(self.shape[1])
            remaining_bytes -= memo_bytes
        # One half is for resident blocks, and the other for row outputs.
        self._half_remaining_bytes = remaining_bytes // 2
        self._use_concurrent_blocks = (
            self.context is HOST
            and thread_count > 1
            and self.shape[1] >= _MIN_BLOCKS_FOR_CONCURRENCY * self.budget.block_rows
            and self._block_bytes >= _MIN_BLOCK_TO_CENTER_RATIO * self.budget.center_bytes
        )
        if self._use_concurrent_blocks:
            thread_count = -(-thread_count // _CONCURRENT_BLOCKS)
        self._block_config = replace(self.config, threads=thread_count)

    def map_rows(
        self, operations: Sequence[RowOperation], assignment: Assignment, prefetch: Sequence[Reduction] = ()
    ) -> list[Array]:
        k = assignment.centers.shape[1]
        output_width = max(operation.values_per_row or k for operation in operations)
        max_output_rows = max(self._block_bytes // (_OUTPUT_BYTES_PER_VALUE * output_width), 1)
        fused = FusedPass(tuple(prefetch), tuple(operations))
        record = self._open_record(fused, assignment)
        results, outputs = self._scan_rows(
            fused, assignment, record, min(self.budget.block_rows, max_output_rows)
        )
        if assignment.results is not None:
            assignment.results.update(zip(fused.reductions, results, strict=True))
        return outputs

    def permute_centers(self, order: Array) -> None:
        if self._label_memo is not None:
            self._label_memo.permute_centers(order)

    def _read_rows(self, indices: np.ndarray) -> np.ndarray:
        if self._label_memo is not None:
            self._label_memo.clear_labels()
        self._resident_blocks.clear()  # their memory is needed for the sample
        with track_pass_progress(self.shape[1], name="Sampling") as report_progress:
            values = self.data.take_rows(indices, self.budget.block_rows, report_progress)
        self.data.check_finite(values, indices)
        return values

    def _run_pass(self, fused: FusedPass, assignment: Assignment, record: CheckpointRecord) -> Results:
        return self._scan_rows(fused, assignment, record, self.budget.block_rows)[0]

    def _scan_rows(
        self, fused: FusedPass, assignment: Assignment, record: CheckpointRecord, block_rows: int
    ) -> tuple[Results, list[Array]]:
        """The merged results, and the output of each row operation for every row, from one pass."""
        total = None
        buffers = []
        with ExitStack() as stack:
            if record.progress:
                saved_arrays = iter(record.arrays)
                total = move_nested(fused.unflatten_results(saved_arrays), self.context)
                buffers = self._open_buffers(stack, record, list(saved_arrays))
            block_outputs = self._process_blocks(fused, assignment, record.progress, block_rows)
            for rows, (results, device_outputs) in stack.enter_context(closing(block_outputs)):
                # In place, since the blocks hold no reference to their results.
                total = results if total is None else fused.merge_results(total, results, in_place=True)
                del results
                outputs = [to_host(output) for output in device_outputs]
                buffers = buffers or self._open_buffers(stack, record, outputs)
                for buffer, output in zip(buffers, outputs, strict=True):
                    buffer.append_rows(output)
                if record.path is not None and (rows.stop == self.shape[1] or record.is_save_due()):
                    for buffer in buffers:
                        buffer.sync_file()
                    empty_examples = [output[:, :0] for output in outputs]
                    record.save_progress(rows.stop, [*iterate_arrays(total), *empty_examples])
            assert total is not None
            return total, [buffer.get_array() for buffer in buffers]

    def _open_buffers(
        self, stack: ExitStack, record: CheckpointRecord, examples: Sequence[np.ndarray]
    ) -> list[SpillBuffer]:
        max_bytes = self._half_remaining_bytes // max(len(examples), 1)
        return [
            stack.enter_context(
                SpillBuffer(self.shape[1], example, max_bytes, record.get_output_path(index), record.progress)
            )
            for index, example in enumerate(examples)
        ]

    def _process_blocks(
        self,
        fused: FusedPass,
        assignment: Assignment,
        first_row: int,
        block_rows: int,
    ) -> Generator[tuple[slice, BlockOutput], None, None]:
        """Each block's rows and output, in order."""
        resident_rows = 0 if fused.row_operations else self._count_resident_rows()
        trim_heap()  # of the sample and the last pass
        if self._label_memo is not None:
            self._label_memo.begin_pass(assignment.centers)
        row_ranges = [rows for rows in self.data.split_into_blocks(block_rows) if rows.start >= first_row]
        resident_blocks = dict(self._resident_blocks) if block_rows == self.budget.block_rows else {}
        unread_ranges = [rows for rows in row_ranges if rows.start not in resident_blocks]

        def load_and_compute(rows: slice, values: Future[Array]) -> BlockOutput:
            block = self._make_block(rows, values.result(), is_resident=rows.stop <= resident_rows)
            return self._compute_block(fused, block, assignment, rows)

        chunks = self.data.read_ranges(unread_ranges)
        # An interrupt while the reader's thread starts hides that thread from `shutdown`.
        chunks_lock = Lock()

        def fetch_chunk() -> Array:
            with chunks_lock:
                return self._fetch_chunk(chunks)

        def close_chunks() -> None:
            with chunks_lock:
                chunks.close()

        with ExitStack() as stack:
            stack.callback(close_chunks)
            report_progress = stack.enter_context(track_pass_progress(self.shape[1], first_row))
            workers = ThreadPoolExecutor(_CONCURRENT_BLOCKS, "xkmeans-block")
            reader = ThreadPoolExecutor(1, "xkmeans-read")
            stack.callback(workers.shutdown, cancel_futures=True)
            stack.callback(reader.shutdown, cancel_futures=True)

            def schedule_block(rows: slice) -> Callable[[], BlockOutput]:
                """Start to read the block, and return a function that waits for its output."""
                if rows.start in resident_blocks:
                    task = partial(self._compute_block, fused, resident_blocks[rows.start], assignment, rows)
                else:
                    task = partial(load_and_compute, rows, reader.submit(fetch_chunk))
                return workers.submit(task).result if self._use_concurrent_blocks else task

            unscheduled_ranges = deque(row_ranges)
            pending_outputs: deque[Callable[[], BlockOutput]] = deque()
            for rows in row_ranges:
                while unscheduled_ranges and len(pending_outputs) < BLOCKS_IN_FLIGHT:
                    pending_outputs.append(schedule_block(unscheduled_ranges.popleft()))
                yield rows, pending_outputs.popleft()()
                report_progress(rows.stop)

    def _count_resident_rows(self) -> int:
        """How many of the first rows can stay in memory between passes, with their caches."""
        if not self.config.cache_budget_bytes or self.context is not HOST:
            return 0
        stops = np.array([rows.stop for rows in self.data.split_into_blocks(self.budget.block_rows)])
        cumulative_bytes = stops * float(FIT_COPIES * self.budget.row_bytes)
        cumulative_bytes += np.arange(1, len(stops) + 1) * CACHED_CENTER_COPIES * self.budget.center_bytes
        return int(stops[cumulative_bytes <= self._half_remaining_bytes].max(initial=0))

    def _make_block(self, rows: slice, values: Array, is_resident: bool) -> Block:
        weights = None if self.weights is None else move_array(self.weights[:, rows], self.context)
        cache_budget = 0
        if is_resident:
            values = np.require(values, requirements=["OWNDATA"])  # a mapping would keep its file open
            cache_budget = CACHE_COPIES * values.nbytes + CACHE_BYTES_PER_ROW * len(values)
        config = replace(self._block_config, cache_budget_bytes=cache_budget)
        shard_name, file_row = self.data.locate_row(rows.start)
        try:
            block = self.kernel_set.dense(move_array(values[None], self.context), weights, config, file_row)
        except ValueError as error:
            self.data.check_finite(to_host(values), range(rows.start, rows.stop))
            raise ValueError(f"In the rows from {shard_name} on: {error}") from None
        if is_resident:
            self._resident_blocks[rows.start] = block
        return block

    def _fetch_chunk(self, chunks: Chunks) -> Array:
        """The next chunk. Touching the pages of a mapped one makes this thread wait for the disk."""
        chunk = next(chunks)
        chunk.reshape(-1).view(np.uint8)[::_PAGE_TOUCH_STRIDE].max()
        return chunk

    def _compute_block(
        self, fused: FusedPass, block: Block, assignment: Assignment, rows: slice
    ) -> BlockOutput:
        """Each pass sums from zero, so a resident `block` gives the same bits as a new one."""
        if self._label_memo is not None:
            assignment = self._label_memo.restore_labels(assignment, rows)
        assigned = AssignedBlock(block, assignment, rows.start)
        output = fused.compute_block(assigned)
        if self._label_memo is not None:
            self._label_memo.record_labels(assigned)
        return output
