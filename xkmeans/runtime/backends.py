"""Test which backends work on this machine, and select the backend of a job."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module

import array_api_compat as compat
import numpy as np

from ..arrays import HOST, Array, ArrayContext, get_array_context, is_sparse, move_array, to_host
from ..arrays.gpu import check_capacity, upload_array, use_torch_resources
from ..arrays.transfer import is_foreign_gpu_array, view_in_cupy
from ..errors import Availability, BackendUnavailableError, FallbackWarning, summarize_error, warn_caller
from ..utils.keywords import format_option
from .options import BACKENDS, Resources, check_choice

# Host data is copied to a GPU if a pass needs at least this many multiply-adds. See docs/backends.md.
GPU_WORK = 10**10

_INSTALL_CUPY = (
    "pip install '.[cuda13]'; or '.[cuda12]' for a driver older than 580, and for a Pascal or Volta GPU "
    "whatever the driver"
)
_CUPY_NOT_INSTALLED = Availability(False, "CuPy is not installed", _INSTALL_CUPY)
_FRAMEWORK_NAMES = {"torch": "PyTorch", "jax": "JAX"}  # the backends that run only the portable kernels


@dataclass(frozen=True)
class BackendSelection:
    data: Array  # on that backend
    backend: str
    reason: str


def available_backends() -> dict[str, Availability]:
    """Test which backends work on this machine.

    Returns
    -------
    dict of str to Availability
        For each backend: whether it is `usable`; its version and device, or else the cause, in `detail`;
        and the remedy in `cure`.

    Examples
    --------
    >>> from xkmeans import available_backends
    >>> available_backends()["numpy"].usable
    True
    """
    return {name: probe_backend(name) for name in BACKENDS if name != "auto"}


@cache
def probe_backend(name: str) -> Availability:
    if name == "numpy":
        return Availability(True, f"NumPy {np.__version__} on the CPU")
    return _probe_cupy() if name == "cupy" else _probe_framework(name)


if hasattr(os, "register_at_fork"):  # CUDA does not survive a fork
    os.register_at_fork(after_in_child=probe_backend.cache_clear)


def _probe_cupy() -> Availability:
    """Run one kernel and one product, because a missing driver, compiler or cuBLAS fails only on use."""
    failure = Availability(False, "CuPy does not load", _INSTALL_CUPY)
    try:
        cupy = import_module("cupy")
        remedy = (
            "install the NVIDIA driver, so that nvidia-smi works; start child processes by spawn, not fork"
        )
        failure = Availability(False, "CuPy finds no working NVIDIA driver or device", remedy)
        if cupy.cuda.runtime.getDeviceCount() == 0:
            return Availability(
                False, "CuPy finds no CUDA device", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
            )
        remedy = f"free some GPU memory; start child processes by spawn, not fork; or {_INSTALL_CUPY}"
        failure = Availability(False, "CuPy's first kernel failed", remedy)
        ones = cupy.ones((8, 8), dtype=np.float32)
        if float(((ones + ones) @ ones).sum()) != 1024:
            return Availability(False, "CuPy's first kernel gave a wrong result", _INSTALL_CUPY)
        device_name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    except Exception as error:  # CuPy's failures share no narrower base class
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return _CUPY_NOT_INSTALLED
        return failure._replace(detail=f"{failure.detail} ({summarize_error(error)})")
    return Availability(True, f"CuPy {cupy.__version__} on {device_name}")


def _probe_framework(name: str) -> Availability:
    title = _FRAMEWORK_NAMES[name]
    try:
        device = _get_framework_context(name).device
    except Exception as error:  # a broken installation fails in its own way
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return Availability(False, f"{title} is not installed", f"pip install {name}")
        return Availability(
            False, f"{title} does not load ({summarize_error(error)})", f"pip install --upgrade {name}"
        )
    return Availability(True, f"{title} {import_module(name).__version__} on {device}")


def _get_framework_context(name: str) -> ArrayContext:
    """The context of the library's accelerator if it has one, and otherwise that of its CPU."""
    library = import_module(name)
    if name == "jax":
        return get_array_context(library.numpy.zeros(0))
    device = library.accelerator.current_accelerator(check_available=True) or "cpu"
    return get_array_context(library.zeros(0, device=device))


@cache
def _warn_once(status: Availability) -> None:
    warn_caller(f"Running on the CPU. {status.format_message()}", FallbackWarning)


