"""What only a real GPU can show. Each test is skipped without one."""

import gc
import multiprocessing
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest
from scipy import sparse

from xkmeans import BackendUnavailableError, kmeans
from xkmeans.arrays import gpu, to_host
from xkmeans.arrays.cuda_graph import CudaGraph
from xkmeans.arrays.transfer import view_in_cupy
from xkmeans.runtime.backends import probe_backend

from ..backend_cases import get_cuda_skip_reason
from ..reference import make_blobs


@pytest.fixture(params=["portable", "cuda"])
def kernels(request, cupy):
    if request.param == "cuda" and (reason := get_cuda_skip_reason()):
        pytest.skip(reason)
    return request.param


def assert_matches_cpu(result, X, k, **options):
    expected = kmeans(X, k, backend="numpy", **options)
    assert result.backend == "cupy"
    np.testing.assert_array_equal(to_host(result.labels), expected.labels)
    np.testing.assert_allclose(to_host(result.centers), expected.centers, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(to_host(result.inertia) if X.ndim == 3 else result.inertia, expected.inertia)


@contextmanager
def limit_gpu_memory(cupy, size):
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    previous_limit = pool.get_limit()
    pool.set_limit(size=pool.total_bytes() + size)
    try:
        yield
    finally:
        pool.set_limit(size=previous_limit)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("d", "k"), [(3, 500), (64, 64), (96, 1200), (128, 5000), (768, 600)])
@pytest.mark.usefixtures("bounds_at_any_size")
def test_many_tiles_at_once_agree_with_the_cpu_and_repeat_to_the_bit(cupy, kernels, d, k, dtype):
    X = make_blobs(40_001, d, 200, spread=1, dtype=dtype)
    options = {"init": X[:k], "max_iter": 10, "tol": 0}
    first, second = (kmeans(cupy.asarray(X), k, kernels=kernels, **options) for _ in range(2))
    assert isinstance(first.labels, cupy.ndarray)
    assert_matches_cpu(first, X, k, **options)
    assert (first.centers.tobytes(), first.inertia) == (second.centers.tobytes(), second.inertia)


def test_batch_matches_the_cpu(cupy, kernels):
    X = make_blobs(6 * 5000, 20, 30).reshape(6, 5000, 20)
    result = kmeans(cupy.asarray(X), 70, kernels=kernels, random_state=0)
    assert not [note for note in result.notes if "plain launches" in note]
    assert_matches_cpu(result, X, 70, random_state=0)


def test_a_sparse_matrix_on_the_device(cupy, kernels):
    X = sparse.csr_matrix(make_blobs(3000, 40, 9) * (np.random.default_rng(0).random((3000, 40)) < 0.2))
    device_matrix = import_module("cupyx.scipy.sparse").csr_matrix(X)
    options = {"init": X[:9], "metric": "cosine"}
    assert_matches_cpu(kmeans(device_matrix, 9, kernels=kernels, **options), X, 9, **options)


def test_work_is_queued_on_the_current_stream(cupy, kernels):
    X = make_blobs(20_000, 16, 9)
    with cupy.cuda.Stream(non_blocking=True):
        rows = cupy.zeros(X.shape)
        values = cupy.asarray(X)
        slow_product = cupy.ones((4096, 4096)) @ cupy.ones((4096, 4096))
        rows += values + 0 * slow_product[0, 0]  # a kernel on any other stream would still read zeros
        assert_matches_cpu(kmeans(rows, 9, init=X[:9], kernels=kernels), X, 9, init=X[:9])


