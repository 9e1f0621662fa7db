"""No command loses a file or mixes the results of two runs."""

import csv
import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from xkmeans import kmeans, load
from xkmeans.io.output_directory import open_output_directory

from .samples import MELONS, make_documents, read_files, read_labels, write_table

X = np.array(make_documents(600).emb.tolist())
STREAMING_OPTIONS = [(), ("--memory", "100kB")]


@pytest.mark.parametrize("options", STREAMING_OPTIONS)
@pytest.mark.parametrize("name", ["labels.npy", "report.html", "summary.json", "clusters.png"])
def test_users_file_is_not_replaced(xkmeans, name, options):
    np.save("X.npy", X)
    Path(name).write_text('{"files": ["labels.npy"]}')
    before = read_files(".")
    # k exceeds the number of rows, so this error shows that the check precedes the fit.
    error = xkmeans("fit", "X.npy", "-k", 1000, *options, "--out", ".", status=2)
    assert name in error
    assert "--overwrite" in error
    assert (read_files("."), sorted(os.listdir())) == (before, sorted(before))


def test_overwrite_replaces_a_users_file_but_never_an_input(xkmeans):
    np.save("X.npy", X)
    np.save("labels.npy", X)
    Path("report.html").write_text("unrelated")
    assert "is an input" in xkmeans("fit", "labels.npy", "-k", 3, "--out", ".", "--overwrite", status=2)
    xkmeans("fit", "X.npy", "-k", 3, "--out", ".", "--no-report", "--overwrite")
    assert np.bincount(np.load("labels.npy")).tolist() == [300, 200, 100]
    assert Path("report.html").read_text() == "unrelated"


def test_predict_does_not_replace_the_labels_of_a_fit(xkmeans):
    xkmeans("fit", MELONS, "-k", 2, "--out", "run", "--no-report")
    pd.read_csv(MELONS)[:5].to_csv("new.csv", index=False)
    before = read_files("run")
    assert "--overwrite" in xkmeans("predict", "run", "new.csv", "--out", "run/", status=2)
    assert read_files("run") == before
    for _ in range(2):  # its own earlier output, and a file that is named outright, are replaced
        xkmeans("predict", "run", "new.csv", "--out", "predicted/")
        xkmeans("predict", "run", "new.csv", "--out", "run/labels.csv")
    assert len(read_labels("predicted")) == len(read_labels("run")) == 5


def test_failure_while_writing_keeps_the_previous_run_and_names_the_file(xkmeans, monkeypatch):
    xkmeans("fit", MELONS, "-k", 2, "--out", "run", "--no-report")
    before = read_files("run")

    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "savez", raise_disk_full)
    error = xkmeans("fit", MELONS, "-k", 3, "--out", "run", "--no-report", status=2)
    assert f"{Path('run/model.npz')}: No space left" in error
    assert read_files("run") == before


@pytest.mark.parametrize("options", STREAMING_OPTIONS)
def test_only_the_new_runs_files_remain(xkmeans, options):
    for index, rows in enumerate(np.split(X, 3)):
        np.save(f"{index}.npy", rows)
    for pattern, expected in [
        ("[012].npy", {"labels.0.npy", "labels.1.npy", "labels.2.npy"}),
        ("[01].npy", {"labels.0.npy", "labels.1.npy"}),
        (write_table(make_documents(), "data.csv"), {"labels.csv"}),
        (write_table(make_documents(), "data.jsonl"), {"labels.jsonl"}),
    ]:
        xkmeans("fit", pattern, "-k", 3, *options, "--out", "run", "--no-report")
        xkmeans("predict", "run", pattern, *options, "--out", "predicted")
        model_files = {"centers.csv", "model.npz", "summary.json"}
        if pattern != "data.csv":  # the others are arrays or vectors
            model_files.add("centers.npy")
        assert set(read_files("run")) == expected | model_files
        assert set(read_files("predicted")) == expected


