"""Running a kernel on several threads. Numba's own pools do not survive forks or concurrent calls."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")

ROW_OVERHEAD_CYCLES = 16  # for estimates of work: what a row takes in addition to its values
_MIN_CYCLES_PER_THREAD = 200_000  # less work than this takes less time than waking a thread
_MAX_POOL_THREADS = 1024  # above any core count; threads start only when needed
_CANCELLED = 2**62  # a counter value past every task index


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_POOL_THREADS, "xkmeans")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def choose_thread_count(max_threads: int, cycles: float) -> int:
    """The number of threads for work of about `cycles` CPU cycles."""
    return max(1, min(max_threads, int(cycles // _MIN_CYCLES_PER_THREAD)))


def run_in_threads(worker: Callable[[np.ndarray], Result], thread_count: int) -> list[Result]:
    """Call `worker(task_counter)` on each thread. The calls divide the tasks with `claim_tasks`."""
    task_counter = np.zeros(1, np.int64)
    if thread_count == 1:
        return [worker(task_counter)]
    futures = [_get_pool().submit(worker, task_counter) for _ in range(thread_count - 1)]
    try:
        result = worker(task_counter)
    finally:
        task_counter[0] = _CANCELLED  # after an interrupt, the other threads stop at their next task
    return [result, *(future.result() for future in futures if not future.cancel())]
