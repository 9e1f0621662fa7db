"""The benchmark cases of each suite. The first implementation of a case is the baseline, xkmeans."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from . import implementations as impl
from .workloads import MixtureSpec


@dataclass(frozen=True)
class Case:
    workload: str | MixtureSpec
    k: int
    implementations: dict
    max_repeats: int = 3  # timed calls after the first, each with its own seed; fewer for a slow call
    note: str = ""
    metric: str = "euclidean"
    best_known_objective: float | None = None
    measure_memory: bool = False


DENSE_WORKLOADS = [("pixels", 64), ("patch27", 256), ("patch108", 1024), ("minilm", 16), ("minilm", 1024)]
SAME_JOB_WORKLOADS = [workload for workload in DENSE_WORKLOADS if workload != ("minilm", 16)]
LOW_DIMENSIONAL_WORKLOADS = ("pixels", "patch27")  # SuperKMeans is designed for wider rows
WIDE_WORKLOADS = ("patch108", "minilm")  # rabitqlib needs 64 columns
WIDE_DEFAULT_FITS = {
    "rabitqlib": impl.prepare_rabitqlib_default,
    "SuperKMeans": impl.prepare_superkmeans_default,
}
LLOYD = {"xkmeans": impl.prepare_xkmeans_lloyd, "scikit-learn": impl.prepare_sklearn_lloyd}
INFERENCE = {"xkmeans": impl.prepare_xkmeans_inference, "scikit-learn": impl.prepare_sklearn_inference}
TEN_STARTS = {
    "xkmeans": impl.prepare_xkmeans_default,
    "scikit-learn ×10": partial(impl.prepare_sklearn_default, n_init=10),
}

# The point sets of Fränti and others, with k and the objective of Lloyd from the true means.
POINT_SETS = [
    ("s1", 15, 8.917650e12),
    ("s2", 15, 1.327919e13),
    ("s3", 15, 1.688960e13),
    ("s4", 15, 1.570557e13),
    ("a1", 20, 1.214626e10),
    ("a2", 35, 2.028674e10),
]
# For k = 2, 3, and so on.
BEST_KNOWN_OBJECTIVES = {
    "iris": [
        152.347952,
        78.851441,
        57.228473,
        46.446182,
        39.039987,
        34.298230,
        29.988944,
        27.786092,
        25.834055,
    ],
    "ruspini": [89337.832, 51063.475, 12881.051, 10126.720, 8575.407, 7126.199, 6149.639, 5181.652, 4446.282],
    "melons30": [0.693233, 0.409663, 0.247746, 0.200757, 0.161258, 0.123903, 0.107005, 0.090608],
    "melons17": [0.313822, 0.194366, 0.139744, 0.096028, 0.061351, 0.049202, 0.038542, 0.029925],
}
RANDOM_SHAPE_COUNT = 20
RANDOM_SHAPE_RANGES = [(1e3, 1e7), (1, 1537), (2, 4097)]  # of n, d and k, sampled log-uniformly
MAX_RANDOM_VALUES = 2e8  # n × d, which bounds the memory
MAX_RANDOM_WORK = 1e11  # n × d × k, which bounds the time


def bind_options(implementations, **options):
    return {name: partial(prepare_call, **options) for name, prepare_call in implementations.items()}


def configure_lloyd(**xkmeans_options):
    """Return `LLOYD` with options for xkmeans alone."""
    return LLOYD | {"xkmeans": partial(impl.prepare_xkmeans_lloyd, **xkmeans_options)}


def generate_same_work_cases(workloads=DENSE_WORKLOADS):
    for name, k in workloads:
        implementations = LLOYD | {"faiss": impl.prepare_faiss_lloyd}
        if name not in LOW_DIMENSIONAL_WORKLOADS:
            implementations["SuperKMeans"] = impl.prepare_superkmeans_lloyd
        yield Case(name, k, implementations, max_repeats=5)


def generate_sklearn_cases(**xkmeans_options):
    for name, k in DENSE_WORKLOADS:
        yield Case(name, k, configure_lloyd(**xkmeans_options), max_repeats=5)


def generate_sparse_cases():
    for name in ("debtags", "text"):
        for k in (20, 500):
            yield Case(name, k, configure_lloyd(metric="cosine"), metric="cosine")


def generate_seeding_cases():
    implementations = {"xkmeans": impl.prepare_xkmeans_seeding, "scikit-learn": impl.prepare_sklearn_seeding}
    for name, k in DENSE_WORKLOADS:
        yield Case(name, k, implementations)


def generate_predict_cases():
    implementations = INFERENCE | {"faiss": impl.prepare_faiss_inference}
    for row_count, note, max_repeats in [(None, "all rows", 5), (1, "one row", 500)]:
        for name, k in DENSE_WORKLOADS:
            yield Case(name, k, bind_options(implementations, row_count=row_count), max_repeats, note)


def generate_feature_cases():
    for name, k in [("patch27", 256), ("minilm", 16)]:
        yield Case(name, k, bind_options(LLOYD, weighted=True), note="weights")
        yield Case(
            name, k, configure_lloyd(metric="cosine"), note="cosine, against Euclidean", metric="cosine"
        )
        implementations = configure_lloyd(metric="manhattan") | {
            "xkmeans, Euclidean": impl.prepare_xkmeans_lloyd
        }
        yield Case(name, k, implementations, note="manhattan, against Euclidean", metric="manhattan")
        for method in ("transform", "score"):
            yield Case(name, k, bind_options(INFERENCE, method=method), note=method)
    yield Case(MixtureSpec(200_000, 48, 300, 0.7, "float64"), 256, LLOYD)
    yield Case("batch", 64, LLOYD, note="batch of 256")


def generate_random_shape_cases(seed=2027):
    rng = np.random.default_rng(seed)
    case_count = 0
    while case_count < RANDOM_SHAPE_COUNT:
        n, d, k = (int(np.exp(rng.uniform(*np.log(bounds)))) for bounds in RANDOM_SHAPE_RANGES)
        if n * d > MAX_RANDOM_VALUES or n * d * k > MAX_RANDOM_WORK or k > n // 2:
            continue
        is_noise = case_count % 3 == 0
        cluster_count = 0 if is_noise else int(k * rng.uniform(0.5, 2)) + 1
        dtype = str(rng.choice(["float32", "float64"]))
        yield Case(MixtureSpec(n, d, cluster_count, 3 / d**0.25, dtype), k, LLOYD)
        case_count += 1


def generate_thread_cases():
    implementations = {
        f"{count} threads": partial(impl.prepare_xkmeans_lloyd, n_threads=count) for count in (2, 1)
    }
    for name, k in DENSE_WORKLOADS:
        yield Case(name, k, implementations, max_repeats=5)


def generate_growth_cases():
    for n in (300_000, 3_000_000):
        workload = MixtureSpec(n, 32, 300, 0.8, "float32")
        yield Case(workload, 256, {"xkmeans": impl.prepare_xkmeans_lloyd}, measure_memory=True)


def generate_same_job_cases(workloads=SAME_JOB_WORKLOADS):
    implementations = {
        "xkmeans": impl.prepare_xkmeans_default,
        "e-means": impl.prepare_emeans_default,
        "scikit-learn": impl.prepare_sklearn_default,
    }
    for name, k in workloads:
        wide_implementations = WIDE_DEFAULT_FITS if name in WIDE_WORKLOADS else {}
        yield Case(name, k, implementations | wide_implementations, max_repeats=5)


def generate_large_k_cases():
    """Without scikit-learn, whose fit takes many minutes at these k."""
    implementations = {"xkmeans": impl.prepare_xkmeans_default, "e-means": impl.prepare_emeans_default}
    for name, k in [("minilm", 2048), ("patch108", 8192)]:
        yield Case(name, k, implementations | WIDE_DEFAULT_FITS)


def generate_point_set_cases():
    implementations = TEN_STARTS | {"bkmeans": impl.prepare_bkmeans_default}
    for name, k, objective in POINT_SETS:
        yield Case(name, k, implementations, max_repeats=100, best_known_objective=objective)


def generate_tiny_cases():
    for name, objectives in BEST_KNOWN_OBJECTIVES.items():
        for k, objective in enumerate(objectives, 2):
            yield Case(name, k, TEN_STARTS, max_repeats=10, best_known_objective=objective)


def generate_small_cases():
    for n, d, k in [(30, 3, 4), (200, 6, 5), (800, 10, 8), (2500, 16, 6), (10_000, 24, 12)]:
        yield Case(MixtureSpec(n, d, 2 * k, 3 / d**0.25, "float64"), k, TEN_STARTS, max_repeats=15)


def generate_update_cases():
    """Calls that continue from earlier centers on few rows, where the fixed cost of a call dominates."""
    workload = MixtureSpec(256, 64, 16, 1, "float32")
    warm_starts = {"xkmeans": impl.prepare_xkmeans_warm_start, "PyTorch loop": impl.prepare_torch_warm_start}
    yield Case(workload, 16, warm_starts, max_repeats=200, note="2 iterations on a tensor")
    partial_fits = {
        "xkmeans": impl.prepare_xkmeans_partial_fit,
        "MiniBatchKMeans": impl.prepare_sklearn_partial_fit,
    }
    yield Case(workload, 16, partial_fits, max_repeats=200, note="partial_fit after the first")


def generate_embedding_cases():
    implementations = {"xkmeans": impl.prepare_xkmeans_default, "e-means": impl.prepare_emeans_default}
    for name in ("minilm", "mpnet"):
        for k in (256, 1024, 4096):
            yield Case(name, k, implementations)


def generate_batch_cases():
    implementations = {"xkmeans": impl.prepare_xkmeans_default, "a loop of fits": impl.prepare_xkmeans_loop}
    for name, k in [("codebooks", 64), ("small-problems", 8), ("large-problems", 64)]:
        yield Case(name, k, implementations)


def generate_tag_cases():
    prepare_cosine = partial(impl.prepare_xkmeans_default, metric="cosine")
    implementations = {
        "xkmeans": prepare_cosine,
        "plain ×10": partial(prepare_cosine, algorithm="lloyd", n_init=10),
    }
    for k in (20, 200):
        yield Case("debtags", k, implementations, max_repeats=9, metric="cosine")


def generate_untuned_cases():
    for name, k in [("unbalanced", 25), ("grid", 100), ("digits", 10)]:
        yield Case(name, k, TEN_STARTS, max_repeats=9)
    yield from generate_same_job_cases([("large-unbalanced", 60), ("large-grid", 100), ("many", 3000)])


SUITES = {
    "same-work": generate_same_work_cases,
    "scikit-learn": generate_sklearn_cases,
    "portable": partial(generate_sklearn_cases, kernels="portable"),
    "sparse": generate_sparse_cases,
    "seeding": generate_seeding_cases,
    "predict": generate_predict_cases,
    "features": generate_feature_cases,
    "shapes": generate_random_shape_cases,
    "threads": generate_thread_cases,
    "growth": generate_growth_cases,
    "same-job": generate_same_job_cases,
    "large-k": generate_large_k_cases,
    "point-sets": generate_point_set_cases,
    "tiny": generate_tiny_cases,
    "small": generate_small_cases,
    "updates": generate_update_cases,
    "embeddings": generate_embedding_cases,
    "batches": generate_batch_cases,
    "tags": generate_tag_cases,
    "untuned": generate_untuned_cases,
}
