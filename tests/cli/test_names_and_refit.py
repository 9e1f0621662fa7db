"""Segments over time: totals, names, and the refit on later rows."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from xkmeans import analysis, choose_k, kmeans, load, read_table

from ..analysis.customers import FEATURES, make_customers
from .samples import RECIPES, WATERMELON, make_documents, read_labels, write_table

OPTIONS = ("--columns", ",".join(FEATURES), "-k", 4)
NAMES = ["Lapsed", "Regular", "Big ticket", "VIP"]
NAME_PAIRS = [f"{cluster}={name}" for cluster, name in enumerate(NAMES)]


def read_directory(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir()}


@pytest.fixture
def run(xkmeans):
    xkmeans("fit", write_table(make_customers(200), "first.csv"), *OPTIONS, "--out", "run", "--no-report")
    return Path("run")


def test_totals_equal_those_of_pandas(xkmeans):
    frame = make_customers(300)
    frame.loc[::9, "age"] = np.nan
    frame.loc[5, FEATURES] = np.nan
    summary = xkmeans(
        "fit",
        write_table(frame, "a.csv"),
        *OPTIONS,
        "--sum",
        "spend,age",
        "--out",
        "run",
        "--no-report",
        "--json",
    )
    expected = pd.read_csv("run/labels.csv").groupby("cluster")[["spend", "age"]].sum()
    for name, totals in expected.items():
        assert [cluster["sums"][name]["total"] for cluster in summary["clusters"]] == pytest.approx(
            totals.tolist()
        )
        assert [cluster["sums"][name]["share"] for cluster in summary["clusters"]] == pytest.approx(
            (totals / totals.sum()).tolist()
        )


def test_totals_of_a_frame_are_weighted_and_include_other_columns():
    frame = make_customers(100)
    model = kmeans(frame[["orders"]], 2, random_state=0)
    summary = analysis.describe_segments(frame, model, sums=["spend"], sample_weight=frame.age)
    expected = (frame.spend * frame.age).groupby(model.labels).sum()
    assert [segment.sums["spend"]["total"] for segment in summary.segments] == pytest.approx(
        expected.tolist()
    )


def test_skewed_amounts_are_totalled_by_default_and_dominant_rows_are_named(xkmeans):
    frame = make_customers(300).assign(name=[f"firm {index}" for index in range(300)])
    frame.loc[7, "spend"] = frame.spend.sum() - frame.spend[7]
    summary = xkmeans("fit", write_table(frame, "a.csv"), *OPTIONS, "--json")
    assert set(summary["sums"]) == {"orders", "spend"}
    assert "50% of the total of spend is in 1 row: firm 7." in summary["notes"]


@pytest.mark.parametrize(("column", "expected"), [("spent", "no column 'spent'"), ("channel", "channel")])
def test_invalid_sum_is_an_error(xkmeans, column, expected):
    assert expected in xkmeans(
        "fit", write_table(make_customers(50), "a.csv"), "-k", 2, "--sum", column, status=2
    )


def test_names_reach_every_file_without_the_input(xkmeans):
    path = write_table(make_customers(300), "first.csv")
    xkmeans("fit", path, *OPTIONS, "--label", "channel", "--out", "run")
    original = read_directory("run")
    path.unlink()
    xkmeans("name", "run", "0=Lapsed", "3=<b>Key</b>")
    assert load("run/model.npz").names == {0: "Lapsed", 3: "<b>Key</b>"}
    summary = json.loads(Path("run/summary.json").read_text())
    assert [cluster["name"] for cluster in summary["clusters"]] == ["Lapsed", None, None, "<b>Key</b>"]
    labels = pd.read_csv("run/labels.csv")
    assert dict(zip(labels.cluster, labels.cluster_name, strict=True)) == {
        0: "Lapsed",
        1: "1",
        2: "2",
        3: "<b>Key</b>",
    }
    page = Path("run/report.html").read_text()
    assert "&lt;b&gt;Key" in page
    assert "<b>Key" not in page
    assert page.count("<table>") == original["report.html"].count(b"<table>")
    changed = {name for name, content in read_directory("run").items() if content != original[name]}
    assert changed == {"labels.csv", "model.npz", "summary.json", "report.html", ".xkmeans-fit.json"}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".xlsx", ".arff"])
def test_renaming_replaces_the_column_and_names_stay_text(xkmeans, suffix):
    frame = pd.DataFrame({"a": [1.5, 2.5, 1.0, 9.5, 9.0], "b": [1.5, 2.0, 2.5, 8.5, 9.0]})
    path = Path(f"data{suffix}")
    if suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif suffix == ".arff":
        path.write_text(
            "@relation r\n@attribute a numeric\n@attribute b numeric\n@data\n"
            + frame.to_csv(index=False, header=False)
        )
    elif suffix in (".tsv", ".txt"):
        frame.to_csv(path, sep="\t" if suffix == ".tsv" else " ", index=False)
    else:
        write_table(frame, path)
    xkmeans("fit", path, "-k", 2, "--out", "run", "--no-report")
    xkmeans("name", "run", '0=a, "b". c', "1=old")
    xkmeans("name", "run", "1==1+1")
    columns = read_table(f"run/labels{suffix}", columns="a").raw_table.columns
    assert list(columns) == ["a", "b", "cluster", "distance", "cluster_name"]
    formula = "'=1+1" if suffix in (".csv", ".tsv", ".txt") else "=1+1"
    table = read_table(f"run/labels{suffix}", columns="a", label="cluster_name")
    assert table.categories.tolist() == ['a, "b". c'] * 3 + [formula] * 2


def test_names_reuse_the_reading_options_and_reach_shards(xkmeans):
    Path("a.csv").write_text("密度;糖\n1,5;2,5\n1,6;2,4\n9,5;8,5\n", encoding="gbk")
    xkmeans("fit", "a.csv", "--encoding", "gbk", "-k", 2, "--out", "run", "--no-report")
    xkmeans("name", "run", "1=好.瓜")
    assert Path("run/labels.csv").read_text(encoding="gbk").endswith(";好.瓜\n")

    xkmeans("fit", write_table(make_documents(), "shards"), "-k", 3, "--out", "topics", "--no-report")
    xkmeans("name", "topics", "0=First")
    xkmeans("predict", "topics", "shards", "--out", "again/")
    for directory in ("topics", "again"):
        assert (read_labels(directory).cluster_name == "First").sum() == 15


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (["4=VIP"], "no cluster 4"),
        (["0=VIP", "1=vip"], "would both have the name"),
        (["0=A", "0=B"], "named twice"),
        (["VIP"], "NUMBER=NAME"),
        (["0= "], "one line of text"),
    ],
)
def test_invalid_names_change_nothing(xkmeans, run, pairs, expected):
    original = read_directory(run)
    assert expected in xkmeans("name", run, *pairs, status=2)
    assert read_directory(run) == original


def test_word_vectors_can_be_named(xkmeans):
    Path("words.vec").write_text('3 2\n" 0.1 0.2\n7 0.2 0.1\nfar 9.5 9.5\n')
    xkmeans("fit", "words.vec", "-k", 2, "--out", "run", "--no-report")
    lines = Path("run/labels.txt").read_text().splitlines()
    xkmeans("name", "run", "0=top 1 word", "1=7")
    xkmeans("name", "run", "1=other")
    suffixes = ["", ' "top 1 word"', ' "top 1 word"', " other"]
    assert Path("run/labels.txt").read_text().splitlines() == list(map(str.__add__, lines, suffixes))


def test_naming_refuses_edited_files(xkmeans, run):
    with (run / "labels.csv").open("a") as file:
        file.write("\n")
    original = read_directory(run)
    assert "labels.csv" in xkmeans("name", run, "0=A", status=2)
    assert read_directory(run) == original


def test_refit_keeps_numbers_and_names(xkmeans, run):
    xkmeans("name", run, *NAME_PAIRS)
    path = write_table(make_customers(500, seed=1), "next.csv")
    assert xkmeans("predict", run, path, "--out", "predicted.csv", "--json")["names"]["3"] == "VIP"
    summary = xkmeans("fit", path, "--from", run, "--out", "next", "--json")
    is_same = pd.read_csv("predicted.csv").cluster_name == pd.read_csv("next/labels.csv").cluster_name
    assert is_same.mean() >= 0.98
    assert summary["refit"]["relabeled_rows"] == (~is_same).sum()
    assert summary["refit"]["changed_clusters"] == []
    old, new = load(run / "model.npz"), load("next/model.npz")
    assert (new.preparation, list(new.names.values())) == (old.preparation, NAMES)
    np.testing.assert_allclose(summary["refit"]["shifts"], np.linalg.norm(new.centers - old.centers, axis=1))
    np.testing.assert_allclose(old.refit(path).centers, new.centers)
    xkmeans("name", "next", "3=Key accounts")
    assert "3 Key accounts" in Path("next/report.html").read_text()


def test_refit_marks_a_segment_whose_meaning_changed(xkmeans, run):
    xkmeans("name", run, *NAME_PAIRS)
    frame = make_customers(400, seed=1)
    frame.loc[frame.truth == 3, "spend"] *= 20
    output = xkmeans("fit", write_table(frame, "next.csv"), "--from", run)
    assert "3 VIP (changed)" in output
    assert "Lapsed (changed)" not in output


def test_refit_keeps_the_weights_the_label_and_the_sums(xkmeans):
    path = write_table(make_customers(300), "a.csv")
    options = ("--weight", "age", "--label", "truth", "--sum", "orders", "--out", "run", "--no-report")
    first = xkmeans("fit", path, *OPTIONS, *options, "--json")
    second = xkmeans("fit", path, "--from", "run", "--json")
    for key in ("weight", "label", "sums", "sizes"):
        assert second[key] == first[key]
    assert load("run/model.npz").refit(pd.read_csv(path)).inertia == pytest.approx(first["inertia"])


@pytest.mark.parametrize("kind", ["tags", "shards"])
def test_refit_of_other_inputs_starts_at_their_optimum(xkmeans, kind):
    path, *options = (
        (RECIPES, "--tags", "tags") if kind == "tags" else [write_table(make_documents(), "shards")]
    )
    first = xkmeans("fit", path, *options, "-k", 3, "--out", "run", "--no-report", "--json")
    second = xkmeans("fit", path, "--from", "run", "--json")
    assert (second["sizes"], second["refit"]["relabeled_rows"]) == (first["sizes"], 0)


@pytest.mark.parametrize(
    "options", [("-k", 3), ("--columns", "age"), ("--init", "random"), ("--metric", "cosine")]
)
def test_refit_refuses_options_that_it_would_override(xkmeans, run, options):
    assert options[0] in xkmeans("fit", "first.csv", "--from", run, *options, status=2)


def test_refit_drops_the_clipping_of_an_old_model():
    table = read_table({"x": [1.0, 2, 3, 8, 9]})
    model = kmeans(table, 2, random_state=0)
    clipped = replace(table.preparation.numeric_features[0], upper_bound=9.0)
    model = replace(model, preparation=replace(table.preparation, numeric_features=(clipped,)))
    refitted = model.refit({"x": [1.0, 3, 20, 22]})
    np.testing.assert_allclose(table.centers(refitted).x, [2, 21])


def test_textbook_run_starts_from_row_numbers(xkmeans):
    arguments = ("fit", WATERMELON, "--scale", "none", "--init", "6,12,24", "--steps")
    summary = xkmeans(*arguments, "--json")
    assert summary["steps"][0] == [[0.403, 0.237], [0.343, 0.099], [0.478, 0.437]]
    np.testing.assert_allclose(
        summary["steps"][1], [[0.493, 0.207], [0.394, 0.066], [0.602, 0.396]], atol=5e-4
    )
    assert summary["inertia"] == pytest.approx(0.41256725)
    assert "0.602" in xkmeans(*arguments)
    assert "has 30 rows" in xkmeans("fit", WATERMELON, "--init", "6,31", status=2)


def test_results_show_as_escaped_tables_with_a_short_repr():
    table = read_table(make_customers(100).rename(columns={"spend": "<i>"}), columns=["<i>", "orders"])
    sweep = choose_k(table, range(1, 4), random_state=0)
    model = sweep.model.with_names({0: "<b>"})
    summary = analysis.describe_segments(table, model)
    for result, row_count in [(sweep, 3), (model, sweep.best), (summary, sweep.best + 1)]:
        html = result._repr_html_()
        assert html.count("<tr>") == 1 + row_count
        assert "<b>" not in html
        assert "<i>" not in html
        assert len(repr(result)) < 80
    assert "0 &lt;b&gt;" in model._repr_html_()
