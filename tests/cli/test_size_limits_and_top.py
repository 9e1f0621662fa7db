"""Size limits in `fit`, and `predict` with --top or with centers that were made elsewhere."""

import numpy as np
import pandas as pd
import pytest

from xkmeans import kmeans, load, read_table
from xkmeans.report import Run

from ..reference import compute_costs, make_blobs

ROW_COUNT = 1003


@pytest.fixture
def vectors(xkmeans):
    X = make_blobs(ROW_COUNT, 96, 3, dtype=np.float32)
    np.save("rows.npy", X)
    pd.DataFrame({"id": range(len(X)), "emb": list(X)}).to_parquet("rows.parquet")
    pd.DataFrame(X[:, :3], columns=list("abc")).to_csv("rows.csv", index=False)
    return X


def read_labels(path):
    if path.endswith(".npy"):
        return np.load(path)
    return (pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path))["cluster"].to_numpy()


@pytest.mark.parametrize(
    "arguments",
    [
        ["rows.npy"],
        ["rows.csv"],
        ["rows.parquet", "--metric", "cosine"],
        ["rows.parquet", "--memory", "700KB"],
    ],
)
def test_balanced_sizes_reach_the_labels_and_the_summary(xkmeans, vectors, arguments):
    summary = xkmeans("fit", *arguments, "-k", 5, "--balanced", "--out", "run", "--no-report", "--json")
    labels_name = arguments[0].replace("rows", "labels")
    model = load("run/model.npz")
    assert summary["streamed"] == ("--memory" in arguments)
    assert summary["sizes"] == [201, 201, 201, 200, 200]
    assert np.bincount(read_labels(f"run/{labels_name}")).tolist() == summary["sizes"]
    assert summary["inertia"] == pytest.approx(model.inertia)
    assert (model.size_min, model.size_max) == (summary["size_min"], summary["size_max"]) == (200, 201)

    predicted = xkmeans("predict", "run", arguments[0], "--out", labels_name, "--json")
    assert predicted["sizes"] != summary["sizes"]
    np.testing.assert_array_equal(read_labels(labels_name), model.predict(arguments[0]))


def test_each_cluster_takes_its_own_limit(xkmeans, vectors):
    summary = xkmeans("fit", "rows.npy", "-k", 3, "--size-max", "100,3,900", "--json")
    assert summary["sizes"] == [100, 3, 900]


def test_a_run_in_python_keeps_the_labels_only_of_the_fitted_rows(vectors):
    table = read_table("rows.csv")
    model = kmeans(table, 5, size_max=201, random_state=0)
    assert Run(table, model).summary["sizes"] == np.bincount(model.labels).tolist()
    reversed_rows = pd.read_csv("rows.csv")[::-1]
    assert Run(reversed_rows, model).summary["sizes"] == np.bincount(model.predict(reversed_rows)).tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--balanced"], "--balanced needs one number of clusters"),
        (["-k", 3, "--balanced", "--size-min", 5], "cannot be combined with --size-min"),
        (["-k", 3, "--size-max", 500, "--sample", 100], "cannot be combined with --sample"),
        (["-k", 3, "--size-max", "10%"], "--size-max must be a number of rows"),
        (["-k", 3, "--size-max", 300], "3 clusters hold 900 rows, but there are 1,003"),
        (["-k", 3, "--balanced", "--no-labels"], "labels that --no-labels skips"),
    ],
)
def test_unusable_limits_are_rejected(xkmeans, vectors, flags, message):
    assert message in " ".join(xkmeans("fit", "rows.npy", *flags, status=2).split())


def test_zero_vectors_are_rejected_under_cosine(xkmeans, vectors):
    vectors[7] = 0
    np.save("rows.npy", vectors)
    error = xkmeans(
        "fit", "rows.npy", "-k", 3, "--balanced", "--metric", "cosine", "--memory", "700KB", status=2
    )
    assert "1 vector of zeros" in error


