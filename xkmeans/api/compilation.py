"""Filling the cache of the `cpu` kernels, by one small call of each kind."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (makes "bfloat16" a dtype name)
import numpy as np

from ..runtime.first_call import get_marker_path
from .fit import kmeans
from .result import Clustering

DEFAULT_INPUT_TYPES = ("float32", "float64", "sparse-float32", "sparse-float64")
_INTEGER_TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_OTHER_INPUT_TYPES = ("float16", "bfloat16", "bool", *_INTEGER_TYPES)


def check_input_type(input_type: str) -> None:
    if input_type not in (*DEFAULT_INPUT_TYPES, *_OTHER_INPUT_TYPES):
        raise ValueError(
            f"{input_type!r} is not an input type. Name a NumPy dtype such as float32, float16 or uint8, "
            "or sparse-float32 or sparse-float64."
        )


def compile_kernels(input_type: str) -> Path:
    """Compile every kernel for rows of `input_type`, mark them as compiled, and return their directory."""
    from ..kernels.cpu.kernel_cache import KernelCache

    marker_path = get_marker_path(input_type)
    if marker_path is None:
        raise OSError("No directory for compiled kernels is writable. Set NUMBA_CACHE_DIR to one that is.")
    if not marker_path.exists():
        _call_each_kernel(input_type)
        if KernelCache.save_error is not None:
            raise KernelCache.save_error
        marker_path.touch()
    return marker_path.parent


def _call_each_kernel(input_type: str) -> None:
    """The least used kernels come first, since a fit in another process compiles the others meanwhile."""
    dtype_name = input_type.removeprefix("sparse-")
    rng = np.random.default_rng(0)
    # Enough rows and centers for routing and for ball bounds, in groups that both can exclude.
    means = rng.integers(100, size=(40, 48)) * (rng.random((40, 48)) < 0.5)
    values = means[rng.integers(40, size=2**15)] + (rng.random((2**15, 48)) < 0.1)
    rows = values.astype(dtype_name)
    if dtype_name != input_type:
        from scipy.sparse import csr_array

        rows = csr_array(rows[:2000])
    sample = rows[:300]

    fits: list[tuple[int, Any, dict[str, Any]]] = [
        (1024 if dtype_name == input_type else 8, rows, {}),
        (8, sample, {}),
        (8, sample, {"metric": "manhattan"}),
        (8, sample, {"size_max": 38}),
        (2, sample[:, :1], {}),
    ]
    for k, data, options in fits:
        kmeans(data, k, max_iter=2, random_state=0, backend="numpy", kernels="cpu", **options)
    for center_dtype in (np.float32, np.float64):
        centers = values[:8].astype(center_dtype).repeat(2, axis=0)  # ties are rescored in float64
        model = Clustering.from_centers(centers, backend="numpy", kernels="cpu")
        model.predict(sample[:1])
        model.score(sample)
        model.transform(sample)
        model.nearest(sample, top=2)
