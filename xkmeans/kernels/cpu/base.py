"""The base class of the compiled kernels for dense and for sparse rows: threads, and sums by label."""

from collections.abc import Callable

import numpy as np

from ...utils.caching import cached_property
from ...utils.threads import get_thread_count
from ..block import Block
from ..partition import PrefixSums
from ..statistics import ClusterStatistics
from .buffers import EMPTY_ARRAY, EMPTY_LABELS, require_writable, view_read_only
from .partition import partition_values
from .sums import accumulate_rows
from .threads import ROW_OVERHEAD_CYCLES, Result, choose_thread_count, run_in_threads

_NO_AXES = np.empty((0, 0, 0))
_ROWS_PER_CHANGED_ROW = 8  # an estimate, for an incremental update
# Each range of rows is summed into its own table, if the ranges are long and all tables fit the L2 cache.
_MIN_ROWS_PER_RANGE = 2**13
_MAX_PARTIAL_SUM_VALUES = 2**17
_MAX_ROW_RANGES = 64


class CompiledBlock(Block):
    @cached_property
    def kernel_data(self) -> np.ndarray:
        """The rows in the form that kernels take."""
        return view_read_only(self.data)

    @cached_property
    def max_threads(self) -> int:
        return get_thread_count(self.config.threads)

    @property
    def cycles_per_row(self) -> int:
        """An estimate of the time to add one row to a sum."""
        return self.shape[2]

    @property
    def row_scales(self) -> np.ndarray:
        return EMPTY_ARRAY if self.scales is None else self.scales

    @property
    def row_weights(self) -> np.ndarray:
        return EMPTY_ARRAY if self.weights is None else self.weights

    def run_worker(self, worker: Callable[[np.ndarray], Result], cycles: float) -> list[Result]:
        """Call `worker(task_counter)` on as many threads as work of about `cycles` CPU cycles can use."""
        return run_in_threads(worker, choose_thread_count(self.max_threads, cycles))

    def run_kernel(self, kernel: Callable[..., None], *args: object, cycles: float) -> None:
        """Call `kernel(task_counter, *args)` on the threads of `run_worker`."""
        self.run_worker(lambda task_counter: kernel(task_counter, *args), cycles)

    def partition_values(self, prefix: PrefixSums, k: int) -> np.ndarray:
        return partition_values(prefix, k)

    def add_rows(
        self, statistics: ClusterStatistics, labels: np.ndarray, previous: np.ndarray | None
    ) -> ClusterStatistics:
        return self._accumulate_rows(statistics, labels, previous, _NO_AXES, EMPTY_ARRAY)

    def compute_projected_statistics(
        self, labels: np.ndarray, axes: np.ndarray, offsets: np.ndarray
    ) -> ClusterStatistics:
        statistics = ClusterStatistics.make_zeros(self.context, *axes.shape)
        return self._accumulate_rows(
            statistics, labels, None, require_writable(axes), require_writable(offsets)
        )

    def _accumulate_rows(
        self,
        statistics: ClusterStatistics,
        labels: np.ndarray,
        previous_labels: np.ndarray | None,
        axes: np.ndarray,
        axis_offsets: np.ndarray,
    ) -> ClusterStatistics:
        totals = statistics.packed
        batch_size, k, width = totals.shape
        n = self.shape[1]
        cycles = batch_size * n * (self.cycles_per_row + ROW_OVERHEAD_CYCLES)
        if previous_labels is not None:
            cycles //= _ROWS_PER_CHANGED_ROW
        thread_count = choose_thread_count(self.max_threads, cycles)
        # The row ranges change the rounding, so they depend on the shape alone. Cluster ranges do not.
        row_range_count = min(
            n // _MIN_ROWS_PER_RANGE, _MAX_PARTIAL_SUM_VALUES // totals.size, _MAX_ROW_RANGES
        )
        row_range_count = max(row_range_count, 1)
        if batch_size * row_range_count >= thread_count:
            cluster_range_count = 1
        else:
            cluster_range_count = min(k, 2 * thread_count if row_range_count == 1 else thread_count)
        is_in_place = row_range_count == 1
        partial_sums = totals[:, None] if is_in_place else np.zeros((batch_size, row_range_count, k, width))
        self.run_kernel(
            accumulate_rows,
            self.kernel_data,
            self.row_scales,
            self.row_weights,
            self.squared_norms,
            labels,
            EMPTY_LABELS if previous_labels is None else previous_labels,
            axes,
            axis_offsets,
            cluster_range_count,
            partial_sums,
            cycles=cycles,
        )
        return statistics if is_in_place else ClusterStatistics(totals + partial_sums.sum(axis=1))
