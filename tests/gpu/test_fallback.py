"""What happens when a GPU is missing, broken or full. Mocks replace only the faulty hardware."""

import os
import subprocess
import sys
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from xkmeans import BackendUnavailableError, kmeans
from xkmeans.arrays import get_bfloat16_dtype, to_host
from xkmeans.errors import Availability, FallbackWarning
from xkmeans.kernels import block as block_module
from xkmeans.kernels import replay
from xkmeans.runtime import backends, kernel_selection

from ..reference import make_blobs
from .blocks import BlockComparison

X = make_blobs(900, 3, 4)


def fit_blobs(**options):
    return kmeans(X, 4, init=X[:4], **options)


def run_in_subprocess(code, **environment):
    command = [sys.executable, "-c", "import sys, numpy as np, xkmeans\nX = np.eye(9)\n" + code]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(autouse=True)
def _treat_every_job_as_large(monkeypatch):
    """The probes' caches are replaced too, so that no mocked result outlives its test."""
    monkeypatch.setattr(backends, "GPU_WORK", 0)
    monkeypatch.delenv("XKMEANS_BACKEND", raising=False)
    for module, name in [
        (backends, "probe_backend"),
        (backends, "_warn_once"),
        (kernel_selection, "_probe_cuda_kernels"),
    ]:
        monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))


def _make_failing_function(message):
    def raise_error(*args, **options):
        raise Exception(message)  # as CuPy's CompileException, it is no RuntimeError

    return raise_error


def _mock_imports(monkeypatch, importer, **modules):
    """What `importer` finds under these names; None for a package that is not installed."""

    def import_mock(name, *package):
        if name in modules and modules[name] is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return modules.get(name) or import_module(name, *package)

    monkeypatch.setattr(importer, "import_module", import_mock)


def _make_cupy_mock(devices=lambda: 1, ones=np.ones, capability="90"):
    runtime = SimpleNamespace(getDeviceCount=devices)
    cuda = SimpleNamespace(runtime=runtime, Device=lambda _: SimpleNamespace(compute_capability=capability))
    return SimpleNamespace(cuda=cuda, ones=ones)


def test_without_cupy_the_cpu_runs_without_a_warning(monkeypatch):
    _mock_imports(monkeypatch, backends, cupy=None)
    with warnings.catch_warnings(action="error"):
        assert "CuPy is not installed" in fit_blobs().notes[0]
    with pytest.raises(BackendUnavailableError, match=r"not installed.*pip install"):
        fit_blobs(backend="cupy")


@pytest.mark.parametrize(
    ("mock", "cause", "remedy"),
    [
        (
            _make_cupy_mock(devices=_make_failing_function("cudaErrorInsufficientDriver")),
            "InsufficientDriver",
            "NVIDIA driver",
        ),
        (_make_cupy_mock(devices=lambda: 0), "no CUDA device", "CUDA_VISIBLE_DEVICES"),
        (
            _make_cupy_mock(ones=_make_failing_function("libnvrtc.so.12 not found")),
            "first kernel failed .*libnvrtc",
            "cuda12",
        ),
        (_make_cupy_mock(ones=np.zeros), "wrong result", "cuda12"),
    ],
    ids=["no driver", "no device", "failing first kernel", "wrong first kernel"],
)
def test_an_unusable_cupy_warns_once_or_raises(monkeypatch, mock, cause, remedy):
    _mock_imports(monkeypatch, backends, cupy=mock)
    with pytest.warns(FallbackWarning, match=f"{cause}.*{remedy}") as caught:
        first, second = (fit_blobs() for _ in range(2))
    assert (len(caught), first.backend, second.backend) == (1, "numpy", "numpy")
    assert backends.probe_backend("cupy").detail in second.notes[0]
    for options in ({"backend": "cupy"}, {"kernels": "cuda"}):
        with pytest.raises(BackendUnavailableError, match=f"{cause}.*{remedy}"):
            fit_blobs(**options)


@pytest.mark.skipif(find_spec("cupy") is None, reason="CuPy is not installed")
def test_the_real_cupy_without_a_driver_or_a_device():
    code = """
import warnings, xkmeans.runtime.backends
xkmeans.runtime.backends.GPU_WORK = 0
with warnings.catch_warnings(record=True) as caught:
    print(xkmeans.kmeans(X, 2).backend, *(warning.message for warning in caught))
try:
    xkmeans.kmeans(X, 2, backend="cupy")
except xkmeans.BackendUnavailableError as error:
    print(error)
"""
    fallback, refusal = run_in_subprocess(code, CUDA_VISIBLE_DEVICES="").splitlines()
    assert fallback.startswith("numpy Running on the CPU. CuPy finds no")
    assert refusal.startswith("backend='cupy' cannot run. CuPy finds no")
    assert "nvidia-smi" in refusal


