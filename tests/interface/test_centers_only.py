"""`compute_labels=False` and `--no-labels`."""

import numpy as np
import pytest

from xkmeans import KMeans, choose_k, kmeans, load

from ..reference import make_blobs


def sort_rows(centers):
    return centers[np.lexsort(centers.T)]


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("options", [{}, {"algorithm": "lloyd"}, {"n_init": 2}])
def test_centers_are_those_of_a_full_fit(n, options):
    X = make_blobs(n, 3, 5)
    expected = kmeans(X, 5, random_state=0, **options)
    actual = kmeans(X, 5, random_state=0, compute_labels=False, **options)
    assert (actual.labels, actual.inertia, actual.weights) == (None, None, None)
    np.testing.assert_allclose(sort_rows(actual.centers), sort_rows(expected.centers), rtol=1e-12)


@pytest.mark.parametrize("shape", [(100, 2), (3, 100, 2)])
def test_model_is_saved_and_predicts(tmp_path, shape):
    X = np.random.default_rng(0).random(shape)
    model = kmeans(X, 4, random_state=0, compute_labels=False)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.inertia is None
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_estimator_still_returns_labels_from_fit_predict():
    X = make_blobs(100, 2, 3)
    model = KMeans(3, random_state=0, compute_labels=False)
    np.testing.assert_array_equal(model.fit_predict(X), model.predict(X))
    assert (model.labels_, model.inertia_) == (None, None)
    with pytest.raises(ValueError, match="no cluster weights"):
        model.partial_fit(X)
    assert KMeans(3, compute_labels=False).partial_fit(X).partial_fit(X).labels_ is None


def test_invalid_uses_are_rejected():
    X = make_blobs(100, 2, 3)
    with pytest.raises(ValueError, match="compute_labels must be True or False; got 'no'"):
        kmeans(X, 3, compute_labels="no")
    with pytest.raises(TypeError, match="unexpected keyword argument 'compute_labels'"):
        choose_k(X, compute_labels=False)


@pytest.mark.parametrize("flags", [[], ["--memory", "1MB"]])
def test_command_writes_centers_and_no_labels(xkmeans, tmp_path, flags):
    np.save(tmp_path / "rows.npy", make_blobs(20_000, 8, 4))
    summary = xkmeans("fit", "rows.npy", "-k", 4, "--no-labels", "--out", "out", "--json", *flags)
    assert (summary["inertia"], summary["sizes"], summary["streamed"]) == (None, None, bool(flags))
    assert not [name for name in summary["files"] if "label" in name or "report" in name]
    assert load(tmp_path / "out" / "model.npz").centers.shape == (4, 8)
    assert "centres only" in xkmeans("fit", "rows.npy", "-k", 4, "--no-labels", *flags)
    assert "needs one -k" in xkmeans("fit", "rows.npy", "--no-labels", status=2)
