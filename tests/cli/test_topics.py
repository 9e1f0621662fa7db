"""Topics of embeddings, from the command line."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from .samples import read_labels, write_table

SUBJECTS = ["chess engine", "serif font", "audio player", "<b>mail</b> \x1b[2Jserver"]
STREAMING = ("--memory", "400kB")


def make_articles(row_count=800, dimension=32):
    """Four subjects in two pairs: 0 is nearest to 1, and 2 to 3."""
    rng = np.random.default_rng(0)
    subjects = rng.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1])
    centers = 15 * np.eye(4, dimension) + 30 * np.eye(2, dimension, 4)[[0, 0, 1, 1]]
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "emb": (centers[subjects] + rng.normal(size=(row_count, dimension))).tolist(),
            "headline": [f"the {SUBJECTS[subject]} review {row}" for row, subject in enumerate(subjects)],
            "author": [f"writer {row}" for row in range(row_count)],
        }
    )


@pytest.mark.parametrize(("path", "options"), [("a.jsonl", ()), ("shards", ()), ("shards", STREAMING)])
def test_topics_cover_all_rows(xkmeans, path, options):
    frame = make_articles()
    frame.at[3, "emb"] = None
    arguments = ("--vector", "emb", "--name", "HEADLINE", "-k", 4, "--out", "run", "--no-report", "--json")
    summary = xkmeans("fit", write_table(frame, path), *options, *arguments)
    assert (summary["streamed"], summary["name"]) == (bool(options), "headline")
    labels = read_labels("run").assign(headline=frame.headline)
    for cluster, (_, rows) in zip(summary["clusters"], labels.groupby("cluster"), strict=True):
        assert cluster["typical"] == rows.nsmallest(5, "distance").headline.tolist()
        assert cluster["spread"] == pytest.approx(rows.distance.mean())
    assert [cluster["description"] for cluster in summary["clusters"][:3]] == [
        "chess, engine",
        "serif, font",
        "audio, player",
    ]
    assert [cluster["neighbors"][0]["cluster"] for cluster in summary["clusters"]] == [1, 0, 3, 2]


@pytest.mark.parametrize("path", ["a.csv", "shards"])
def test_name_column_is_detected_and_blank_names_become_locations(xkmeans, path):
    frame = make_articles(40)
    write_table(frame, path)
    assert xkmeans("fit", path, "-k", 4, "--json")["name"] == "headline"
    assert xkmeans("fit", path, "-k", 4, "--exclude", "headline,author", "--json")["name"] == "id"
    assert "'title'" in xkmeans("fit", path, "-k", 4, "--name", "title", status=2)
    write_table(frame.assign(author=""), path)
    summary = xkmeans("fit", path, "-k", 4, "--name", "author", "--json")
    assert summary["clusters"][0]["typical"][0].startswith("row ")
    assert summary["clusters"][0]["words"] == []


def test_streamed_report_shows_names_as_text_and_maps_the_centers(xkmeans):
    output = xkmeans("fit", write_table(make_articles(), "shards"), *STREAMING, "-k", 12, "--out", "run")
    page = Path("run/report.html").read_text("utf-8")
    assert page.count('<article class="card"') == 12
    assert "&lt;b&gt;mail&lt;/b&gt;" in page
    assert "<b>mail" not in page
    assert "\x1b" not in output
    assert sorted(path.name for path in Path("run").glob("*.png")) == ["clusters.png", "spreads.png"]


@pytest.mark.parametrize("dimension", [3, 32])
def test_report_of_a_streamed_array_imports_no_large_library(tmp_path, dimension):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(2000, dimension)))
    arguments = [
        "fit",
        tmp_path / "rows.npy",
        "-k",
        "5",
        *STREAMING,
        "--kernels",
        "portable",
        "--out",
        tmp_path / "run",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "xkmeans", *arguments]
    timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "matplotlib" in imported
    assert not imported & {"pandas", "pyarrow", "sklearn", "scipy.optimize"}
