import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from xkmeans import load

from .samples import MELONS, RECIPES, WATERMELON, make_documents, write_table


def test_table_fit_and_predict(xkmeans):
    arguments = ("--label", "good", "-k", "1..5", "--out", "run", "--no-report", "--json")
    summary = xkmeans("fit", MELONS, *arguments)
    assert summary == json.loads(Path("run/summary.json").read_bytes())
    assert {"inertia", "n_iter", "converged", "backend", "seconds", "ari", "nmi"} <= set(summary)
    assert (summary["rows"], summary["columns"]) == (17, ["density", "sugar"])
    assert (summary["sweep"]["k"], summary["sweep"]["elbow"]) == ([1, 2, 3, 4, 5], 3)

    labels = pd.read_csv("run/labels.csv")
    assert labels.cluster.value_counts().tolist() == summary["sizes"]
    assert (labels.distance**2).sum() == pytest.approx(summary["inertia"])
    means = labels.groupby("cluster")[["density", "sugar"]].mean()
    np.testing.assert_allclose(pd.read_csv("run/centers.csv", index_col=0), means)

    labels[["sugar", "density"]].to_csv("new.csv", sep=";", decimal=",", index=False)
    assert "Labelled 17 of 17" in xkmeans("predict", "run/model.npz", "new.csv", "--out", "new-labels.csv")
    assert pd.read_csv("new-labels.csv", sep=";").cluster.tolist() == labels.cluster.tolist()
    assert load("run/model.npz").predict(labels).tolist() == labels.cluster.tolist()
    labels[["sugar"]].to_csv("incomplete.csv", index=False)
    assert "no column 'density'" in xkmeans("predict", "run", "incomplete.csv", "--out", "x.csv", status=2)
    assert "is an input" in xkmeans("predict", "run", "new.csv", "--out", "new.csv", status=2)


def test_tag_set_fit_and_predict(xkmeans):
    filter_options = ("--min-items", 2, "--min-tags", 5, "--sample", 20)
    output = xkmeans(
        "fit", RECIPES, "--tags", "tags", "--label", "category", "-k", 4, *filter_options, "--out", "run"
    )
    summary = json.loads(Path("run/summary.json").read_bytes())
    tags = pd.read_json(RECIPES, lines=True).tags.explode()
    kept = (tags.map(tags.value_counts()) > 1).groupby(level=0).sum() >= 5
    assert f"{(tags.value_counts() == 1).sum()} rare tags" in output
    assert f"{(~kept).sum()} items of 40 had fewer than 5 tags" in output
    assert f"Fitted on 20 rows; the other {kept.sum() - 20} " in output
    assert (summary["metric"], summary["nmi"] > 0.7) == ("cosine", True)
    assert {"olive oil", "stock", "soy sauce"} < {entry["tags"][0]["tag"] for entry in summary["clusters"]}

    xkmeans("predict", "run", RECIPES, "--out", "predicted.jsonl")
    assert Path("predicted.jsonl").read_bytes() == Path("run/labels.jsonl").read_bytes()
    assert pd.read_json("predicted.jsonl", lines=True).cluster.notna().tolist() == kept.tolist()


def test_plain_lloyd_draws_its_steps(xkmeans):
    lloyd_options = ("--init", "random", "--algorithm", "lloyd", "--max-iter", 10)
    summary = xkmeans("fit", WATERMELON, "-k", 3, *lloyd_options, "--out", "run", "--json")
    assert {"steps.png", "steps.gif"} <= set(summary["files"])
    assert "data:image/gif" in Path("run/report.html").read_text("utf-8")


def test_init_file_reproduces_the_reference_result(xkmeans):
    pd.read_csv(WATERMELON).iloc[[5, 11, 23]].to_csv("start.csv", index=False)
    summary = xkmeans("fit", WATERMELON, "--init", "start.csv", "--scale", "none", "--json")
    assert (summary["k"], summary["inertia"]) == (3, pytest.approx(0.41256725))


@pytest.mark.parametrize("name", ["rows.npy", "rows.npz"])
def test_arrays_give_labels_npy_and_cosine_skips_zero_rows(xkmeans, name):
    rows = np.array([[5.0, 0], [0, 0], [0, 3], [1, 0]])
    if name == "rows.npy":
        np.save(name, rows)
    else:
        scipy.sparse.save_npz(name, scipy.sparse.csr_array(rows))
    summary = xkmeans("fit", name, "-k", 2, "--metric", "cosine", "--out", "run", "--no-report", "--json")
    assert (summary["rows"], summary["sizes"], summary["inertia"]) == (4, [2, 1], 0)
    xkmeans("predict", "run", name, "--out", "predicted.npy")
    assert np.load("run/labels.npy").tolist() == np.load("predicted.npy").tolist() == [0, -1, 1, 0]
    refitted = xkmeans("fit", name, "--init", "run/centers.csv", "--metric", "cosine", "--json")
    assert refitted["sizes"] == [2, 1]


def test_preprocessing_flags_reach_the_reader_and_the_summary(xkmeans):
    Path("a.csv").write_text("spend,kind,n\n1,web,1\n2,web,3\n500,shop,1\n900,shop,1\n")
    arguments = ("fit", "a.csv", "-k", 2, "--log", "spend", "--categorical", "kind", "--weight", "n")
    summary = xkmeans(*arguments, "--out", "run", "--no-report", "--json")
    assert (summary["log"], summary["categorical"], summary["weight"]) == (["spend"], ["kind"], "n")
    labels = pd.read_csv("run/labels.csv")
    assert labels.cluster.tolist() == [0, 0, 1, 1]
    assert summary["inertia"] == pytest.approx(labels.n @ labels.distance**2)
    assert summary["inertia"] == pytest.approx(load("run/model.npz").inertia)
    assert "Taken of spend" in xkmeans(*arguments)