def test_an_array_on_another_gpu_stays_there(cupy, kernels):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one GPU")
    X = make_blobs(5000, 8, 9)
    with cupy.cuda.Device(1):
        rows = cupy.asarray(X)
    result = kmeans(rows, 9, init=X[:9], kernels=kernels)
    assert (result.labels.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_matches_cpu(result, X, 9, init=X[:9])


@pytest.fixture
def torch(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("uses_side_stream", [False, True])
def test_torch_tensors_go_in_and_come_out_without_a_copy(torch, dtype, uses_side_stream):
    with torch.cuda.stream(torch.cuda.Stream() if uses_side_stream else None):
        tensor = torch.asarray(make_blobs(20_000, 16, 9), device="cuda").to(getattr(torch, dtype))
        assert view_in_cupy(tensor).data.ptr == tensor.data_ptr()
        result = kmeans(tensor, 9, init=tensor[:9])
        assert result.labels.device == result.centers.device == tensor.device
        X = tensor.float().numpy(force=True)
        assert_matches_cpu(result, X, 9, init=X[:9])
        assert torch.equal(result.predict(tensor), result.labels)


def test_a_fit_of_a_tensor_leaves_its_memory_to_torch(cupy, torch):
    tensor = torch.asarray(make_blobs(500_000, 64, 9, dtype=np.float32), device="cuda")
    pool = cupy.get_default_memory_pool()
    kmeans(tensor[:2000], 9, init=tensor[:9])  # runs the self-test
    pool_bytes = pool.total_bytes()
    allocated_bytes = torch.cuda.memory_allocated()
    kmeans(tensor, 9, init=tensor[:9], max_iter=9)
    gc.collect()
    assert pool.total_bytes() - pool_bytes < tensor.nbytes / 20
    assert torch.cuda.memory_allocated() <= allocated_bytes


def test_the_cache_of_torch_counts_as_free_memory(torch):
    with gpu.use_torch_resources(0):
        free_bytes = gpu.get_free_bytes()
        torch.empty(2**30, dtype=torch.uint8, device="cuda")  # freed at once, into PyTorch's cache
        assert gpu.get_free_bytes() > free_bytes - 2**29


@pytest.mark.parametrize(
    ("metric", "n", "k"), [("euclidean", 60_000, 200), ("cosine", 60_000, 200), ("euclidean", 17_000, 520)]
)
def test_a_default_fit_is_replayed_as_graphs_and_matches_the_cpu(cupy, metric, n, k):
    if reason := get_cuda_skip_reason():
        pytest.skip(reason)
    X = make_blobs(n, 32, 100, spread=1, dtype=np.float32)
    options = {"metric": metric, "random_state": 0}
    result = kmeans(cupy.asarray(X), k, **options)
    assert "with CUDA graphs" in result.notes[-1]
    assert not [note for note in result.notes if "plain launches" in note]
    assert_matches_cpu(result, X, k, **options)


def test_a_graph_holds_only_the_peak_of_its_temporaries(cupy):
    def add_repeatedly(values):
        for _ in range(50):
            values = values + 1
        return values

    pool = cupy.get_default_memory_pool()
    values = add_repeatedly(cupy.zeros(2**17))
    used_bytes = pool.used_bytes()
    graph = CudaGraph(add_repeatedly, values)
    assert pool.used_bytes() - used_bytes <= 3 * values.nbytes
    assert (graph.replay_step(graph.replay_step(values)) == 150).all()


def test_a_replayed_step_may_exchange_its_inputs(cupy):
    state = (cupy.zeros(1), cupy.ones(1))
    graph = CudaGraph(lambda pair: pair[::-1], state)
    for expected in ([1, 0], [0, 1]):
        state = graph.replay_step(state)
        assert [array.item() for array in state] == expected


def test_a_forked_child_falls_back_to_the_cpu(cupy):
    assert probe_backend("cupy").usable
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert not pool.apply(probe_backend, ["cupy"]).usable


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float64])
def test_upload_through_several_staging_buffers(cupy, monkeypatch, dtype):
    monkeypatch.setattr(gpu, "_STAGING_BYTES", 2**16)
    values = np.random.default_rng(0).integers(2, size=(1, 30_001, 37)).astype(dtype)
    np.testing.assert_array_equal(gpu.upload_array(values).get(), values)


def test_rows_larger_than_the_gpu_are_streamed(cupy, kernels):
    X = np.tile(make_blobs(100_000, 64, 20, dtype=np.float32), (24, 1))  # 586 MiB
    with limit_gpu_memory(cupy, 2**29):
        result = kmeans(X, 20, init=X[:20], max_iter=3, backend="cupy", kernels=kernels)
    assert "the rows stay on the host" in result.notes[0]
    assert_matches_cpu(result, X, 20, init=X[:20], max_iter=3)


def test_a_nearly_full_gpu_uses_smaller_blocks(cupy):
    X = make_blobs(200_000, 2, 9, dtype=np.float32)
    options = {"init": X[:500], "max_iter": 2}
    rows = cupy.asarray(X)
    with limit_gpu_memory(cupy, 96 * 2**20):
        result = kmeans(rows, 500, kernels="portable", **options)
    assert any("short of memory" in note for note in result.notes)
    assert_matches_cpu(result, X, 500, **options)


def test_a_full_gpu_is_an_error(cupy):
    X = make_blobs(10**6, 8, 9)
    with limit_gpu_memory(cupy, 2**12), pytest.raises(BackendUnavailableError, match="ran out of memory"):
        kmeans(X, 9, init=X[:9], backend="cupy")


def test_rows_past_32_bits(cupy, kernels):
    n = 2**21 + 5
    d = 1025
    if gpu.get_free_bytes() < 6 * n * d:
        pytest.skip("the GPU is too small")
    rows = cupy.zeros((n, d), np.uint8)
    rows[-3:] = cupy.asarray(np.uint8([[100], [200], [202]]))
    result = kmeans(rows, 3, init=np.array([[0], [99], [199]]).repeat(d, axis=1), max_iter=2, kernels=kernels)
    assert result.labels[-4:].tolist() == [0, 1, 2, 2]
    assert (result.centers[:, -1].tolist(), result.inertia) == ([0, 100, 201], 2 * d)
