"""The default fit's objective against scikit-learn's on difficult data: python -m benchmarks.robustness

Each cell is the ratio of the median objectives over the seeds. The exit status is 1 if one exceeds 1.03.
"""

import argparse
import sys
import warnings

import numpy as np

MAX_RATIO = 1.03
# (n, d, k): the population search, the search of a sample, mini-batches, and routed mini-batches.
SHAPES = [
    (3_000, 3, 2),
    (3_000, 3, 40),
    (200_000, 4, 2),
    (200_000, 4, 12),
    (100_000, 8, 30),
    (60_000, 5, 200),
    (25_000, 24, 600),
    (20_000, 6, 2000),
]


def make_student_t(rng, n, d, k):
    return rng.standard_t(2.5, (n, d)), None


def make_cauchy(rng, n, d, k):
    return rng.standard_cauchy((n, d)), None


def make_lognormal(rng, n, d, k):
    return rng.lognormal(0, 2, (n, d)), None


def make_rare_groups(rng, n, d, k):
    """One large group, and k − 1 far ones that together hold at most 2% of the rows, or a row each."""
    X = rng.normal(size=(n, d))
    sizes = rng.integers(1, max(n // (50 * k), 1) + 1, k - 1)
    offsets = rng.normal(size=(k - 1, d)) * 10 ** rng.uniform(1.5, 3, (k - 1, 1))
    X[rng.choice(n, sizes.sum(), replace=False)] += np.repeat(offsets, sizes, axis=0)
    return X, None


def make_duplicates(rng, n, d, k):
    """Copies of 3k distinct rows, with Zipf-distributed counts."""
    shares = 1 / np.arange(1, 3 * k + 1) ** 1.3
    return rng.normal(size=(3 * k, d))[rng.choice(3 * k, n, p=shares / shares.sum())], None


def make_uneven_weights(rng, n, d, k):
    return rng.normal(size=(n, d)), rng.lognormal(0, 4, n)


def make_weighted_tails(rng, n, d, k):
    return rng.standard_t(2, (n, d)), 10 ** rng.uniform(-8, 8, n)


GENERATORS = {
    name.removeprefix("make_"): function for name, function in globals().items() if name.startswith("make_")
}


def compute_median_objective(estimator_class, X, weights, k, seed_count):
    """Each objective is recomputed in float64 from the centers and the labels."""
    objectives = []
    for seed in range(seed_count):
        model = estimator_class(k, random_state=seed).fit(X, sample_weight=weights)
        costs = np.square(X - model.cluster_centers_[model.labels_]).sum(axis=1)
        objectives.append(costs.sum() if weights is None else costs @ weights)
    return np.median(objectives)


def main():
    from sklearn.cluster import KMeans as ScikitLearnKMeans

    from xkmeans import KMeans

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(GENERATORS), help=", ".join(GENERATORS))
    parser.add_argument("--seeds", type=int, default=3, help="the fits of each library in each cell")
    parser.add_argument("--data-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # of fewer distinct rows than clusters
    print(f"{'k':16}" + "".join(f"{k:8}" for _, _, k in SHAPES))
    worst_ratio = 0.0
    for kind in arguments.kinds:
        print(f"{kind:16}", end="")
        for n, d, k in SHAPES:
            X, weights = GENERATORS[kind](np.random.default_rng(arguments.data_seed), n, d, k)
            actual, expected = (
                compute_median_objective(estimator_class, X, weights, k, arguments.seeds)
                for estimator_class in (KMeans, ScikitLearnKMeans)
            )
            rounding = np.finfo(float).eps ** 1.5 * np.square(X).sum()  # where both optima are 0
            ratio = (actual + rounding) / (expected + rounding)
            worst_ratio = max(worst_ratio, ratio)
            print(f"{ratio:8.3f}", end="", flush=True)
        print()
    sys.exit(int(worst_ratio > MAX_RATIO))


if __name__ == "__main__":
    main()
