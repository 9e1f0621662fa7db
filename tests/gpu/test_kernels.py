"""What is particular to the cuda kernels: on a GPU if there is one, and else in Triton's interpreter."""

import numpy as np
import pytest

from xkmeans.arrays import HOST, argmax_by_label, get_bfloat16_dtype, to_host
from xkmeans.kernels.block import BlockConfig
from xkmeans.kernels.validation import NormRange
from xkmeans.metrics import Euclidean

from ..reference import make_blobs
from .blocks import BlockComparison

pytestmark = pytest.mark.slow


@pytest.fixture
def compare(cuda, context):
    return lambda *arguments, **options: BlockComparison(cuda.CudaBlock, context, *arguments, **options)


@pytest.mark.usefixtures("bounds_at_any_size")
@pytest.mark.parametrize(
    ("d", "k", "dtype", "metric"),
    [(5, 140, np.float32, "euclidean"), (130, 30, np.float16, "cosine"), (96, 70, np.uint8, "euclidean")],
)
def test_bounded_passes_and_incremental_sums_are_exact(compare, d, k, dtype, metric):
    X = (make_blobs(150, d, 20) + 20).astype(dtype)
    X[-1] = 0
    comparison = compare(X, metric, np.random.default_rng(0).random((1, len(X))))
    comparison.check_iterations(X[None, :k].astype(float), 4)
    assert comparison.assigner.bounds.margins is not None


@pytest.mark.usefixtures("bounds_at_any_size")
def test_tiles_score_only_the_centers_that_may_be_nearest(compare):
    rng = np.random.default_rng(0)
    centers = 30 * rng.normal(size=(1, 200, 8))
    comparison = compare(rng.permutation(centers[0, :3].repeat(128, axis=0) + rng.normal(size=(384, 8))))

    def count_scored_centers(centers):
        comparison.check_iterations(centers)
        return to_host(comparison.assigner.bounds.center_counts).tolist()

    comparison.check_iterations(centers)
    assert count_scored_centers(centers + 0.01) == [200, 200, 200]
    assert count_scored_centers(centers + 0.02) == [1, 1, 1]
    assert count_scored_centers(centers + 0.02) == [0, 0, 0]  # nothing has moved
    centers = centers + 0.02
    centers[0, 7] = centers[0, 1] + 0.5
    assert count_scored_centers(centers.copy())[1] == 2


@pytest.mark.usefixtures("bounds_at_any_size")
def test_more_panels_than_bits_in_a_candidate_word(compare):
    centers = np.arange(2060.0)[None, :, None]
    centers[0, 2048 + 5] = 5.001  # the same lane and bit as center 5
    centers[0, 2059] = -500
    comparison = compare(np.array([[5.0004], [5.0006], [2058.7], [-500]]))
    for shift in (0, 0.0002):
        comparison.check_iterations(centers + shift)
    rescore_count = to_host(comparison.assigner.waves[0].rescore_count).item()
    assert 2 <= rescore_count <= 3  # the last row has one candidate


def test_rows_are_packed_in_ranges_without_a_cache_budget(compare, launches):
    X = make_blobs(600, 4, 9).reshape(2, 300, 4)
    comparison = compare(X, cache_budget_bytes=0, block_bytes=1)
    comparison.check_iterations(np.concatenate([X[:, :5], X[:, :5] + 1e-4], axis=1))
    assert comparison.assigner is None
    assert [kernel.__name__ for kernel, _ in launches].count("assign_labels_kernel") == 3


@pytest.mark.usefixtures("bounds_at_any_size")
@pytest.mark.parametrize("data_batch_size", [1, 3])
def test_batch_items_in_several_waves(compare, data_batch_size):
    X = make_blobs(data_batch_size * 130, 6, 8).reshape(data_batch_size, 130, 6)
    weights = np.random.default_rng(0).random((data_batch_size, 130))
    comparison = compare(X, weights=weights, block_bytes=2**17)
    centers = comparison.check_iterations(make_blobs(3 * 66, 6, 8, seed=1).reshape(3, 66, 6), 3)
    assert len(comparison.assigner.waves) > 1
    comparison.check_projected_statistics(centers)


@pytest.mark.usefixtures("bounds_at_any_size")
@pytest.mark.parametrize("pass_count", [1, 2])
def test_permuted_centers_resolve_ties_by_their_new_order(compare, context, pass_count):
    X = np.random.default_rng(0).integers(0, 4, (140, 3)).astype(float)
    comparison = compare(X)
    centers = X[None, :9]
    for remaining in reversed(range(pass_count)):
        comparison.check_iterations(centers + remaining)
    order = np.arange(9)[None, ::-1].copy()
    comparison.actual.permute_centers(context.asarray(order))
    comparison.check_iterations(centers[:, order[0]])


