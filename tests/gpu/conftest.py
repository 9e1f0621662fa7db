from importlib import import_module

import pytest

from xkmeans.arrays import HOST, get_array_context

from ..backend_cases import get_cuda_skip_reason, get_gpu_skip_reason
from .interpreter import start_interpreter


@pytest.fixture(scope="session")
def context():
    """Where the cuda kernels run on this machine: the GPU, or else Triton's interpreter."""
    if reason := start_interpreter() and get_cuda_skip_reason():
        pytest.skip(reason)
    return HOST if get_gpu_skip_reason() else get_array_context(import_module("cupy").empty(0))


@pytest.fixture(scope="session")
def cuda(context):
    return import_module("xkmeans.kernels.cuda")


@pytest.fixture
def cupy():
    """CuPy, where it has a GPU."""
    if reason := get_gpu_skip_reason():
        pytest.skip(reason)
    return import_module("cupy")


@pytest.fixture
def launches(cuda, monkeypatch):
    """Each kernel that is launched, with its variant."""
    launch_module = import_module("xkmeans.kernels.cuda.launch")
    load_kernel = launch_module._load_kernel
    recorded = []

    def record_launch(kernel, variant, device_id):
        recorded.append((kernel.fn, variant))
        return load_kernel(kernel, variant, device_id)

    monkeypatch.setattr(launch_module, "_load_kernel", record_launch)
    return recorded


@pytest.fixture
def bounds_at_any_size(cuda, monkeypatch):
    """Use bounds from the second pass on, even on the few rows that the interpreter has time for."""
    assigner = import_module("xkmeans.kernels.cuda.assigner")
    for name in ("MIN_BOUNDED_K", "MIN_BOUNDED_ROWS_PER_CLUSTER"):
        monkeypatch.setattr(assigner, name, 0)
    monkeypatch.setattr(assigner, "MIN_FULL_SCANS", 1)
