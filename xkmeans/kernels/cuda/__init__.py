"""The `cuda` kernels: written in Triton, launched by CuPy."""

from .dense import CudaBlock
from .self_test import run_self_test

__all__ = ["CudaBlock", "run_self_test"]
