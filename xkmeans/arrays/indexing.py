"""Gathers, masked assignment and selections over a batch axis."""

import math
from collections.abc import Iterator

import array_api_compat as compat

from .context import HOST, Array, ArrayContext
from .transfer import to_host

_MIN_SEGMENT_LENGTH = 4  # below this, one sort of everything is faster than two smaller ones


def generate_slices(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `count` items."""
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def take_rows(context: ArrayContext, array: Array, indices: Array) -> Array:
    """Rows `indices` (B, m) of each batch item of `array` (B or 1, n, ...), as (B, m, ...)."""
    xp = context.xp
    batch_size, n, *row_shape = array.shape
    if batch_size == 1 and (context is HOST or context.is_cupy):  # far less overhead
        return array[0].take(indices, axis=0)
    indices = xp.astype(indices, context.index_dtype, copy=False)
    if batch_size > 1:
        offsets = xp.arange(0, batch_size * n, n, dtype=indices.dtype, device=context.device)
        indices = indices + offsets[:, None]
    rows = xp.take(xp.reshape(array, (batch_size * n, *row_shape)), xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(rows, (*indices.shape, *row_shape))


def assign_masked(array: Array, mask: Array, values: Array) -> Array:
    """`array` with `values` where `mask` is true; in place, unless the library's arrays are immutable."""
    if compat.is_writeable_array(array):
        array[mask] = values
        return array
    return array.at[mask].set(values)


def assign_in_rows(context: ArrayContext, array: Array, columns: Array, value: float) -> Array:
    """`array` (n, m) with `value` in column `columns[i]` of each row i, possibly in place."""
    if context is HOST or context.is_cupy:  # the standard has no assignment by index
        array[context.arange(len(columns)), columns] = value
        return array
    return context.xp.where(columns[:, None] == context.arange(array.shape[1]), value, array)


def find_top_indices(context: ArrayContext, values: Array, count: int) -> Array:
    """Indices of the `count` largest of each row of `values` (B, n), largest first, ties in index order."""
    xp = context.xp
    batch_size, n = values.shape
    length = int((n / count) ** 0.5)
    if length < _MIN_SEGMENT_LENGTH:
        return xp.argsort(-values, axis=1, stable=True)[:, : min(count, n)]
    # The largest values all lie in the segments with the largest maxima, so only those are sorted.
    padding = context.full((batch_size, -n % length), -math.inf, values.dtype)
    segments = xp.reshape(xp.concat([values, padding], axis=1), (batch_size, -1, length))
    top_segments = xp.sort(xp.argsort(-xp.max(segments, axis=2), axis=1, stable=True)[:, :count], axis=1)
    indices = xp.reshape(top_segments[:, :, None] * length + context.arange(length), (batch_size, -1))
    candidates = xp.reshape(take_rows(context, segments, top_segments), (batch_size, -1))
    return take_rows(context, indices, xp.argsort(-candidates, axis=1, stable=True)[:, :count])


def argmax_by_label(context: ArrayContext, values: Array, labels: Array, k: int) -> Array:
    """For each label, the index (B, k) of its first largest value in `values` (B, n); 0 if it has none."""
    if context is not HOST and not compat.is_cupy_array(values):  # the standard has nothing like `ufunc.at`
        return context.asarray(
            argmax_by_label(HOST, to_host(values), to_host(labels), k), context.index_dtype
        )
    xp = context.xp
    batch_size, n = values.shape
    keys = (labels + context.arange(batch_size, labels.dtype)[:, None] * k).ravel()
    values = values.ravel()
    maxima = context.full((batch_size * k,), -math.inf, values.dtype)
    xp.maximum.at(maxima, keys, values)
    (indices,) = xp.nonzero(values == maxima.take(keys))
    first_indices = context.full((batch_size * k,), batch_size * n)
    xp.minimum.at(first_indices, keys.take(indices), context.to_accumulator_dtype(indices))
    return first_indices.astype(context.index_dtype).reshape(batch_size, k) % n
