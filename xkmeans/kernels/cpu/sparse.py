"""The compiled kernels for sparse rows."""

import numpy as np

from ...utils.caching import cached_property
from ..normalization import compute_scale
from ..portable.sparse import SparseBlock
from . import csr
from .base import CompiledBlock
from .buffers import allocate_aligned, require_writable, view_read_only
from .csr_assign import TransposedCenters, assign_labels_kernel, transpose_centers
from .row_ops import Csr
from .simd.target import LANES


class SparseCpuBlock(CompiledBlock, SparseBlock):
    _transposed_centers = np.empty((0, 0), np.float32)  # kept, since a new table would page-fault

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
        labels = np.zeros((len(prepared_centers), self.shape[1]), np.int32)
        for centers, item_labels in zip(require_writable(prepared_centers), labels, strict=True):
            with np.errstate(all="ignore"):  # a score that overflows makes its row ambiguous
                self._label_distinct_rows(centers, item_labels)
        return self._resolve_ambiguous_labels(prepared_centers, labels).take(self._duplicate_of, axis=1)

    def _label_distinct_rows(self, centers: np.ndarray, labels: np.ndarray) -> None:
        k, d = centers.shape
        padded_k = k + -k % (2 * LANES)
        # Unit centers get a norm of exactly 1, so that the many true ties of sparse rows compare equal.
        squared_norms = np.ones(k) if self.metric.unit_length else np.vecdot(centers, centers)
        scale = compute_scale(max(self.max_row_norm, float(squared_norms.max()) ** 0.5))
        if self._transposed_centers.shape != (d, padded_k):
            self._transposed_centers = allocate_aligned((d, padded_k), np.float32)
        transposed = TransposedCenters(scale, self._transposed_centers, np.full(padded_k, np.inf, np.float32))
        transposed.squared_norms[:k] = squared_norms * scale * scale
        self.run_kernel(transpose_centers, centers, transposed, cycles=2 * centers.size)
        rows = self._distinct_rows
        args = (*self._row_args, centers, squared_norms, transposed, rows)

        def assign_tasks(task_counter: np.ndarray) -> None:
            assign_labels_kernel(task_counter, *args, np.empty(padded_k + 2 * LANES, np.float32), labels)

        self.run_worker(assign_tasks, cycles=(self.cycles_per_row + 32) * len(rows) * padded_k // LANES)
