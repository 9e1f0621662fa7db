"""What only the compiled kernels have: integer encodings, pruning, other instruction sets, and a cache."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import xkmeans
from xkmeans import kmeans
from xkmeans.arrays import HOST, get_bfloat16_dtype
from xkmeans.kernels.block import BlockConfig
from xkmeans.kernels.cpu import CpuBlock, dense, packing, predict_small_batch, pruning, quantize
from xkmeans.kernels.cpu.assigner import CpuAssigner
from xkmeans.kernels.cpu.simd import target
from xkmeans.kernels.portable.dense import PortableBlock
from xkmeans.metrics import METRICS

from ..reference import compute_costs, make_blobs

ENCODINGS = [
    quantize.FLOAT_L2,
    *[quantize.INT16] * target.HAS_INT16_DOT,
    *[quantize.INT8] * target.HAS_INT8_DOT,
]
DISTORTIONS = {
    "none": lambda X: X,
    "clusters narrower than a step": lambda X: X + 1e4 * np.sign(X[:, :1]),
    "row scales": lambda X: X * np.logspace(-6, 6, len(X))[::-1, None],
    "column scales": lambda X: X * np.logspace(-4, 4, X.shape[1]),
    "signs": np.sign,
    "four columns at the maximum": lambda X: np.where(np.arange(X.shape[1]) < 4, 100 * np.sign(X[:, :1]), X),
    "every coordinate at the maximum": lambda X: np.ones_like(X) * X[:, :1],
}


@pytest.fixture(autouse=True)
def _try_encodings_on_every_cpu(monkeypatch):
    monkeypatch.setattr(dense, "_MIN_SINGLE_PASS_WORK_FOR_TRIAL", dense._MIN_WORK_FOR_TRIAL)


def make_assigner(X, encoding):
    config = BlockConfig(METRICS["euclidean"], cache_budget_bytes=2**28)
    return CpuAssigner(CpuBlock(X[None], None, config), encoding)


def run_python(code, directory=None, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("d", [53, 144])  # a partial int8 segment, and whole ones
def test_every_encoding_gives_exact_labels(encoding, distortion, d):
    X = DISTORTIONS[distortion](make_blobs(900, d, 8, spread=0.3))
    assigner = make_assigner(X, encoding)
    rng = np.random.default_rng(0)
    centers = X[::13].copy()
    for _ in range(4):
        labels = assigner.find_nearest(centers[None], is_iterating=True)[0]
        costs = compute_costs(X, centers)
        np.testing.assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), rtol=1e-13)
        centers = centers * (1 + 1e-3 * rng.normal(size=centers.shape))


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize(("d", "k"), [(1, 2), (3, 17), (8, 259), (11, 70)])
@pytest.mark.parametrize("is_iterating", [False, True])
def test_narrow_rows_get_exact_labels(distortion, d, k, is_iterating):
    X = DISTORTIONS[distortion](make_blobs(901, d, 8, spread=0.3))
    assigner = make_assigner(X, quantize.FLOAT_L2)
    for drift in (0, 1e-2):
        centers = X[::3][:k] * (1 + drift)
        labels = assigner.find_nearest(centers[None], is_iterating)[0]
        costs = compute_costs(X, centers)
        np.testing.assert_allclose(costs[np.arange(len(X)), labels], costs.min(axis=1), rtol=1e-13)


@pytest.mark.parametrize("data_batch_size", [1, 2])
def test_unpacked_rows_get_exact_labels_in_slices(monkeypatch, data_batch_size):
    monkeypatch.setattr(packing, "SLICE_WORDS", 1)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(data_batch_size, 2500, 5)).astype(np.float32)
    centers = rng.normal(size=(2, 20, 5))
    config = BlockConfig(METRICS["euclidean"])
    actual = CpuBlock(X, None, config).find_nearest(centers, is_iterating=False)
    expected = PortableBlock(X, None, config).find_nearest(centers, is_iterating=False)
    np.testing.assert_array_equal(actual, expected)


def test_bounds_prune_most_pairs_after_a_small_drift():
    X = make_blobs(20000, 4, 100)
    centers = kmeans(X, 128, init=X[:128], max_iter=5).centers[None]
    assigner = make_assigner(X, quantize.FLOAT_L2)
    assigner.find_nearest(centers, is_iterating=True)
    total_pair_count = assigner.scored_pair_count
    assigner.find_nearest(centers + 1e-3, is_iterating=True)
    assert assigner.scored_pair_count - total_pair_count < total_pair_count / 20


def test_long_rows_with_few_centers_get_exact_labels():
    X = make_blobs(1500, 130, 8, spread=0.1, dtype=np.float32)
    model = kmeans(X, 20, init=X[:20], max_iter=3, kernels="cpu")
    expected = compute_costs(X, model.centers).argmin(axis=1)
    np.testing.assert_array_equal(model.labels, expected)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("is_iterating", [False, True])
@pytest.mark.parametrize(
    ("metric", "encoding"),
    [
        ("manhattan", quantize.FLOAT_L1),
        ("cosine", quantize.FLOAT_L2),
        *(("euclidean", value) for value in ENCODINGS),
    ],
)
def test_a_first_pass_prunes_distant_groups_and_is_exact(monkeypatch, metric, encoding, is_iterating):
    monkeypatch.setattr(pruning, "_MIN_PRUNED_ROWS", 0)
    X = np.pad(make_blobs(2 * 1003, 3, 25).reshape(2, 1003, 3), [(0, 0), (0, 0), (0, 17)])
    X[:, 5] = 0
    block = CpuBlock(X, None, BlockConfig(METRICS[metric], cache_budget_bytes=2**28 * is_iterating))
    assigner = CpuAssigner(block, encoding)
    centers = X[:, 400:] + 0.1  # the last group is partial
    for iteration in range(2):
        labels = assigner.find_nearest(block.metric.prepare_points(HOST, centers), is_iterating)
        for rows, item_centers, item_labels in zip(X, centers, labels, strict=True):
            np.testing.assert_array_equal(
                item_labels, compute_costs(rows, item_centers, metric).argmin(axis=1)
            )
        group_count = 19 if is_iterating else 10
        assert assigner.scored_pair_count < (iteration + 1) * 0.9 * labels.size * group_count
        centers = centers * 1.01


def test_bfloat16_rows_are_read_in_place_and_fit_like_their_float32_values():
    X = make_blobs(2000, 21, 5).astype(get_bfloat16_dtype())
    assert np.shares_memory(CpuBlock(X[None], None, BlockConfig(METRICS["euclidean"])).kernel_data, X)
    widened = X.astype(np.float32)
    actual = kmeans(X, 40, init=widened[:40], max_iter=3, kernels="cpu")
    expected = kmeans(widened, 40, init=widened[:40], max_iter=3, kernels="cpu")
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_array_equal(actual.centers, expected.centers, strict=True)


def make_unvalidated_block(X, metric):
    return CpuBlock(X[None], None, BlockConfig(METRICS[metric], may_defer_validation=True))


# Rows that are scored in place, packed as floats, packed as integers, and sampled to choose an encoding.
DEFERRED_CASES = [(np.float32, 50, 5), (np.float64, 50, 5), (np.float32, 50, 70), (np.float32, 4100, 330)]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("dtype", "n", "k"), DEFERRED_CASES)
def test_labels_of_valid_rows_need_no_pass_for_their_norms(metric, dtype, n, k):
    X = make_blobs(n, 50, 5, dtype=dtype)
    centers = make_blobs(k, 50, 5, seed=1)
    block = make_unvalidated_block(X, metric)
    labels = block.find_nearest(centers[None], is_iterating=False)[0]
    assert "squared_norms" not in vars(block)
    np.testing.assert_array_equal(labels, compute_costs(X, centers, metric).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("dtype", "n", "k"), DEFERRED_CASES)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_deferred_validation_names_a_non_finite_value(metric, dtype, n, k, value):
    centers = make_blobs(k, 50, 5, seed=1)[None]
    for row in (0, 17, n - 1):
        X = make_blobs(n, 50, 5, dtype=dtype)
        X[row, 49] = value
        with pytest.raises(ValueError, match=f"at row {row}, column 49"):
            make_unvalidated_block(X, metric).find_nearest(centers, is_iterating=False)


@pytest.mark.parametrize(("dtype", "n", "k"), DEFERRED_CASES[:3])
@pytest.mark.parametrize("scale", [1e-20, 1e5, 1e9])
def test_unvalidated_rows_of_another_scale_than_the_centers_get_exact_labels(dtype, n, k, scale):
    X = make_blobs(n, 50, 5, dtype=dtype)
    X[::2] *= scale
    centers = make_blobs(k, 50, 5, seed=1)
    labels = make_unvalidated_block(X, "euclidean").find_nearest(centers[None], is_iterating=False)[0]
    np.testing.assert_array_equal(labels, compute_costs(X, centers).argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("dtype", "n", "k"), [*DEFERRED_CASES, (np.float32, 3000, 5)])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_costs_that_come_with_the_labels_equal_those_of_a_second_pass(
    monkeypatch, metric, dtype, n, k, scale
):
    monkeypatch.setattr(packing, "SLICE_WORDS", 1)
    X = make_blobs(n, 50, 5, dtype=dtype).round()  # rounding makes ties, whose labels are decided later
    X[-1] *= scale
    centers = make_blobs(2 * k, 50, 5, seed=1).round().reshape(2, k, 50)
    centers[0, 1] = centers[0, 0] = X[0]
    block = make_unvalidated_block(X, metric)
    labels, costs = block.find_nearest_with_costs(centers)
    np.testing.assert_array_equal(labels, block.find_nearest(centers, is_iterating=False))
    np.testing.assert_array_equal(costs, block.compute_assigned_costs(centers, labels))


def test_scoring_unpacked_rows_gives_their_costs():
    X = make_blobs(500, 50, 5, dtype=np.float32)
    centers = make_blobs(5, 50, 5, seed=1)
    costs = np.zeros((1, len(X)))
    make_assigner(X, quantize.FLOAT_L2).find_nearest(centers[None], False, costs)
    np.testing.assert_allclose(costs[0], compute_costs(X, centers).min(axis=1), rtol=1e-12)


WEIGHTS = {
    "none": lambda rng, shape: None,
    "integers with zeros": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "forty orders of magnitude": lambda rng, shape: 10.0 ** rng.choice([-40, 0], shape),
    "uniform": lambda rng, shape: rng.random(shape),
}


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("data_batch_size", "n", "d", "k"), [(1, 5000, 37, 3), (2, 400, 3, 150), (1, 1, 1, 2)]
)
def test_medians_equal_those_found_by_sorting(weighting, dtype, data_batch_size, n, d, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(data_batch_size, n, d)).astype(dtype)
    X[..., 1::3] = np.round(X[..., 1::3])  # duplicates
    X[..., 2::3] = np.sort(X[..., 2::3], axis=1)
    weights = WEIGHTS[weighting](rng, (data_batch_size, n))
    labels = rng.integers(k, size=(2, n), dtype=np.int32)
    centers = rng.normal(size=(2, k, d)).astype(dtype)
    config = BlockConfig(METRICS["manhattan"], threads=2)
    actual = CpuBlock(X, weights, config).compute_medians(labels, centers)
    expected = PortableBlock(X, weights, config).compute_medians(labels, centers)
    np.testing.assert_array_equal(actual, expected, strict=True)


COMPARE_WITH_PORTABLE = """
import numpy as np, xkmeans
from xkmeans.kernels.cpu import describe_target
for d, k in [(3, 70), (70, 300)]:
    X = np.random.default_rng(0).normal(size=(4500, d)).astype("f4")
    actual = xkmeans.kmeans(X, k, init=X[:k], max_iter=4, kernels="cpu")
    expected = xkmeans.kmeans(X, k, init=X[:k], max_iter=4, kernels="portable")
    assert (actual.labels == expected.labels).all()
