"""Which library and device an array belongs to."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from ..utils.caching import cached_property
from . import numpy_namespace

# The Array API has no static types that cover every library.
Array: TypeAlias = Any
DType: TypeAlias = Any
Device: TypeAlias = Any
Namespace: TypeAlias = Any


@dataclass(frozen=True)
class ArrayContext:
    """A namespace, a device, and that device's widest float and index types."""

    xp: Namespace
    device: Device
    accumulator_dtype: DType
    index_dtype: DType

    def asarray(self, values: object, dtype: DType = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType = None) -> Array:
        dtype = self.accumulator_dtype if dtype is None else dtype
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def arange(self, count: int, dtype: DType = None) -> Array:
        return self.xp.arange(count, dtype=self.index_dtype if dtype is None else dtype, device=self.device)

    def to_accumulator_dtype(self, array: Array) -> Array:
        return self.xp.astype(array, self.accumulator_dtype, copy=False)

    @cached_property
    def on_cpu(self) -> bool:
        return "cpu" in str(self.device).lower()

    @cached_property
    def is_cupy(self) -> bool:
        return compat.is_cupy_namespace(self.xp)

    @cached_property
    def is_jax(self) -> bool:
        """JAX compiles each operation for each shape, so shapes must not depend on the data."""
        return compat.is_jax_namespace(self.xp)

    @property
    def eps(self) -> float:
        return 2.0**-23 if self.accumulator_dtype == self.xp.float32 else 2.0**-52


HOST = ArrayContext(numpy_namespace.xp, "cpu", np.float64, np.int64)


def is_sparse(data: object) -> bool:
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(data) for module in modules)


def get_array_context(array: Array) -> ArrayContext:
    if isinstance(array, np.ndarray):
        return HOST
    if is_sparse(array):
        return get_array_context(array.data)
    if compat.is_cupy_array(array):
        return ArrayContext(
            import_module(".cupy_namespace", __package__).xp, array.device, np.float64, np.int64
        )
    xp = compat.array_namespace(array)
    if compat.is_jax_namespace(xp):
        # Not cached, because the available dtypes depend on `jax.enable_x64`.
        jax_namespace = import_module(".jax_namespace", __package__).xp
        return _inspect_device(jax_namespace, compat.device(array))
    if compat.is_torch_namespace(xp):
        return _inspect_torch_device(xp, compat.device(array))
    return _inspect_device(xp, compat.device(array))


def _inspect_device(xp: Namespace, device: Device) -> ArrayContext:
    info = xp.__array_namespace_info__()
    accumulator_dtype = info.dtypes(device=device).get("float64", xp.float32)
    return ArrayContext(xp, device, accumulator_dtype, info.default_dtypes(device=device)["indexing"])


# Cached, because listing the dtypes of a PyTorch device allocates a tensor of each.
_inspect_torch_device = cache(_inspect_device)