def test_the_cpu_never_imports_cupy():
    code = """
xkmeans.kmeans(X, 2)  # too small for a GPU
sys.modules["xkmeans.runtime.backends"].GPU_WORK = 0
xkmeans.kmeans(X, 2, backend="numpy").predict(X)
import os; os.environ["XKMEANS_BACKEND"] = "numpy"
xkmeans.kmeans(X, 2).transform(X)
print(sorted({"cupy", "cupyx", "triton"} & set(sys.modules)))
"""
    assert run_in_subprocess(code).strip() == "[]"


def test_the_environment_names_a_backend_and_the_argument_overrides_it(monkeypatch):
    _mock_imports(monkeypatch, backends, cupy=None)
    monkeypatch.setenv("XKMEANS_BACKEND", "cupy")
    with pytest.raises(BackendUnavailableError):
        fit_blobs()
    assert fit_blobs(backend="numpy").backend == "numpy"
    monkeypatch.setenv("XKMEANS_BACKEND", "gpu")
    with pytest.raises(ValueError, match=r"XKMEANS_BACKEND must be one of .*; got 'gpu'"):
        fit_blobs()


def test_incompatible_kernels_and_backends_are_rejected(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(BackendUnavailableError, match="need the data on a GPU"):
        fit_blobs(backend="numpy", kernels="cuda")


OutOfMemoryError = type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})
CUBLASError = type("CUBLASError", (RuntimeError,), {"__module__": "cupy_backends.cuda.libs.cublas"})


@pytest.fixture
def gpu(monkeypatch):
    """A mock GPU that computes in NumPy, and raises `gpu.error` for each block that `gpu.fits` rejects."""
    gpu = SimpleNamespace(
        in_use=False, rejected=[], error=OutOfMemoryError("Out of memory allocating 9 bytes")
    )
    measure_norm_range = block_module.measure_norm_range

    def make_transfer(to_gpu):
        return lambda data: setattr(gpu, "in_use", to_gpu) or data

    def allocate_and_measure(block):
        if gpu.in_use and not gpu.fits(block):
            gpu.rejected.append(block.config.block_bytes)
            raise gpu.error
        return measure_norm_range(block)

    monkeypatch.setattr(backends, "probe_backend", lambda name: Availability(True, "a small GPU"))
    monkeypatch.setattr(backends, "_move_to_gpu", make_transfer(True))
    monkeypatch.setattr(backends, "copy_to_host", make_transfer(False))
    monkeypatch.setattr(block_module, "measure_norm_range", allocate_and_measure)
    return gpu


@pytest.mark.parametrize(
    "error",
    [
        OutOfMemoryError(),
        CUBLASError("CUBLAS_STATUS_ALLOC_FAILED"),
        CUBLASError("CUSPARSE_STATUS_INSUFFICIENT_RESOURCES"),
        type("JaxRuntimeError", (RuntimeError,), {"__module__": "jax.errors"})("RESOURCE_EXHAUSTED: 9 bytes"),
    ],
)
def test_a_full_gpu_gets_smaller_blocks_first(gpu, error):
    gpu.error = error
    gpu.fits = lambda block: block.block_bytes <= 2**20
    with warnings.catch_warnings(action="error"):
        result = fit_blobs()
    assert (result.backend, gpu.rejected) == ("cupy", [None, 2**24])
    assert "blocks of 1 MiB, because the GPU was short of memory" in result.notes
    gpu.in_use = False
    np.testing.assert_array_equal(result.labels, fit_blobs(backend="numpy").labels)


def test_a_sort_that_runs_out_of_gpu_memory_gets_smaller_blocks(gpu):
    def sort_if_small(block):
        if block.block_bytes > 2**20:
            exec(compile("raise MemoryError('std::bad_alloc')", "cupy/cuda/thrust.pyx", "exec"))
        return True

    gpu.fits = sort_if_small
    assert "blocks of 1 MiB, because the GPU was short of memory" in fit_blobs().notes


def test_rows_that_do_not_fit_are_streamed(gpu):
    gpu.fits = lambda block: block.shape[1] < len(X)
    result = fit_blobs(memory_limit="100kB")  # for small blocks
    assert (result.backend, gpu.rejected) == ("cupy", [None, 2**24, 2**20])
    assert "the rows stay on the host" in result.notes[0]
    gpu.in_use = False
    np.testing.assert_array_equal(result.labels, fit_blobs(backend="numpy").labels)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_full_gpu_falls_back_under_auto_and_raises_under_cupy(gpu, metric):
    gpu.fits = lambda block: False
    with pytest.warns(FallbackWarning, match=r"ran out of memory.*9 bytes.*Running on the CPU"):
        result = fit_blobs(metric=metric)
    assert result.backend == "numpy"
    assert "ran out of memory" in result.notes[0]
    np.testing.assert_array_equal(result.labels, fit_blobs(backend="numpy", metric=metric).labels)
    with pytest.raises(BackendUnavailableError, match=r"ran out of memory.*free GPU memory"):
        fit_blobs(backend="cupy", metric=metric)


