"""`mask=`: the problems of a batch may differ in size."""

import numpy as np
import pytest
from scipy import sparse

from xkmeans import kmeans
from xkmeans.arrays import to_host

from ..reference import METRICS, compute_costs, make_blobs

ROW_COUNTS = [90, 40, 3, 0]


def make_ragged_batch(d=3):
    X = np.stack([make_blobs(90, d, 4, seed, spread=20) for seed in range(4)])
    mask = np.random.default_rng(0).permuted(np.arange(90) < np.c_[ROW_COUNTS], axis=1)
    X[~mask] = np.nan
    return X, mask


def assert_other_rows_are_ignored(X, mask, result, tolerance=1e-9):
    labels, centers, inertia, weights = map(
        to_host, (result.labels, result.centers, result.inertia, result.weights)
    )
    np.testing.assert_array_equal(labels < 0, ~mask)
    assert np.isfinite(centers).all()
    for item, rows in enumerate(X):
        item_labels = labels[item, mask[item]]
        costs = compute_costs(rows[mask[item]], centers[item], result.metric)
        assert inertia[item] == pytest.approx(
            costs[np.arange(len(costs)), item_labels].sum(), tolerance, tolerance
        )
        np.testing.assert_array_equal(weights[item], np.bincount(item_labels, minlength=4))
    np.testing.assert_allclose(inertia[2:], 0, atol=tolerance)


@pytest.mark.parametrize(("metric", "d"), [*((metric, 3) for metric in METRICS), ("euclidean", 1)])
def test_each_problem_is_fitted_to_its_own_rows(metric, d):
    X, mask = make_ragged_batch(d)
    result = kmeans(X, 4, mask=mask, metric=metric, random_state=0)
    assert_other_rows_are_ignored(X, mask, result)
    assert np.isnan(X[~mask]).all()
    for item in range(2):
        expected = kmeans(X[item, mask[item]], 4, metric=metric, random_state=0)
        assert result.inertia[item] == pytest.approx(expected.inertia)


@pytest.mark.parametrize("size_max", [None, 23])
def test_masks_work_on_every_backend(backend_case, size_max):
    X, mask = make_ragged_batch()
    result = backend_case.fit_natively(
        X, 4, mask=backend_case.convert(mask), size_max=size_max, algorithm="lloyd"
    )
    assert type(result.labels) is type(backend_case.asarray(X)) or backend_case.takes_numpy
    assert_other_rows_are_ignored(X, mask, result, 100 * backend_case.tolerance)
    assert to_host(result.weights).max() <= (size_max or 90)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("limits", [{}, {"size_min": 10, "size_max": 10}])
def test_one_masked_problem_equals_the_fit_of_its_rows(convert, limits):
    X, mask = (values[1] for values in make_ragged_batch())
    init = X[mask][:4]
    actual = kmeans(convert(X), 4, mask=mask, init=init, **limits)
    expected = kmeans(X[mask], 4, init=init, **limits)
    np.testing.assert_array_equal(actual.labels[mask], expected.labels)
    np.testing.assert_array_equal(actual.labels[~mask], -1)
    np.testing.assert_array_equal(actual.find_assignment(X[mask])[0], expected.labels)
    assert actual.inertia == pytest.approx(expected.inertia)


def test_errors_name_the_mask_or_the_batch_item():
    X, mask = make_ragged_batch()
    with pytest.raises(ValueError, match=r"mask must hold booleans, in shape \(90,\) or \(4, 90\); got int"):
        kmeans(X, 4, mask=mask.astype(int))
    with pytest.raises(ValueError, match="Batch item 1: With size_min=20, 4 clusters need 80 rows"):
        kmeans(X, 4, mask=mask, size_min=20)
    with pytest.raises(ValueError, match=r"NaN.* batch item 1"):
        kmeans(X[:2], 4, mask=np.ones(90, bool))
