import subprocess
import sys
import tracemalloc
from itertools import product
from pathlib import Path

import array_api_strict
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.optimize import isotonic_regression
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn import datasets, metrics

from xkmeans import choose_k, read_table
from xkmeans.analysis.reference import _fit_increasing
from xkmeans.analysis.separation import _find_spanning_edges
from xkmeans.analysis.sweep import SCORE_NAMES

EXAMPLES = Path(__file__).parents[2] / "examples"
BEST_KNOWN_INERTIA = {
    "watermelon.csv": [
        1.262157,
        0.693233,
        0.409663,
        0.247746,
        0.200757,
        0.161258,
        0.123903,
        0.107005,
        0.090608,
    ],
    "melons.csv": [0.675654, 0.313822, 0.194366, 0.139744, 0.096028, 0.061351, 0.049202, 0.038542, 0.029925],
}


def make_blob_grid(side, rows_per_blob):
    centers = np.array(list(product(range(side), repeat=2)))
    noise = np.random.default_rng(0).normal(0, 0.1, (side * side * rows_per_blob, 2))
    return np.repeat(centers, rows_per_blob, axis=0) + noise


def move_to_strict_device(points):
    return array_api_strict.asarray(points, device=array_api_strict.Device("device1"))


@pytest.mark.parametrize(("name", "expected_elbow"), [("watermelon.csv", 4), ("melons.csv", 3)])
def test_watermelon_sweeps_reach_the_best_known_inertia(name, expected_elbow):
    sweep = choose_k(read_table(EXAMPLES / name, scale="none"), range(1, 10), random_state=0)
    np.testing.assert_allclose(sweep.inertia, BEST_KNOWN_INERTIA[name], atol=1e-6)
    assert sweep.elbow == expected_elbow
    assert sweep.model.inertia == sweep.inertia[sweep.ks == sweep.best]


@pytest.mark.parametrize(("side", "rows_per_blob"), [(4, 25), (10, 15)])
def test_auto_finds_the_number_of_blobs(side, rows_per_blob):
    sweep = choose_k(make_blob_grid(side, rows_per_blob), random_state=0)
    assert sweep.best == side * side
    assert sweep.clear
    assert {sweep.best - 1, sweep.best + 1} <= set(sweep.ks)
    assert (np.diff(sweep.inertia) <= 0).all()


def test_auto_finds_three_clusters_in_the_wine_data():
    sweep = choose_k(read_table(datasets.load_wine().data, scale="standard"), random_state=0)
    assert sweep.best == 3
    assert sweep.clear


def test_three_iris_species_are_a_named_alternative():
    sweep = choose_k(read_table(datasets.load_iris().data, scale="standard"), random_state=0)
    assert sweep.best == 2
    assert sweep.alternatives == (3,)
    assert "Also good: k=3 (silhouette 0.46)." in sweep.reason
    assert sweep.to_json()["alternatives"] == [3]


def test_nested_clusters_report_both_levels():
    centers = np.array([[0, 0], [0, 6], [30, 0], [30, 6], [15, 30], [21, 30]])
    points = np.repeat(centers, 40, axis=0) + np.random.default_rng(0).normal(0, 0.7, (240, 2))
    sweep = choose_k(points, range(1, 10), random_state=0)
    assert {3, 6} <= {sweep.best, *sweep.alternatives}


@pytest.mark.parametrize("ks", ["auto", range(1, 13)])
@pytest.mark.parametrize(
    ("distribution", "shape"),
    [("random", (200, 2)), ("standard_normal", (200, 5)), ("standard_normal", (50, 10))],
)
def test_noise_has_no_clear_clusters_and_a_small_k(distribution, shape, ks):
    points = getattr(np.random.default_rng(1), distribution)(shape)
    sweep = choose_k(points, ks, random_state=0)
    assert not sweep.clear
    assert sweep.reason.startswith("No clear clusters")
    assert 2 <= sweep.best <= 5
    assert len(set(sweep.model.labels)) == sweep.best