def test_differences_below_float16_are_decided_in_float64(compare):
    X = np.vstack([make_blobs(120, 32, 2, spread=100), np.zeros((1, 32))])
    offsets = 1e-6 * np.random.default_rng(1).normal(size=(9, 32))
    centers = np.vstack([X[X[:, 0].argmin()] + offsets, X[X[:-1, 0].argmax()] + offsets, np.eye(32)[:2]])
    comparison = compare(X)
    comparison.check_iterations(centers[None])
    assert to_host(comparison.assigner.waves[0].rescore_count) == [121]
    assert to_host(comparison.assigner.state.is_tied)[0].nonzero()[0].tolist() == [120]


def test_every_center_of_a_distant_cluster_is_a_candidate(compare):
    X = np.vstack([1e6 + make_blobs(20, 2, 1), -1e6 + make_blobs(20, 2, 1)])
    compare(X).check_iterations(X[None, 5:35], 2)


@pytest.mark.usefixtures("bounds_at_any_size")
@pytest.mark.parametrize("d", [1, 16, 144])
def test_bounds_hold_for_subnormal_rows_and_clipped_centers(compare, context, d):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(16, d)) * 10.0 ** rng.uniform(-9, 0, (16, 1))
    centers = np.vstack([X[:12] * 1.001, 10.0 ** np.arange(1, 17)[:, None] * X])[None]
    comparison = compare(X)
    for factor in (1, 1.0001, 1.01, 1.0101):
        comparison.check_iterations(centers * factor)
        assigner = comparison.assigner
        scale = to_host(assigner.rows.normalization.scale)
        distances = np.linalg.norm(X[:, None] - centers[0] * factor, axis=2) * scale
        upper_bounds = to_host(assigner.state.upper_bounds)[0]
        assert np.all(distances.min(axis=1) <= upper_bounds)
        if assigner.bounds.margins is not None:
            codes = to_host(assigner.bounds.margins)[0, :28].astype(np.int32)
            margins = ((codes + to_host(assigner.bounds.margin_biases)) << 19).view(np.float32)
            true_margins = (distances - upper_bounds[:, None]).min(axis=0)
            assert np.all((codes == 0) | (margins <= true_margins))
    assert codes.any()


def test_large_clusters_are_summed_to_the_same_bits(compare, context):
    n = 400 if context is HOST else 10**6
    X = make_blobs(n, 3, 2, spread=0.5)
    weights = np.random.default_rng(0).random((1, n))

    def compute_statistics_bytes():
        comparison = compare(X, weights=weights)
        centers = comparison.check_iterations(X[None, :2], 2)[:, ::-1].copy()  # then every row moves
        return to_host(comparison.assign_rows(centers)[0].compute_statistics().packed).tobytes()

    assert compute_statistics_bytes() == compute_statistics_bytes()


@pytest.mark.parametrize(("magnitude", "weight"), [(1e100, 1), (1e-100, 1), (1, 1e-200), (1e60, 1e90)])
def test_sums_keep_their_precision_beside_far_larger_ones(compare, context, magnitude, weight):
    X = make_blobs(90, 3, 1) + 9
    X[:30] *= -magnitude
    weights = np.ones((1, 90))
    weights[0, :30] = weight
    labels = np.int32([[0] * 30 + [1] * 60])
    accumulator = compare(X, weights=weights).actual.make_accumulator(1, 2)
    accumulator.update_statistics(context.asarray(1 - labels))  # each cluster has held the other's rows
    actual = to_host(accumulator.update_statistics(context.asarray(labels)).packed)[0]
    terms = np.column_stack([X, np.ones(90), np.vecdot(X, X)]) * weights.T
    np.testing.assert_allclose(actual, [terms[:30].sum(axis=0), terms[30:].sum(axis=0)], rtol=1e-14)


@pytest.mark.parametrize(("dtype", "pointer_type"), [(np.float16, "*fp16"), (get_bfloat16_dtype(), "*bf16")])
def test_16_bit_rows_are_read_in_place(compare, context, launches, dtype, pointer_type):
    X = make_blobs(100, 20, 3).astype(dtype)
    comparison = compare(X)
    centers = comparison.check_iterations(X[None, :3].astype(np.float32))
    actual, expected = comparison.assign_rows(centers)
    np.testing.assert_allclose(to_host(actual.costs), expected.costs)
    readers = [variant for kernel, variant in launches if kernel.__code__.co_varnames[0] == "data"]
    assert {variant.types[0].data.partition(":")[0] for variant in readers} == {pointer_type}


