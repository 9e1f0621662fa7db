"""How many threads xkmeans uses, and the thread limit of the BLAS library."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from .system import get_core_count

_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")  # the first that is set applies
# These limit a BLAS library alone, and are often set to 1 so that outer threads can use the cores.
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_UNTHREADED_LAYERS = ("disabled", "sequential")  # as OpenBLAS and BLIS name it, and as MKL does
_OPENBLAS_MAX_THREADS = 64  # NumPy's build never reports more, whatever the core count
# A few milliseconds on one core. On a busy machine, waiting for a second thread takes longer.
_MIN_THREADED_MULTIPLICATIONS = 2**26

_blas_lock = threading.Lock()
# The pool sizes before `limit_blas_threads`. Limiting a BLAS that uses OpenMP, as faiss's does, limits both.
_unlimited_pool_sizes: dict[str, list[int]] | None = None


def get_thread_count(requested: int | None = None) -> int:
    """`requested`, or else the core count within the limits of the environment and of threadpoolctl."""
    if requested is not None:
        return requested
    environment_limits = _read_thread_variables(_THREAD_VARIABLES)
    with _blas_lock:
        pool_sizes = _unlimited_pool_sizes or _get_all_pool_sizes()
    # A pool that has the size given by a variable was limited by that variable, not by threadpoolctl.
    openmp_limits = set(pool_sizes["openmp"]) - set(environment_limits)
    blas_limits = set(pool_sizes["blas"]) - set(environment_limits)
    blas_limits -= {*_read_thread_variables(_BLAS_VARIABLES), _OPENBLAS_MAX_THREADS}
    return min([get_core_count(), *environment_limits[:1], *openmp_limits, *blas_limits])


def choose_blas_thread_count(multiplication_count: int, requested: int | None = None) -> int:
    """The BLAS threads for matrix products of `multiplication_count` multiplications each."""
    if multiplication_count < _MIN_THREADED_MULTIPLICATIONS:
        return 1
    return requested or min([get_thread_count(), *_get_pool_sizes("blas")])


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """The limit applies to the whole process, so of several overlapping calls only the first sets it."""
    with ExitStack() as stack:
        with _blas_lock:
            if _unlimited_pool_sizes is None:
                _set_unlimited_pool_sizes(_get_all_pool_sizes())
                stack.callback(_set_unlimited_pool_sizes, None)
                stack.enter_context(_select_pools("blas").limit(limits=thread_count))
        yield


def _set_unlimited_pool_sizes(pool_sizes: dict[str, list[int]] | None) -> None:
    global _unlimited_pool_sizes
    _unlimited_pool_sizes = pool_sizes


def _read_thread_variables(names: tuple[str, ...]) -> list[int]:
    """The values of those of the environment variables `names` that hold a positive integer."""
    values = [os.environ.get(name, "").partition(",")[0].strip() for name in names]  # OpenMP takes a list
    return [int(value) for value in values if value.isdecimal() and int(value) > 0]


def _get_all_pool_sizes() -> dict[str, list[int]]:
    return {user_api: _get_pool_sizes(user_api) for user_api in ("openmp", "blas")}


def _get_pool_sizes(user_api: str) -> list[int]:
    """A library that was built without threads always reports 1, which is not a user's limit."""
    pools = _select_pools(user_api).lib_controllers
    sizes = [
        pool.num_threads for pool in pools if getattr(pool, "threading_layer", "") not in _UNTHREADED_LAYERS
    ]
    return [size for size in sizes if size]


def _select_pools(user_api: str) -> ThreadpoolController:
    return _find_pools(len(sys.modules)).select(user_api=user_api)


@lru_cache(maxsize=1)
def _find_pools(module_count: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only when an import may have loaded a library."""
    return ThreadpoolController()


def _renew_lock() -> None:
    global _blas_lock
    _blas_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # another thread may have held it at the fork
