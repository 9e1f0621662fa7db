"""Time an implementation in a separate process, and compute its objective independently."""

import multiprocessing
import os
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__
from scipy import sparse
from scipy.spatial.distance import cdist

_REPEAT_BUDGET_SECONDS = 4
# Compilation takes up to 10 seconds, so a first call longer than this is measured without a repeat.
_MAX_WARMUP_SECONDS = 20
_DISTANCES_PER_BLOCK = 2**20


class Measurement(NamedTuple):
    cold_seconds: float  # the imports, the setup and the first call
    median_seconds: float  # of the timed calls
    centers: list  # of each timed call
    peak_bytes: int  # allocated during one extra call; 0 unless measure_memory is set


def set_openblas_core_type():
    """Select the AVX-512 kernels in later processes, since faiss's OpenBLAS does not recognize newer CPUs."""
    if __cpu_features__.get("AVX512F"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def time_call(function, *arguments):
    """Return the result of the call and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time


def measure_in_subprocess(prepare_call, X, k, max_repeats, measure_memory):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_in_process, prepare_call, X, k, max_repeats, measure_memory).result()


def _measure_in_process(prepare_call, X, k, max_repeats, measure_memory):
    warnings.simplefilter("ignore")
    call, setup_seconds = time_call(prepare_call, X, k)
    first_centers, first_seconds = time_call(call, 0)
    all_centers = []
    durations = []
    if first_seconds > _MAX_WARMUP_SECONDS:
        all_centers.append(first_centers)
        durations.append(first_seconds)
    while len(durations) < max_repeats and sum(durations) < _REPEAT_BUDGET_SECONDS:
        centers, seconds = time_call(call, len(durations))
        all_centers.append(centers)
        durations.append(seconds)
    peak_bytes = 0
    if measure_memory:
        tracemalloc.start()
        call(0)
        _, peak_bytes = tracemalloc.get_traced_memory()
    return Measurement(setup_seconds + first_seconds, float(np.median(durations)), all_centers, peak_bytes)


def compute_objective(X, centers, metric):
    """Return the inertia in float64, using none of the benchmarked libraries."""
    if X.ndim == 3:
        return sum(compute_objective(*item, metric) for item in zip(X, centers, strict=True))
    centers = np.asarray(centers, float)
    # Centering reduces the cancellation in the expanded squared distance.
    is_centered = metric == "euclidean" and not sparse.issparse(X)
    origin = centers.mean(axis=0)
    if is_centered:
        centers = centers - origin
    block_rows = _DISTANCES_PER_BLOCK // len(centers) + 1
    total = 0.0
    for start in range(0, X.shape[0], block_rows):
        rows = X[start : start + block_rows].astype(float)
        total += _compute_min_costs(rows - origin if is_centered else rows, centers, metric).sum()
    return total


def _compute_min_costs(rows, centers, metric):
    if metric == "manhattan":
        return cdist(rows, centers, "cityblock").min(axis=1)
    row_squared_norms = (
        np.ravel(rows.multiply(rows).sum(axis=1)) if sparse.issparse(rows) else np.vecdot(rows, rows)
    )
    center_squared_norms = np.vecdot(centers, centers)
    products = rows @ np.ascontiguousarray(centers.T)
    if metric == "cosine":
        row_norms = np.sqrt(np.where(row_squared_norms > 0, row_squared_norms, 1))
        return 1 - (products / np.sqrt(center_squared_norms)).max(axis=1) / row_norms
    return (center_squared_norms - 2 * products).min(axis=1) + row_squared_norms
