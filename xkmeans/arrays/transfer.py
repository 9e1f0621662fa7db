"""Copying arrays between devices, and viewing one library's arrays in another."""

from importlib import import_module

import array_api_compat as compat
import numpy as np

from .context import HOST, Array, ArrayContext, get_array_context
from .dtypes import get_bfloat16_dtype, is_bfloat16

_DLPACK_CUDA = 2


def to_host(array: Array) -> np.ndarray:
    """The values as a NumPy array. For a device array this copies, and synchronizes with the device."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        if is_bfloat16(array.dtype):
            return _view_as_int16(array).numpy(force=True).view(get_bfloat16_dtype())
        return array.numpy(force=True)
    if compat.is_dask_array(array):
        return to_host(array.compute())
    return np.asarray(array) if compat.is_jax_array(array) else np.from_dlpack(array)


def may_be_true(context: ArrayContext, mask: Array) -> bool:
    """False if no element is true and that is known without synchronizing. Guards work that `mask` skips."""
    return not context.on_cpu or context.is_jax or bool(context.xp.any(mask))


def is_foreign_gpu_array(array: Array) -> bool:
    """Whether CuPy can view this array of another library."""
    if compat.is_jax_array(array):
        return len(array.devices()) == 1 and "cuda" in str(array.device).lower()
    return compat.is_torch_array(array) and array.__dlpack_device__()[0] == _DLPACK_CUDA


def view_in_cupy(array: Array) -> Array:
    cupy = import_module("cupy")
    if is_bfloat16(array.dtype):
        return cupy.ascontiguousarray(cupy.from_dlpack(_view_as_int16(array))).view(get_bfloat16_dtype())
    return cupy.ascontiguousarray(cupy.from_dlpack(array))


def _view_as_int16(array: Array) -> Array:
    """The libraries exchange bfloat16 only as its bits."""
    return array.view(compat.array_namespace(array).int16)


def move_array(array: Array, context: ArrayContext) -> Array:
    """`array` in `context`, without a copy where the two share a device."""
    if get_array_context(array) == context:
        return array
    if context is HOST:
        return to_host(array)
    if compat.is_cupy_array(array) and not context.on_cpu and compat.is_torch_namespace(context.xp):
        return context.xp.from_dlpack(array)
    if compat.is_cupy_namespace(context.xp) and is_foreign_gpu_array(array):
        return context.asarray(view_in_cupy(array))
    values = to_host(array)
    has_float64 = context.accumulator_dtype != context.xp.float32
    if is_bfloat16(values.dtype) or (values.dtype == np.float64 and not has_float64):
        values = values.astype(np.float32)
    return context.asarray(np.require(values, requirements="W"))
