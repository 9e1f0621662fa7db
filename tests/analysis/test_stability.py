import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from xkmeans import KMeans, kmeans, read_table
from xkmeans.analysis import compute_stability
from xkmeans.errors import FewDistinctRowsWarning

OPTIONS = {"kernels": "portable", "random_state": 0}


def make_separated_clusters(sizes, seed=0):
    noise = np.random.default_rng(seed).normal(size=(sum(sizes), len(sizes)))
    return np.repeat(50 * np.eye(len(sizes)), sizes, axis=0) + noise


@pytest.mark.parametrize("sizes", [[10, 10, 10], [40] * 12, [20_000, 5000, 12]])
def test_separated_clusters_are_stable(sizes):
    points = make_separated_clusters(sizes)
    model = kmeans(points, len(sizes), init=50 * np.eye(len(sizes)), **OPTIONS)
    stability = compute_stability(points, model)
    assert len(stability) == len(sizes)
    assert min(stability) > 0.9


@pytest.mark.parametrize("row_count", [100, 600, 5000])
def test_clusters_of_gaussian_noise_are_unstable(row_count):
    points = np.random.default_rng(0).normal(size=(row_count, 6))
    assert max(compute_stability(points, kmeans(points, 5, **OPTIONS))) < 0.7


def test_large_data_gets_the_figure_of_all_its_rows():
    # The direction of the split is well determined by 12,000 rows, but not by a sample of a quarter of them.
    points = np.random.default_rng(0).normal(size=(12_000, 2)) * [1.04, 1]
    model = kmeans(points, 2, random_state=0)
    rng = np.random.default_rng(1)
    jaccard_indices = []
    for seed in range(25):
        labels = kmeans(points[rng.integers(12_000, size=12_000)], 2, random_state=seed).predict(points)
        inside = model.labels == 0
        jaccard_indices.append(
            max((inside & other).sum() / (inside | other).sum() for other in (labels == 0, labels == 1))
        )
    assert compute_stability(points, model)[0] == pytest.approx(np.mean(jaccard_indices), abs=0.1)


def test_low_figure_of_a_sample_is_withheld(monkeypatch):
    monkeypatch.setattr("xkmeans.analysis.stability._MAX_DISTANCE_TERMS", 1000)
    points = np.random.default_rng(0).normal(size=(4000, 6))
    points[:500] += 50
    stability = compute_stability(points, kmeans(points, 4, random_state=0))
    assert np.isnan(stability[:3]).all()
    assert stability[3] == 1


def test_only_the_arbitrarily_split_cluster_is_unstable():
    points = np.random.default_rng(0).normal(size=(500, 8))
    points[300:, 0] += 20
    points[400:, 1] += 20
    model = kmeans(points, 4, **OPTIONS)
    stability = np.array(compute_stability(points, model))
    assert stability[np.unique(model.labels[300:])].min() > 0.9
    assert stability[np.unique(model.labels[:300])].max() < 0.7


@pytest.mark.parametrize(
    ("metric", "convert"), [("cosine", scipy.sparse.csr_array), ("manhattan", np.asarray)]
)
def test_other_metrics_and_sparse_rows(metric, convert):
    points = convert(make_separated_clusters([20, 20, 20]))
    assert min(compute_stability(points, kmeans(points, 3, metric=metric, **OPTIONS))) > 0.9


def test_estimator_and_raw_table_give_the_same_result():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=list("abc"))
    table = read_table(frame)
    model = kmeans(table, 3, **OPTIONS)
    assert compute_stability(frame, model) == compute_stability(table, model)
    estimator = KMeans(3, **OPTIONS).fit(table.matrix)
    assert compute_stability(table.matrix, estimator) == compute_stability(table, model)


def test_zero_weight_rows_are_ignored():
    points = np.vstack([make_separated_clusters([15, 15]), np.random.default_rng(0).normal(0, 99, (99, 2))])
    weights = np.arange(len(points)) < 30
    model = kmeans(points, 2, sample_weight=weights, **OPTIONS)
    assert compute_stability(points, model, sample_weight=weights) == pytest.approx([1, 1])


def test_single_and_empty_clusters():
    points = np.repeat([[0.0], [1.0]], 20, axis=0)
    assert compute_stability(points, kmeans(points, 1)) == [1]
    with pytest.warns(FewDistinctRowsWarning):
        model = kmeans(points, 3)
    assert compute_stability(points, model) == [float(weight > 0) for weight in model.weights]


def test_unfitted_estimator_is_rejected():
    with pytest.raises(TypeError, match="Clustering or a fitted"):
        compute_stability(np.eye(3), KMeans(2))
