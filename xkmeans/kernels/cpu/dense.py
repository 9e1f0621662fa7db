"""The compiled kernels for dense rows."""

from weakref import proxy

import numpy as np
from numpy.typing import DTypeLike

from ...arrays import generate_slices, get_center_dtype
from ..block import TopCenters
from ..center_groups import CenterGroups
from ..medians import get_weight_tolerance, sort_rows_by_label
from ..validation import NormRange
from .assigner import CpuAssigner, RowOutOfRangeError
from .base import CompiledBlock
from .buffers import EMPTY_ARRAY, EMPTY_LABELS, require_writable, view_read_only
from .distances import compute_assigned_costs
from .medians import MAX_COLUMNS_PER_TASK, allocate_median_workspace, compute_medians_kernel
from .pairwise import (
    ROWS_PER_TASK,
    TAKE_SQUARE_ROOT,
    allocate_tile_workspace,
    build_panels,
    compute_pairwise_costs,
)
from .quantize import FLOAT_L1, FLOAT_L2, INT8, INT16
from .routed import find_nearest_routed
from .simd.target import HAS_INT8_DOT, HAS_INT16_DOT, HAS_NATIVE_INT8_DOT, LANES
from .top import find_top_centers

# Squares of differences between points of these norms are normal float32 values.
_MIN_FLOAT32_NORM = 1e-9
_MAX_FLOAT32_NORM = 1e15
# The encodings are tried on a few rows when that is a small part of the first assignment.
_TRIAL_ROWS = 256
_MIN_ROWS_FOR_TRIAL = 16 * _TRIAL_ROWS
_MIN_WORK_FOR_TRIAL = 2**26  # B·n·k·d
# For a block that is labeled once. Without dot-product instructions, int8 is only a little faster than int16.
_MIN_SINGLE_PASS_WORK_FOR_TRIAL = _MIN_WORK_FOR_TRIAL if HAS_NATIVE_INT8_DOT else 2**32
_MAX_UNQUANTIZED_CENTERS = 32  # up to this k, one pass in float32 takes less time than quantizing the rows
# Below these widths, the header and the conversion to float take longer than an integer encoding saves.
_MIN_INT16_COLUMNS = 12
_MIN_INT8_COLUMNS = 48
_MAX_INTEGER_COLUMNS = 2**16 - 1  # more could overflow a 32-bit dot product
_VALUES_PER_COPY = 2**17  # in one task of `take_raw_rows`
# The medians' column buffers hold this many values per thread or, if more, this fraction of the block in all.
_MIN_MEDIAN_BUFFER_VALUES = 2**20
_MEDIAN_BUFFER_FRACTION = 1 / 4


