import os
import signal
from dataclasses import replace
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from xkmeans import KMeans, kmeans, load

from .files import LIMIT, write_parquet

IRREGULAR_CHUNKS = ((0, 2500, 0, 1, 1499, *[200] * 10), (5, 3))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def assert_same_fit(actual, expected):
    assert isinstance(actual.labels, da.Array)
    np.testing.assert_array_equal(actual.labels.compute(), expected.labels)
    np.testing.assert_allclose(actual.centers, expected.centers, rtol=1e-6, atol=1e-6)
    assert actual.n_iter == expected.n_iter
    assert actual.inertia == pytest.approx(expected.inertia, rel=1e-9)


def test_a_distributed_fit_equals_the_local_fit(client, X):
    rows = da.from_array(X, IRREGULAR_CHUNKS)
    model = KMeans(12, random_state=0).fit(rows)
    assert_same_fit(model.result_, kmeans(X, 12, random_state=0))
    assert model.labels_.chunks == rows.chunks[:1]
    assert model.kernels_ == "cpu"
    np.testing.assert_array_equal(model.predict(rows).compute(), model.predict(X))
    np.testing.assert_allclose(model.transform(rows).compute(), model.transform(X), rtol=1e-5)
    assert model.score(rows) == pytest.approx(-model.inertia_)


def test_bfloat16_chunks_give_the_local_fit(client, X):
    rows = X.astype(ml_dtypes.bfloat16)
    model = kmeans(da.from_array(rows, (2000, 8)), 12, random_state=0)
    assert_same_fit(model, kmeans(rows, 12, random_state=0))


def test_lazy_results_of_different_models_and_inputs_are_computed_together(X):
    model = kmeans(X, 3, init=X[:3], max_iter=1)
    models = [model, replace(model, centers=X[3:10]), replace(model, metric="manhattan")]
    calls = [
        (method, rows) for other in models for method in (other.predict, other.transform) for rows in (X, -X)
    ]
    results = dask.compute(*(method(da.from_array(rows, (2000, 8))) for method, rows in calls))
    for actual, (method, rows) in zip(results, calls, strict=True):
        np.testing.assert_allclose(actual, method(rows), rtol=1e-5, atol=1e-6)


def test_persisted_labels_do_not_replace_those_of_a_later_fit(client, X):
    rows = da.from_array(X, (2000, 8))
    first = kmeans(rows, 3, init=X[:3], max_iter=1)
    persisted_labels = first.labels.persist()
    second = kmeans(rows, 7, init=X[:7], max_iter=1)
    np.testing.assert_array_equal(second.labels.compute(), second.predict(X))
    np.testing.assert_array_equal(persisted_labels.compute(), first.predict(X))
    assert first.predict(rows).name == first.predict(rows).name


def test_chunks_of_unknown_size_with_weights(client, X):
    mask = (X[:, 0] > 0) & (np.arange(len(X)) >= 1000)
    rows = da.from_array(X, (500, 8))[da.from_array(mask, 500)]
    weights = np.arange(mask.sum()) % 3
    options = {"init": X[[0, 0, 1, 2]], "max_iter": 3, "metric": "cosine"}
    actual = kmeans(rows, 4, sample_weight=da.from_array(weights, 700), **options)
    expected = kmeans(X[mask], 4, sample_weight=weights, **options)
    assert_same_fit(actual, expected)
    assert np.isnan(rows.shape[0])
    np.testing.assert_array_equal(rows[:, 0][actual.labels == 0].compute(), X[mask][expected.labels == 0, 0])


@pytest.mark.slow
def test_the_scheduler_option_runs_commands_on_the_workers(cluster, xkmeans, X):
    pattern = write_parquet(X, Path("emb"))
    scheduler_option = ("--scheduler", cluster.scheduler_address)
    command = ["fit", pattern, "-k", 5, "--max-iter", 2, "--memory", LIMIT, "--json", "--out"]
    local_summary = xkmeans(*command, "local")
    remote_summary = xkmeans(*command, "remote", *scheduler_option)
    assert "Dask" in remote_summary["fit_notes"][0]
    assert remote_summary["sizes"] == local_summary["sizes"]
    assert remote_summary["inertia"] == pytest.approx(local_summary["inertia"])
    xkmeans("predict", "local", pattern, "--out", "predicted", *scheduler_option)
    expected = pd.read_parquet("local/labels.part5.parquet")
    for directory in ("remote", "predicted"):
        pd.testing.assert_frame_equal(pd.read_parquet(f"{directory}/labels.part5.parquet"), expected)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_killing_a_worker_during_a_fit_does_not_change_the_result(client, X):
    options = {"init": X[:12], "max_iter": 5}
    X = X.astype(np.float64) / 3  # sums of these values depend on their order
    rows = da.from_array(X, (1000, 8))
    lost_keys = []

    def kill_worker(step):
        if step.iteration == 2:
            address, keys = max(client.has_what().items(), key=lambda item: len(item[1]))
            lost_keys.extend(keys)
            os.kill(client.run(os.getpid)[address], signal.SIGKILL)

    expected = kmeans(rows, 12, **options)
    actual = kmeans(rows, 12, callback=kill_worker, **options)
    assert lost_keys
    assert actual.centers.tobytes() == expected.centers.tobytes()
    assert_same_fit(actual, kmeans(X, 12, **options))


def test_a_frame_resumes_and_saves_on_the_threaded_scheduler(X, tmp_path):
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    options = {"init": X[:4], "max_iter": 4, "memory_limit": LIMIT}  # too little to persist the chunks

    def interrupt_fit(step):
        if step.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kmeans(frame, 4, checkpoint=tmp_path / "checkpoint", callback=interrupt_fit, **options)
    actual = kmeans(frame, 4, checkpoint=tmp_path / "checkpoint", resume=True, **options)
    expected = kmeans(X, 4, **options)
    assert_same_fit(actual, expected)
    actual.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").labels, expected.labels)


def test_unsupported_and_invalid_arrays_raise(X):
    with pytest.raises(ValueError, match=r"exact medians.*Dask"):
        kmeans(da.from_array(X), 3, metric="manhattan")
    with pytest.raises(ValueError, match="must be 2-D"):
        kmeans(da.ones((2, 5, 3)), 2)
    X = X.copy()
    X[4321, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 2"):
        kmeans(da.from_array(X, (1000, 8)), 3)
    with pytest.raises(ValueError, match="NaN at row 4321, column 2"):
        kmeans(X[:100], 3).predict(da.from_array(X, (1000, 8))).compute()
