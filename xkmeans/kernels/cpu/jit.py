"""The decorators that compile kernels and the functions that they call."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from .kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counts, which threads would contend for, are switched off.
_COMMON_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SUBROUTINE_OPTIONS: Any = _COMMON_OPTIONS | {"no_cpython_wrapper": True}
INLINE_OPTIONS: Any = _SUBROUTINE_OPTIONS | {"forceinline": True}
# Numba compiles a function again for each integer type and each constant that it is called with.
widen_index = cast(Callable[[int], int], np.int64)


def compile_kernel(function: Function) -> Function:
    """Compile, at its first call, a function that Python threads call without the GIL."""
    dispatcher = njit(nogil=True, **_COMMON_OPTIONS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    return cast(Function, dispatcher)


def compile_subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(**_SUBROUTINE_OPTIONS)(function))


def compile_inline(function: Function) -> Function:
    """Compile a function that is inlined into the inner loops that call it."""
    return cast(Function, njit(**INLINE_OPTIONS)(function))