def test_bfloat16_rows_that_do_not_fit_are_streamed(gpu):
    gpu.fits = lambda block: block.shape[1] < len(X)
    result = kmeans(X.astype(get_bfloat16_dtype()), 4, init=X[:4], memory_limit="100kB")
    assert "the rows stay on the host" in result.notes[0]


def test_a_full_gpu_under_torch_streams_or_raises_without_changing_the_backend(gpu):
    pytest.importorskip("torch")
    gpu.in_use = True
    gpu.fits = lambda block: block.shape[1] < len(X)
    result = fit_blobs(backend="torch", memory_limit="100kB")
    assert result.notes[0].startswith("torch backend; the rows stay on the host")
    gpu.fits = lambda block: False
    with pytest.raises(BackendUnavailableError, match="ran out of memory"):
        fit_blobs(backend="torch")


@pytest.mark.parametrize("error", [MemoryError("the host's"), CUBLASError("CUBLAS_STATUS_EXECUTION_FAILED")])
def test_other_failures_propagate(gpu, error):
    gpu.error = error
    gpu.fits = lambda block: False
    with pytest.raises(type(error)):
        fit_blobs()
    assert len(gpu.rejected) == 1


@pytest.fixture
def select_kernels(monkeypatch):
    """The kernels chosen for a large array on GPU 0."""
    context = SimpleNamespace(xp=type(sys)("cupy"), device=SimpleNamespace(id=0))
    monkeypatch.setattr(kernel_selection, "get_array_context", lambda data: context)
    return lambda requested: kernel_selection.select_kernel_set(requested, np.empty((1, 9999, 2)), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="Triton needs Linux")
@pytest.mark.parametrize(
    ("triton", "capability", "cause", "warns"),
    [
        (None, "90", "Triton does not load", False),
        (SimpleNamespace(__version__="3.1.0"), "90", "Triton 3.1.0 is too old", True),
        (SimpleNamespace(__version__="3.6.0"), "75", "compute capability 7.5", False),
    ],
)
def test_without_triton_or_a_new_gpu_portable_runs_there(
    monkeypatch, select_kernels, triton, capability, cause, warns
):
    _mock_imports(monkeypatch, kernel_selection, triton=triton, cupy=_make_cupy_mock(capability=capability))
    kernel_set = select_kernels("auto")
    assert (kernel_set.name, kernel_set.dense.__name__, kernel_set.degraded) == (
        "portable",
        "CupyBlock",
        warns,
    )
    assert cause in kernel_set.reason
    with pytest.raises(BackendUnavailableError, match=f"kernels='cuda' cannot run.*{cause}"):
        select_kernels("cuda")


def test_a_gpu_that_computes_wrongly_fails_the_self_test(cuda, context, monkeypatch):
    compute_costs = cuda.CudaBlock.compute_assigned_costs
    monkeypatch.setattr(
        cuda.CudaBlock, "compute_assigned_costs", lambda *arguments: compute_costs(*arguments) * 1.001
    )
    rows = context.asarray(np.ones((1, 9999, 2)))
    with pytest.raises(BackendUnavailableError, match=r"self-test \(wrong costs\)"):
        kernel_selection.select_kernel_set("cuda", rows, 2)
    if not context.on_cpu:
        with pytest.warns(FallbackWarning, match="self-test"):
            assert kmeans(rows, 1).kernels == "portable"


def test_a_failed_graph_capture_falls_back_to_plain_launches(cuda, context, monkeypatch):
    comparison = BlockComparison(cuda.CudaBlock, context, X[:100])

    def assign_shifted(state):
        centers = state[0] + 1
        return centers, comparison.actual.find_nearest(centers, is_iterating=True)

    monkeypatch.setattr(replay, "CudaGraph", _make_failing_function("cudaErrorStreamCaptureUnsupported"))
    step = replay.ReplayedStep(comparison.actual, assign_shifted, max_calls=9)
    _, labels = step(step(step((context.asarray(np.round(X[None, :4])), None))))
    expected_labels = comparison.expected.find_nearest(np.round(X[None, :4]) + 3, is_iterating=False)
    np.testing.assert_array_equal(to_host(labels), expected_labels)
    assert comparison.actual.config.notes == {
        "plain launches in place of a CUDA graph: cudaErrorStreamCaptureUnsupported"
    }


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")
def test_a_forked_child_probes_again():
    code = """
import os
from xkmeans.runtime.backends import probe_backend
probe_backend("numpy")
if os.fork() == 0:
    print(probe_backend.cache_info().currsize, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_in_subprocess(code).strip() == "0"
