"""A counting sort of rows by label, in two launches and with no synchronization.

A *bucket* holds the rows of one label in one batch item, in any order. An *entry* of a bucket has the row's
index in its low 32 bits, then a bit that says whether the row leaves the label, and then the bucket's index.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ...arrays import Array, Namespace
from .launch import launch_kernel
from .tiles import locate_tile

_ROWS_PER_PROGRAM = 1024
_BUCKETS_PER_STEP = 1024


class BucketTable(NamedTuple):
    """The buckets (B, copy_count, k), flattened."""

    counts: Array  # zero between sorts, and followed by a counter of programs
    ends: Array  # offsets into the entries
    k: Array
    copy_count: Array  # tiles of rows take turns among a label's copies, so that few atomic additions queue
    bucket_count: Array


@triton.jit
def unpack_entries(entries: tl.tensor) -> tl.tuple:
    """The bucket, the row, and whether the row leaves the bucket's label."""
    return (entries >> 33).to(tl.int32), entries & 0xFFFFFFFF, (entries >> 32 & 1) != 0


@triton.jit
def _add_entries(
    offsets_ptr: tl.tensor, entries_ptr: tl.tensor, buckets: tl.tensor, low_bits: tl.tensor, mask: tl.tensor
) -> None:
    positions = tl.atomic_add(offsets_ptr + buckets, 1, mask=mask, sem="relaxed")
    if entries_ptr is not None:
        entries = buckets.to(tl.int64) << 33 | low_bits
        tl.store(entries_ptr + positions, entries.to(entries_ptr.dtype.element_ty), mask=mask)


@triton.jit
def _convert_counts_to_starts(
    counts_ptr: tl.tensor, starts_ptr: tl.tensor, bucket_count: tl.tensor, BLOCK_K: tl.constexpr
) -> None:
    """An exclusive prefix sum, which resets the counts for the next sort."""
    total = tl.full((), 0, tl.int64)
    for first_bucket in range(0, bucket_count.to(tl.int32), BLOCK_K):
        buckets = first_bucket + tl.arange(0, BLOCK_K)
        mask = buckets < bucket_count
        counts = tl.where(mask, tl.atomic_xchg(counts_ptr + buckets, 0, mask=mask, sem="relaxed"), 0)
        tl.store(starts_ptr + buckets, total + tl.cumsum(counts, 0) - counts, mask=mask)
        total += tl.sum(counts, 0)


@triton.jit
def fill_buckets_kernel(
    labels_ptr: tl.tensor,
    previous_labels_ptr: tl.tensor,
    previous_count: tl.tensor,
    n: tl.tensor,
    buckets: BucketTable,
    entries_ptr: tl.tensor,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Without `entries_ptr`, find where each bucket starts. With it, advance each start to the end."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    first_bucket = (batch_index * buckets.copy_count * buckets.k).to(tl.int32)
    first_bucket += tl.program_id(0) % buckets.copy_count.to(tl.int32) * buckets.k.to(tl.int32)
    tile_rows = tl.arange(0, BLOCK_N)
    rows = start + tile_rows
    mask = tile_rows < tl.minimum(n - start, BLOCK_N).to(tl.int32)
    labels = tl.load(labels_ptr + (batch_index * n + start) + tile_rows, mask=mask, other=0)
    target_ptr = buckets.counts if entries_ptr is None else buckets.ends
    if previous_labels_ptr is not None:
        previous_ptrs = previous_labels_ptr + (batch_index * n + start) + tile_rows
        previous = tl.load(
            previous_ptrs, mask=tile_rows < tl.minimum(previous_count - start, BLOCK_N).to(tl.int32), other=-1
        )
        mask &= labels != previous
        _add_entries(target_ptr, entries_ptr, first_bucket + previous, rows | 1 << 32, mask & (previous >= 0))
        if entries_ptr is not None:
            tl.debug_barrier()  # other threads may have read these labels
            tl.store(previous_ptrs, labels, mask=mask)
    _add_entries(target_ptr, entries_ptr, first_bucket + labels, rows, mask)

    if entries_ptr is None:
        # The last counter is that of the finished programs. The program that finishes last sees all counts.
        tl.debug_barrier()
        if tl.atomic_add(buckets.counts + buckets.bucket_count, 1, sem="acq_rel") == tl.num_programs(0) - 1:
            tl.store(buckets.counts + buckets.bucket_count, 0)
            _convert_counts_to_starts(buckets.counts, buckets.ends, buckets.bucket_count, BLOCK_K)


class Buckets:
    def __init__(self, xp: Namespace, batch_size: int, k: int, copy_count: int = 1) -> None:
        bucket_count = batch_size * copy_count * k
        counts = xp.zeros(bucket_count + 1, dtype=xp.int64)
        self.table = BucketTable(counts, xp.empty(bucket_count, dtype=xp.int64), k, copy_count, bucket_count)
        self._previous_count = 0  # of the labels that the previous call left

    def sort_rows(self, labels: Array, entries: Array, previous_labels: Array | None = None) -> Array:
        """Fill and return `entries`. If their type has 32 bits, they are only the indices of the rows.

        `previous_labels` is a buffer that keeps the labels from call to call. With it, a row whose label has
        changed gets an entry in its old and in its new bucket, and the other rows get none.
        """
        batch_size, n = labels.shape
        grid_size = batch_size * triton.cdiv(n, _ROWS_PER_PROGRAM)
        arguments = (labels, previous_labels, self._previous_count, n, self.table)
        sizes = {"BLOCK_N": _ROWS_PER_PROGRAM, "BLOCK_K": _BUCKETS_PER_STEP}
        launch_kernel(fill_buckets_kernel, grid_size, *arguments, None, **sizes)
        launch_kernel(fill_buckets_kernel, grid_size, *arguments, entries, **sizes)
        self._previous_count = n
        return entries
