import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.arrays import to_host
from xkmeans.core import tuning

from ..reference import METRICS, compute_costs, make_blobs

BATCH = np.stack([make_blobs(150, 13, 4, seed, spread=0.6 + seed, dtype=np.float32) for seed in range(4)])


@pytest.mark.parametrize("metric", METRICS)
def test_each_batch_item_equals_its_own_fit(backend_case, metric):
    init = BATCH[:, :5].copy()
    weights = np.random.default_rng(0).random((4, 150))
    init[2, 1] = init[2, 0]  # an empty cluster in one batch item only
    batch_fit = backend_case.fit(BATCH, 5, init=init, sample_weight=weights, metric=metric)
    for item in range(4):
        single_fit = backend_case.fit(
            BATCH[item], 5, init=init[item], sample_weight=weights[item], metric=metric
        )
        np.testing.assert_array_equal(batch_fit.labels[item], single_fit.labels)
        np.testing.assert_allclose(batch_fit.centers[item], single_fit.centers, atol=1e-5)
        assert to_host(batch_fit.n_iter)[item] == single_fit.n_iter
        assert to_host(batch_fit.inertia)[item] == pytest.approx(single_fit.inertia, rel=1e-5)
    assert len(set(to_host(batch_fit.n_iter))) > 1


@pytest.mark.parametrize("init", ["auto", "random"])
def test_seeded_batches_predict_and_transform(backend_case, init):
    result = backend_case.fit(BATCH, 4, init=init, n_init=2)
    costs = np.stack([compute_costs(*item) for item in zip(BATCH, result.centers, strict=True)])
    np.testing.assert_array_equal(result.labels, costs.argmin(axis=2))
    np.testing.assert_array_equal(backend_case.call_method(result.predict, BATCH), result.labels)
    np.testing.assert_allclose(backend_case.call_method(result.transform, BATCH) ** 2, costs, rtol=1e-4)
    assert all(np.all(np.diff(np.bincount(labels)) <= 0) for labels in result.labels)


@pytest.mark.parametrize(
    ("n", "metric"),
    [(120, "euclidean"), (120, "cosine"), (120, "manhattan"), (2500, "euclidean"), (17_000, "euclidean")],
)
def test_a_batch_is_searched_like_its_problems_alone(monkeypatch, n, metric):
    monkeypatch.setattr(tuning, "get_search_chunk_size", lambda values_per_problem: 2)
    X = np.stack([make_blobs(n, 3, 24, seed, spread=12) * 10.0**seed for seed in range(3)])
    weights = np.random.default_rng(0).random((3, n))
    options = {"metric": metric, "random_state": 0}
    actual = kmeans(X, 24, sample_weight=weights, **options)
    expected = [kmeans(X[item], 24, sample_weight=weights[item], **options).inertia for item in range(3)]
    assert np.mean(actual.inertia / expected) < 1.01
    np.testing.assert_array_equal(actual.labels, actual.predict(X))


def test_a_batch_search_improves_on_its_start_and_on_plain_lloyd():
    plain = kmeans(BATCH, 9, algorithm="lloyd", random_state=0)
    searched = kmeans(BATCH, 9, start=plain.centers, random_state=0)
    assert np.all(searched.inertia < plain.inertia)


def test_errors_name_the_batch_item():
    X = BATCH.copy()
    X[3, 7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7, column 1 of batch item 3"):
        kmeans(X, 2)
    with pytest.raises(ValueError, match="batch of 4 fits"):
        kmeans(BATCH, 2).predict(BATCH[0])
