"""The same rows give the same results in every format, in memory and streamed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xkmeans import kmeans, load

from .samples import make_documents, read_files, read_labels, read_summary, write_table

STREAMING = ("--memory", "100kB")
SOURCES = {
    "csv": ("data.csv",),
    "jsonl": ("data.jsonl",),
    "parquet": ("data.parquet",),
    "shards": ("data",),
    "streamed": ("data", *STREAMING),
}
# The keys that describe the files or the execution, as opposed to the clustering.
SOURCE_KEYS = {"inputs", "files", "streamed", "fit_notes", "fit_seconds", "seconds", "n_iter", "kernels"}
# The keys that come from a sample of streamed rows, or from the unclustered columns of a table.
SAMPLE_KEYS = {"stability", "overall", "described_columns"}
SAMPLE_CLUSTER_KEYS = {"description", "medians", "level_shares"}


def assert_same_results(actual_directory, expected_directory):
    actual = read_summary(actual_directory)
    expected = read_summary(expected_directory)
    assert set(actual) - {"sampled_rows"} == set(expected)  # only streamed rows are sampled
    for key in set(expected) - SOURCE_KEYS - SAMPLE_KEYS - {"inertia", "clusters"}:
        assert actual[key] == expected[key], key
    assert actual["inertia"] == pytest.approx(expected["inertia"])
    for actual_cluster, expected_cluster in zip(actual["clusters"], expected["clusters"], strict=True):
        if actual_directory in ("shards", "streamed"):  # shards keep no table of their other columns
            expected_cluster.pop("examples", None)
        assert set(actual_cluster) == set(expected_cluster)
        assert actual_cluster.get("examples") == expected_cluster.get("examples")
        for key in set(expected_cluster) - SAMPLE_CLUSTER_KEYS - {"neighbors", "examples"}:
            assert actual_cluster[key] == pytest.approx(expected_cluster[key]), key
    assert read_files(actual_directory)["profile.csv"] == read_files(expected_directory)["profile.csv"]
    columns = ["id", "cluster", "distance"]
    pd.testing.assert_frame_equal(
        read_labels(actual_directory)[columns], read_labels(expected_directory)[columns], check_dtype=False
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(Path(actual_directory, "centers.csv")),
        pd.read_csv(Path(expected_directory, "centers.csv")),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_vectors_give_the_same_outputs_in_every_format(xkmeans, metric):
    frame = make_documents(1200)
    frame.loc[[3, 500], "topic"] = [None, frame.topic[500].upper() + " "]
    frame["topic"] = "topic " + frame.topic
    frame.at[7, "emb"] = None
    frame.at[900, "emb"] = [0.0] * 4
    for name, (path, *options) in SOURCES.items():
        write_table(frame, path)
        arguments = ("-k", 3, "--label", "topic", "--metric", metric, "--out", name, "--no-report")
        summary = xkmeans("fit", path, *options, *arguments, "--json")
        assert summary["streamed"] == (name == "streamed")
        assert_same_results(name, "csv")
    assert (summary["columns"], summary["dimensions"], summary["categories"]) == (["emb"], 4, 3)
    assert (summary["rows"], summary["clustered_rows"]) == (1200, 1198 if metric == "cosine" else 1199)
    assert (summary["rows_without_label"], summary["ari"] > 0.99) == (1, True)
    assert np.isnan(read_labels("streamed").cluster[7])

    for model in SOURCES:
        for name, (path, *options) in SOURCES.items():
            xkmeans("predict", model, path, *options, "--out", f"predicted-{name}")
            np.testing.assert_array_equal(
                read_labels(f"predicted-{name}").cluster, read_labels("csv").cluster
            )


def test_numeric_columns_give_the_same_outputs_in_every_format(xkmeans):
    documents = make_documents(1200, dimension=3)
    frame = documents.drop(columns="emb").join(pd.DataFrame(documents.emb.tolist(), columns=["a", "b", "c"]))
    for name, (path, *options) in SOURCES.items():
        write_table(frame, path)
        arguments = (
            "--columns",
            "c,a,b",
            "--scale",
            "none",
            "--label",
            "topic",
            "--out",
            name,
            "--no-report",
        )
        xkmeans("fit", path, "-k", 3, *options, *arguments)
        assert_same_results(name, "csv")
    assert Path("streamed/centers.csv").read_text().startswith("cluster,c,a,b\n")

    reordered = frame[frame.columns[::-1]]
    for path, *options in SOURCES.values():
        write_table(reordered, path)
        xkmeans("predict", "streamed", path, *options, "--out", "predicted")
        np.testing.assert_array_equal(read_labels("predicted").cluster, read_labels("csv").cluster)
    assert "'a'" in xkmeans(
        "predict", "streamed", write_table(frame[["b", "c"]], "bc.csv"), "--out", "x", status=2
    )


@pytest.mark.parametrize("path", ["data.csv", "data.jsonl", "data.parquet", "data.arrow", "data"])
@pytest.mark.parametrize("options", [(), ("--vector", "EMB"), ("--exclude", "id")])
def test_vector_column_is_clustered_with_a_label(xkmeans, path, options):
    write_table(make_documents(), path)
    summary = xkmeans("fit", path, "-k", 3, "--label", "topic", *options, "--json")
    assert (summary["columns"], summary["sizes"], summary["ari"]) == (["emb"], [15, 10, 5], 1)


@pytest.mark.parametrize("path", ["data.csv", "data.parquet", "data"])
@pytest.mark.parametrize("options", [("--columns", "n_tokens"), ("--exclude", "emb")])
def test_other_columns_can_be_selected_instead_of_the_vectors(xkmeans, path, options):
    write_table(make_documents(), path)
    assert xkmeans("fit", path, "-k", 3, *options, "--json")["columns"] == ["n_tokens"]


@pytest.mark.parametrize(
    "options", [("--exclude", "emb"), ("--columns", "id,n_tokens", "--exclude", "id", "--scale", "none")]
)
def test_memory_limit_never_changes_the_clustered_columns(xkmeans, options):
    write_table(make_documents(1200).assign(rgb=[[1, 2, 3]] * 1200), "data")
    assert xkmeans("fit", "data", "-k", 3, *options, "--json")["columns"] == ["n_tokens"]
    assert "requires streaming" in xkmeans("fit", "data", "-k", 3, *options, *STREAMING, status=2)


def test_model_without_column_names_labels_short_integer_vectors(xkmeans):
    kmeans([[0, 0], [9, 9]], 2, init=[[0, 0], [9, 9]]).save("model.npz")
    write_table(pd.DataFrame({"a": [0.5, 9.5], "b": [0.5, 9.5], "xy": [[9, 9], [0, 0]]}), "new.parquet")
    xkmeans("predict", "model.npz", "new.parquet", "--out", "labels.npy")
    assert np.load("labels.npy").tolist() == [1, 0]


def test_integer_lists_of_varying_length_are_not_vectors(xkmeans):
    frame = make_documents().assign(emb=[[7] * (row % 3) for row in range(30)])
    assert xkmeans("fit", write_table(frame, "data.parquet"), "-k", 2, "--json")["columns"] == ["n_tokens"]


def test_vector_model_requires_its_column_unless_another_is_named(xkmeans):
    frame = make_documents()
    xkmeans("fit", write_table(frame, "data.parquet"), "-k", 3, "--out", "run", "--no-report")
    for path in ("new.parquet", "new.csv"):
        write_table(frame.rename(columns={"emb": "title_emb"}), path)
        assert "'emb'" in xkmeans("predict", "run", path, "--out", "new", status=2)
        xkmeans("predict", "run", path, "--vector", "title_emb", "--out", "new")
        assert read_labels("new").cluster.tolist() == read_labels("run").cluster.tolist()
    np.save("new.npy", frame.emb.tolist())
    xkmeans("predict", "run", "new.npy", "--out", "new")
    assert read_labels("new").cluster.tolist() == load("run/model.npz").labels.tolist()


@pytest.mark.parametrize("columns", [["id", "emb"], ["id", "a", "b"]])
def test_hive_parts_without_a_suffix(xkmeans, columns):
    frame = make_documents(dimension=2)
    frame[["a", "b"]] = frame.emb.tolist()
    Path("table").mkdir()
    Path("table/_SUCCESS").touch()
    for index in range(2):
        part = frame[columns][15 * index : 15 * (index + 1)]
        pq.write_table(pa.Table.from_pandas(part, preserve_index=False), f"table/part-0000{index}-c000")
    summary = xkmeans("fit", "table", "-k", 3, "--out", "run", "--no-report", "--json")
    assert (summary["columns"], summary["sizes"]) == (columns[1:], [15, 10, 5])
    assert read_labels("run").id.tolist() == frame.id.tolist()


def test_streamed_run_has_a_report_drawn_from_a_sample(xkmeans):
    write_table(make_documents(1200), "data")
    summary = xkmeans("fit", "data", *STREAMING, "-k", "2..4", "--label", "topic", "--out", "run", "--json")
    assert (summary["k"], summary["ari"], summary["sweep"]["rows"] < 1200) == (3, 1, True)
    assert {"clusters.png", "categories.png", "sweep.png", "profile.csv"} < set(summary["files"])
    assert "of a random sample of" in Path("run/report.html").read_text("utf-8")
