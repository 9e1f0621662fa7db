"""A fit changes nothing for other code in the process, and does not break a fork."""

import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from xkmeans import kmeans
from xkmeans.utils.caching import cached_property

X = np.random.default_rng(0).random((3000, 8))

needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def run_in_child(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(timeout=60)


class Lazy:
    def __init__(self, compute):
        self.compute = compute

    @cached_property
    def value(self):
        return self.compute()


def read_lazy_value():
    return Lazy(lambda: 7).value


def fit_and_list_pools():
    return kmeans(X, 4, init=X[:4], kernels="portable").inertia, threadpool_info()


@needs_fork
@pytest.mark.parametrize(
    ("run_in_thread", "function"),
    [
        (lambda wait: Lazy(wait).value, read_lazy_value),
        (lambda wait: kmeans(X, 4, kernels="portable", callback=wait), fit_and_list_pools),
    ],
    ids=["cached property", "fit"],
)
def test_a_child_is_unaffected_by_a_thread_that_was_busy_at_the_fork(run_in_thread, function):
    expected = function()
    has_started = threading.Event()
    has_forked = threading.Event()

    def wait_for_fork(*_):
        has_started.set()
        return has_forked.wait(timeout=60)

    thread = threading.Thread(target=run_in_thread, args=[wait_for_fork])
    thread.start()
    try:
        assert has_started.wait(timeout=60)
        assert run_in_child(function) == expected
    finally:
        has_forked.set()
        thread.join()


def test_a_cached_property_is_computed_once():
    lazy = Lazy(object)
    assert lazy.value is lazy.value


def test_global_settings_are_unchanged_by_a_fit(tmp_path):
    code = """
import gc, os, random, signal, sys, warnings
import matplotlib, numba, numpy as np, pandas, pyarrow, scipy.sparse.linalg, sklearn.cluster, threadpoolctl
import xkmeans

def read_settings():
    return {
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "random": (random.getstate(), np.random.get_state()[1].tobytes()),
        "errors": np.geterr(),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "signal": signal.getsignal(signal.SIGINT),
        "hooks": (sys.excepthook, sys.stdout, sys.stderr),
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "arrow": (pyarrow.default_memory_pool().backend_name, pyarrow.cpu_count()),
        "matplotlib": repr(matplotlib.rcParams),
        "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
    }

expected = read_settings()
X = np.random.default_rng(0).random((3000, 8), np.float32)
pandas.DataFrame({"vector": list(X)}).to_parquet("rows.parquet")
xkmeans.KMeans(4, verbose=True).fit(X).predict(X)
xkmeans.kmeans("rows.parquet", 4, memory_limit="50MB")
xkmeans.choose_k(xkmeans.read_table(pandas.DataFrame(X[:50])), [2, 3])
changed = [name for name, value in read_settings().items() if value != expected[name]]
assert not changed, changed
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
