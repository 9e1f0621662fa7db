"""How kernels are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event

from .simd.target import FEATURES

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counts, which threads would contend for, are switched off.
_COMMON_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SUBROUTINE_OPTIONS: Any = _COMMON_OPTIONS | {"no_cpython_wrapper": True}
INLINE_OPTIONS: Any = _SUBROUTINE_OPTIONS | {"forceinline": True}
# Numba compiles a function again for each integer type and each constant that it is called with.
widen_index = cast(Callable[[int], int], np.int64)
_UNCACHED_FREQUENCY = "in every run, until NUMBA_CACHE_DIR names a writable directory"


def _compute_build_digest() -> str:
    """A digest of what determines the machine code: every source file of this package, and the target."""
    digest = hashlib.sha256(",".join(sorted(FEATURES)).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


_BUILD_DIGEST = _compute_build_digest()


def compile_kernel(function: Function) -> Function:
    """Compile, at its first call, a function that Python threads call without the GIL."""
    # Numba checks only the function's own file for changes, but names its cache files by `__qualname__`.
    function.__qualname__ += f"_{_BUILD_DIGEST}"
    try:
        dispatcher = njit(nogil=True, cache=True, **_COMMON_OPTIONS)(function)
    except RuntimeError:  # no cache directory is writable
        _CompilationNotice.is_cached = False
        dispatcher = njit(nogil=True, **_COMMON_OPTIONS)(function)
    return cast(Function, dispatcher)


def has_cache_directory() -> bool:
    return _CompilationNotice.is_cached


def compile_subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, njit(**_SUBROUTINE_OPTIONS)(function))


def compile_inline(function: Function) -> Function:
    """Compile a function that is inlined into the inner loops that call it."""
    return cast(Function, njit(**INLINE_OPTIONS)(function))


class _CompilationNotice(event.Listener):
    """Prints one line at the first compilation, to explain the delay of the first large fit."""

    is_printed = False
    is_cached = True

    def on_start(self, compile_event: event.Event) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if not self.is_printed and module_name.startswith(__package__):
            self.is_printed = True
            frequency = "once" if self.is_cached else _UNCACHED_FREQUENCY
            notice = f"compiling the CPU kernels for this machine ({frequency}; a few seconds)"
            print(f"xkmeans: {notice}", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
