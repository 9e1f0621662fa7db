"""`nearest(top=)` and `Clustering.from_centers`."""

import numpy as np
import pytest

from xkmeans import Clustering, load
from xkmeans.arrays import to_host

from ..reference import METRICS, compute_costs, make_blobs


@pytest.mark.parametrize("metric", METRICS)
def test_top_centers_rank_the_distances_of_transform(backend_case, metric):
    X = make_blobs(200, 5, 4, dtype=np.float32)
    rows = backend_case.asarray(X)
    model = Clustering.from_centers(
        backend_case.asarray(X[:20] + 1), metric=metric, **backend_case.resource_options
    )
    labels, distances = model.nearest(rows, top=4)
    assert type(labels) is type(distances) is type(rows)
    np.testing.assert_array_equal(to_host(labels)[:, 0], to_host(model.predict(rows)))
    np.testing.assert_allclose(to_host(distances), np.sort(to_host(model.transform(rows)))[:, :4], 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["files", "dask"])
def test_partitioned_rows_give_the_same_ranks(tmp_path, kind):
    X = make_blobs(5000, 8, 4)
    np.save(tmp_path / "rows.npy", X)
    rows = (
        tmp_path / "rows.npy"
        if kind == "files"
        else pytest.importorskip("dask.array").from_array(X, (1200, 8))
    )
    labels, distances = Clustering.from_centers(X[:50], memory_limit="200KB").nearest(rows, top=30)
    costs = compute_costs(X, X[:50])
    np.testing.assert_array_equal(np.asarray(labels), np.argsort(costs)[:, :30])
    np.testing.assert_allclose(np.asarray(distances), np.sort(costs)[:, :30] ** 0.5, atol=1e-9)


@pytest.mark.parametrize("top", [0, 1.5, True, 4])
def test_top_must_count_some_of_the_centers(top):
    with pytest.raises(ValueError, match="top"):
        Clustering.from_centers(np.eye(3)).nearest(np.eye(3), top=top)


@pytest.mark.parametrize("shape", [(6, 4), (2, 6, 4)])
def test_given_centers_are_copied_and_saved(tmp_path, shape):
    centers = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    X = centers.copy()
    Clustering.from_centers(centers).save(tmp_path / "model.npz")
    models = [Clustering.from_centers(centers), load(tmp_path / "model.npz")]
    centers[...] = 0
    for model in models:
        assert model.centers.dtype == np.float32
        assert model.labels is model.inertia is None
        np.testing.assert_array_equal(
            model.nearest(X, top=2)[0][..., 0], np.broadcast_to(range(6), shape[:-1])
        )


def test_cosine_centers_are_normalized_and_need_a_direction():
    assert Clustering.from_centers([[3, 4]], metric="cosine").centers[0] == pytest.approx([0.6, 0.8])
    with pytest.raises(ValueError, match="centre of zeros"):
        Clustering.from_centers([[3, 4], [0, 0]], metric="cosine")
