"""Time each feature through the function and the estimator, beside scikit-learn.

    python -m benchmarks.interfaces [FEATURE ...] [--cold]

With --cold, each time is that of a new process, imports included, with the kernels already compiled.
`commands.py` times the command line.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from .workloads import make_mixture

SHAPES = [(150, 4, 3), (5000, 20, 10), (200_000, 50, 100)]  # n, d and k
MAX_SWEEP_ROWS = 5000
SECONDS_OF_REPEATS = 0.5
INTERFACES = {
    "function": "from xkmeans import Clustering, choose_k, kmeans",
    "estimator": "from xkmeans import KMeans, kmeans_plusplus",
    "scikit-learn": "from sklearn.cluster import KMeans, kmeans_plusplus",
}
SKLEARN_SWEEP = """
from sklearn.metrics import silhouette_score
for count in range(2, 11):
    silhouette_score(X, KMeans(count, random_state=0).fit(X).labels_, sample_size=3000)
"""
SKLEARN_TOP = """
from sklearn.neighbors import NearestNeighbors
NearestNeighbors(n_neighbors=3).fit(model.cluster_centers_).kneighbors(X)
"""
SKLEARN_PARTIAL_FIT = "from sklearn.cluster import MiniBatchKMeans as KMeans\n"
PARTIAL_FIT = """
model = KMeans(k, random_state=0)
for rows in np.array_split(X, 10):
    model.partial_fit(rows)
"""
SKLEARN_COSINE = "from sklearn.preprocessing import normalize\nKMeans(k, random_state=0).fit(normalize(X))"
# Untimed, unless the run is cold.
MODEL_SETUPS = {
    "function": "model = Clustering.from_centers(X[:k])",
    "estimator": "model = KMeans(k, init=X[:k], n_init=1, max_iter=1).fit(X[: 2 * k])",
}
MODEL_SETUPS["scikit-learn"] = MODEL_SETUPS["estimator"]


class Feature(NamedTuple):
    """The code for each of `INTERFACES`, or None where it lacks the feature."""

    function: str | None
    estimator: str | None
    sklearn: str


def make_fit_feature(rows="X", options="random_state=0", fit_options=""):
    estimator = f"KMeans(k, {options}).fit({rows}, {fit_options})"
    return Feature(f"kmeans({rows}, k, {options}, {fit_options})", estimator, estimator)


FEATURES = {
    "fit": make_fit_feature(),
    "lloyd": make_fit_feature(options="init=X[:k], n_init=1"),
    "weights": make_fit_feature(fit_options="sample_weight=weights"),
    "frame": make_fit_feature("frame"),
    "sparse": make_fit_feature("csr"),
    "cosine": make_fit_feature(options="metric='cosine', random_state=0")._replace(sklearn=SKLEARN_COSINE),
    "partial_fit": Feature(None, PARTIAL_FIT, SKLEARN_PARTIAL_FIT + PARTIAL_FIT),
    "seeding": Feature(None, *["kmeans_plusplus(X, k, random_state=0)"] * 2),
    **{method: Feature(*[f"model.{method}(X)"] * 3) for method in ("predict", "transform", "score")},
    "top": Feature("model.nearest(X, top=3)", "model.result_.nearest(X, top=3)", SKLEARN_TOP),
    "choose_k": Feature("choose_k(X, range(2, 11), random_state=0)", None, SKLEARN_SWEEP),
}
INPUTS = {
    "weights": "weights = np.linspace(1, 2, len(X))",
    "frame": "import pandas\nframe = pandas.DataFrame(X).add_prefix('x')",
    "sparse": "import scipy.sparse\ncsr = scipy.sparse.csr_array(X * (X > 2))",
}


def make_setup(feature_name, interface, code, path, k):
    lines = ["import numpy as np", f"X = np.load({str(path)!r})", f"k = {k}", INTERFACES[interface]]
    lines.append(INPUTS.get(feature_name, ""))
    if "model." in code and feature_name != "partial_fit":
        lines.append(MODEL_SETUPS[interface])
    return "\n".join(lines)


def time_warm_calls(setup, code):
    namespace = {}
    exec(setup, namespace)
    compiled = compile(code, "<feature>", "exec")
    exec(compiled, namespace)
    time.sleep(0.1)  # the other library's idle threads spin for a while
    durations = []
    while sum(durations) < SECONDS_OF_REPEATS:
        start_time = time.perf_counter()
        exec(compiled, namespace)
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def time_cold_call(setup, code):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-W", "ignore", "-c", f"{setup}\n{code}"], check=True)
    return time.perf_counter() - start_time


def time_feature(name, path, k, time_code):
    """A table row: the milliseconds of each interface, and the speedup of the slower of xkmeans's."""
    seconds = [
        code and time_code(make_setup(name, interface, code, path, k), code)
        for interface, code in zip(INTERFACES, FEATURES[name], strict=True)
    ]
    cells = "".join(f"{value * 1000:14.2f}" if value else " " * 14 for value in seconds)
    return f"{name:14}{cells}{seconds[-1] / max(filter(None, seconds[:-1])):8.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="*", default=list(FEATURES), help=", ".join(FEATURES))
    parser.add_argument("--cold", action="store_true", help="time new processes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    time_code = time_cold_call if arguments.cold else time_warm_calls
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.npy")
        for n, d, k in SHAPES:
            np.save(path, make_mixture(n, d, 2 * k, 3 / d**0.25, np.float64, size_skew=0.5))
            print(f"\n{n:,} × {d}, k={k}, ms\n{'':14}" + "".join(f"{name:>14}" for name in INTERFACES))
            for name in arguments.features:
                if name != "choose_k" or n <= MAX_SWEEP_ROWS:
                    print(time_feature(name, path, k, time_code), flush=True)


if __name__ == "__main__":
    main()
