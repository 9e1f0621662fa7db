"""Time each whole command against an equivalent script with pandas, scikit-learn and Matplotlib.

    python benchmarks/commands.py [--repeat 3] [--rows 1000000] [JOB ...]

Both run as new processes, alternately, after one warm-up run each. The scripts use scikit-learn's
defaults and draw fewer plots than xkmeans, which also writes a report.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MELONS = Path(__file__).parents[1] / "examples" / "melons.csv"

FIT_SCRIPT = """
import pickle, sys
import matplotlib
matplotlib.use("agg")
import matplotlib.pyplot as plt
import pandas as pd
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

path, label, min_k, max_k, output_directory = sys.argv[1:]
frame = pd.read_csv(path)
features = frame.drop(columns=["id", label])
scaler = StandardScaler()
X = scaler.fit_transform(features.fillna(features.median()))
models = {k: KMeans(k, random_state=0).fit(X) for k in range(int(min_k), int(max_k) + 1)}
model = models[int(max_k)]
if len(models) > 1:
    scores = {
        k: metrics.silhouette_score(X, fit.labels_, sample_size=min(3000, len(X)), random_state=0)
        for k, fit in models.items() if k > 1
    }
    model = models[max(scores, key=scores.get)]
    for name, curve in (("sweep", {k: fit.inertia_ for k, fit in models.items()}), ("scores", scores)):
        plt.figure()
        plt.plot(list(curve), list(curve.values()), "o-")
        plt.savefig(f"{output_directory}/{name}.png")

labeled = frame.assign(cluster=model.labels_, distance=model.transform(X).min(axis=1))
labeled.to_csv(f"{output_directory}/labels.csv", index=False)
centers = pd.DataFrame(scaler.inverse_transform(model.cluster_centers_), columns=features.columns)
centers.to_csv(f"{output_directory}/centers.csv")
with open(f"{output_directory}/model.pickle", "wb") as file:
    pickle.dump((scaler, features.median(), model), file)
print(pd.crosstab(model.labels_, frame[label]), metrics.adjusted_rand_score(frame[label], model.labels_))

step = 1 + len(X) // 20_000
plt.figure()
plt.scatter(*PCA(2).fit_transform(X[::step]).T, c=model.labels_[::step], s=8)
plt.savefig(f"{output_directory}/clusters.png")
plt.figure()
plt.colorbar(plt.imshow(model.cluster_centers_))
plt.savefig(f"{output_directory}/profiles.png")
"""

PREDICT_SCRIPT = """
import pickle, sys
import pandas as pd

path, output_directory = sys.argv[1:]
with open(f"{output_directory}/model.pickle", "rb") as file:
    scaler, medians, model = pickle.load(file)
frame = pd.read_csv(path)
distances = model.transform(scaler.transform(frame[medians.index].fillna(medians)))
labeled = frame.assign(cluster=distances.argmin(axis=1), distance=distances.min(axis=1))
labeled.to_csv(f"{output_directory}/new.csv", index=False)
"""


class Job(NamedTuple):
    """The arguments of the Python interpreter for xkmeans and for the equivalent script."""

    xkmeans_arguments: list
    script_arguments: list


def write_large_table(path: Path, row_count: int) -> None:
    """Write eight overlapping groups in eight columns, with an id, a category and 0.1% missing values."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    groups = rng.integers(8, size=row_count)
    centers = 2 * rng.normal(size=(8, 8))
    values = (centers[groups] + rng.normal(size=(row_count, 8))) * np.geomspace(1, 500, 8)
    columns = {
        f"x{index}": pa.array(column.round(4), mask=rng.random(row_count) < 0.001)
        for index, column in enumerate(values.T)
    }
    table = pa.table({"id": np.arange(row_count), **columns, "group": np.array(list("abcdefgh"))[groups]})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def build_jobs(large_path: Path, directory: Path) -> dict[str, Job]:
    jobs = {}
    for dataset, path, label, k, max_k in (
        ("melons", MELONS, "good", 3, 16),
        ("large", large_path, "group", 8, 20),
    ):
        # Separate directories, because xkmeans does not overwrite files that it did not write.
        xkmeans_directory = directory / f"{dataset}-xkmeans"
        script_directory = directory / f"{dataset}-script"
        script_directory.mkdir()
        fit_command = ["-m", "xkmeans", "fit", path, "--label", label, "--out", xkmeans_directory]
        fit_script = ["-c", FIT_SCRIPT, path, label]
        predict_command = [
            "-m",
            "xkmeans",
            "predict",
            xkmeans_directory,
            path,
            "--out",
            directory / "new.csv",
        ]
        jobs[f"{dataset}-auto"] = Job(fit_command, [*fit_script, 1, max_k, script_directory])
        jobs[f"{dataset}-fit"] = Job([*fit_command, "-k", k], [*fit_script, k, k, script_directory])
        jobs[f"{dataset}-predict"] = Job(predict_command, ["-c", PREDICT_SCRIPT, path, script_directory])
    return jobs


def time_process(arguments: list) -> float:
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time


def time_job(job: Job) -> tuple[float, float]:
    return time_process(job.xkmeans_arguments), time_process(job.script_arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help="such as melons-auto or large-fit; default: all"
    )
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        large_path = Path(directory, "large.csv")
        jobs = build_jobs(large_path, Path(directory))
        if unknown_jobs := set(arguments.jobs) - set(jobs):
            parser.error(f"no job {unknown_jobs.pop()}; choose from {', '.join(jobs)}")
        print(f"{'job':16}{'xkmeans':>9}{'script':>9}{'ratio':>8}   (median seconds of {arguments.repeat})")
        prepared_datasets = set()
        for name in arguments.jobs or jobs:
            dataset = name.split("-")[0]
            if dataset not in prepared_datasets:
                if dataset == "large":
                    write_large_table(large_path, arguments.rows)
                time_job(jobs[f"{dataset}-fit"])  # the warm-up, which also writes the models for predict
                prepared_datasets.add(dataset)
            runs = [time_job(jobs[name]) for _ in range(arguments.repeat)]
            xkmeans_seconds, script_seconds = map(statistics.median, zip(*runs, strict=True))
            speedup = script_seconds / xkmeans_seconds
            print(f"{name:16}{xkmeans_seconds:9.2f}{script_seconds:9.2f}{speedup:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