@pytest.mark.parametrize("scale", [1e-12, 1])
@pytest.mark.parametrize("distribution", ["exponential", "lognormal"])
def test_skewed_noise_has_no_clear_clusters(distribution, scale):
    points = getattr(np.random.default_rng(0), distribution)(size=(900, 5)) * scale
    sweep = choose_k(points, range(1, 9), random_state=0)
    assert not sweep.clear
    assert sweep.reason.startswith("No clear clusters")


@pytest.mark.parametrize("scale", [1e-12, 1])
def test_heavy_tailed_clusters_are_clear(scale):
    points = np.repeat(8 * np.eye(3), 100, axis=0) + np.random.default_rng(0).standard_t(4, (300, 3))
    sweep = choose_k(points * scale, range(1, 6), random_state=0)
    assert (sweep.best, sweep.clear) == (3, True)


def test_a_wide_minority_beside_a_tight_majority_is_clear():
    points = np.vstack([np.zeros((920, 3)), np.random.default_rng(0).normal(50, 1, (80, 3))])
    sweep = choose_k(points, range(1, 4), random_state=0)
    assert (sweep.best, sweep.clear) == (2, True)


@pytest.mark.parametrize(("weight", "expected_clear"), [(1, False), (30, True)])
def test_a_distant_row_is_a_clear_cluster_only_if_it_repeats(weight, expected_clear):
    points = np.vstack([np.random.default_rng(0).normal(size=(300, 2)), [[100, 0]]])
    sweep = choose_k(points, range(1, 3), sample_weight=[*[1] * 300, weight], random_state=0)
    assert sweep.clear == expected_clear


def test_noise_with_only_large_ks_recommends_one_of_them():
    sweep = choose_k(np.random.default_rng(0).random((100, 3)), range(8, 11), random_state=0)
    assert not sweep.clear
    assert sweep.best in (8, 9, 10)


@pytest.mark.parametrize(
    ("points", "expected_explanation"),
    [
        (np.random.default_rng(0).lognormal(0, 1, (500, 1)), "of the rows in one cluster"),
        (np.linspace(0, 1, 300)[:, None], "no significant drop in density"),
        (np.array([[0.0], [0.3], [1.0], [4.0], [4.4], [5.0]]), "no significant drop in density"),
    ],
)
def test_high_silhouette_without_clear_clusters_is_explained(points, expected_explanation):
    sweep = choose_k(points, range(1, 4), random_state=0)
    assert not sweep.clear
    assert f"The silhouette of {np.nanmax(sweep.silhouette):.2f}" in sweep.reason
    assert expected_explanation in sweep.reason


@pytest.mark.parametrize("kind", ["zero-inflated", "flags", "ratings", "one-hot", "correlated ratings"])
def test_discrete_noise_has_no_clear_clusters(kind):
    rng = np.random.default_rng(0)
    points = {
        "zero-inflated": np.log1p(rng.lognormal(3, 1, (400, 3)) * (rng.random((400, 3)) < 0.5)),
        "flags": rng.random((400, 20)) < 0.2,
        "ratings": rng.choice(5, (400, 3), p=[0.35, 0.1, 0.1, 0.1, 0.35]),
        "one-hot": np.eye(3)[rng.integers(3, size=(400, 2))].reshape(400, 6),
        "correlated ratings": (3 + rng.normal(0, 0.8, (400, 1)) + rng.normal(0, 0.6, (400, 4))).round(),
    }[kind]
    sweep = choose_k(points.astype(float), range(1, 11), random_state=0)
    assert not sweep.clear
    assert sweep.best <= 5


def test_latent_classes_of_categorical_answers_are_clear():
    rng = np.random.default_rng(0)
    answers = np.where(
        rng.random((300, 6)) < 0.08, rng.integers(3, size=(300, 6)), np.arange(300)[:, None] % 3
    )
    frame = pd.DataFrame(np.array(list("abc"))[answers]).add_prefix("q")
    sweep = choose_k(read_table(frame, categorical=list(frame)), random_state=0)
    assert (sweep.best, sweep.clear) == (3, True)


