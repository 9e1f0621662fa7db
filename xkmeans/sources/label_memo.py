"""The labels of a stream's latest pass, so that a pass with the same centers need not search again.

A fit numbers its clusters by the sizes that its last iteration finds, and then labels the rows. Only a tie
can change with the numbering, so blocks without one keep their labels.
"""

import numpy as np

from ..arrays import generate_slices
from ..kernels.assignment import AssignedBlock, Assignment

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

    def restore_labels(self, assignment: Assignment, rows: slice) -> Assignment:
        """`assignment`, with the recorded labels if it has none and those of `rows` are all known."""
        if assignment.labels is None and self._labels[:, rows].min() != _UNKNOWN:
            return assignment._replace(labels=self._labels)
        return assignment

    def record_labels(self, assigned: AssignedBlock) -> None:
        if assigned.untied_labels is not None:
            self._labels[:, assigned.rows] = assigned.untied_labels

    def permute_centers(self, order: np.ndarray) -> None:
        """Follow when center `order[i]` becomes center i."""
        if self._centers.shape[:2] != order.shape:
            return
        self._centers = np.take_along_axis(self._centers, order[..., None], axis=1)
        for labels, item_order in zip(self._labels, order, strict=True):
            new_labels = np.append(np.argsort(item_order), _UNKNOWN).astype(np.int32)
            for rows in generate_slices(len(labels), _ROWS_PER_STEP):
                labels[rows] = new_labels[labels[rows]]
