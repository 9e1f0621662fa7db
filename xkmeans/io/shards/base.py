"""One matrix that is partitioned over any number of shards."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ...arrays import generate_slices

if TYPE_CHECKING:
    import pyarrow as pa

Chunks: TypeAlias = Generator[np.ndarray, None, None]

_VALUES_PER_FINITE_CHECK = 2**20  # bounds the temporary mask


def clip_ranges(row_ranges: Sequence[slice], start: int, stop: int) -> list[slice]:
    """Return the parts of the ascending `row_ranges` between `start` and `stop`, counted from `start`."""
    first_index = bisect_right(row_ranges, start, key=lambda rows: rows.stop)
    stop_index = bisect_left(row_ranges, stop, key=lambda rows: rows.start)
    overlapping = row_ranges[first_index:stop_index] if start < stop else []
    return [slice(max(rows.start - start, 0), min(rows.stop, stop) - start) for rows in overlapping]


class Shard(ABC):
    """A file or a stored array. Row indices count the rows that have a vector, unless named `file_row`."""

    name: str  # for messages
    path: Path | None = None
    row_count: int
    dimension: int
    dtype: np.dtype
    missing_rows: np.ndarray = np.zeros(0, np.int64)  # the ascending file rows that have no vector
    feature_names: tuple[str, ...] | None = None  # if each dimension is a named column
    vector_column: str | None = None
    column_names: Sequence[str] = ()  # all the columns of the file
    text_and_id_columns: Sequence[str] = ()  # the candidates for the column that names a row
    id_columns: Sequence[str] = ()  # the columns that are written with the labels
    decoder_bytes = 0  # the memory that a read needs in addition to its result
    segment_starts: Sequence[int] = ()  # the first row of each range that a thread can decode on its own

    @abstractmethod
    def read_ranges(self, row_ranges: Sequence[slice]) -> Chunks:
        """The rows of the ascending, disjoint ranges, each in one or more chunks."""

    def iterate_columns(self, names: Sequence[str], batch_rows: int) -> Iterator["pa.RecordBatch"]:
        """The columns `names` for all file rows, in batches of at most `batch_rows`."""
        raise ValueError(f"{self.name} has no column {names[0]!r}: only Parquet shards have named columns.")

    @property
    def file_row_count(self) -> int:
        return self.row_count + len(self.missing_rows)

    def get_file_row(self, row: int) -> int:
        preceding_row_counts = self.missing_rows - np.arange(len(self.missing_rows))
        return row + int(np.searchsorted(preceding_row_counts, row, side="right"))

    def compute_fingerprint(self) -> list[object]:
        """Return JSON values that change if the rows change, to validate a checkpoint."""
        paths = [] if self.path is None else [self.path, *sorted(self.path.rglob("*"))]
        statuses = [path.stat() for path in paths if path.is_file()]
        total_size = sum(status.st_size for status in statuses)
        total_mtime = sum(status.st_mtime_ns for status in statuses)
        return [self.row_count, self.dimension, str(self.dtype), total_size, total_mtime]


class Shards:
    """The concatenated rows of several shards. `kmeans` and `predict` stream them.

    Attributes
    ----------
    shape : tuple of int
        The number of rows that have a vector, and their dimension.
    dtype : dtype
        The common type of the shards.
    nbytes : int
        The size of all the rows, once decoded.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import read_shards
    >>> np.save("rows.npy", np.eye(2))
    >>> read_shards("rows.npy").load_rows().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    ndim = 2

    def __init__(self, parts: Sequence[Shard]) -> None:
        self.parts = tuple(parts)
        nonempty_parts = [part for part in parts if part.row_count]
        if not nonempty_parts:
            others = f", nor have the other {len(parts) - 1} shards" if parts[1:] else ""
            raise ValueError(f"{parts[0].name} has no rows{others}.")
        first = nonempty_parts[0]
        for part in nonempty_parts:
            if part.dimension != first.dimension:
                raise ValueError(
                    f"{part.name} has {part.dimension} columns, but {first.name} has {first.dimension}."
                )
        self.feature_names = first.feature_names
        self.vector_column = first.vector_column
        self.offsets = list(accumulate((part.row_count for part in parts), initial=0))
        self.shape = (self.offsets[-1], first.dimension)
        common_dtype = np.result_type(*{part.dtype.newbyteorder("=") for part in nonempty_parts})
        self.dtype = common_dtype if common_dtype.itemsize <= 8 else np.dtype(np.float64)
        self.decoder_bytes = max(part.decoder_bytes for part in parts)
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self._decoded_copy: Shard | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_decoded_copy": None}  # a Dask worker reads the files itself

    def __repr__(self) -> str:
        return f"Shards({len(self.parts)} parts, shape={self.shape}, dtype={self.dtype})"

    def cache_decoded_rows(self, thread_count: int, report_progress: Callable[[int], object]) -> None:
        """Decode the shards into a temporary file, if the disk has room. Later reads use that file."""
        from .decoded_copy import write_decoded_copy

        self._decoded_copy = write_decoded_copy(self, thread_count, report_progress)

    @property
    def needs_decoding(self) -> bool:
        """Whether all the shards are Parquet, and have no decoded copy."""
        return self._decoded_copy is None and all(part.segment_starts for part in self.parts)

    def get_usable_mask(self) -> np.ndarray | None:
        """For each file row, whether it has a vector. None if all do."""
        if not any(len(part.missing_rows) for part in self.parts):
            return None
        masks = [np.ones(part.file_row_count, bool) for part in self.parts]
        for part, mask in zip(self.parts, masks, strict=True):
            mask[part.missing_rows] = False
        return np.concatenate(masks)

    def split_into_blocks(self, max_rows: int) -> list[slice]:
        """Split the rows into ranges of at most `max_rows`. Each is a part of one shard, or whole shards."""
        boundaries = [0]
        can_extend_last_block = False
        for start, stop in pairwise(sorted(set(self.offsets))):
            if can_extend_last_block and stop - boundaries[-2] <= max_rows:
                boundaries[-1] = stop
                continue
            block_count = -(-(stop - start) // max_rows)
            boundaries += [
                start + (stop - start) * (index + 1) // block_count for index in range(block_count)
            ]
            can_extend_last_block = block_count == 1
        return [slice(*pair) for pair in pairwise(boundaries)]

    def read_ranges(self, row_ranges: Sequence[slice]) -> Chunks:
        """The rows of each ascending range, contiguous and in `dtype`. They are copied only if necessary."""
        with closing(self._read_chunks(row_ranges)) as chunks:
            for rows in row_ranges:
                yield self._concatenate_chunks(chunks, rows.stop - rows.start)

    def load_rows(self) -> np.ndarray:
        """All rows as one array, checked to be finite."""
        (values,) = self.read_ranges([slice(0, self.shape[0])])
        self.check_finite(values, range(len(values)))
        return values

    def take_rows(
        self, indices: np.ndarray, block_rows: int, report_progress: Callable[[int], object] | None = None
    ) -> np.ndarray:
        """The rows at ascending `indices`, read in blocks. `report_progress` gets each block's last row."""
        result = np.empty((len(indices), self.shape[1]), self.dtype)
        block_stops = [block.stop for block in self.split_into_blocks(block_rows)]
        boundaries = np.searchsorted(indices, [0, *block_stops]).tolist()
        groups = [slice(start, stop) for start, stop in pairwise(boundaries) if start < stop]
        row_ranges = [slice(int(indices[group.start]), int(indices[group.stop - 1]) + 1) for group in groups]
        chunks = self.read_ranges(row_ranges)
        for group, rows, chunk in zip(groups, row_ranges, chunks, strict=True):
            # The indices are in range; the default mode would buffer `out`.
            chunk.take(indices[group] - rows.start, axis=0, out=result[group], mode="clip")
            if report_progress is not None:
                report_progress(rows.stop)
        return result

    def check_finite(self, values: np.ndarray, indices: Sequence[int] | np.ndarray) -> None:
        """Raise ValueError, with shard and row, if the rows `values` at `indices` hold NaN or infinity."""
        for rows in generate_slices(len(values), _VALUES_PER_FINITE_CHECK // self.shape[1]):
            is_finite = np.isfinite(values[rows])
            if not is_finite.all():
                row, column = np.argwhere(~is_finite)[0] + (rows.start, 0)
                kind = "NaN" if np.isnan(values[row, column]) else "infinity"
                name, file_row = self.locate_row(int(indices[row]))
                raise ValueError(f"{name} contains {kind} at row {file_row}, column {column} (from 0).")

    def locate_row(self, row: int) -> tuple[str, int]:
        """The name of the shard that holds `row`, and the row's index in that file."""
        index = bisect_right(self.offsets, row) - 1
        return self.parts[index].name, self.parts[index].get_file_row(row - self.offsets[index])

    def _read_chunks(self, row_ranges: Sequence[slice]) -> Chunks:
        """Yield the rows of `row_ranges`, split at the boundaries of shards."""
        if self._decoded_copy is not None:
            yield from self._decoded_copy.read_ranges(row_ranges)
            return
        first_index = bisect_right(self.offsets, row_ranges[0].start) - 1
        for index in range(first_index, bisect_left(self.offsets, row_ranges[-1].stop)):
            if local_ranges := clip_ranges(row_ranges, self.offsets[index], self.offsets[index + 1]):
                yield from self.parts[index].read_ranges(local_ranges)

    def _concatenate_chunks(self, chunks: Iterator[np.ndarray], row_count: int) -> np.ndarray:
        chunk = next(chunks)
        if len(chunk) == row_count:
            return np.require(chunk, self.dtype, ["C", "A"])
        result = np.empty((row_count, self.shape[1]), self.dtype)
        start = 0
        while True:
            result[start : start + len(chunk)] = chunk
            start += len(chunk)
            if start == row_count:
                return result
            chunk = next(chunks)