@pytest.mark.parametrize("flags", [[], ["--memory", "300KB"]])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_top_centers_from_a_npy_file(xkmeans, vectors, flags, metric):
    np.save("centers.npy", vectors[:9] * 0.9)
    costs = compute_costs(vectors, np.load("centers.npy"), metric)
    expected = np.argsort(costs, axis=1)[:, :3]
    xkmeans("predict", "centers.npy", "rows.npy", "--top", 3, "--metric", metric, "--out", "top.npy", *flags)
    np.testing.assert_array_equal(np.load("top.npy"), expected)

    xkmeans(
        "predict",
        "centers.npy",
        "rows.parquet",
        "--top",
        3,
        "--metric",
        metric,
        "--out",
        "top.parquet",
        *flags,
    )
    frame = pd.read_parquet("top.parquet")
    assert list(frame) == ["id", "cluster", "distance", "cluster_2", "distance_2", "cluster_3", "distance_3"]
    np.testing.assert_array_equal(frame.iloc[:, 1::2], expected)
    distances = np.sort(costs, axis=1)[:, :3] ** (0.5 if metric == "euclidean" else 1)
    np.testing.assert_allclose(frame.iloc[:, 2::2], distances, atol=1e-6)


def test_top_centers_of_a_table_leave_unusable_rows_blank(xkmeans, vectors):
    summary = xkmeans("fit", "rows.csv", "-k", 4, "--out", "run", "--no-report", "--json")
    assert "centers.npy" not in summary["files"]  # its centers are scaled
    pd.DataFrame({"n": ["x", "y"], "a": [1, None], "b": [2, None], "c": [3, None]}).to_csv(
        "new.csv", index=False
    )
    xkmeans("predict", "run", "new.csv", "--top", 2, "--out", "top.csv")
    frame = pd.read_csv("top.csv")
    labels, _ = load("run/model.npz").nearest("new.csv", top=2)
    assert frame.loc[0, ["cluster", "cluster_2"]].tolist() == labels[0].tolist()
    assert frame.iloc[1, 4:].isna().all()
    assert labels[1].tolist() == [-1, -1]
    assert "top=5 is more than the model's 4 centres" in xkmeans(
        "predict", "run", "new.csv", "--top", 5, "--out", "top.csv", status=2
    )


@pytest.mark.parametrize("name", ["rows.npy", "rows.parquet"])
def test_vectors_get_their_centers_as_an_array(xkmeans, vectors, name):
    summary = xkmeans("fit", name, "-k", 3, "--out", "run", "--no-report", "--json")
    assert "centers.npy" in summary["files"]
    np.testing.assert_array_equal(np.load("run/centers.npy"), load("run/model.npz").centers)
    assert (
        xkmeans("predict", "run/centers.npy", name, "--out", "labels.npy", "--json")["sizes"]
        == summary["sizes"]
    )


@pytest.mark.parametrize(
    "values", [np.arange(5.0), np.full((2, 96), np.nan), np.array([["a"]]), np.zeros((0, 96))]
)
def test_unusable_centers_are_rejected_by_name(xkmeans, vectors, values):
    np.save("centers.npy", values)
    error = xkmeans("predict", "centers.npy", "rows.npy", "--out", "labels.npy", status=2)
    assert "centers.npy does not hold centres" in error


@pytest.mark.parametrize("arguments", [["rows.csv"], ["rows.parquet", "--memory", "700KB"]])
def test_predict_applies_its_own_size_limits(xkmeans, vectors, arguments):
    rows = vectors[:, :3] if arguments[0] == "rows.csv" else vectors
    kmeans(read_table("rows.csv") if arguments[0] == "rows.csv" else rows, 4, random_state=0).save(
        "model.npz"
    )
    labels_name = arguments[0].replace("rows", "labels")
    command = ["predict", "model.npz", *arguments, "--out", labels_name]
    assert sorted(xkmeans(*command, "--balanced", "--json")["sizes"]) == [250, 251, 251, 251]
    expected = load("model.npz").assign(arguments[0], size_min=250, size_max=251)
    np.testing.assert_array_equal(read_labels(labels_name), expected)
    assert xkmeans(*command, "--size-max", "0,3,500,500", "--json")["sizes"] == [0, 3, 500, 500]
    assert "cannot be combined with --top" in xkmeans(*command, "--balanced", "--top", 2, status=2)
