"""The memory and the cores that this process may use."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")

# Each file that holds a memory limit, with the fields of `memory.stat` that cannot be reclaimed.
_MEMORY_LIMIT_FILES = {
    "memory.max": ("anon", "shmem"),
    "memory.high": ("anon", "shmem"),  # above it the process is throttled
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),  # cgroup v1
}
# Each set of files that holds a CPU quota and its period, for cgroup v2 and v1.
_CPU_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def get_free_memory() -> int:
    """The bytes free on the machine, in the process's control groups and in its address space.

    The page cache counts as free.
    """
    import psutil

    free_bytes = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            free_bytes = min(free_bytes, address_space_limit - process.memory_info().vms)
    for directory in _list_cgroup_directories("memory"):
        for file_name, used_fields in _MEMORY_LIMIT_FILES.items():
            with suppress(OSError, ValueError):  # no such group, or its limit is "max"
                limit = int((directory / file_name).read_text())
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                used_bytes = sum(int(statistics.get(name, 0)) for name in used_fields)
                free_bytes = min(free_bytes, limit - used_bytes)
    return max(free_bytes, 0)


def get_core_count() -> int:
    """The cores that the CPU affinity and the control groups' quotas allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([core_count, *_read_cpu_quotas()])


@cache
def _read_cpu_quotas() -> list[int]:
    """Each CPU quota in cores, rounded up. Cached, because reading them is slower than a small predict."""
    quotas = []
    for directory in _list_cgroup_directories("cpu"):
        for file_names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such group, or its quota is "max"
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(-(-quota // period))
    return quotas


def _list_cgroup_directories(controller: str) -> set[Path]:
    """The directories of the process's control groups for `controller`, and of their ancestors."""
    directories = {CGROUP_ROOT, CGROUP_ROOT / controller}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(group_name.lstrip("/"))
                directories |= {CGROUP_ROOT / controllers / level for level in (group, *group.parents)}
    return directories


def trim_heap() -> None:
    """Return freed memory to the system. glibc keeps it in one thread's arena, which others do not reuse."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