@pytest.mark.parametrize("options", STREAMING_OPTIONS)
@pytest.mark.parametrize(
    ("pattern", "out"), [("data", "data/run"), ("data/**/*.npy", "data/run"), ("data", "data")]
)
def test_outputs_are_not_read_as_shards(xkmeans, options, pattern, out):
    Path("data").mkdir()
    for index, rows in enumerate(np.split(X, 2)):
        np.save(f"data/{index}.npy", rows)
    arguments = ("fit", pattern, "-k", 3, *options, "--out", out, "--no-report", "--json")
    first = xkmeans(*arguments)
    xkmeans("predict", out, pattern, "--out", "data/predicted")
    second = xkmeans(*arguments)
    assert (second["inputs"], second["inertia"]) == (first["inputs"], first["inertia"])
    assert len(load(f"{out}/model.npz").predict(pattern)) == len(kmeans(pattern, 3).labels) == len(X)


def test_concurrent_run_reports_that_the_directory_is_in_use(xkmeans):
    with open_output_directory("run", "fit", overwrite=False):
        assert "in use" in xkmeans("fit", MELONS, "-k", 2, "--out", "run", status=2)


def test_edited_copy_without_the_hidden_manifest_is_not_replaced(xkmeans):
    xkmeans("fit", MELONS, "-k", 2, "--out", "run", "--no-report")
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*"))  # as `cp run/* copy/` does
    Path("copy/labels.csv").write_text("edited")
    assert "--overwrite" in xkmeans("fit", MELONS, "-k", 3, "--out", "copy", "--no-report", status=2)
    assert Path("copy/labels.csv").read_text() == "edited"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".arrow"])
def test_input_name_that_is_not_utf8(xkmeans, suffix):
    paths = [Path(os.fsdecode(stem) + suffix) for stem in (b"caf\xe9", b"th\xe9")]
    for path in paths:
        write_table(make_documents(), f"data{suffix}").rename(path)
    options = () if suffix == ".csv" else ("--no-report",)
    summary = xkmeans("fit", *paths, "-k", 3, "--out", "run", "--json", *options)
    assert summary["inputs"] == [f"caf\ufffd{suffix}", f"th\ufffd{suffix}"]
    xkmeans("predict", "run", *paths, "--out", "predicted")
    assert len(read_labels("run")) == len(read_labels("predicted")) == 60


def test_control_characters_stay_inside_their_cell(xkmeans):
    kinds = ["a\r=1+1", "b\n=2", "c\u202eevil\x1b"]
    frame = pd.DataFrame({"x": X[:30, 0], "y": X[:30, 1], "kind": kinds * 10})
    frame.to_csv("data.csv", index=False, quoting=csv.QUOTE_ALL)
    xkmeans("fit", "data.csv", "-k", 2, "--label", "kind", "--out", "run")
    with Path("run/profile.csv").open(encoding="utf-8", newline="") as file:
        assert {row["category"] for row in csv.DictReader(file)} == set(kinds)
    page = Path("run/report.html").read_bytes().decode().replace("\r\n", "\n")
    assert "evil" in page
    assert not set(page) & set("\r\u202e\x1b")


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_ids_in_a_csv_of_shard_labels_are_not_formulas(xkmeans, dtype):
    ids = ["=1+1", "+1", "-x", "@cmd", "\t=1", "a=b"]
    frame = make_documents(6).assign(**{"id": pd.array(ids, dtype), "=offset": -1})
    xkmeans("fit", write_table(frame, "data.parquet"), "-k", 2, "--out", "run", "--no-report")
    xkmeans("predict", "run", "data.parquet", "--id", "id,=offset", "--out", "labels.csv")
    header, *rows = csv.reader(Path("labels.csv").read_text().splitlines())
    assert header == ["id", "'=offset", "cluster", "distance"]
    assert [row[:2] for row in rows] == [[f"'{text}", "-1"] for text in ids[:-1]] + [["a=b", "-1"]]
