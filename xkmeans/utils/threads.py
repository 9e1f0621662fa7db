"""How many threads xkmeans uses, and the thread limit of the BLAS library."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import LibController, ThreadpoolController

from .system import get_core_count

_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")  # the first that is set applies
# These limit a BLAS library alone, and are often set to 1 so that outer threads can use the cores.
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
# Smaller products take a few milliseconds on one core, less than a wait for a thread on a busy machine.
_MIN_THREADED_MULTIPLICATIONS = 2**26

_blas_lock = threading.Lock()
# While `limit_blas_threads` is active: the thread count from before it, and the stack that undoes it.
_saved_thread_count: int | None = None
_active_limit = ExitStack()


def get_thread_count(requested: int | None = None) -> int:
    """`requested`, or else the core count within the limits of the environment and of threadpoolctl."""
    if requested is not None:
        return requested
    with _blas_lock:
        return _saved_thread_count or _read_thread_count()


def choose_blas_thread_count(multiplication_count: int, requested: int | None = None) -> int:
    """The BLAS threads for matrix products of `multiplication_count` multiplications each."""
    if multiplication_count < _MIN_THREADED_MULTIPLICATIONS:
        return 1
    if requested is not None:
        return requested
    pools = _get_pools().select(user_api="blas").lib_controllers
    largest_pool_size = max((pool.num_threads or 1 for pool in pools), default=1)
    return min(get_thread_count(), largest_pool_size)


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """The limit applies to the whole process, so of several overlapping calls only the first sets it."""
    global _saved_thread_count
    with ExitStack() as stack:
        with _blas_lock:
            if _saved_thread_count is None:
                _saved_thread_count = _read_thread_count()
                stack.callback(_remove_blas_limit)
                _active_limit.enter_context(_get_pools().select(user_api="blas").limit(limits=thread_count))
        yield


def _remove_blas_limit() -> None:
    global _saved_thread_count
    with _blas_lock:
        _active_limit.close()
        _saved_thread_count = None


def _read_thread_count() -> int:
    environment_limits = _read_thread_variables(_THREAD_VARIABLES)
    thread_count = min([get_core_count(), *environment_limits[:1]])
    for pool in _get_pools().lib_controllers:
        size = pool.num_threads
        if not size or size >= thread_count or size in environment_limits:
            continue
        is_set_by_variable = pool.user_api == "blas" and size in _read_thread_variables(_BLAS_VARIABLES)
        if not is_set_by_variable and _is_below_maximum(pool, size):
            thread_count = size  # the user's `threadpool_limits`
    return thread_count


@lru_cache
def _is_below_maximum(pool: LibController, size: int) -> bool:
    """Whether the pool can exceed `size`. NumPy's OpenBLAS stops at 24 or 64 threads, and others at 1."""
    with _get_pools().limit():  # restores every pool, since a BLAS may share its threads with OpenMP
        pool.set_num_threads(size + 1)
        return pool.num_threads > size and getattr(pool, "threading_layer", "") != "disabled"


def _read_thread_variables(names: tuple[str, ...]) -> list[int]:
    """The values of those of the environment variables `names` that hold a positive integer."""
    values = [os.environ.get(name, "").partition(",")[0].strip() for name in names]  # OpenMP takes a list
    return [int(value) for value in values if value.isdecimal() and int(value) > 0]


def _get_pools() -> ThreadpoolController:
    return _find_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _find_pools(module_count: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only when an import may have loaded a library."""
    return ThreadpoolController()


def _reset_after_fork() -> None:
    """The thread that held the lock or set the limit does not exist in the child."""
    global _blas_lock
    _blas_lock = threading.Lock()
    _remove_blas_limit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