print(describe_target())
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="not an x86 CPU")
@pytest.mark.parametrize(("features", "name"), [("+avx2,+fma", "AVX2"), ("+sse2", "128-bit")])
@pytest.mark.slow
def test_narrower_vectors_match_portable_and_compile_once(features, name, tmp_path):
    if not {feature[1:] for feature in features.split(",")} <= target.FEATURES:
        pytest.skip(f"no {name}")
    environment = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    first_run = run_python(COMPARE_WITH_PORTABLE, **environment)
    second_run = run_python(COMPARE_WITH_PORTABLE, **environment)
    assert name in first_run.stdout
    assert "compiling" in first_run.stderr
    assert "compiling" not in second_run.stderr


PREDICT_ONE_ROW = """
import numpy as np
from xkmeans.kernels.cpu import predict_small_batch
from xkmeans.kernels.portable.dense import PortableBlock
from xkmeans.metrics import METRICS
print(predict_small_batch(np.zeros((1, 1)), np.array([[1.0], [2.0]]), METRICS["manhattan"]))
"""


@pytest.mark.slow
def test_a_change_to_a_callee_in_another_file_invalidates_the_cache(tmp_path):
    package = tmp_path / "xkmeans"
    shutil.copytree(Path(xkmeans.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python(PREDICT_ONE_ROW, tmp_path, **environment).stdout == "[0]\n"
    callee_path = package / "kernels/cpu/row_ops.py"
    source = callee_path.read_text(encoding="utf-8")
    callee_path.write_text(source.replace("abs(difference)", "1 / abs(difference)"), encoding="utf-8")
    assert run_python(PREDICT_ONE_ROW, tmp_path, **environment).stdout == "[1]\n"


LIMIT_FILE_SIZE = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the file size")
def test_kernels_run_uncached_when_the_disk_is_full(tmp_path):
    assert run_python(LIMIT_FILE_SIZE + PREDICT_ONE_ROW, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "[0]\n"
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


USE_NUMBA_AFTER_A_FIT = """
import numba, numpy as np, xkmeans
from numba.experimental import jitclass

xkmeans.kmeans(np.random.default_rng(0).random((500, 16), "f4"), 8, max_iter=2, kernels="cpu")

@jitclass([("x", numba.float64)])
class Point:
    def __init__(self, x):
        self.x = x

print(Point(1.0).x, numba.njit(lambda values: (values + 1 < 3).sum())(np.arange(4)))
"""


def test_other_numba_code_works_after_a_fit():
    kmeans(make_blobs(500, 16, 8, dtype=np.float32), 8, max_iter=2, kernels="cpu")  # fills the cache
    process = run_python(USE_NUMBA_AFTER_A_FIT)
    assert (process.stdout, process.stderr) == ("1.0 2\n", "")


def test_a_tiny_fit_imports_no_large_library():
    code = "import sys, xkmeans; xkmeans.kmeans([[0], [1], [5]], 2); print(*sys.modules)"
    imported_modules = set(run_python(code).stdout.split())
    assert not {"numba", "sklearn", "scipy", "pandas", "cupy", "joblib"} & imported_modules


def test_portable_is_the_fallback_when_numba_cannot_be_imported():
    code = """
import sys, numpy, xkmeans
sys.modules["numba"] = None
result = xkmeans.kmeans(numpy.arange(4000.0).reshape(-1, 2), 3)
print(result.kernels, result.notes)
"""
    process = run_python(code)
    assert process.stdout.startswith("portable")
    assert "Numba does not load" in process.stdout
    assert "FallbackWarning" in process.stderr


@pytest.mark.parametrize("metric", list(METRICS))
@pytest.mark.parametrize("d", [3, 37])
def test_rows_predicted_one_by_one_get_the_same_labels(metric, d):
    X = np.round(make_blobs(300, d, 5, spread=0.5, dtype=np.float32))
    model = replace(kmeans(X, 2, metric=metric, kernels="cpu"), centers=X[X.any(axis=1)][:20])
    np.testing.assert_array_equal([model.predict(row[None])[0] for row in X], model.predict(X))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("scale", [1, 1e-22, 1e25])  # float32 squares underflow, and overflow
def test_partial_float32_costs_never_exclude_the_nearest_center(metric, scale):
    rng = np.random.default_rng(0)
    offset = rng.normal(size=80)
    # Permutations of one offset, whose costs differ only by float32 rounding.
    centers = ((1 + np.array([rng.permutation(offset) for _ in range(50)])) * scale).astype(np.float32)
    rows = ((1 + 1e-7 * rng.normal(size=(16, 80))) * scale).astype(np.float32)
    expected = compute_costs(rows, centers, metric).argmin(axis=1)
    np.testing.assert_array_equal(predict_small_batch(rows, centers, METRICS[metric]), expected)
