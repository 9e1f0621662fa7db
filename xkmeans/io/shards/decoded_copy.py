"""A temporary file of decoded rows. Decoding Parquet takes longer than most passes over the result."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np

from ...arrays import generate_slices
from .base import Shards

_VALUES_PER_WRITE = 2**18  # bounds the memory of each thread


def write_decoded_copy(
    shards: Shards, segments: Sequence[slice], thread_count: int, report_progress: Callable[[int], object]
) -> np.memmap | None:
    """Decode the row ranges `segments` in parallel into a temporary file, and return its memory map.

    Return None if the temporary directory is held in memory, or the copy would fill over half its free space.
    """
    directory = Path(tempfile.gettempdir()).resolve()
    if _is_in_memory(directory) or 2 * shards.nbytes > shutil.disk_usage(directory).free:
        return None
    row_bytes = shards.nbytes // shards.shape[0]
    file_lock = Lock()

    def write_segment(segment: slice) -> int:
        ranges = generate_slices(segment.stop - segment.start, -(-_VALUES_PER_WRITE // shards.shape[1]))
        row_ranges = [slice(segment.start + rows.start, segment.start + rows.stop) for rows in ranges]
        for rows, chunk in zip(row_ranges, shards.read_ranges(row_ranges), strict=True):
            with file_lock:
                file.seek(rows.start * row_bytes)
                file.write(chunk.data)
        return segment.stop

    try:
        with tempfile.TemporaryFile() as file, ThreadPoolExecutor(thread_count, "xkmeans-decode") as pool:
            for row_count in pool.map(write_segment, segments):
                report_progress(row_count)
            file.flush()
            return np.memmap(file, shards.dtype, "r", shape=shards.shape)
    except OSError:  # the disk has filled up since the check; a damaged shard raises ValueError
        return None


def _is_in_memory(directory: Path) -> bool:
    import psutil

    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)
    ]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype in ("tmpfs", "ramfs")