def test_rare_far_group_is_a_clear_cluster():
    frame = pd.DataFrame(np.random.default_rng(0).normal([60, 100, 2.5], [4, 3, 0.3], (2000, 3)))
    frame.iloc[:16, 0] += 80
    sweep = choose_k(read_table(frame.add_prefix("sensor")), range(1, 7), random_state=0)
    assert (sweep.best, sweep.clear) == (2, True)
    assert np.flatnonzero(sweep.model.labels).tolist() == list(range(16))


def test_segments_are_counted_beside_clusters_of_outliers():
    points = np.random.default_rng(0).normal(size=(304, 2))
    points[:40, 0] += 10
    points[300:] = [[900, 0], [901, 0], [900, 1], [0, -500]]
    sweep = choose_k(points, range(1, 9), random_state=0)
    assert (sweep.best, sweep.clear) == (4, True)
    assert "2 segments, beside 2 clusters of outliers" in sweep.reason


def test_outlier_does_not_mask_the_clusters():
    points = np.vstack([make_blob_grid(2, 50), [[60, 60]]])
    assert choose_k(points, range(1, 9), random_state=0).best == 5


@pytest.mark.parametrize("distance", [15, 40])
def test_small_distant_cluster_does_not_mask_the_other_clusters(distance):
    centers = np.diag([5, 5, 5, 5, distance])
    labels = np.repeat(np.arange(5), [95, 95, 95, 95, 20])
    points = centers[labels] + np.random.default_rng(0).normal(size=(400, 5))
    sweep = choose_k(points, range(1, 8), random_state=0)
    assert (sweep.best, sweep.clear) == (5, True)
    assert "leaves 95.0% of the rows in one cluster" in sweep.reason


def test_two_clusters_of_unequal_size_are_not_split_further():
    points = np.random.default_rng(0).normal(size=(400, 3))
    points[:30] += 8
    sweep = choose_k(points, range(1, 8), random_state=0)
    assert (sweep.best, sweep.clear) == (2, True)


def test_best_k_at_the_upper_bound_is_reported():
    sweep = choose_k(make_blob_grid(3, 20), range(7, 10), random_state=0)
    assert sweep.ks.tolist() == [7, 8, 9]
    assert "larger one may be better" in sweep.reason


def test_sweep_ends_at_the_number_of_distinct_rows():
    points = np.repeat([[0.1], [0.5], [0.7]], 7, axis=0)
    assert choose_k(points).ks.tolist() == [1, 2, 3]
    assert choose_k(points, [1, 5]).ks.tolist() == [1, 3]
    assert choose_k(np.full((9, 2), 0.1)).best == 1


def test_discrete_ratings_are_not_split_into_every_combination():
    rng = np.random.default_rng(0)
    means = np.array([[1.5, 1.5, 4.5], [4.5, 1.5, 1.5], [1.5, 4.5, 1.5]])[rng.integers(3, size=600)]
    ratings = (means + rng.normal(0, 0.7, means.shape)).round().clip(1, 5)
    sweep = choose_k(ratings, random_state=0)
    assert sweep.best == 3
    assert sweep.clear


def test_inertia_never_increases_even_with_poor_initialization():
    options = {"init": "random", "algorithm": "lloyd", "n_init": 1, "max_iter": 1, "random_state": 0}
    sweep = choose_k(make_blob_grid(3, 10), range(1, 13), **options)
    assert (np.diff(sweep.inertia) <= 0).all()


