import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import sklearn.cluster  # noqa: F401  (loads an OpenMP library)
from threadpoolctl import ThreadpoolController, threadpool_limits

from xkmeans import kmeans, read_shards
from xkmeans.kernels.cpu import base
from xkmeans.utils import threads
from xkmeans.utils.threads import get_thread_count, limit_blas_threads

CORE_COUNT = 4


@pytest.fixture(autouse=True)
def _use_four_cores(monkeypatch):
    monkeypatch.setattr(threads, "get_core_count", lambda: CORE_COUNT)
    for name in (*threads._THREAD_VARIABLES, *threads._BLAS_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    with threadpool_limits(CORE_COUNT):
        yield


@pytest.fixture
def measure_thread_count(monkeypatch):
    """A function that fits, and returns the most threads that a kernel ran on."""
    thread_counts = []
    run_in_threads = base.run_in_threads

    def record_call(worker, thread_count):
        thread_counts.append(thread_count)
        return run_in_threads(worker, thread_count)

    def fit_rows(convert=np.asarray, **options):
        thread_counts.clear()
        X = np.random.default_rng(0).random((30_000, 32), np.float32)
        kmeans(convert(X), 64, init=X[:64], max_iter=1, **options)
        return max(thread_counts)

    monkeypatch.setattr(base, "run_in_threads", record_call)
    return fit_rows


def get_blas_thread_counts():
    pools = ThreadpoolController().select(user_api="blas").info()
    if not pools:
        pytest.skip("threadpoolctl cannot control this BLAS")
    return {pool["num_threads"] for pool in pools}


@pytest.mark.parametrize("convert", [np.asarray, read_shards])
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, CORE_COUNT),
        ({"NUMBA_NUM_THREADS": "1"}, 1),
        ({"NUMBA_NUM_THREADS": "100"}, CORE_COUNT),
        ({"OMP_NUM_THREADS": "2,1"}, 2),
        ({"OMP_NUM_THREADS": ""}, CORE_COUNT),
        ({"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}, 3),
    ],
)
def test_environment_variables_limit_the_kernels(
    measure_thread_count, monkeypatch, convert, environment, expected
):
    measure_thread_count(convert)  # Numba rereads its variables when it compiles
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert measure_thread_count(convert) == expected


@pytest.mark.parametrize("user_api", [None, "openmp", "blas"])
def test_threadpool_limits_applies_unless_n_threads_is_given(measure_thread_count, user_api):
    if not ThreadpoolController().select(user_api=user_api or "openmp").info():
        pytest.skip("threadpoolctl finds no such library")
    with threadpool_limits(2, user_api):
        assert measure_thread_count() == 2
        assert measure_thread_count(n_threads=3) == 3
    assert measure_thread_count() == CORE_COUNT


def test_a_blas_variable_does_not_limit_the_kernels():
    code = """
import numpy
from xkmeans.utils import system, threads
assert threads.get_thread_count() == system.get_core_count()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, check=True)


def test_a_blas_that_shares_the_openmp_pool_does_not_limit_the_kernels(measure_thread_count):
    pytest.importorskip("faiss")  # limiting its OpenBLAS also limits OpenMP
    with threadpool_limits(CORE_COUNT):
        assert measure_thread_count() == CORE_COUNT
    with threadpool_limits({"blas": CORE_COUNT, "openmp": 2}):
        expected_pools = ThreadpoolController().info()
        measure_thread_count()
        assert ThreadpoolController().info() == expected_pools


def test_overlapping_blas_limits_are_restored_and_do_not_limit_the_kernels():
    with limit_blas_threads(1), limit_blas_threads(2):
        assert get_blas_thread_counts() == {1}
        assert get_thread_count() == CORE_COUNT
    assert get_blas_thread_counts() == {CORE_COUNT}


@pytest.mark.parametrize(("n", "k", "expected"), [(800, 10, 1), (8000, 200, CORE_COUNT)])
def test_only_large_blas_products_are_threaded(n, k, expected):
    X = np.random.default_rng(0).random((n, 50), np.float32)
    actual = set()
    kmeans(
        X,
        k,
        init=X[:k],
        max_iter=1,
        kernels="portable",
        callback=lambda step: actual.update(get_blas_thread_counts()),
    )
    assert actual == {expected}


class CappedPool:
    """A BLAS that was built for at most `max_threads`, on a machine with more cores."""

    user_api = "blas"

    def __init__(self, max_threads, num_threads):
        self.max_threads = max_threads
        self.num_threads = num_threads

    def set_num_threads(self, count):
        self.num_threads = min(count, self.max_threads)


@pytest.mark.parametrize(
    ("max_threads", "size", "expected"), [(24, 24, 96), (64, 64, 96), (1, 1, 96), (64, 24, 24)]
)
def test_the_maximum_of_a_blas_is_not_taken_for_a_limit(monkeypatch, max_threads, size, expected):
    pools = SimpleNamespace(lib_controllers=[CappedPool(max_threads, size)], limit=nullcontext)
    monkeypatch.setattr(threads, "get_core_count", lambda: 96)
    monkeypatch.setattr(threads, "_get_pools", lambda: pools)
    assert get_thread_count() == expected
