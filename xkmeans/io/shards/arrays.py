"""Shards that support slicing: `.npy` files, memory maps, and HDF5 and Zarr arrays."""

import math
import mmap
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...arrays import Array, is_real_dtype
from ..errors import translate_errors
from .base import Chunks, Shard

_READ_ERRORS = (OSError, ValueError, EOFError, KeyError, RuntimeError, AttributeError)
_FINGERPRINT_ROWS = 16  # an open array may have no file, so its fingerprint also samples the content
_HUGE_PAGE_BYTES = 2**21
_MAX_CONCURRENT_CHUNKS = 10  # Zarr's default
_DECODER_COPIES = 3  # the compressed chunk, the decoded one, and buffers that Zarr frees late


class ArrayShard(Shard):
    """`open_array` is called for each read, so that hundreds of files are never open at once."""

    def __init__(self, name: str, open_array: Callable[[], Array], path: Path | None = None) -> None:
        self.name = name
        self.open_array = open_array
        self.path = path
        with translate_errors(f"{name} cannot be read as an array", *_READ_ERRORS):
            array = open_array()
            self.shape = tuple(array.shape)
            self.dtype = np.dtype(array.dtype)
        has_valid_shape = len(self.shape) in (1, 2) and not (self.shape[0] and 0 in self.shape)
        if not (is_real_dtype(self.dtype) and has_valid_shape):
            raise ValueError(f"{name} holds {self.dtype} of shape {self.shape}, not rows of numbers.")
        self.row_count = self.shape[0]
        self.dimension = self.shape[1] if len(self.shape) == 2 else 1
        self.decoder_bytes = self._estimate_decoder_bytes(getattr(array, "chunks", None))

    def read_ranges(self, row_ranges: Sequence[slice]) -> Chunks:
        message = f"{self.name} cannot be read as an array"
        with translate_errors(message, *_READ_ERRORS):
            array = self.open_array()
        if tuple(array.shape) != self.shape or array.dtype != self.dtype:
            raise ValueError(f"{self.name} has changed since the run began.")
        mapping = _get_shared_mapping(array)
        for rows in row_ranges:
            with translate_errors(f"{message} at rows {rows.start} to {rows.stop - 1}", *_READ_ERRORS):
                chunk = np.asarray(array[rows]).reshape(-1, self.dimension)
            if mapping is not None:
                # The array interface describes bfloat16 only as two bytes.
                chunk = np.asarray(_MappedChunk(chunk, mapping)).view(chunk.dtype)
            yield chunk

    def compute_fingerprint(self) -> list[object]:
        sample_size = min(self.row_count, _FINGERPRINT_ROWS)
        indices = np.unique(np.linspace(0, self.row_count - 1, sample_size, dtype=int)).tolist()
        chunks = self.read_ranges([slice(index, index + 1) for index in indices])
        return [*super().compute_fingerprint(), zlib.crc32(b"".join(chunk.tobytes() for chunk in chunks))]

    def _estimate_decoder_bytes(self, chunk_shape: tuple[int, ...] | None) -> int:
        """Zarr and HDF5 decode whole chunks. A block that is smaller than one can still overlap two."""
        if not chunk_shape or isinstance(chunk_shape[0], tuple):  # Dask lists the size of every chunk
            return 0
        chunks_per_row = -(-self.dimension // math.prod(chunk_shape[1:]))
        chunk_count = chunks_per_row * (1 if self.row_count <= chunk_shape[0] else 2)
        chunk_bytes = math.prod(chunk_shape) * self.dtype.itemsize
        return _DECODER_COPIES * chunk_bytes * min(chunk_count, _MAX_CONCURRENT_CHUNKS)


def _get_shared_mapping(array: object) -> mmap.mmap | None:
    """The mapping behind `array`, if its pages can be discarded and reread. Copy-on-write pages cannot."""
    is_shared = False
    while isinstance(array, np.ndarray):
        is_shared = isinstance(array, np.memmap) and array.mode != "c"
        array = array.base
    return array if is_shared and isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") else None


class _MappedChunk:
    """Memory-mapped rows. When their last view is deleted, their pages are removed from the resident set."""

    def __init__(self, chunk: np.ndarray, mapping: mmap.mmap) -> None:
        self.chunk = chunk
        self.mapping = mapping
        self.__array_interface__ = chunk.__array_interface__
        base_address = np.frombuffer(mapping, np.uint8, 1).ctypes.data
        start, stop = (address - base_address for address in np.lib.array_utils.byte_bounds(chunk))
        # A page fault also maps the neighboring pages, up to one huge page.
        start -= start % _HUGE_PAGE_BYTES
        stop = min(stop + -stop % _HUGE_PAGE_BYTES, len(mapping))
        self.madvise_arguments = (mmap.MADV_DONTNEED, start, stop - start)

    def __del__(self) -> None:
        self.mapping.madvise(*self.madvise_arguments)
