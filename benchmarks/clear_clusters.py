"""How often `choose_k` calls generated noise clear, and how often it finds generated groups.

python benchmarks/clear_clusters.py noise --draws 300
python benchmarks/clear_clusters.py groups --draws 120
"""

import argparse
from collections import Counter
from collections.abc import Callable

import numpy as np

from xkmeans import choose_k, read_table

Generator = np.random.Generator

NOISE_COLUMNS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "uniform": lambda rng, n: rng.random(n),
    "gaussian": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, rng.uniform(0.4, 1.5), n),
    "heavy-tailed": lambda rng, n: rng.standard_t(rng.uniform(2, 5), n),
    "zero-inflated": lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < rng.uniform(0.2, 0.9)),
    "flags": lambda rng, n: 1.0 * (rng.random(n) < rng.uniform(0.05, 0.6)),
    "ratings": lambda rng, n: 1.0 + rng.choice(5, n, p=rng.dirichlet([3] * 5)),
    "counts": lambda rng, n: 1.0 * rng.poisson(rng.lognormal(1, 1.2), n),
}
NOISE_KINDS = [*NOISE_COLUMNS, "mixed", "mixed"]
GROUP_KINDS = ["gaussian", "heavy-tailed", "log-normal", "flags", "ratings", "rare"]


def generate_noise(kind: str, rng: Generator) -> np.ndarray:
    """Return independent columns of one kind, or of random kinds if `kind` is "mixed"."""
    row_count = rng.choice([60, 200, 500, 1000])
    column_count = rng.choice([1, 2, 3, 5, 10, 20])
    kinds = rng.choice(list(NOISE_COLUMNS), column_count) if kind == "mixed" else [kind] * column_count
    return np.column_stack([NOISE_COLUMNS[name](rng, row_count) for name in kinds])


def generate_groups(kind: str, rng: Generator) -> tuple[np.ndarray, int]:
    """Return rows in two to six groups, and the number of groups."""
    row_count = rng.choice([200, 500, 1000])
    k = int(rng.integers(2, 7))
    shares = rng.dirichlet([10] * k)
    if kind == "rare":
        shares[0] = 0.04
    labels = rng.choice(k, row_count, p=shares / shares.sum())
    if kind in ("flags", "ratings"):  # each group has three columns in which it is high
        is_high = np.repeat(np.eye(k), 3, axis=1)[labels]
        if kind == "flags":
            return 1.0 * (rng.random(is_high.shape) < 0.08 + 0.84 * is_high), k
        return rng.normal(2 + 2.2 * is_high, 0.7).round().clip(1, 5), k
    column_count = k + rng.integers(5)
    # The centers are seven standard deviations apart, and a rare group is four times as far from the origin.
    centers = 7 / np.sqrt(2) * np.linalg.qr(rng.normal(size=(column_count, k))).Q.T
    centers[0] *= 4 if kind == "rare" else 1
    shape = (row_count, column_count)
    points = centers[labels] + (
        rng.standard_t(5, shape) if kind == "heavy-tailed" else rng.normal(size=shape)
    )
    return np.exp(points / 2) if kind == "log-normal" else points, k


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["noise", "groups"])
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    kinds = NOISE_KINDS if arguments.data == "noise" else GROUP_KINDS
    totals: Counter[str] = Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.draws):
        kind = kinds[seed % len(kinds)]
        rng = np.random.default_rng(seed)
        points, k = (
            (generate_noise(kind, rng), 1) if arguments.data == "noise" else generate_groups(kind, rng)
        )
        sweep = choose_k(read_table(points, scale="auto"), random_state=0)
        found_k = sweep.best if sweep.clear else 1
        totals.update(clear=sweep.clear, correct=found_k == k, listed=k in (found_k, *sweep.alternatives))
        if found_k != k:
            print(f"Seed {seed}, {kind}, shape {points.shape}, {k} groups: {sweep.reason}", flush=True)
    print(f"Of {arguments.draws} draws:", ", ".join(f"{count} {name}" for name, count in totals.items()))


if __name__ == "__main__":
    main()
