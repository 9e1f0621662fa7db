import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from xkmeans import KMeans, kmeans, load

from ..reference import assert_exact, make_blobs


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FewDistinctRowsWarning")
@parametrize_with_checks([KMeans(3)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_grid_search_clone_and_pickle():
    X = make_blobs(150, 3, 3)
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(clone(pipeline), {"kmeans__n_clusters": [1, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 3}
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict(X), search.best_estimator_[-1].labels_
    )


def test_estimator_matches_the_function():
    X = make_blobs(100, 2, 4)
    model = KMeans(4, random_state=3).fit(X)
    result = kmeans(X, 4, random_state=3)
    np.testing.assert_array_equal(model.cluster_centers_, result.centers)
    assert (model.inertia_, model.n_iter_, model.converged_) == (result.inertia, result.n_iter, True)
    assert (model.backend_, model.kernels_, model.score(X)) == ("numpy", "portable", -result.inertia)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames(frame):
    X = make_blobs(80, 2, 3)
    table = frame({"a": X[:, 0], "b": X[:, 1], "flag": X[:, 0] > 0})
    model = KMeans(3, random_state=0).fit(table)
    assert_exact(np.c_[X, X[:, 0] > 0], model.result_)
    assert model.set_output(transform="pandas").transform(table).columns.tolist() == [
        "kmeans0",
        "kmeans1",
        "kmeans2",
    ]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a", "flag"]])
    with pytest.raises(ValueError, match="not numbers: 'name', 'day'"):
        kmeans(frame({"a": [1, 2], "name": ["1", "2"], "day": np.array([1, 2], "datetime64[ms]")}), 1)


def test_missing_value_in_a_nullable_column_is_named():
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        kmeans(pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [True, False, True]}), 2)


def test_memory_map_matches_the_array(tmp_path):
    X = make_blobs(2000, 3, 4, dtype=np.float32)
    np.save(tmp_path / "x.npy", X)
    model = KMeans(4, random_state=0).fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(model.labels_) is np.ndarray
    np.testing.assert_array_equal(model.labels_, KMeans(4, random_state=0).fit_predict(X))


def test_predict_uses_modified_centers():
    model = KMeans(2).fit([[0.0], [10.0]])
    model.cluster_centers_ = np.array([[100.0], [5.0]])
    assert model.predict([[0.0], [90.0]]).tolist() == [1, 0]
    model.cluster_centers_[0] = 0
    assert model.predict([[0.0], [90.0]]).tolist() == [0, 1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_partial_fit_approaches_a_full_fit(backend_case, metric):
    X = make_blobs(3000, 5, 6, dtype=np.float32)
    backend_options = {
        "kernels": backend_case.kernels,
        "backend": backend_case.backend if backend_case.takes_numpy else "auto",
    }
    model = KMeans(6, metric=metric, random_state=0, **backend_options)
    for batch in np.array_split(X, 10):
        model.partial_fit(backend_case.asarray(batch))
    assert (model.n_iter_, model.labels_.shape) == (10, (300,))
    assert -model.score(backend_case.asarray(X)) < kmeans(X, 6, metric=metric, random_state=0).inertia * 1.001


def test_partial_fit_keeps_running_means_and_cluster_order():
    model = KMeans(2, init=[[0], [10]]).partial_fit([[1], [9], [11]]).partial_fit([[4]], sample_weight=[2])
    assert model.cluster_centers_.tolist() == [[3], [10]]
    assert KMeans(1).fit([[0], [2]]).partial_fit([[7]]).cluster_centers_.tolist() == [[3]]
    with pytest.raises(ValueError, match="medians cannot be merged"):
        KMeans(1, metric="manhattan").partial_fit([[1]])


def test_partial_fit_continues_from_assigned_centers():
    model = KMeans(2, init=[[0], [10]]).partial_fit([[1], [9]])
    model.cluster_centers_ = np.array([[20.0], [2.0]])
    assert model.partial_fit([[4]]).cluster_centers_.tolist() == [[20], [3]]


def test_assigned_centers_are_saved_without_the_labels_of_the_fit(tmp_path):
    model = KMeans(3).fit([[0], [5], [9]])
    model.cluster_centers_ = np.array([[1.0], [8.0]])
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert (loaded.centers.tolist(), loaded.labels, loaded.weights) == ([[1], [8]], None, None)
