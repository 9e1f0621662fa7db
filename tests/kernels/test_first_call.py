"""With an empty kernel cache, small jobs run on `portable` while one other process fills the cache."""

import os
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import psutil
import pytest

from xkmeans import Clustering, kmeans
from xkmeans.kernels.cpu import kernel_cache
from xkmeans.runtime import first_call

from ..reference import make_blobs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX priorities and permissions")

FIT = """
import numpy as np, xkmeans
print(xkmeans.kmeans(np.random.default_rng(0).random((2000, 4), "f4"), 5).kernels)
"""
USE_EVERY_FEATURE = """
import numpy as np, xkmeans
X = np.random.default_rng(1).normal(size=(40_000, 3)) @ np.random.default_rng(2).normal(size=(3, 70))
X = X.astype("f4")
for rows, k, options in [
    (X, 700, {}),
    (X[:3000], 9, {}),
    (X[:3000], 9, {"metric": "cosine", "sample_weight": np.arange(3000)}),
    (X[:3000], 9, {"metric": "manhattan"}),
    (X[:3000], 30, {"size_min": 100}),
    (X[:3000, :1], 9, {}),
]:
    model = xkmeans.kmeans(rows, k, **options)
    model.predict(rows[:1])
    model.transform(rows[:2000])
    model.nearest(rows[:2000], top=3)
    model.score(rows)
    print(model.kernels)
"""


def make_environment(cache_directory):
    return os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "XKMEANS_COMPILE": "background"}


def start_python(code, cache_directory):
    command = [sys.executable, "-W", "error", "-c", code]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=make_environment(cache_directory), stdout=pipe, stderr=pipe, text=True
    )


def find_background_processes(cache_directory):
    """Those that work in this test's cache directory."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(str(cache_directory))
    ]


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cache_directory(tmp_path):
    yield tmp_path.resolve() / "cache"
    for process in find_background_processes(tmp_path.resolve() / "cache"):
        process.kill()


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """This process sees no marker of compiled kernels, and has no interpreter to start."""
    monkeypatch.setenv("XKMEANS_COMPILE", "background")
    monkeypatch.setattr(sys, "executable", "")
    monkeypatch.setattr(first_call, "get_marker_path", lambda input_type: tmp_path / input_type)
    monkeypatch.setattr(first_call, "_compiled_types", set())
    monkeypatch.setattr(first_call, "_requested_types", set())
    monkeypatch.setattr(first_call, "_portable_work", Counter())
    return tmp_path


def test_two_parents_start_one_process_that_holds_none_of_their_pipes(cache_directory):
    parents = [start_python(FIT, cache_directory) for _ in range(2)]
    assert [parent.communicate() for parent in parents] == [("portable\n", "")] * 2
    (process,) = find_background_processes(cache_directory)  # it outlives both, whose pipes have closed
    wait_until(lambda: process.nice() == 19, timeout=30)
    assert not list(cache_directory.rglob("*.compiled"))


def test_a_killed_process_is_started_again(cache_directory):
    for _ in range(2):
        start_python(FIT, cache_directory).communicate()
        (process,) = find_background_processes(cache_directory)
        process.kill()
        wait_until(lambda: not find_background_processes(cache_directory), timeout=30)


@pytest.mark.slow
def test_the_process_compiles_every_kernel_after_its_parent_exits(cache_directory):
    start_python(FIT + "import os; os._exit(0)", cache_directory).communicate()
    (process,) = find_background_processes(cache_directory)
    wait_until(lambda: not find_background_processes(cache_directory), timeout=900)
    assert start_python(USE_EVERY_FEATURE, cache_directory).communicate() == ("cpu\n" * 6, "")
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_seed_gives_the_same_labels_on_an_empty_and_a_full_cache(empty_cache):
    rng = np.random.default_rng(0)
    cases = [
        (make_blobs(1500, 6, 9), 7),
        (rng.integers(4, size=(1500, 3)).astype(float), 6),  # many ties
        (rng.integers(30, size=(20_000, 2)).astype(float), 40),  # the same, by mini-batches
        (np.arange(1500.0), 7),
    ]
    cold_models = [kmeans(X, k, random_state=0) for X, k in cases]
    (empty_cache / "float64").touch()
    for (X, k), cold in zip(cases, cold_models, strict=True):
        warm = kmeans(X, k, random_state=0)
        assert (cold.kernels, warm.kernels) == ("portable", "cpu")
        assert "xkmeans compile" in cold.notes[-1]
        np.testing.assert_array_equal(cold.labels, warm.labels)
        np.testing.assert_allclose(cold.centers, warm.centers, rtol=1e-12)


def test_a_process_compiles_once_its_jobs_add_up_to_the_compilation_time(empty_cache, monkeypatch):
    monkeypatch.setattr(first_call, "_COMPILATION_WORK", 1e8)
    X = make_blobs(2000, 4, 5)
    assert [kmeans(X, 5, init=X[:5]).kernels for _ in range(3)] == ["portable", "cpu", "cpu"]


def test_named_kernels_and_checkpoints_do_not_depend_on_the_cache(empty_cache):
    X = make_blobs(2000, 4, 5)
    assert kmeans(X, 5, kernels="cpu").kernels == "cpu"
    assert kmeans(X, 5, checkpoint=empty_cache / "checkpoint").kernels == "cpu"


def test_one_row_is_predicted_without_compiling(empty_cache, monkeypatch):
    monkeypatch.setattr("xkmeans.kernels.cpu.predict_small_batch", lambda *arguments: pytest.fail("compiled"))
    centers = make_blobs(200, 100, 5)
    assert Clustering.from_centers(centers).predict(centers[7:8]).tolist() == [7]


def test_a_fit_runs_where_no_process_can_start(empty_cache, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(empty_cache / "missing" / "python"))
    assert kmeans(make_blobs(2000, 4, 5), 5).kernels == "portable"


@pytest.mark.parametrize("has_kernels", [False, True])
def test_a_read_only_cache_is_used_only_if_it_is_complete(monkeypatch, tmp_path, has_kernels):
    directory = tmp_path / kernel_cache.find_cache_directory().name
    directory.mkdir()
    (directory / "kernel.pickle").touch()  # one fit by the administrator leaves only some of the kernels
    if has_kernels:
        (directory / "float32.compiled").touch()
    monkeypatch.setattr(kernel_cache.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # permissions do not stop root
    assert (kernel_cache.find_cache_directory.__wrapped__() == directory) == has_kernels


def test_without_a_cache_directory_no_process_starts(empty_cache, monkeypatch):
    monkeypatch.setattr(sys, "executable", "python")
    monkeypatch.setattr(first_call, "get_marker_path", lambda input_type: None)
    monkeypatch.setattr(subprocess, "Popen", lambda *arguments, **options: pytest.fail("started"))
    assert kmeans(make_blobs(2000, 4, 5), 5).kernels == "portable"


@pytest.mark.slow
def test_the_compile_command_marks_each_input_type(xkmeans):
    assert xkmeans("compile", "sparse-float64").startswith("The kernels for sparse-float64 are in")
    assert first_call.get_marker_path("sparse-float64").exists()


def test_the_compile_command_rejects_other_names(xkmeans):
    assert "'complex64' is not an input type" in xkmeans("compile", "float32", "complex64", status=2)
