"""Benchmark streaming, large k and Dask: python -m benchmarks.large [PART ...] [--directory DIR]"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import xkmeans
from xkmeans.api.fit import Fit
from xkmeans.kernels.assignment import Assignment
from xkmeans.kernels.reductions import STATISTICS
from xkmeans.runtime.executor import execute_job
from xkmeans.sources import InMemorySource

from .measurement import compute_objective, time_call
from .workloads import extract_patches, make_mixture

SHARD_COUNT = 20
DATA_TO_MEMORY_RATIO = 10
PASS_REPEAT_COUNT = 3
DASK_ITERATIONS = 10
LARGE_K = 65_536

# The child reads its own peak RSS, because the value that `wait` reports includes the parent's.
COMMAND_WITH_PEAK_MEMORY = """
import atexit, re, sys
from pathlib import Path
from xkmeans.cli import main
status = Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1], file=sys.stderr))
main()
"""


def make_photo_patches():
    """Return every 6 × 6 patch of two photographs in its four reflections: 2.1M × 108."""
    patches = extract_patches(6).reshape(-1, 6, 6, 3)
    reflections = [patches[:, ::row_step, ::column_step] for row_step in (1, -1) for column_step in (1, -1)]
    return np.concatenate(reflections).reshape(-1, 108).astype(np.float32)


def make_embeddings(n=650_000, d=384):
    """Return unit vectors from overlapping topics of uneven size, with a decaying spectrum."""
    rows = make_mixture(n, d, 5000, 0.7, np.float32, size_skew=1)
    rows *= np.arange(1, d + 1, dtype=np.float32) ** -0.5
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


WORKLOADS = {"photos": (make_photo_patches, 256), "embeddings": (make_embeddings, 1024)}


def write_shards(X, directory, suffix=".npy"):
    """Write `X` as shards, and return the glob pattern that matches them."""
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.array_split(X, SHARD_COUNT)):
        path = directory / f"{index:03}{suffix}"
        if suffix == ".npy":
            np.save(path, rows)
        else:
            table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(rows.ravel(), X.shape[1])})
            pq.write_table(table, path, use_dictionary=False)
    return str(directory / f"*{suffix}")


def select_spaced_rows(X, row_count):
    return X[:: len(X) // row_count][:row_count]


def run_fit_command(*arguments):
    """Run `xkmeans fit` in a subprocess, and return its summary with `peak_mb` and `pass_count` added."""
    command = [sys.executable, "-c", COMMAND_WITH_PEAK_MEMORY, "fit", *map(str, arguments), "--json"]
    environment = os.environ | {"FORCE_COLOR": "1"}  # the progress bars, which number the passes
    process = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if process.returncode:
        sys.exit(process.stderr)
    pass_count = re.findall(r"Pass (\d+)", process.stderr)[-1]
    peak_kibibytes = int(re.findall(r"\d+", process.stderr)[-1])
    return json.loads(process.stdout) | {"peak_mb": peak_kibibytes * 1024 / 1e6, "pass_count": pass_count}


def benchmark_memory(X, k, directory):
    """Compare the whole command under a memory limit with the fit in memory."""
    memory_limit = X.nbytes // DATA_TO_MEMORY_RATIO
    in_memory_model, seconds = time_call(partial(xkmeans.kmeans, X, k, random_state=0))
    print(f"  in memory: {seconds:.1f} s; the limit is {memory_limit / 1e6:.0f} MB")
    sorted_rows = X[np.argsort(in_memory_model.labels, stable=True)]
    for name, rows, suffix in (
        ("npy", X, ".npy"),
        ("sorted", sorted_rows, ".npy"),
        ("Parquet", X, ".parquet"),
    ):
        pattern = write_shards(rows, directory / "shards", suffix)
        summary = run_fit_command(pattern, "-k", k, "--memory", memory_limit, "--out", directory / name)
        excess_mb = summary["peak_mb"] - memory_limit / 1e6
        print(
            f"  {name:8} peak {summary['peak_mb']:.0f} MB ({excess_mb:.0f} over the limit), "
            f"objective {summary['inertia'] / in_memory_model.inertia:.4f}, "
            f"{summary['pass_count']} passes, {summary['seconds']:.1f} s"
        )
    options = {"init": select_spaced_rows(X, k), "max_iter": 3}
    streamed_labels = xkmeans.kmeans(pattern, k, memory_limit=memory_limit, **options).labels
    mismatch_count = np.count_nonzero(streamed_labels != xkmeans.kmeans(X, k, **options).labels)
    print(f"  from the same centres, {mismatch_count} labels differ")


def measure_pass_seconds(data, centers, memory_limit):
    def run_pass(source):
        if isinstance(source, InMemorySource):  # the cached bounds and sums would skip unchanged rows
            source.accumulators.clear()
        source.reduce_rows(STATISTICS, Assignment(centers[None]))

    def time_fastest_pass(source):
        return min(time_call(run_pass, source)[1] for _ in range(PASS_REPEAT_COUNT))

    job = Fit(data, len(centers), None, {"memory_limit": memory_limit}).job
    return execute_job(replace(job, is_iterative=False), time_fastest_pass).value


def benchmark_passes(X, k, directory):
    """Compare one assignment and summation pass from the page cache with one in memory, without bounds."""
    npy_pattern = write_shards(X, directory / "shards", ".npy")
    parquet_pattern = write_shards(X, directory / "shards", ".parquet")
    memory_limit = X.nbytes // DATA_TO_MEMORY_RATIO
    for center_count in (16, k, 4 * k):
        centers = select_spaced_rows(X, center_count)
        memory_seconds = measure_pass_seconds(X, centers, memory_limit)
        npy_seconds = measure_pass_seconds(npy_pattern, centers, memory_limit)
        parquet_seconds = measure_pass_seconds(parquet_pattern, centers, memory_limit)
        print(
            f"  k={center_count:<5} in memory {memory_seconds:.3f} s, "
            f"npy {npy_seconds:.3f} s ({npy_seconds / memory_seconds:.2f}x), "
            f"Parquet {parquet_seconds:.3f} s ({parquet_seconds / memory_seconds:.2f}x)"
        )


def fit_sklearn_minibatch(paths, k, minibatch_size):
    """Make one `partial_fit` pass over the shards and one `predict` pass, and return the centers."""
    from sklearn.cluster import MiniBatchKMeans

    model = MiniBatchKMeans(k, random_state=0, compute_labels=False)
    for path in paths:
        rows = np.load(path)
        for start in range(0, len(rows), minibatch_size):
            model.partial_fit(rows[start : start + minibatch_size])
    for path in paths:
        model.predict(np.load(path))
    return model.cluster_centers_


def benchmark_minibatch(X, k, directory):
    """Compare the default fit with scikit-learn's mini-batch fit, on shuffled shards, its best case."""
    pattern = write_shards(X[np.random.default_rng(0).permutation(len(X))], directory / "shards")
    paths = sorted((directory / "shards").glob("*.npy"))
    fit_shards = partial(
        xkmeans.kmeans, pattern, k, memory_limit=X.nbytes // DATA_TO_MEMORY_RATIO, random_state=0
    )
    fit_shards(max_iter=1)  # compiles the kernels
    model, seconds = time_call(fit_shards)
    one_iteration_model, one_iteration_seconds = time_call(partial(fit_shards, max_iter=1))
    print(
        f"  xkmeans {seconds:.2f} s; max_iter=1: {one_iteration_seconds:.2f} s, "
        f"objective {one_iteration_model.inertia / model.inertia:.4f}"
    )
    for minibatch_size in (1024, 8192):
        centers, sklearn_seconds = time_call(fit_sklearn_minibatch, paths, k, minibatch_size)
        print(
            f"  partial_fit in batches of {minibatch_size}: {sklearn_seconds:.2f} s "
            f"({sklearn_seconds / seconds:.2f}x), "
            f"objective {compute_objective(X, centers, 'euclidean') / model.inertia:.4f}"
        )


