"""Test which kernel sets work on this machine, and select the kernel set of a job."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from ..arrays import HOST, Array, get_array_context, is_sparse
from ..arrays.gpu import is_out_of_memory
from ..errors import Availability, BackendUnavailableError, summarize_error
from ..kernels import KernelSet
from ..kernels.block import Block
from ..kernels.portable.cupy_block import CupyBlock
from ..kernels.portable.dense import PortableBlock
from ..kernels.portable.sparse import SparseBlock
from ..utils.keywords import format_option
from .first_call import request_kernels

# Loading the compiled kernels takes half a second, more than they save on a job below both sizes.
_SMALL_JOB_ROWS = 1000
_SMALL_JOB_WORK = 10**6
_SMALL_MODEL_VALUES = 2**14
_MIN_COMPUTE_CAPABILITY = 80
_MIN_TRITON_VERSION = (3, 6)
_USE_PORTABLE = "use kernels='portable'"
_CPU_MODULE = "xkmeans.kernels.cpu"
_CUDA_MODULE = "xkmeans.kernels.cuda"


class _CudaStatus(NamedTuple):
    availability: Availability
    is_faulty: bool = False  # they are not usable, although the installation should support them
    has_graphs: bool = False


def list_kernel_sets(backend: str) -> dict[str, Availability]:
    """The kernel sets of a backend, and whether each can run here."""
    kernel_sets = {"portable": Availability(True, "the Array API reference")}
    if backend == "numpy":
        kernel_sets["cpu"] = _probe_cpu_kernels()
    elif backend == "cupy":
        kernel_sets["cuda"] = _probe_cuda_kernels(import_module("cupy").cuda.Device().id).availability
    return kernel_sets


@cache
def _probe_cpu_kernels() -> Availability:
    try:
        return Availability(True, import_module(_CPU_MODULE).describe_target())
    except ImportError as error:
        return Availability(False, f"Numba does not load: {error}", "pip install --upgrade numba")


def _is_interpreting() -> bool:
    """Whether Triton runs kernels on the host, slowly, in place of compiling them."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _probe_cuda_kernels(device_id: int | None) -> _CudaStatus:
    """Whether the kernels work on this GPU; for None, in the interpreter."""
    package = "triton-windows" if sys.platform == "win32" else "triton"
    try:
        version = import_module("triton").__version__
    except ImportError as error:
        status = Availability(False, f"Triton does not load: {error}", f"pip install {package}")
        return _CudaStatus(status, is_faulty=error.name != "triton")
    if tuple(map(int, version.split(".")[:2])) < _MIN_TRITON_VERSION:
        status = Availability(False, f"Triton {version} is too old", f"pip install --upgrade {package}")
        return _CudaStatus(status, is_faulty=True)
    context = HOST
    target = "interpreted on the CPU"
    if device_id is not None:
        cupy = import_module("cupy")
        capability = int(cupy.cuda.Device(device_id).compute_capability)
        if capability < _MIN_COMPUTE_CAPABILITY:
            detail = f"the GPU has compute capability {capability / 10}, and the cuda kernels need 8.0"
            return _CudaStatus(Availability(False, detail, f"use a newer GPU, or {_USE_PORTABLE}"))
        if _is_interpreting():
            status = Availability(False, "Triton is set to interpret", "unset TRITON_INTERPRET")
            return _CudaStatus(status, is_faulty=True)
        context = get_array_context(cupy.empty(0))
        target = f"for sm_{capability}"
    try:
        graph_failure = import_module(_CUDA_MODULE).run_self_test(context)
    except Exception as error:  # compiling, loading and launching each fail in their own ways
        if is_out_of_memory(error):  # the kernels may work once memory is free
            raise
        detail = f"the cuda kernels failed their self-test ({summarize_error(error)})"
        remedy = f"use a driver from 580 with Triton 3.9, or an older Triton; or {_USE_PORTABLE}"
        return _CudaStatus(Availability(False, detail, remedy), is_faulty=True)
    graphs = "with CUDA graphs" if graph_failure is None else f"without CUDA graphs ({graph_failure})"
    status = Availability(True, f"Triton {version}, {target}, {graphs}")
    return _CudaStatus(status, has_graphs=graph_failure is None)


def select_kernel_set(requested: str, data: Array, k: int, total_rows: int | None = None) -> KernelSet:
    """The kernel set for blocks like `data`, in a job of `total_rows`. Timings are never used."""
    context = get_array_context(data)
    on_gpu = compat.is_cupy_namespace(context.xp)
    make_portable = partial(KernelSet, "portable", CupyBlock if on_gpu else PortableBlock, SparseBlock)
    if requested == "portable":
        return make_portable("portable kernels, as requested")
    if requested == "cpu" and context is not HOST:
        raise BackendUnavailableError(
            f"The cpu kernels need the data on the host. Use {format_option('backend', 'numpy')}."
        )
    if requested == "cuda" and not (on_gpu or (context is HOST and _is_interpreting())):
        raise BackendUnavailableError(
            f"The cuda kernels need the data on a GPU. Use {format_option('backend', 'cupy')}."
        )
    if context is not HOST and not on_gpu:
        return make_portable("portable kernels, in the namespace of the input")
    row_count = total_rows or math.prod(data.shape[:-1])
    is_small = row_count < _SMALL_JOB_ROWS and row_count * k * data.shape[-1] < _SMALL_JOB_WORK
    if requested == "auto" and is_small:
        kernel_set = make_portable("portable kernels: the job is too small to gain from compiled ones")
        return replace(kernel_set, sparse=partial(_make_dense_block, kernel_set.dense))
    if on_gpu or requested == "cuda":
        status, is_faulty, has_graphs = _probe_cuda_kernels(context.device.id if on_gpu else None)
        if status.usable:
            reason = f"cuda kernels: {status.detail}"
            if is_sparse(data):
                reason += "; sparse rows go through the portable sparse products"
            return KernelSet(
                "cuda", import_module(_CUDA_MODULE).CudaBlock, SparseBlock, reason, has_graphs=has_graphs
            )
    else:
        status = _probe_cpu_kernels()
        is_faulty = True
        if status.usable:
            cpu = import_module(_CPU_MODULE)
            return KernelSet("cpu", cpu.CpuBlock, cpu.SparseCpuBlock, f"cpu kernels: {status.detail}")
    if requested != "auto":
        raise BackendUnavailableError(
            f"{format_option('kernels', requested)} cannot run. {status.format_message()}"
        )
    return make_portable(f"portable kernels, which are slower. {status.format_message()}", degraded=is_faulty)


def _make_dense_block(block_class: type[Block], data: Array, *arguments: Any) -> Block:
    """Convert a small sparse matrix to a dense block, on which a fit is up to twice as fast."""
    return block_class(data.toarray()[None], *arguments)


def get_small_predictor(centers: np.ndarray, requested: str) -> Callable[..., np.ndarray | None] | None:
    """The compiled predictor for a few rows, or None if loading it would take longer than it saves."""
    module = sys.modules.get(_CPU_MODULE)
    if module is None and (requested == "cpu" or centers.size >= _SMALL_MODEL_VALUES):
        module = import_module(_CPU_MODULE) if _probe_cpu_kernels().usable else None
    # Another thread may still be importing the module.
    predictor = getattr(module, "predict_small_batch", None)
    if predictor is None or requested == "cpu":
        return predictor
    return predictor if request_kernels(centers.dtype.type.__name__) else None
