"""The `cpu` kernels: Numba, over a small layer of LLVM vector operations."""

from .dense import CpuBlock
from .simd.target import describe_target
from .small_predict import predict_small_batch
from .sparse import SparseCpuBlock

__all__ = ["CpuBlock", "SparseCpuBlock", "describe_target", "predict_small_batch"]
