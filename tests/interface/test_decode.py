"""`decode`, and one problem of a batch."""

import numpy as np
import pytest

from xkmeans import Clustering, kmeans, load
from xkmeans.arrays import get_array_context, to_host

BATCH = np.random.default_rng(0).normal(size=(3, 40, 2)).astype(np.float32)


def test_decoded_labels_have_the_inertia_of_the_fit(backend_case):
    model = backend_case.fit_natively(BATCH, 4)
    decoded = model.decode(model.labels)
    assert get_array_context(decoded) == get_array_context(model.centers)
    errors = np.square(to_host(decoded) - BATCH).sum(axis=(1, 2))
    np.testing.assert_allclose(errors, to_host(model.inertia), rtol=1e-5)
    np.testing.assert_array_equal(to_host(model[1].decode(model[1].labels)), to_host(decoded)[1])


def test_labels_may_have_any_shape_and_integer_type():
    centers = np.arange(512.0).reshape(256, 2)
    model = Clustering.from_centers(centers)
    for labels in (255, [], np.array([[255, 0], [1, 2]], np.uint8), np.int8(127)):
        np.testing.assert_array_equal(model.decode(labels), centers[np.asarray(labels, int)], strict=True)
    np.testing.assert_array_equal(model.decode([-1, 1]), [[np.nan, np.nan], [2, 3]])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0], [4], [0]], r"from -1 to 3; labels\[1, 0\] is 4"),
        ([0, -2, 0], r"labels\[1\] is -2"),
        ([0.0, 1.0, 2.0], "must hold integers"),
        ([0, 1], r"batch of 3 fits, but labels has shape \(2,\)"),
    ],
)
def test_invalid_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        Clustering.from_centers(BATCH[:, :4]).decode(labels)


def test_an_item_of_a_batch_is_a_complete_model(tmp_path):
    batch = kmeans(BATCH, 4, size_max=10, random_state=0)
    assert [model.inertia for model in batch] == batch.inertia.tolist()
    batch[-1].save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert (type(model.inertia), type(model.n_iter), type(model.converged)) == (float, int, bool)
    np.testing.assert_array_equal(model.predict(BATCH[2]), batch.predict(BATCH)[2])
    np.testing.assert_array_equal(model.find_assignment(BATCH[2])[0], batch.labels[2])
    assert Clustering.from_centers(batch.centers)[0].labels is None
    with pytest.raises(IndexError, match="batch of 3"):
        batch[3]
    with pytest.raises(TypeError, match="not a batch"):
        model[0]