def test_a_new_n_or_k_compiles_nothing(compare, launches):
    def collect_variants(n, k):
        launches.clear()
        X = make_blobs(n, 20, 5, dtype=np.float32)
        compare(X).check_iterations(X[None, :k].astype(float), 2)
        return set(launches)

    assert collect_variants(64, 16) == collect_variants(133, 7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("data_batch_size", [1, 2])
def test_potential_reductions_have_float64_precision(compare, context, metric, data_batch_size):
    rng = np.random.default_rng(0)
    X = make_blobs(data_batch_size * 70, 20, 6, dtype=np.float32).reshape(data_batch_size, 70, 20)
    X[:, -1] = 0
    comparison = compare(X, metric, rng.random((data_batch_size, 70)))
    candidates = comparison.expected.take_points(rng.integers(69, size=(2, 37)))
    seed_costs = comparison.expected.compute_costs(candidates[:, :5], slice(0, 70), np.float64)
    costs = seed_costs.min(axis=2) * (1 + 1e-7)  # so that some reductions are far below float16's error
    actual = comparison.actual.compute_potential_reduction(
        context.asarray(candidates), context.asarray(costs)
    )
    expected = comparison.expected.compute_potential_reduction(candidates, costs)
    np.testing.assert_allclose(to_host(actual), expected, rtol=1e-6, atol=1e-20)


def test_merge_partners_are_those_of_the_portable_kernels(compare, context):
    rng = np.random.default_rng(0)
    X = make_blobs(72, 5, 4).reshape(2, 36, 5)
    X[:, 30:] = X[:, :1]  # equal costs
    weights = rng.integers(0, 4, (2, 36)).astype(float)
    comparison = compare(X)
    costs, partners = map(to_host, comparison.actual.find_merge_partners(context.asarray(weights)))
    expected = comparison.expected.find_merge_partners(weights)
    np.testing.assert_allclose(costs, expected.costs, rtol=1e-9)
    has_partner = np.isfinite(costs)
    np.testing.assert_array_equal(partners[has_partner], expected.partners[has_partner])


def test_a_sample_copies_the_packed_rows(compare, context, launches):
    X = make_blobs(200, 20, 5, dtype=np.float32)
    block = compare(X, "cosine").actual
    indices = np.arange(3, 200, 4)
    comparison = compare(X[indices], "cosine")
    comparison.actual = block.select_rows(context.asarray(indices), None, BlockConfig(block.metric))
    launches.clear()
    comparison.check_iterations(X[None, :5].astype(float))
    assert "pack_rows_kernel" not in [kernel.__name__ for kernel, _ in launches]


@pytest.mark.parametrize("shape", [(2, 150), (1, 1100)])
def test_argsort_is_stable(compare, context, shape):
    values = np.random.default_rng(0).choice([-np.inf, -1.5, 0, 2, 1e300, np.inf], shape)
    actual = compare(np.eye(2)).actual.argsort_rows(context.asarray(values))
    np.testing.assert_array_equal(to_host(actual), np.argsort(values, axis=1, stable=True))


def test_argmax_by_label_finds_the_first_maximum(compare, context):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 40, (2, 700), np.int32) * 2
    costs = np.where(labels == 6, -1.0, rng.integers(-1, 5, (2, 700)))
    actual = compare(np.eye(2)).actual.argmax_by_label(context.asarray(costs), context.asarray(labels), 81)
    np.testing.assert_array_equal(to_host(actual), argmax_by_label(HOST, costs, labels, 81))


def test_offsets_beyond_32_bits(cuda, context):
    """The last rows of 4 GiB, of which the host never touches the rest."""
    n = 2**26 + 3
    try:
        data = context.xp.empty((1, n, 64), dtype=np.uint8)
    except MemoryError:
        pytest.skip("4 GiB cannot be allocated")
    data[0, -2:] = context.asarray(np.uint8([[3], [5]]))
    config = BlockConfig(Euclidean())
    norm_range = NormRange(1, 2**22, False)
    block = cuda.CudaBlock(data, None, config, 0, norm_range)
    costs = block.compute_costs(context.full((1, 1, 64), 1.0), slice(n - 2, n), np.float64)
    assert to_host(costs).ravel().tolist() == [4 * 64, 16 * 64]
