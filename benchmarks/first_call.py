"""A fit in a new process with an empty kernel cache, imports included: python -m benchmarks.first_call"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from .workloads import make_mixture

SHAPES = [(150, 4, 3), (3000, 12, 6), (30_000, 32, 20), (200_000, 8, 10), (200_000, 50, 100)]
REPEATS = 3
FITS = {
    "xkmeans": "from xkmeans import kmeans; kmeans(X, k, random_state=0)",
    "KMeans": "from xkmeans import KMeans; KMeans(k, random_state=0).fit(X)",
    "scikit-learn": "from sklearn.cluster import KMeans; KMeans(k, random_state=0).fit(X)",
}


def time_first_call(code, path, k):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory, "XKMEANS_COMPILE": "background"}
        script = f"import numpy; X = numpy.load({str(path)!r}); k = {k}; {code}"
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        seconds = time.perf_counter() - start_time
        for process in psutil.process_iter(["cwd"]):  # the compiler of this cache would slow the next run
            if Path(cache_directory).name in (process.info["cwd"] or ""):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    return seconds


def main():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.npy")
        for n, d, k in SHAPES:
            np.save(path, make_mixture(n, d, 2 * k, 3 / d**0.25, np.float64, size_skew=0.5))
            cells = [
                f"{name} {median(time_first_call(code, path, k) for _ in range(REPEATS)):.2f} s"
                for name, code in FITS.items()
            ]
            print(f"{n:,} × {d}, k={k}:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
