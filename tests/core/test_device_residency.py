"""The core keeps its state on the device, and its results do not depend on how often it polls."""

import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.arrays import HOST, to_host
from xkmeans.arrays.nested import map_arrays
from xkmeans.core import lloyd_state, tuning
from xkmeans.sources import InMemorySource

from ..reference import make_blobs
from .device_reads import move_to_device, start_read_log

KS = [100, pytest.param(2000, marks=pytest.mark.slow)]
MAX_LLOYD_READS = 12
MAX_DEFAULT_FIT_READS = 40


def make_rows(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_few_reads(log, result, max_reads):
    reads = list(log.callers)
    byte_count = log.byte_count
    assert 0 < len(reads) <= max_reads, reads
    assert byte_count <= 4 * to_host(result.centers).nbytes + 4096


@pytest.mark.parametrize("k", KS)
def test_lloyd_iterations_read_a_few_times(monkeypatch, k):
    X = make_rows(40_000, 4)  # enough rows for each cluster that 20 iterations do not converge
    log = start_read_log(monkeypatch)
    result = kmeans(move_to_device(X), k, init=X[:k], max_iter=20, tol=0)
    assert_few_reads(log, result, MAX_LLOYD_READS)
    assert result.n_iter == 20


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(("batch_size", "k"), [(2, 100), pytest.param(16, 300, marks=pytest.mark.slow)])
def test_seeded_batch_fit_reads_a_few_times(monkeypatch, init, batch_size, k):
    X = move_to_device(make_rows(batch_size, 20_000 // batch_size, 4))
    log = start_read_log(monkeypatch)
    result = kmeans(X, k, init=init, algorithm="lloyd", max_iter=10, random_state=0)
    assert_few_reads(log, result, MAX_LLOYD_READS)


def test_large_batches_are_seeded_in_few_rounds_without_reads(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_GREEDY_BATCH_WORK", 0)
    X = make_blobs(8 * 1000, 4, 40, spread=50).reshape(8, 1000, 4)
    log = start_read_log(monkeypatch)
    result = kmeans(move_to_device(X), 40, algorithm="lloyd", max_iter=10, random_state=0)
    assert_few_reads(log, result, MAX_LLOYD_READS)
    random_inertia = kmeans(X, 40, init="random", algorithm="lloyd", max_iter=10, random_state=0).inertia
    assert to_host(result.inertia).mean() < random_inertia.mean() / 4


@pytest.mark.parametrize("k", KS)
@pytest.mark.parametrize(("metric", "is_weighted"), [("euclidean", False), ("cosine", True)])
def test_default_fit_reads_a_few_times(monkeypatch, k, metric, is_weighted):
    X = move_to_device(make_rows(20_000, 4))
    weights = np.linspace(1, 2, 20_000) if is_weighted else None
    log = start_read_log(monkeypatch)
    result = kmeans(X, k, metric=metric, sample_weight=weights, random_state=0)
    assert_few_reads(log, result, MAX_DEFAULT_FIT_READS)


def test_compiled_steps_keep_their_shapes_and_read_nothing(monkeypatch):
    log = start_read_log(monkeypatch)
    step_names = set()

    def describe_state(state):
        return map_arrays(lambda array: (array.shape, array.dtype), state)

    def compile_step(source, step, max_calls):
        def run_step(state):
            read_count = len(log.callers)
            next_state = step(state)
            assert len(log.callers) == read_count
            assert describe_state(next_state) == describe_state(state)
            step_names.add(step.func.__module__)
            return next_state

        return run_step

    monkeypatch.setattr(InMemorySource, "compile_step", compile_step)
    kmeans(move_to_device(make_rows(17_000, 2)), 40, random_state=0)
    assert step_names == {"xkmeans.core.minibatch", "xkmeans.core.lloyd"}


def make_polling_cases():
    rng = np.random.default_rng(0)
    lattice = rng.integers(0, 6, (300, 2)).astype(float)
    blobs = make_blobs(400, 3, 5, spread=1.5)
    distant = blobs[:9] + 500.0 * (np.arange(9) % 3 == 0)[:, None]
    batch = np.stack([make_blobs(400, 3, 9, spread=spread) for spread in (50, 2, 0.1)])
    return {
        "ties": (lattice, 7, {"init": lattice[:7] + 0.5}),
        "few-distinct-rows": (lattice // 3, 6, {"init": lattice[:6]}),
        "empty-clusters": (blobs, 9, {"init": distant}),
        "batch": (batch, 9, {"init": np.stack([batch[0, :9], distant, batch[2, :9]])}),
        "iteration-limit": (batch, 9, {"init": batch[:, :9], "max_iter": 7}),
        "search": (blobs[:100], 4, {"random_state": 0}),
    }


def read_field(result, field):
    value = getattr(result, field)
    return value if isinstance(value, int) else to_host(value)


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FewDistinctRowsWarning")
@pytest.mark.parametrize("name", make_polling_cases())
def test_results_do_not_depend_on_the_polling_interval(monkeypatch, name):
    X, k, options = make_polling_cases()[name]
    results = []
    for intervals in [(1,), (3,), (2, 16)]:
        monkeypatch.setattr(lloyd_state, "POLL_INTERVALS", intervals)
        results.append(kmeans(move_to_device(X), k, **options))
    expected, *others = results
    if name == "batch":
        assert len(set(to_host(expected.n_iter))) == 3
    for actual in others:
        for field in ("centers", "labels", "n_iter", "converged"):
            np.testing.assert_array_equal(read_field(actual, field), read_field(expected, field))


def make_unread_cases():
    blobs = make_blobs(17_000, 32, 100, spread=1, dtype=np.float32)
    batch = make_blobs(2 * 600, 4, 30).reshape(2, 600, 4)
    return {
        "routed": (blobs, 520, {}),
        "cosine": (blobs[:, :4], 40, {"metric": "cosine"}),
        "spare-seeding-rounds": (batch, 90, {"algorithm": "lloyd"}),
        "rows-on-seeds": (np.round(batch / 8), 40, {"algorithm": "lloyd"}),
    }


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FewDistinctRowsWarning")
@pytest.mark.parametrize("name", make_unread_cases())
def test_a_context_that_never_reads_gives_the_same_result(monkeypatch, name):
    """On a device, `may_be_true` and `on_cpu` skip no work, and the host polls less often."""
    X, k, options = make_unread_cases()[name]
    expected = kmeans(X, k, random_state=0, **options)
    monkeypatch.setitem(vars(HOST), "on_cpu", False)
    actual = kmeans(X, k, random_state=0, **options)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.centers, expected.centers, rtol=1e-6)
