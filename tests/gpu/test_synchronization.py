"""An iteration on the cuda kernels reads nothing from the device, and launches a fixed few kernels.

The arrays here are NumPy's, as a subclass that counts each use that would make CuPy synchronize.
"""

import sys
from collections import Counter

import numpy as np
import pytest

from xkmeans import arrays
from xkmeans.core import minibatch, tuning
from xkmeans.core.assignment import EXACT_RULE
from xkmeans.core.convergence import ConvergenceCriterion
from xkmeans.core.lloyd import iterate_lloyd
from xkmeans.core.lloyd_state import initialize_state
from xkmeans.core.routing import group_centers
from xkmeans.core.sampling import Sampler

from ..backend_cases import BACKEND_CASES
from ..reference import make_blobs

(INTERPRETER,) = (case for case in BACKEND_CASES if case.interpreted)
SCAN_LAUNCHES = [
    "pack_centers",
    "assign_labels",
    "find_candidates",
    "rescore",
    "fill_buckets",
    "fill_buckets",
    "add_rows",
    "read_statistics",
]
BOUNDED_LAUNCHES = [name.replace("assign_labels", "update_bounds") for name in SCAN_LAUNCHES]

reads = Counter()


def count_calls(name):
    def call_method(self, *args, **options):
        reads[name] += 1
        return getattr(np.ndarray, name)(self, *args, **options)

    return call_method


def count_masks(name):
    def call_method(self, key, *value):
        reads["mask"] += isinstance(key, np.ndarray) and key.dtype == bool
        return as_device_array(getattr(np.ndarray, name)(self, key, *value))

    return call_method


class DeviceArray(np.ndarray):
    __bool__, __float__, __int__, __index__ = map(
        count_calls, ["__bool__", "__float__", "__int__", "__index__"]
    )
    item, tolist, nonzero, sort, argsort = map(count_calls, ["item", "tolist", "nonzero", "sort", "argsort"])
    __getitem__, __setitem__ = map(count_masks, ["__getitem__", "__setitem__"])

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array.view(DeviceArray)  # a scalar stays on the device too


def as_device_array(value):
    if isinstance(value, tuple):
        return tuple(map(as_device_array, value))
    return np.asarray(value).view(DeviceArray) if isinstance(value, np.ndarray | np.generic) else value


@pytest.fixture
def _count_reads(monkeypatch):
    if reason := INTERPRETER.get_skip_reason():
        pytest.skip(reason)
    INTERPRETER.make_source(np.eye(2))  # imports the kernels, and runs their self-test

    def to_host(array):
        reads["copy"] += isinstance(array, DeviceArray)
        return np.asarray(array)

    def wrap_function(function):
        return lambda *args, **options: as_device_array(function(*args, **options))

    for name, module in list(sys.modules.items()):
        if name.startswith("xkmeans.") and hasattr(module, "to_host"):
            monkeypatch.setattr(module, "to_host", to_host)
    for name, function in list(vars(arrays.HOST.xp).items()):
        if callable(function) and not isinstance(function, type) and not name.startswith("_"):
            monkeypatch.setattr(arrays.HOST.xp, name, wrap_function(function))
    monkeypatch.setitem(vars(arrays.HOST), "on_cpu", False)


def run_second_iteration(launches, batch_size, n, k, metric):
    """The reads and the names of the kernels in it."""
    X = make_blobs(batch_size * n, 4, 1, dtype=np.float32).reshape(batch_size, n, 4)
    source = INTERPRETER.make_source(X, metric=metric)
    assert reads["__float__"] > 0  # of the validation, which shows that reads are counted
    criterion = ConvergenceCriterion(max_iter=9, tol=1e-4)
    state = initialize_state(source, EXACT_RULE.assign_rows(source, as_device_array(X[:, :k])), 0)
    criterion = criterion.calibrate_tolerance(source, state.clusters.statistics)
    state = iterate_lloyd(source, EXACT_RULE, criterion, state)
    assert source.block.is_replayable
    reads.clear()
    launches.clear()
    iterate_lloyd(source, EXACT_RULE, criterion, state)
    return +reads, [kernel.__name__.removesuffix("_kernel") for kernel, _ in launches]


@pytest.mark.usefixtures("_count_reads")
@pytest.mark.parametrize(
    ("batch_size", "n", "k", "metric"), [(1, 140, 70, "euclidean"), (2, 50, 9, "cosine")]
)
def test_a_full_scan_reads_nothing(launches, batch_size, n, k, metric):
    assert run_second_iteration(launches, batch_size, n, k, metric) == ({}, SCAN_LAUNCHES)


@pytest.mark.usefixtures("_count_reads", "bounds_at_any_size")
def test_a_bounded_pass_reads_nothing(launches):
    assert run_second_iteration(launches, 2, 50, 9, "euclidean") == ({}, BOUNDED_LAUNCHES)


@pytest.mark.usefixtures("_count_reads")
def test_a_routed_minibatch_step_reads_nothing(monkeypatch):
    monkeypatch.setattr(tuning, "get_group_count", lambda k: 3)
    rng = np.random.default_rng(0)
    X = make_blobs(60, 4, 3, dtype=np.float32)
    source = INTERPRETER.make_source(X)
    centers = as_device_array(X[None, :8])
    schedule = minibatch._make_schedule(source, 4, 20, rng)
    state = minibatch._initialize_state(source, centers, schedule)
    state = state._replace(groups=group_centers(source, centers, rng))
    sampler = Sampler(source, rng)
    reads.clear()
    next_state = minibatch._run_step(sampler, schedule, 2, schedule.kinds[1], state)
    assert +reads == {}
    for field in state._fields[:-1]:  # a graph copies the outputs to the inputs
        before = getattr(state, field)
        after = getattr(next_state, field)
        assert (after.shape, after.dtype) == (before.shape, before.dtype)