class CpuBlock(CompiledBlock):
    supports_routing = True
    supports_deferred_validation = True
    _assigner: CpuAssigner | None = None

    def compute_squared_norms(self) -> np.ndarray:
        origin = np.zeros((self.shape[0], 1, self.shape[2]))
        return self._fill_costs(np.zeros(self.shape[:2]), EMPTY_ARRAY, origin, EMPTY_LABELS, squared=True)

    def find_nearest(self, prepared_centers: np.ndarray, is_iterating: bool) -> np.ndarray:
        return self._label_rows(require_writable(prepared_centers), is_iterating, EMPTY_ARRAY)

    def find_nearest_with_costs(self, prepared_centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prepared_centers = require_writable(prepared_centers)
        costs = np.zeros((len(prepared_centers), self.shape[1]))
        labels = self._label_rows(prepared_centers, False, costs)
        return labels, self._fill_costs(costs, self.row_scales, prepared_centers, labels, self.metric.squared)

    def _label_rows(self, prepared_centers: np.ndarray, is_iterating: bool, costs: np.ndarray) -> np.ndarray:
        if self._norm_range is None:
            labels = self._label_unvalidated_rows(prepared_centers, costs)
            if labels is not None:
                return labels
            costs[...] = 0
        if self._assigner is None:
            self._assigner = CpuAssigner(proxy(self), self._choose_encoding(prepared_centers))
        labels = self._assigner.find_nearest(prepared_centers, is_iterating, costs)
        self.may_have_ties = bool(self._assigner.has_ties[0])
        return labels

    def find_nearest_routed(
        self, prepared_centers: np.ndarray, groups: CenterGroups, probe_count: int
    ) -> np.ndarray:
        prepared_centers = require_writable(prepared_centers)
        # In int8, nearly every row needs float64 costs to rank its probes, so int16 is faster.
        encoding = self._list_encodings(include_int8=not HAS_INT16_DOT)[0]
        return find_nearest_routed(self, encoding, prepared_centers, groups, probe_count)

    def find_top_centers(
        self, prepared_centers: np.ndarray, count: int, prices: np.ndarray | None
    ) -> TopCenters:
        self.validate_rows()
        # The error of int8 is as large as the differences between the costs of lower ranks.
        encoding = self._list_encodings(include_int8=False)[0]
        return find_top_centers(self, encoding, require_writable(prepared_centers), count, prices)

    def permute_centers(self, order: np.ndarray) -> None:
        if self._assigner is not None:
            self._assigner.permute_centers(order)

    def compute_assigned_costs(self, prepared_centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        prepared_centers = require_writable(prepared_centers)
        costs = np.zeros((len(prepared_centers), self.shape[1]))
        return self._fill_costs(costs, self.row_scales, prepared_centers, labels, self.metric.squared)

    def take_raw_rows(self, indices: np.ndarray) -> np.ndarray:
        """Copy the rows on several threads, since one would take a tenth of a mini-batch step."""
        if self.shape[0] > 1 or len(indices) > 1 or not self.data.flags.c_contiguous:
            return super().take_raw_rows(indices)
        rows = np.empty((*indices.shape, self.shape[2]), self.data.dtype)
        tasks = iter(list(generate_slices(indices.shape[1], _VALUES_PER_COPY // self.shape[2])))

        def copy_tasks(_: np.ndarray) -> None:
            # The indices are in range. With the default mode, NumPy would write to a temporary array first.
            for task in tasks:
                self.data.take(indices[0, task], axis=1, out=rows[:, task], mode="clip")

        self.run_worker(copy_tasks, cycles=rows.size)
        return rows

    def compute_costs(self, prepared_centers: np.ndarray, rows: slice, dtype: DTypeLike) -> np.ndarray:
        return self._compute_cost_matrix(prepared_centers, rows, dtype, output_scale=1.0)

    def compute_distances(self, prepared_centers: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        is_euclidean = self.metric.squared and not self.metric.unit_length
        output_scale = TAKE_SQUARE_ROOT if is_euclidean else self.metric.objective_scale
        return self._compute_cost_matrix(prepared_centers, slice(None), dtype, output_scale)

    def compute_potential_reduction(self, prepared_centers: np.ndarray, costs: np.ndarray) -> np.ndarray:
        batch_size, k, _ = prepared_centers.shape
        panels = build_panels(prepared_centers, np.float64)
        task_count = -(-self.shape[1] // ROWS_PER_TASK)
        partial_sums = np.zeros((batch_size, task_count, panels.shape[1] * LANES))
        self._run_pairwise_kernel(panels, slice(None), 1.0, np.ascontiguousarray(costs), partial_sums)
        return partial_sums.sum(axis=1)[:, :k]

    def compute_medians(self, labels: np.ndarray, centers: np.ndarray) -> np.ndarray:
        medians = centers.astype(np.float64, order="C")
        for batch_index, item_medians in enumerate(medians):
            self._update_medians(batch_index % self.shape[0], labels[batch_index], item_medians)
        return medians.astype(centers.dtype, copy=False)

    def _update_medians(self, data_index: int, labels: np.ndarray, medians: np.ndarray) -> None:
        _, n, d = self.shape
        sorted_rows, cluster_offsets = sort_rows_by_label(self, labels, len(medians), data_index)
        max_cluster_size = max(int(np.diff(cluster_offsets).max()), 1)
        buffer_values = max(
            _MIN_MEDIAN_BUFFER_VALUES, int(n * d * _MEDIAN_BUFFER_FRACTION / self.max_threads)
        )
        column_count = max(min(buffer_values // max_cluster_size, MAX_COLUMNS_PER_TASK, d), 1)
        dtype = get_center_dtype(self.context, self.data.dtype)
        weights = np.empty(0) if self.weights is None else require_writable(self.weights[data_index])
        tolerance = get_weight_tolerance(self.context)
        args = (self.kernel_data[data_index], weights, sorted_rows, cluster_offsets, tolerance)

        def select_tasks(task_counter: np.ndarray) -> None:
            workspace = allocate_median_workspace(column_count, max_cluster_size, dtype, weights.size > 0)
            compute_medians_kernel(task_counter, *args, workspace, medians)

        self.run_worker(select_tasks, cycles=4 * n * d + 400 * medians.size)

    def _label_unvalidated_rows(self, prepared_centers: np.ndarray, costs: np.ndarray) -> np.ndarray | None:
        """Labels from one read of the rows, on the assumption that their norms are like the centers'.

        None if a row has NaN, infinity or a far larger norm, which its upper bound reveals.
        """
        with np.errstate(all="ignore"):
            squared_norm = float(np.vecdot(prepared_centers, prepared_centers).max())
            if not _MIN_FLOAT32_NORM**2 < squared_norm < _MAX_FLOAT32_NORM**2:
                return None
            assumed_range = NormRange(squared_norm, squared_norm, has_zero_rows=True, is_assumed=True)
            block = CpuBlock(self.data, None, self.config, self.first_row, assumed_range)
            try:
                return block._label_rows(prepared_centers, False, costs)
            except RowOutOfRangeError:
                return None

    def _list_encodings(self, include_int8: bool) -> list[int]:
        """The encodings that suit the metric, the width and the CPU, narrowest first."""
        if not self.metric.squared:
            return [FLOAT_L1]
        d = self.shape[2]
        encodings = []
        if include_int8 and HAS_INT8_DOT and _MIN_INT8_COLUMNS <= d <= _MAX_INTEGER_COLUMNS:
            encodings.append(INT8)
        if HAS_INT16_DOT and _MIN_INT16_COLUMNS <= d <= _MAX_INTEGER_COLUMNS:
            encodings.append(INT16)
        return [*encodings, FLOAT_L2]

    def _choose_encoding(self, prepared_centers: np.ndarray) -> int:
        """The narrowest encoding that leaves few rows of a small sample ambiguous."""
        n = self.shape[1]
        if prepared_centers.shape[1] <= _MAX_UNQUANTIZED_CENTERS and not self.config.cache_budget_bytes:
            return self._list_encodings(include_int8=False)[-1]
        min_work = _MIN_WORK_FOR_TRIAL if self.config.cache_budget_bytes else _MIN_SINGLE_PASS_WORK_FOR_TRIAL
        if n < _MIN_ROWS_FOR_TRIAL or n * prepared_centers.size < min_work:
            return self._list_encodings(include_int8=False)[0]
        *integer_encodings, float_encoding = self._list_encodings(include_int8=True)
        indices = np.linspace(0, n - 1, _TRIAL_ROWS, dtype=np.int64)
        sample = self.make_similar_block(self.data.take(indices, axis=1))
        for encoding in integer_encodings:
            assigner = CpuAssigner(sample, encoding)
            assigner.find_nearest(prepared_centers, is_iterating=False)
            if not assigner.is_encoding_too_coarse(prepared_centers):
                return encoding
        return float_encoding

    def _fill_costs(
        self,
        costs: np.ndarray,
        row_scales: np.ndarray,
        prepared_centers: np.ndarray,
        labels: np.ndarray,
        squared: bool,
    ) -> np.ndarray:
        args = (self.kernel_data, row_scales, prepared_centers, labels, squared, costs)
        self.run_kernel(compute_assigned_costs, *args, cycles=costs.size * (self.shape[2] // 4 + 8))
        return costs

    def _compute_cost_matrix(
        self, prepared_centers: np.ndarray, rows: slice, dtype: DTypeLike, output_scale: float
    ) -> np.ndarray:
        batch_size, k, _ = prepared_centers.shape
        is_exact = self.data.dtype.itemsize <= 2 or self.data.dtype == np.float32
        max_magnitude = max(self.max_row_norm, np.abs(prepared_centers).max())
        is_in_range = self.max_row_norm > _MIN_FLOAT32_NORM and max_magnitude < _MAX_FLOAT32_NORM
        compute_dtype = dtype if is_exact and is_in_range else np.float64
        output = np.empty((batch_size, self.data[:, rows].shape[1], k), compute_dtype)
        panels = build_panels(prepared_centers, compute_dtype)
        self._run_pairwise_kernel(panels, rows, output_scale, EMPTY_ARRAY, output)
        return output.astype(dtype, copy=False)

    def _run_pairwise_kernel(
        self,
        panels: np.ndarray,
        rows: slice,
        output_scale: float,
        current_costs: np.ndarray,
        output: np.ndarray,
    ) -> None:
        self.validate_rows()
        data = view_read_only(self.kernel_data[:, rows])
        row_scales = np.ascontiguousarray(self.row_scales[:, rows])
        args = (data, row_scales, panels, self.metric.squared, output_scale, self.row_weights, current_costs)

        def compute_tasks(task_counter: np.ndarray) -> None:
            compute_pairwise_costs(task_counter, *args, allocate_tile_workspace(panels), output)

        self.run_worker(compute_tasks, cycles=data.shape[1] * (panels.size // LANES + 8 * len(panels)))
