"""A temporary file of decoded rows. Decoding Parquet takes longer than most passes over the result."""

import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from threading import Lock

import numpy as np

from .arrays import ArrayShard
from .base import Shards

_VALUES_PER_WRITE = 2**18  # bounds the memory of each thread


def write_decoded_copy(
    shards: Shards, thread_count: int, report_progress: Callable[[int], object]
) -> ArrayShard | None:
    """Decode the segments of `shards` in parallel into a temporary file, and return it as one shard.

    Return None if the temporary directory is held in memory, or the copy would fill over half its free space.
    """
    directory = Path(tempfile.gettempdir()).resolve()
    if _is_in_memory(directory) or 2 * shards.nbytes > shutil.disk_usage(directory).free:
        return None
    row_bytes = shards.nbytes // shards.shape[0]
    parts = zip(shards.parts, shards.offsets, strict=False)
    boundaries = {offset + start for part, offset in parts for start in part.segment_starts}
    file_lock = Lock()

    def write_segment(segment: tuple[int, int]) -> int:
        start, stop = segment
        starts = range(start, stop, -(-_VALUES_PER_WRITE // shards.shape[1]))
        row_ranges = [slice(*pair) for pair in pairwise([*starts, stop])]
        for rows, chunk in zip(row_ranges, shards.read_ranges(row_ranges), strict=True):
            with file_lock:
                file.seek(rows.start * row_bytes)
                file.write(chunk.data)
        return stop

    try:
        with tempfile.TemporaryFile() as file, ThreadPoolExecutor(thread_count, "xkmeans-decode") as pool:
            for row_count in pool.map(write_segment, pairwise(sorted({*boundaries, shards.shape[0]}))):
                report_progress(row_count)
            file.flush()
            mapped_rows = np.memmap(file, shards.dtype, "r", shape=shards.shape)
    except OSError:  # the disk has filled up since the check; a damaged shard raises ValueError
        return None
    return ArrayShard("The decoded copy of the shards", lambda: mapped_rows)


def _is_in_memory(directory: Path) -> bool:
    import psutil

    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    mount_point = next((path for path in (directory, *directory.parents) if path in types), directory)
    return types.get(mount_point) in ("tmpfs", "ramfs")