def get_requested_backend(resources: Resources) -> str:
    """The first that is not "auto": `backend`, XKMEANS_BACKEND, or the backend that `kernels` needs."""
    name = resources.backend
    if name == "auto":
        name = os.environ.get("XKMEANS_BACKEND") or "auto"
        check_choice("XKMEANS_BACKEND", name, BACKENDS)
    return {"cpu": "numpy", "cuda": "cupy"}.get(resources.kernels, name) if name == "auto" else name


def get_backend_name(context: ArrayContext) -> str:
    return context.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]


def use_device_of(data: Array, resources: Resources) -> AbstractContextManager[object]:
    """The library state in which a job on `data` runs. For CuPy, its GPU becomes the current one."""
    values = data.data if is_sparse(data) else data
    requested = get_requested_backend(resources)
    if requested == "jax" and not compat.is_jax_array(values) and probe_backend("jax").usable:
        return import_module("jax").enable_x64(True)  # exact labels need float64
    if compat.is_cupy_array(values):
        return import_module("cupy").cuda.Device(values.device.id)
    if not (is_foreign_gpu_array(values) and requested in ("auto", "cupy") and probe_backend("cupy").usable):
        return nullcontext()
    device_id = values.__dlpack_device__()[1]
    if compat.is_torch_array(values):
        return use_torch_resources(device_id)
    return import_module("cupy").cuda.Device(device_id)


def select_backend(data: Array, k: int, resources: Resources) -> BackendSelection:
    """`data` on the backend that the job should run on."""
    requested = get_requested_backend(resources)
    if requested == "numpy":
        return BackendSelection(copy_to_host(data), "numpy", "numpy backend, as requested")
    if requested != "auto":
        status = probe_backend(requested)
        if not status.usable:
            raise BackendUnavailableError(
                f"{format_option('backend', requested)} cannot run. {status.format_message()}"
            )
        data = _move_to_gpu(data) if requested == "cupy" else _move_to_framework(data, requested)
        return BackendSelection(data, requested, f"{requested} backend, as requested: {status.detail}")
    if get_array_context(data) is not HOST:
        return _keep_on_device(data, resources)
    if (data.nnz if data.ndim == 2 else data.size) * k < GPU_WORK:
        return BackendSelection(data, "numpy", "numpy backend: the job is too small to gain from a GPU")
    status = probe_backend("cupy")
    if status.usable:
        return BackendSelection(_move_to_gpu(data), "cupy", f"cupy backend: {status.detail}")
    if status is not _CUPY_NOT_INSTALLED:
        _warn_once(status)
    return BackendSelection(data, "numpy", f"numpy backend: {status.detail}")


def _keep_on_device(data: Array, resources: Resources) -> BackendSelection:
    """Keep an array on its device, and view it in NumPy or CuPy if that allows compiled kernels."""
    context = get_array_context(data)
    name = get_backend_name(context)
    if name in _FRAMEWORK_NAMES and resources.kernels == "auto":
        location = f"on the memory of the {name} array"
        if context.on_cpu:
            return BackendSelection(copy_to_host(data), "numpy", f"numpy backend, {location}")
        if is_foreign_gpu_array(data) and probe_backend("cupy").usable:
            return BackendSelection(view_in_cupy(data), "cupy", f"cupy backend, {location}")
    return BackendSelection(data, name, f"{name} backend, where the input is")


def copy_to_host(data: Array) -> Array:
    if is_sparse(data):
        return data if get_array_context(data) is HOST else data.get()
    return np.ascontiguousarray(to_host(data))


def _move_to_gpu(data: Array) -> Array:
    if compat.is_cupy_namespace(get_array_context(data).xp):
        return data
    if is_sparse(data):
        return import_module("cupyx.scipy.sparse").csr_matrix(data)
    if is_foreign_gpu_array(data):
        return view_in_cupy(data)
    rows = copy_to_host(data)
    check_capacity(rows)
    return upload_array(rows)


def _move_to_framework(data: Array, name: str) -> Array:
    if is_sparse(data):
        raise BackendUnavailableError(
            f"{format_option('backend', name)} takes dense rows only. Use the numpy or cupy backend."
        )
    if get_backend_name(get_array_context(data)) == name:
        return data
    if isinstance(data, np.ndarray) and data.dtype.kind == "u" and data.itemsize > 1:
        data = data.astype(np.float64)  # PyTorch cannot index these
    return move_array(data, _get_framework_context(name))
