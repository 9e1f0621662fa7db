"""Code that was written for scikit-learn's KMeans runs after changing the import."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from xkmeans import KMeans, kmeans, kmeans_plusplus
from xkmeans.errors import FewDistinctRowsWarning

from ..reference import compute_costs, make_blobs

X = make_blobs(300, 4, 6, spread=30)


def test_elkan_is_the_default_and_copy_x_leaves_the_input():
    rows = X.copy()
    actual = KMeans(6, algorithm="elkan", copy_x=False, random_state=0).fit(rows)
    expected = KMeans(6, random_state=0).fit(X)
    np.testing.assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(rows, X)


def test_an_init_function_starts_each_run_and_the_best_is_kept():
    starts = []

    def choose_rows(rows, n_clusters, random_state):
        starts.append(rows[random_state.permutation(len(rows))[:n_clusters]])
        return starts[-1]

    model = KMeans(6, init=choose_rows, n_init=5, random_state=0).fit(X.tolist())
    inertias = [kmeans(X, 6, init=start).inertia for start in starts]
    assert len(starts) == 5
    assert model.inertia_ == min(inertias) < max(inertias)


def test_a_callback_numbers_and_ends_the_runs_of_an_init_function():
    runs = []

    def stop_in_second_run(step):
        runs.append(step.run)
        return step.run == 1

    kmeans(X, 6, init=lambda rows, k, random_state: rows[:k], n_init=4, callback=stop_in_second_run)
    assert runs == [0] * (len(runs) - 1) + [1]


def test_an_init_function_needs_rows_in_memory(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    with pytest.raises(ValueError, match="function as init needs one 2-D matrix in memory"):
        kmeans(tmp_path / "rows.npy", 2, init=lambda rows, k, random_state: rows[:k])


def test_only_the_estimator_warns_with_the_classes_of_scikit_learn():
    rows = np.repeat(np.eye(2), 5, axis=0)
    with pytest.warns(ConvergenceWarning, match="2 distinct rows") as estimator_records:
        KMeans(3).fit(rows)
    with pytest.warns(FewDistinctRowsWarning) as function_records:
        kmeans(rows, 3)
    assert issubclass(estimator_records[0].category, FewDistinctRowsWarning)
    assert function_records[0].category is FewDistinctRowsWarning
    assert estimator_records[0].filename == function_records[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="one run in place of n_init=4"):
        KMeans(2, init=np.eye(2), n_init=4).fit(rows)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_kmeans_plusplus_returns_rows_that_cover_the_clusters(convert):
    centers, indices = kmeans_plusplus(convert(X), 6, random_state=0)
    np.testing.assert_array_equal(centers, X[indices].astype(centers.dtype))
    assert compute_costs(X, centers).min(axis=1).max() < 100


def test_kmeans_plusplus_repeats_rows_and_skips_those_of_no_weight():
    rows = np.array([[0.0], [0], [1], [5]])
    centers, indices = kmeans_plusplus(rows, 3, sample_weight=[0, 1, 1, 0], random_state=0, n_local_trials=1)
    assert set(indices) == {1, 2}
    np.testing.assert_array_equal(centers, rows[indices])
