"""The labels of a stream's latest pass, so that a pass with the same centers need not search again.

A fit numbers its clusters by the sizes that its last iteration finds, and then labels the rows. Only a tie
can change with the numbering, so blocks without one keep their labels.
"""

import numpy as np

from ..arrays import generate_slices
from ..kernels.cache import CachedBlock

_UNKNOWN = -1  # as an index, it takes the last value
_ROWS_PER_STEP = 2**16  # bounds the temporaries


class LabelMemo:
    BYTES_PER_ROW = 4

    def __init__(self, row_count: int) -> None:
        self._row_count = row_count
        self.clear_labels()

    def clear_labels(self) -> None:
        self._centers = np.empty(0)
        self._labels = np.empty((0, 0), np.int32)

    def begin_pass(self, centers: np.ndarray) -> None:
        if not np.array_equal(centers, self._centers):
            self.clear_labels()  # frees the old labels first
            self._centers = centers
            self._labels = np.full((len(centers), self._row_count), _UNKNOWN, np.int32)

    def restore_labels(self, cached: CachedBlock, centers: np.ndarray) -> None:
        if self._get_block_labels(cached).min() != _UNKNOWN:
            cached.set_labels(centers, self._labels)

    def record_labels(self, cached: CachedBlock) -> None:
        if (labels := cached.get_untied_labels()) is not None:
            self._get_block_labels(cached)[...] = labels

    def permute_centers(self, order: np.ndarray) -> None:
        """Follow when center `order[i]` becomes center i."""
        if self._centers.shape[:2] != order.shape:
            return
        self._centers = np.take_along_axis(self._centers, order[..., None], axis=1)
        for labels, item_order in zip(self._labels, order, strict=True):
            new_labels = np.append(np.argsort(item_order), _UNKNOWN).astype(np.int32)
            for rows in generate_slices(len(labels), _ROWS_PER_STEP):
                labels[rows] = new_labels[labels[rows]]

    def _get_block_labels(self, cached: CachedBlock) -> np.ndarray:
        return self._labels[:, cached.first_row : cached.first_row + cached.block.shape[1]]
