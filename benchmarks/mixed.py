"""Compare `categorical=` with the k-prototypes of kmodes on generated mixed tables.

    python -m benchmarks.mixed [--rows 5000] [--seeds 3]

Each library gets the same data frame and uses its defaults, on standardized numbers. The time is that of
the whole job, preprocessing included, after one warm-up. The ARI is against the generating clusters.
"""

import argparse
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import xkmeans

from .measurement import time_call

LEVEL_COUNT = 5
WARMUP_ROWS = 200


class Scenario(NamedTuple):
    k: int
    numeric_count: int
    center_scale: float  # the standard deviation of the centers, relative to that within a cluster
    informative_count: int  # categorical columns in which each cluster has one dominant level
    dominant_share: float
    noise_count: int  # categorical columns that are independent of the cluster
    is_skewed: bool = False  # whether the first two numeric columns are log-normal


SCENARIOS = {
    "both informative": Scenario(4, 4, 1.5, 3, 0.7, 1),
    "mostly numeric": Scenario(5, 5, 2.0, 1, 0.5, 3),
    "mostly categorical": Scenario(4, 2, 1.0, 6, 0.8, 1),
    "skewed amounts": Scenario(4, 4, 1.5, 3, 0.7, 1, is_skewed=True),
}


def make_mixed_table(scenario, row_count, seed):
    """Return a data frame and the true cluster of each row."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(scenario.k, size=row_count)
    centers = rng.normal(0, scenario.center_scale, (scenario.k, scenario.numeric_count))
    numbers = centers[labels] + rng.normal(size=(row_count, scenario.numeric_count))
    if scenario.is_skewed:
        numbers[:, :2] = 100 * np.exp(0.7 * numbers[:, :2])
    frame = pd.DataFrame(numbers).add_prefix("number")
    for index in range(scenario.informative_count + scenario.noise_count):
        codes = rng.integers(LEVEL_COUNT, size=row_count)
        if index < scenario.informative_count:
            dominant_codes = rng.permutation(LEVEL_COUNT)[labels % LEVEL_COUNT]
            codes = np.where(rng.random(row_count) < scenario.dominant_share, dominant_codes, codes)
        frame[f"category{index}"] = [f"level{code}" for code in codes]
    return frame, labels


def get_categorical_columns(frame):
    return [name for name in frame if name.startswith("category")]


def fit_xkmeans(frame, k, seed):
    table = xkmeans.read_table(frame, categorical=get_categorical_columns(frame))
    return xkmeans.kmeans(table, k, random_state=seed, backend="numpy").labels


def fit_kprototypes(frame, k, seed):
    from kmodes.kprototypes import KPrototypes

    categorical_columns = get_categorical_columns(frame)
    numbers = frame.drop(columns=categorical_columns)
    standardized = frame.assign(**((numbers - numbers.mean()) / numbers.std()))
    indices = [frame.columns.get_loc(name) for name in categorical_columns]
    return KPrototypes(k, random_state=seed).fit_predict(standardized.to_numpy(), categorical=indices)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3, help="tables generated for each scenario")
    arguments = parser.parse_args()
    print(f"{arguments.rows:,} rows; mean ARI and median seconds of {arguments.seeds} tables")
    print(f"{'scenario':20}{'xkmeans':>18}{'k-prototypes':>18}{'speedup':>9}")
    for name, scenario in SCENARIOS.items():
        tables = [make_mixed_table(scenario, arguments.rows, seed) for seed in range(arguments.seeds)]
        first_frame, _ = tables[0]
        fit_xkmeans(first_frame, scenario.k, 0)  # at full size, so that it loads the same kernels
        fit_kprototypes(first_frame[:WARMUP_ROWS], scenario.k, 0)
        line = f"{name:20}"
        median_durations = []
        for fit_labels in (fit_xkmeans, fit_kprototypes):
            scores = []
            durations = []
            for seed, (frame, expected_labels) in enumerate(tables):
                labels, seconds = time_call(fit_labels, frame, scenario.k, seed)
                scores.append(adjusted_rand_score(expected_labels, labels))
                durations.append(seconds)
            median_durations.append(median(durations))
            line += f"{np.mean(scores):8.3f}{median(durations):8.3f} s"
        xkmeans_seconds, kprototypes_seconds = median_durations
        print(f"{line}{kprototypes_seconds / xkmeans_seconds:8.0f}x", flush=True)


if __name__ == "__main__":
    main()