def test_not_missing_accepts_a_sentinel_as_a_measurement(xkmeans):
    Path("a.csv").write_text("temp\n20.5\n21\n-9999\n19\n22\n")
    assert "--not-missing" in xkmeans("fit", "a.csv", "-k", 2, status=2)
    assert xkmeans("fit", "a.csv", "-k", 2, "--not-missing", "-9999", "--json")["sizes"] == [1, 4]


def test_each_of_several_files_gets_its_labels(xkmeans):
    Path("a.csv").write_text("x\n1\n50\n")
    Path("b.jsonl").write_text('{"x": 2}\n')
    xkmeans("fit", "[ab].*", "-k", 2, "--out", "run", "--no-report")
    assert pd.read_csv("run/labels.a.csv").cluster.tolist() == [0, 1]
    assert json.loads(Path("run/labels.b.jsonl").read_bytes())["cluster"] == 0


def test_terminal_does_not_interpret_markup_or_control_characters(xkmeans):
    Path("a.csv").write_text("[/red]x,:smile:\x1b[2J,kind\n1,5,[bold]\n3,2,{0}\n9,4,{0}\n")
    output = xkmeans("fit", "a.csv", "-k", 2, "--label", "kind")
    assert all(text in output for text in ("[/red]x", ":smile:", "[bold]", "{0}"))
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "no file missing.csv"),
        (["."], "is a directory"),
        ([MELONS, "-k", "0"], "-k must be an integer >= 1"),
        ([MELONS, "-k", "9..2"], "ascending range"),
        ([MELONS, "-k", "18"], "Cannot make 18 clusters from 17 rows"),
        ([MELONS, "--label", "[/]"], "no column '[/]'"),
        ([MELONS, "--columns", "good"], "row 2 has 'yes'"),
        ([MELONS, "--min-tags", "2"], "needs --tags"),
        ([MELONS, "--tags", "good", "--vector", "x"], "--vector cannot be combined with --tags"),
        ([MELONS, "--id", "id"], "cannot be streamed, as --id requires"),
        ([MELONS, "--init", "best"], "--init is auto"),
        ([MELONS, "--backend", "tpu"], "tpu"),
        ([MELONS, "--encoding", "klingon"], "klingon"),
        (["labels.csv", "--out", "."], "is an input"),
        ([MELONS, "--out", "labels.csv"], "is a file"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_2(xkmeans, arguments, message):
    shutil.copy(MELONS, "labels.csv")
    error = xkmeans("fit", *arguments, status=2)
    assert message in error
    assert error.count("\n") == 1
    assert Path("labels.csv").read_bytes() == MELONS.read_bytes()


@pytest.mark.slow
def test_compare_runs_every_usable_kernel_set(xkmeans):
    statuses = xkmeans("backends", "--json")
    compared = xkmeans("compare", WATERMELON, "-k", 3, "--repeat", 1, "--algorithm", "lloyd", "--json")
    usable = {
        (entry["backend"], entry["kernels"]) for entry in statuses if entry["usable"] and entry["kernels"]
    }
    assert {(run["backend"], run["kernels"]) for run in compared["runs"]} == usable >= {("numpy", "portable")}
    assert all(run["same_labels"] == 1 for run in compared["runs"])
    assert all(entry["cure"] for entry in statuses if not entry["usable"])
    assert "portable" in xkmeans("backends")


def test_compare_runs_only_the_named_backends(xkmeans):
    command = ("compare", WATERMELON, "-k", 2, "--repeat", 1, "--algorithm", "lloyd", "--backend")
    compared = xkmeans(*command, "numpy", "--json")
    assert {run["backend"] for run in compared["runs"] + compared["skipped"]} == {"numpy"}
    assert "100.00%" in xkmeans(*command, "numpy")
    assert "got 'gpu'" in xkmeans(*command, "numpy,gpu", status=2)


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["fit", "--help"], {"numpy", "pandas", "pyarrow", "scipy", "matplotlib"}),
        (["fit", MELONS, "--label", "good", "-k", "1..3"], {"sklearn", "numba", "matplotlib", "scipy"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, forbidden_modules):
    command = [sys.executable, "-X", "importtime", "-m", "xkmeans", *arguments]
    timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "typer" in imported
    assert not imported & forbidden_modules


def test_oversized_sweep_is_rejected_before_the_data_is_read(xkmeans):
    assert "at most 1,000 values of k" in xkmeans("fit", "absent.csv", "-k", "1..1000000000", status=2)


@pytest.mark.parametrize("out", ["new/", "new", "new.v2/"])
@pytest.mark.parametrize("features", [("--vector", "emb"), ("--columns", "score")])
def test_predict_writes_into_a_directory_for_a_pattern_that_matches_one_file(xkmeans, features, out):
    vectors = np.random.default_rng(0).normal(size=(40, 3))
    pd.DataFrame({"score": vectors[:, 0], "emb": list(vectors)}).to_parquet("emb.parquet")
    xkmeans("fit", "emb.parquet", "-k", 2, *features, "--out", "run", "--no-report")
    xkmeans("predict", "run", "*.parquet", "--out", out)
    assert pd.read_parquet(Path(out, "labels.parquet")).equals(pd.read_parquet("run/labels.parquet"))


def test_id_option_selects_the_columns_beside_the_labels(xkmeans):
    write_table(make_documents(), "emb.parquet")
    xkmeans("fit", "emb.parquet", "-k", 2, "--id", "topic", "--out", "run", "--no-report")
    assert list(pd.read_parquet("run/labels.parquet")) == ["topic", "cluster", "distance"]
