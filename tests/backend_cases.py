"""The backends and kernel sets that the core's tests run on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec

import array_api_strict
import hypothesis
import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.arrays import to_host
from xkmeans.metrics import METRICS
from xkmeans.runtime.backends import probe_backend
from xkmeans.runtime.executor import execute_job
from xkmeans.runtime.job import Job
from xkmeans.runtime.kernel_selection import list_kernel_sets
from xkmeans.runtime.options import Resources
from xkmeans.runtime.validation import as_matrix, as_weights

from .gpu.interpreter import start_interpreter

MAX_INTERPRETED_ROWS = 1000


@dataclass(frozen=True)
class BackendCase:
    name: str
    backend: str
    kernels: str
    convert: Callable = np.asarray
    get_skip_reason: Callable = lambda: None
    has_float64: bool = True
    takes_numpy: bool = False
    interpreted: bool = False  # about a millisecond per row and iteration

    def select_size(self, default, interpreted):
        """One of two sizes of a test, so that it shrinks where it would otherwise be skipped."""
        return interpreted if self.interpreted else default

    def asarray(self, values):
        """`values` as this case's kind of array. A flat list is one column."""
        if hasattr(values, "tocsr"):
            return values
        values = np.asarray(values, float if isinstance(values, list) else None)
        return self.convert(values[:, None] if values.ndim == 1 else values)

    @property
    def resource_options(self):
        return {"kernels": self.kernels} | ({"backend": self.backend} if self.takes_numpy else {})

    def fit_natively(self, X, k, **options):
        if isinstance(options.get("init"), list):
            options["init"] = np.array(options["init"], float).reshape(k, -1)
        defaults = {"random_state": 0} | self.resource_options
        if self.interpreted:
            _skip_if_too_slow(X, options)
            defaults["algorithm"] = "lloyd"
        result = kmeans(self.asarray(X), k, **defaults | options)
        assert (result.backend, result.kernels) == (self.backend, self.kernels)
        return result

    def fit(self, X, k, **options):
        """A fit that is known to have run on this case, with its arrays on the host."""
        result = self.fit_natively(X, k, **options)
        return replace(result, centers=to_host(result.centers), labels=to_host(result.labels))

    def call_method(self, method, X):
        return to_host(method(self.asarray(X)))

    def make_source(self, X, weights=None, metric="euclidean"):
        data = as_matrix(self.asarray(X))
        job = Job(
            data, as_weights(weights, data), 1, METRICS[metric], Resources(**self.resource_options), True
        )
        result = execute_job(job, lambda source: source)
        assert result.kernels == self.kernels
        return result.value

    def make_block(self, X, weights=None, metric="euclidean"):
        return self.make_source(X, weights, metric).get_single_block()

    @property
    def tolerance(self):
        return 1e-9 if self.has_float64 else 2e-5


def _skip_if_too_slow(X, options):
    """The search that "auto" adds is hundreds of iterations of the same kernels."""
    shape = np.shape(X)
    if math.prod(shape[:-1] or shape) > MAX_INTERPRETED_ROWS or options.get("algorithm") == "auto":
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        pytest.skip("too slow for Triton's interpreter")


def _make_strict_converter(device, has_float64=True):
    def convert_values(values):
        if values.dtype == np.float16 or (not has_float64 and values.dtype == np.float64):
            values = values.astype(np.float32)
        return array_api_strict.asarray(values, device=array_api_strict.Device(device))

    return convert_values


def _convert_to_torch(values):
    import torch

    return torch.asarray(np.array(values))


def _convert_to_jax(values):
    import jax

    return jax.numpy.asarray(values)  # in 32 bits, as JAX is by default


def _convert_to_cupy(values):
    import cupy

    return cupy.asarray(values)


def _require_module(name):
    return lambda: None if find_spec(name) else f"{name} is not installed"


def get_gpu_skip_reason():
    status = probe_backend("cupy")
    return None if status.usable else status.detail


def get_cuda_skip_reason():
    """Why the cuda kernels are not expected to run. If they should and do not, their tests must fail."""
    if reason := get_gpu_skip_reason():
        return reason
    status = list_kernel_sets("cupy")["cuda"]
    return None if status.usable or "self-test" in status.detail else status.detail


BACKEND_CASES = [
    BackendCase("portable", "numpy", "portable", takes_numpy=True),
    BackendCase("cpu", "numpy", "cpu", takes_numpy=True),
    BackendCase("strict", "array_api_strict", "portable", _make_strict_converter("device1")),
    BackendCase(
        "strict32",
        "array_api_strict",
        "portable",
        _make_strict_converter("no_float64", False),
        has_float64=False,
    ),
    BackendCase("torch", "torch", "portable", _convert_to_torch, _require_module("torch")),
    BackendCase("jax", "jax", "portable", _convert_to_jax, _require_module("jax"), has_float64=False),
    BackendCase("cupy", "cupy", "portable", get_skip_reason=get_gpu_skip_reason, takes_numpy=True),
    BackendCase("cuda", "cupy", "cuda", get_skip_reason=get_cuda_skip_reason, takes_numpy=True),
    BackendCase("cuda_arrays", "cupy", "cuda", _convert_to_cupy, get_cuda_skip_reason),
    BackendCase(
        "interpreter", "numpy", "cuda", get_skip_reason=start_interpreter, takes_numpy=True, interpreted=True
    ),
]
