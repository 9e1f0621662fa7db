import os
import subprocess
import sys

import pytest

from xkmeans.utils import system

MEMORY_STAT = "anon 1000000\nfile 1900000\nshmem 300000\ntotal_rss 500000\ntotal_shmem 100000\n"


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    """A function that writes the files of a control group, which the process then appears to be in."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        system._read_cpu_quotas.cache_clear()

    monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path)
    yield write_files
    system._read_cpu_quotas.cache_clear()


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"memory.max": "3000000\n", "memory.high": "max\n"}, 1_700_000),
        ({"memory.max": "3000000\n", "memory.high": "2000000\n"}, 700_000),
        ({"memory.max": "max\n", "memory.high": "1000000\n"}, 0),
        ({"memory/memory.limit_in_bytes": "3000000\n"}, 2_400_000),
    ],
)
def test_free_memory_is_the_container_limit_minus_anonymous_and_shared_memory(write_cgroup, limits, expected):
    write_cgroup(limits | {"memory.stat": MEMORY_STAT, "memory/memory.stat": MEMORY_STAT})
    assert system.get_free_memory() == expected


def test_an_unlimited_container_has_the_free_memory_of_the_machine(write_cgroup):
    write_cgroup({"memory.max": "max\n", "memory.stat": MEMORY_STAT})
    assert system.get_free_memory() > 10**7


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_free_memory_is_within_the_address_space_limit():
    code = """
import resource, psutil
from xkmeans.utils.system import get_free_memory
limit = psutil.Process().memory_info().vms + 10**8
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
print(get_free_memory())
"""
    assert 9 * 10**7 < int(subprocess.check_output([sys.executable, "-c", code])) <= 10**8


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_the_core_count_is_within_the_affinity_and_the_quota(write_cgroup, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process_id: set(range(8)), raising=False)
    write_cgroup(files)
    assert system.get_core_count() == expected
