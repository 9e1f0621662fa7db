"""An output for each row, appended block by block, in memory or in a file."""

import math
import os
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import numpy as np


class SpillBuffer(AbstractContextManager["SpillBuffer"]):
    """An array (1, `row_count`, ...) with the dtype and the trailing axes of `example`.

    It is written to a file if it exceeds `max_bytes`, or if there is a `path`. The first `completed_rows`
    are in that file already.
    """

    def __init__(
        self, row_count: int, example: np.ndarray, max_bytes: int, path: Path | None, completed_rows: int
    ) -> None:
        self._shape = (1, row_count, *example.shape[2:])
        self._dtype = example.dtype
        row_bytes = math.prod(self._shape[2:]) * self._dtype.itemsize
        self._fits_in_memory = row_count * row_bytes <= max_bytes
        self._completed_rows = completed_rows
        self._storage: np.ndarray | BinaryIO
        if self._fits_in_memory and path is None:
            self._storage = np.empty(self._shape, self._dtype)
        else:
            self._storage = tempfile.TemporaryFile() if path is None else path.open("a+b")  # noqa: SIM115
            self._storage.truncate(completed_rows * row_bytes)

    def append_rows(self, values: np.ndarray) -> None:
        stop = self._completed_rows + values.shape[1]
        if isinstance(self._storage, np.ndarray):
            self._storage[:, self._completed_rows : stop] = values
        else:
            # Written rather than mapped, so that the pages are never part of the resident set.
            self._storage.write(np.ascontiguousarray(values).data)
        self._completed_rows = stop

    def sync_file(self) -> None:
        if not isinstance(self._storage, np.ndarray):
            self._storage.flush()
            os.fsync(self._storage.fileno())

    def get_array(self) -> np.ndarray:
        if isinstance(self._storage, np.ndarray):
            return self._storage
        self._storage.flush()
        mapped = np.memmap(self._storage, self._dtype, "r", shape=self._shape)
        return np.array(mapped) if self._fits_in_memory else mapped

    def __exit__(self, *exception_info: object) -> None:
        if not isinstance(self._storage, np.ndarray):
            self._storage.close()