@pytest.mark.parametrize(
    ("metric", "convert"),
    [
        ("euclidean", np.asarray),
        ("euclidean", move_to_strict_device),
        ("cosine", scipy.sparse.csr_array),
        ("manhattan", np.asarray),
    ],
)
def test_scores_match_scikit_learn(metric, convert):
    points = datasets.load_iris().data
    sweep = choose_k(convert(points), [3], metric=metric, random_state=0)
    labels = np.from_dlpack(sweep.model.labels)
    assert sweep.silhouette[0] == pytest.approx(metrics.silhouette_score(points, labels, metric=metric))
    if metric == "euclidean":
        assert sweep.calinski_harabasz[0] == pytest.approx(metrics.calinski_harabasz_score(points, labels))
        assert sweep.davies_bouldin[0] == pytest.approx(metrics.davies_bouldin_score(points, labels))


def test_integer_weights_give_the_scores_of_repeated_rows():
    points = make_blob_grid(2, 20)
    weights = np.random.default_rng(0).integers(0, 4, len(points))
    actual = choose_k(points, [1, 2, 4], sample_weight=weights, random_state=0)
    expected = choose_k(np.repeat(points, weights, axis=0), [1, 2, 4], random_state=0)
    assert actual.best == expected.best == 4
    for name in SCORE_NAMES:
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), err_msg=name)


def test_constant_fractional_weights_scale_only_the_inertia():
    points = make_blob_grid(2, 20)
    actual = choose_k(points, [1, 4], sample_weight=np.full(len(points), 0.01), random_state=0)
    expected = choose_k(points, [1, 4], random_state=0)
    for name in SCORE_NAMES:
        factor = 0.01 if name == "inertia" else 1
        np.testing.assert_allclose(getattr(actual, name), factor * getattr(expected, name), err_msg=name)
    assert actual.reason == expected.reason


def test_weights_select_the_clusters_of_large_data():
    rng = np.random.default_rng(0)
    points = np.vstack([make_blob_grid(2, 30), rng.uniform(-1, 2, (4000, 2))])
    weights = np.where(np.arange(len(points)) < 120, 1.0, 1e-5)
    sweep = choose_k(points, range(3, 6), sample_weight=weights, kernels="portable", random_state=0)
    assert sweep.best == 4
    assert sweep.clear
    assert sweep.silhouette[1] > 0.75


def test_weighted_noise_has_no_clear_clusters():
    rng = np.random.default_rng(0)
    sweep = choose_k(
        rng.normal(size=(300, 3)), range(1, 9), sample_weight=rng.lognormal(0, 1.5, 300), random_state=0
    )
    assert not sweep.clear


def test_bic_is_minimal_at_the_number_of_isotropic_gaussians():
    sweep = choose_k(make_blob_grid(2, 100), range(1, 8), random_state=0)
    assert sweep.ks[sweep.bic.argmin()] == 4


def test_scoring_allocates_no_n_by_n_matrix():
    points = make_blob_grid(2, 2500)
    choose_k(points[:50], [2], kernels="portable")
    tracemalloc.start()
    sweep = choose_k(points, [4], kernels="portable", algorithm="lloyd", random_state=0)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sweep.silhouette[0] > 0.7
    assert peak_bytes < len(points) ** 2 * 8 / 5


@pytest.mark.parametrize("ks", [[], [0, 1], "1..9", 5, [50], range(1, 10**9)])
def test_invalid_ks_are_rejected(ks):
    with pytest.raises(ValueError, match=r"\bks?\b"):
        choose_k(np.random.default_rng(0).random((9, 2)), ks)


def test_analysis_of_a_small_table_does_not_import_numba():
    code = (
        "import sys, numpy, xkmeans.analysis;"
        "points = numpy.random.default_rng(0).random((240, 4));"
        "sweep = xkmeans.choose_k(points, range(1, 4));"
        "xkmeans.analysis.compute_stability(points, sweep.model);"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_spanning_tree_and_the_isotonic_fit_equal_those_of_scipy():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(30, 3))
    expected_edges = np.transpose(minimum_spanning_tree(cdist(centers, centers)).nonzero())
    assert set(map(frozenset, _find_spanning_edges(centers))) == set(map(frozenset, expected_edges))
    values = rng.exponential(size=200) * np.linspace(1, 3, 200)
    np.testing.assert_allclose(_fit_increasing(values), isotonic_regression(values).x)