def time_dask_fit(estimator_class, rows, init):
    """Return the centers and the duration of a fit with its labels, after a warm-up of one iteration."""
    from distributed import wait

    def fit_centers(max_iter):
        model = estimator_class(n_clusters=len(init), init=init, max_iter=max_iter, tol=0).fit(rows)
        wait(model.labels_.persist())
        return model.cluster_centers_

    fit_centers(1)
    return time_call(fit_centers, DASK_ITERATIONS)


def measure_dask_traffic(rows, init):
    """Return the bytes sent on the loopback interface in each iteration."""
    byte_counts = []

    def record_bytes_sent(step):
        byte_counts.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)

    xkmeans.kmeans(rows, len(init), init=init, max_iter=DASK_ITERATIONS, tol=0, callback=record_bytes_sent)
    return np.diff(byte_counts[1:])


def benchmark_dask(X, k, directory):
    """Compare with dask-ml from the same centers, on a quarter of the rows, in two worker processes."""
    import dask_ml.cluster
    from distributed import Client, LocalCluster, wait

    from xkmeans.sources.dask_array import convert_shards_to_dask

    X = X[::4].copy()
    shards = xkmeans.read_shards(write_shards(X, directory / "shards"))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        rows = convert_shards_to_dask(shards, len(X) // 8).persist()
        wait(rows)
        for center_count in (16, k):
            init = select_spaced_rows(X, center_count)
            centers, seconds = time_dask_fit(xkmeans.KMeans, rows, init)
            dask_ml_centers, dask_ml_seconds = time_dask_fit(dask_ml.cluster.KMeans, rows, init)
            objective = compute_objective(X, centers, "euclidean")
            dask_ml_objective = compute_objective(X, dask_ml_centers, "euclidean")
            print(
                f"  k={center_count:<5} {seconds:.2f} s; dask-ml {dask_ml_seconds:.2f} s "
                f"({dask_ml_seconds / seconds:.1f}x), objective {dask_ml_objective / objective:.4f}"
            )
        bytes_sent = measure_dask_traffic(rows, select_spaced_rows(X, k))
        median_bytes = np.median(bytes_sent)
        statistics_bytes = 8 * k * (X.shape[1] + 2)
        print(
            f"  {rows.numblocks[0]} chunks, {X.nbytes / 1e6:.0f} MB; an iteration sends "
            f"{median_bytes / 1e6:.1f} MB ({median_bytes / statistics_bytes:.1f} tables of sums), "
            f"at most {bytes_sent.max() / 1e6:.1f} MB"
        )


def benchmark_large_k(directory, n, d, memory_limit):
    """Fit `LARGE_K` clusters. The data is generated shard by shard, so it need not fit in memory."""
    shard_directory = directory / "large-k"
    shard_directory.mkdir()
    rng = np.random.default_rng(0)
    topics = make_embeddings(100_000, d)
    for index in range(SHARD_COUNT):
        rows = topics[rng.integers(len(topics), size=n // SHARD_COUNT)]
        rows += rng.standard_normal(rows.shape, np.float32) * np.float32(0.5 / d**0.5)
        np.save(shard_directory / f"{index:03}.npy", rows)
    summary = run_fit_command(
        shard_directory, "-k", LARGE_K, "--memory", memory_limit, "--out", directory / "run"
    )
    _, pass_seconds = time_call(xkmeans.load(directory / "run" / "model.npz").score, shard_directory)
    print(
        f"{n:,} × {d} ({n * d * 4 / 1e6:.0f} MB), k={LARGE_K:,}, --memory {memory_limit}: "
        f"peak {summary['peak_mb']:.0f} MB, {summary['pass_count']} passes, {summary['seconds']:.0f} s, "
        f"or {summary['fit_seconds'] / pass_seconds:.1f} exact passes; inertia {summary['inertia']:.6g}, "
        f"smallest cluster {min(summary['sizes'])}"
    )


PARTS = {
    "memory": benchmark_memory,
    "passes": benchmark_passes,
    "minibatch": benchmark_minibatch,
    "dask": benchmark_dask,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"{', '.join(PARTS)} or large-k")
    parser.add_argument("--workload", choices=list(WORKLOADS), action="append")
    parser.add_argument("--directory", help="for the shards: a disk with 3 GB free")
    parser.add_argument("--large-k", nargs=3, default=[1_400_000, 64, "600MB"], metavar=("N", "D", "LIMIT"))
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - {*PARTS, "large-k"}:
        parser.error(f"unknown part {unknown_parts.pop()}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        if "large-k" in arguments.parts:
            n, d, memory_limit = arguments.large_k
            benchmark_large_k(Path(directory), int(n), int(d), memory_limit)
        parts = [part for part in arguments.parts if part in PARTS]
        if not parts:
            return
        for name in arguments.workload or WORKLOADS:
            make_data, k = WORKLOADS[name]
            X = make_data()
            for part in parts:
                print(f"{part}: {name}, {len(X):,} × {X.shape[1]}, k={k}", flush=True)
                PARTS[part](X, k, Path(directory))


if __name__ == "__main__":
    main()
