"""The compiled kernels for sparse rows."""

from typing import NamedTuple

import numpy as np

from ...utils.caching import cached_property
from ..normalization import compute_scale
from ..portable.sparse import SparseBlock
from . import csr
from .base import CompiledBlock
from .buffers import require_writable, view_read_only
from .csr_assign import (
    TransposedCenters,
    allocate_transposed_centers,
    assign_labels_kernel,
    transpose_centers,
)
from .row_ops import Csr
from .simd.target import LANES


class _IterationState(NamedTuple):
    """The centers and labels of the previous iteration."""

    scale: float
    transposed_centers: list[TransposedCenters]  # for each batch item
    center_squared_norms: np.ndarray  # (B, k)
    labels: np.ndarray  # (B, n), valid for the distinct rows


class SparseCpuBlock(CompiledBlock, SparseBlock):
    _state: _IterationState | None = None

    @cached_property
    def kernel_data(self) -> Csr:  # type: ignore[override]
        return Csr(*map(view_read_only, (self.data.indptr, self.data.indices, self.data.data)))

    @property
    def cycles_per_row(self) -> int:
        return 4 * self.data.nnz // self.shape[1]

    @cached_property
    def _row_args(self) -> tuple[Csr, np.ndarray, np.ndarray]:
        """The rows, their scales and their prepared squared norms: the first arguments of the kernels."""
        return self.kernel_data, self.row_scales, self._get_prepared_norms(slice(None))[0]

    @cached_property
    def _duplicate_of(self) -> np.ndarray:
        """For each row, an equal row whose label it shares, or itself. Tag sets have many duplicates."""
        n = self.shape[1]
        duplicate_of = np.empty(n, np.int64)
        hash_table = np.zeros(2 * n + 1, np.int64)
        csr.find_duplicates(self.kernel_data, self.squared_norms[0], hash_table, duplicate_of)
        return duplicate_of

    @cached_property
    def _distinct_rows(self) -> np.ndarray:
        return np.flatnonzero(self._duplicate_of == np.arange(self.shape[1]))

    def compute_squared_norms(self) -> np.ndarray:
        squared_norms = np.empty(self.shape[1])
        self.run_kernel(csr.compute_squared_norms, self.kernel_data, squared_norms, cycles=2 * self.data.nnz)
        return squared_norms[None]

    def compute_assigned_costs(self, prepared_centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not self.metric.squared:
            return super().compute_assigned_costs(prepared_centers, labels)
        costs = np.empty(labels.shape)
        squared_norms = np.vecdot(prepared_centers, prepared_centers)
        # Size limits can give equal rows different labels.
        shares_labels = np.array_equal(labels, labels.take(self._duplicate_of, axis=1))
        rows = self._distinct_rows if shares_labels else np.arange(self.shape[1])
        args = (*self._row_args, require_writable(prepared_centers), squared_norms, labels, rows, costs)
        self.run_kernel(csr.compute_assigned_costs, *args, cycles=2 * self.cycles_per_row * len(rows))
        return costs.take(self._duplicate_of, axis=1) if shares_labels else costs

    def find_nearest(self, prepared_centers: np.ndarray, is_iterating: bool) -> np.ndarray:
        if not self.metric.squared:
            return super().find_nearest(prepared_centers, is_iterating)
        with np.errstate(all="ignore"):  # a score that overflows makes its row ambiguous
            labels = self._label_distinct_rows(prepared_centers)
        labels = self._resolve_ambiguous_labels(prepared_centers, labels)
        return labels.take(self._duplicate_of, axis=1)

    def _label_distinct_rows(self, prepared_centers: np.ndarray) -> np.ndarray:
        prepared_centers = require_writable(prepared_centers)
        batch_size, k, d = prepared_centers.shape
        n = self.shape[1]
        if self.metric.unit_length:  # exactly 1, so that the many true ties of sparse rows compare equal
            squared_norms = np.ones((batch_size, k))
        else:
            squared_norms = np.vecdot(prepared_centers, prepared_centers)
        scale = compute_scale(max(self.max_row_norm, float(squared_norms.max()) ** 0.5))
        state = self._state
        self._state = None  # an interrupted call leaves invalid margins
        if state is None or state.center_squared_norms.shape != squared_norms.shape or state.scale != scale:
            transposed_centers = [allocate_transposed_centers(n, k, d, scale) for _ in range(batch_size)]
            state = _IterationState(
                scale, transposed_centers, squared_norms, np.zeros((batch_size, n), np.int32)
            )
        max_norm_changes = np.abs(squared_norms - state.center_squared_norms).max(axis=1) * scale * scale
        items = (prepared_centers, squared_norms, state.transposed_centers, max_norm_changes, state.labels)
        for item_args in zip(*items, strict=True):
            self._assign_batch_item(*item_args)
        self._state = state._replace(center_squared_norms=squared_norms)
        return state.labels

    def _assign_batch_item(
        self,
        centers: np.ndarray,
        squared_norms: np.ndarray,
        transposed: TransposedCenters,
        max_norm_change: float,
        labels: np.ndarray,
    ) -> None:
        padded_k = len(transposed.squared_norms)
        transposed.squared_norms[: len(centers)] = squared_norms * transposed.scale * transposed.scale
        self.run_kernel(transpose_centers, centers, transposed, cycles=2 * centers.size)
        rows = self._distinct_rows
        args = (*self._row_args, centers, squared_norms, transposed, max_norm_change, rows)

        def assign_tasks(task_counter: np.ndarray) -> None:
            assign_labels_kernel(task_counter, *args, np.empty(padded_k + 2 * LANES, np.float32), labels)

        self.run_worker(assign_tasks, cycles=(self.cycles_per_row + 32) * len(rows) * padded_k // LANES)
