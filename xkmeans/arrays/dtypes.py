"""Element types and sizes, for the arrays of any library."""

import math

import array_api_compat as compat
import numpy as np

from .context import Array, ArrayContext, DType, is_sparse


def get_bfloat16_dtype() -> np.dtype:
    """As NumPy, CuPy and JAX have it. Importing `ml_dtypes` takes longer than a small command."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind == "V" and dtype.name == "bfloat16"
    return "bfloat16" in str(dtype)


def is_real_dtype(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or is_bfloat16(dtype)


def count_bytes(data: Array) -> int:
    if is_sparse(data):
        return int(data.data.nbytes + data.indices.nbytes)
    if hasattr(data, "nbytes"):
        return int(data.nbytes)
    xp = compat.array_namespace(data)
    get_limits = xp.finfo if xp.isdtype(data.dtype, "real floating") else xp.iinfo
    return math.prod(data.shape) * (1 if data.dtype == xp.bool else get_limits(data.dtype).bits // 8)


def get_center_dtype(context: ArrayContext, dtype: DType) -> DType:
    """float32 for float32 and narrower floats, and the accumulator type for everything else."""
    xp = context.xp
    is_narrow = is_bfloat16(dtype) or (xp.isdtype(dtype, "real floating") and xp.finfo(dtype).bits <= 32)
    return xp.float32 if is_narrow else context.accumulator_dtype
