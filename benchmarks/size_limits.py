"""Size limits and nearest(top=10) against other libraries: python -m benchmarks.size_limits [SECTION ...]"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .measurement import measure_in_subprocess, set_openblas_core_type
from .workloads import DATA_DIRECTORY, MixtureSpec, load_workload

MAX_REPEATS = 3
TOP_COUNT = 10
# (n, d, groups, noise, k)
SEED_CASES = [
    (900, 3, 12, 0, 6),
    (6000, 96, 5, 10, 8),
    (3000, 4, 7, 1, 10),
    (48_000, 3, 5, 1, 12),
    (4000, 2, 40, 0, 16),
    (5000, 8, 20, 1, 25),
    (6400, 3, 100, 0, 64),
]
# It runs in its own interpreter, since it pins versions of NumPy and OR-Tools.
CONSTRAINED_SCRIPT = """
import sys, time
import numpy as np
from k_means_constrained import KMeansConstrained

X = np.load(sys.argv[1] + "/rows.npy")
k, size_min, size_max = map(int, sys.argv[2:])
start_time = time.perf_counter()
model = KMeansConstrained(k, size_min=size_min, size_max=size_max, n_init=1, random_state=0).fit(X)
seconds = time.perf_counter() - start_time
np.savez(sys.argv[1] + "/result.npz", centers=model.cluster_centers_, labels=model.labels_, seconds=seconds)
"""


def prepare_xkmeans(X, k, **options):
    from xkmeans import kmeans

    def fit_model(seed):
        result = kmeans(X, k, random_state=seed, **options)
        return result.centers, result.labels

    return fit_model


def prepare_balanced_emeans(X, k):
    from faiss.contrib.e_means import NumpyEmeansBalanced

    def fit_model(seed):
        model = NumpyEmeansBalanced(X.shape[1], k, seed=seed)
        model.train(X)
        return model.centroids, model.assign(X)[1].ravel()

    return fit_model


def prepare_xkmeans_top(X, k):
    from xkmeans import Clustering

    return lambda seed: Clustering.from_centers(X[:k]).nearest(X, top=TOP_COUNT)[0]


def prepare_faiss_top(X, k):
    import faiss

    def search_index(seed):
        index = faiss.IndexFlatL2(X.shape[1])
        index.add(X[:k])
        return index.search(X, TOP_COUNT)[1]

    return search_index


def measure_implementation(prepare_call, X, k):
    """Return the median seconds, and the result of each timed call."""
    measurement = measure_in_subprocess(prepare_call, X, k, MAX_REPEATS, False)
    return measurement.median_seconds, measurement.centers


def measure_constrained(python, X, k, size_min, size_max):
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "rows.npy"), X)
        command = [python, "-c", CONSTRAINED_SCRIPT, directory, *map(str, (k, size_min, size_max))]
        process = subprocess.run(command, capture_output=True, text=True)
        if "No module named 'k_means_constrained'" in process.stderr:
            raise ImportError(name="k-means-constrained; see --constrained-python")
        if process.returncode:
            raise RuntimeError(process.stderr)
        with np.load(Path(directory, "result.npz")) as result:
            return float(result["seconds"]), [(result["centers"], result["labels"])]


def compute_label_objective(X, centers, labels):
    """Return the inertia of the given labels in float64."""
    blocks = zip(np.array_split(X, 100), np.array_split(labels, 100), strict=True)
    return sum(np.square(rows.astype(float) - centers[block_labels]).sum() for rows, block_labels in blocks)


def compare_fits(title, X, k, size_min, size_max, peer_name, measure_peer):
    print(f"{title} {X.shape[0]:,} × {X.shape[1]}, k={k}, sizes {size_min} to {size_max}", flush=True)
    measure_xkmeans = partial(
        measure_implementation, partial(prepare_xkmeans, size_min=size_min, size_max=size_max), X, k
    )
    baseline = None
    for name, measure_fit in (("xkmeans", measure_xkmeans), (peer_name, measure_peer)):
        try:
            seconds, results = measure_fit()
        except ImportError as error:
            print(f"  {name:22}not installed ({error.name})")
            continue
        objective = np.median([compute_label_objective(X, *result) for result in results])
        sizes = np.concatenate([np.bincount(labels, minlength=k) for _, labels in results])
        baseline = baseline or (seconds, objective)
        print(
            f"  {name:22}{seconds:8.3f} s {seconds / baseline[0]:7.2f}x"
            f"  objective {objective / baseline[1]:.4f}  sizes {sizes.min()} to {sizes.max()}",
            flush=True,
        )


def load_cases(cases, data_directory):
    """Yield the name, rows and k of each case whose data exists."""
    for name, row_count, k in cases:
        X = load_workload(name, data_directory)
        if X is None:
            print(f"{name}: skipped, as it is not in {data_directory}")
        else:
            yield name if isinstance(name, str) else "clustered", X[:row_count], k


def run_constrained(arguments):
    for name, X, k in load_cases([("patch27", 10_000, 20), ("minilm", 10_000, 50)], arguments.data):
        size = len(X) // k
        for limits in ((size, size), (size // 2, size * 3 // 2)):
            measure_peer = partial(measure_constrained, arguments.constrained_python, X, k, *limits)
            compare_fits(name, X, k, *limits, "k-means-constrained", measure_peer)


def run_emeans(arguments):
    for name, X, k in load_cases([("patch27", 200_000, 256), ("minilm", None, 256)], arguments.data):
        measure_peer = partial(measure_implementation, prepare_balanced_emeans, X, k)
        compare_fits(name, X, k, len(X) // k, -(-len(X) // k), "faiss balanced e-means", measure_peer)


def run_overhead(arguments):
    for name, X, k in load_cases([(MixtureSpec(10**6, 64, 1000, 1, "float32"), None, 1000)], arguments.data):
        compare_fits(
            name,
            X,
            k,
            1000,
            1000,
            "xkmeans, no limits",
            partial(measure_implementation, prepare_xkmeans, X, k),
        )


def run_top(arguments):
    cases = [("patch27", 200_000, 256), ("patch108", 50_000, 8192), ("minilm", None, 1024)]
    for name, X, k in load_cases(cases, arguments.data):
        print(f"{name} {X.shape[0]:,} × {X.shape[1]}, k={k}, top={TOP_COUNT}")
        seconds, (expected, *_) = measure_implementation(prepare_xkmeans_top, X, k)
        print(f"  {'xkmeans':22}{seconds:8.3f} s {1:7.2f}x", flush=True)
        try:
            peer_seconds, (labels, *_) = measure_implementation(prepare_faiss_top, X, k)
        except ImportError as error:
            print(f"  {'faiss flat index':22}not installed ({error.name})")
            continue
        agreement = f"same ranking in {(labels == expected).all(axis=1).mean():.2%} of rows"
        print(f"  {'faiss flat index':22}{peer_seconds:8.3f} s {peer_seconds / seconds:7.2f}x  {agreement}")


def run_seeds(arguments):
    """The inertias of ten seeds on far-apart groups of uneven size. With no noise, the rows repeat."""
    from xkmeans import kmeans

    for n, d, group_count, noise, k in SEED_CASES:
        rng = np.random.default_rng(k)
        groups = rng.choice(group_count, n, p=rng.dirichlet(np.full(group_count, 2)))
        X = 30 * rng.normal(size=(group_count, d))[groups] + noise * rng.normal(size=(n, d))
        inertias = [kmeans(X, k, size_max=n // k, random_state=seed).inertia for seed in range(10)]
        print(
            f"{n:,} × {d}, {group_count} groups, noise {noise}, k={k}: "
            f"the worst seed is {max(inertias) / min(inertias) - 1:.1%} above the best",
            flush=True,
        )


SECTIONS = {
    "constrained": run_constrained,
    "emeans": run_emeans,
    "overhead": run_overhead,
    "top": run_top,
    "seeds": run_seeds,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--data", default=DATA_DIRECTORY, help="a directory of additional workloads")
    parser.add_argument("--constrained-python", default=sys.executable, help="has k-means-constrained")
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown_sections))}")
    set_openblas_core_type()
    for section in arguments.sections:
        print(f"\n== {section}: median seconds and objective, relative to the first row")
        SECTIONS[section](arguments)


if __name__ == "__main__":
    main()
