"""Arrays in the forms that kernels take."""

import math

import numpy as np
from numpy.typing import DTypeLike

from .simd.memory import BFLOAT16_BITS, FLOAT16_BITS
from .simd.target import CACHE_LINE_BYTES

# An absent optional argument is an empty array, since None would compile the kernel a second time.
EMPTY_ARRAY: np.ndarray = np.empty((0, 0))
EMPTY_LABELS: np.ndarray = np.empty((0, 0), np.int32)

# By the dtype's scalar type name, so that bfloat16 needs no import.
_NUMBA_DTYPES = {"float16": FLOAT16_BITS, "bfloat16": BFLOAT16_BITS, "bool": np.dtype(np.uint8)}


def require_writable(array: np.ndarray) -> np.ndarray:
    """`array` or a copy, contiguous and writable: the form of every kernel argument but the rows."""
    return array if array.flags.c_contiguous and array.flags.writeable else array.copy()


def view_read_only(array: np.ndarray) -> np.ndarray:
    """The rows in a dtype that Numba supports. Always read-only, or kernels would compile twice."""
    dtype = _NUMBA_DTYPES.get(array.dtype.type.__name__, array.dtype)
    view = np.ascontiguousarray(array).view(dtype, np.ndarray)
    view.flags.writeable = False
    return view


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An uninitialized array that starts on a cache line; a vector that straddles two costs two loads."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)
