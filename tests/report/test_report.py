import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from xkmeans import Clustering, KMeans, choose_k, kmeans, read_table
from xkmeans.report import Run, write_folder

MARKUP_TEXTS = ["<script>document.title='run'</script>", "=SUM($A$1)", "<img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    parent = tmp_path_factory.mktemp("report")
    points = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[0, 0], [9, 9]], 20, axis=0)
    frame = pd.DataFrame(points, columns=MARKUP_TEXTS[:2]).assign(kind=[MARKUP_TEXTS[2]] * 20 + ["@cmd"] * 20)
    frame.to_csv(parent / "data.csv", index=False)
    table = read_table(parent / "data.csv", label="kind")
    sweep = choose_k(table, range(1, 5), random_state=0)
    write_folder(Run(table, sweep.model, sweep), parent / "run")
    return parent / "run"


def test_summary_lists_the_files(output_directory):
    summary = json.loads((output_directory / "summary.json").read_bytes())
    assert sorted(summary["files"]) == sorted(path.name for path in output_directory.glob("[!.]*"))
    assert (summary["k"], summary["ari"], summary["columns"]) == (2, 1, MARKUP_TEXTS[:2])


def test_generated_csv_cells_are_not_formulas(output_directory):
    assert (output_directory / "centers.csv").read_text().splitlines()[0].endswith(",'=SUM($A$1)")
    rows = list(csv.DictReader((output_directory / "profile.csv").read_text().splitlines()))
    assert {row["category"] for row in rows} == {MARKUP_TEXTS[2], "'@cmd"}
    assert {row["lift"] for row in rows} == {"1", "-1"}


def test_second_run_removes_only_the_stale_figures(output_directory, tmp_path):
    copy = shutil.copytree(output_directory, tmp_path / "run")
    (copy / "steps.png").write_text("not from the first run")
    table = read_table(output_directory.parent / "data.csv")
    write_folder(Run(table, kmeans(table, 3)), copy, report=False)
    remaining = {path.name for path in copy.glob("[!.]*")}
    assert remaining == {"labels.csv", "centers.csv", "model.npz", "summary.json", "steps.png"}


@pytest.mark.parametrize("kind", ["array", "list", "sparse", "frame", "path", "raw table"])
def test_write_folder_takes_any_rows_that_the_model_labels(tmp_path, kind):
    X = np.array([[0.0, 1], [0, 2], [9, 1], [0, 3]])
    frame = pd.DataFrame(X, columns=["a", "b"])
    np.save(tmp_path / "x.npy", X)
    fit_rows, rows = {
        "array": (X, X),
        "list": (X, X.tolist()),
        "sparse": (X, scipy.sparse.csr_array(X)),
        "frame": (frame, frame[["b", "a"]]),
        "path": (X, tmp_path / "x.npy"),
        "raw table": (read_table(frame, scale="none"), frame[["b", "a"]]),
    }[kind]
    summary = write_folder(
        Run(rows, kmeans(fit_rows, 2)), tmp_path / "run", report=kind in ("array", "frame")
    )
    assert (summary["sizes"], summary["inertia"]) == ([3, 1], pytest.approx(2))
    assert np.load(tmp_path / "run/labels.npy").tolist() == [0, 0, 1, 0]
    header = "cluster,a,b" if isinstance(rows, pd.DataFrame) else "cluster,1,2"
    assert (tmp_path / "run/centers.csv").read_text() == f"{header}\n0,0,2\n1,9,1\n"


def test_write_folder_replaces_a_users_file_only_with_overwrite(tmp_path):
    X = np.eye(2)
    run = Run(X, KMeans(1).fit(X))
    np.save(tmp_path / "labels.npy", [7, 8])
    with pytest.raises(ValueError, match="overwrite=True"):
        write_folder(run, tmp_path, report=False)
    assert np.load(tmp_path / "labels.npy").tolist() == [7, 8]
    write_folder(run, tmp_path, report=False, overwrite=True)
    assert np.load(tmp_path / "labels.npy").tolist() == [0, 0]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_page_in_a_browser(output_directory, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    page_path = shutil.copy(output_directory / "report.html", tmp_path / "report.html")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800})
        requests = []
        console_messages = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(page_path.as_uri())

        assert (requests, console_messages) == ([page_path.as_uri()], [])
        assert page.title() == "2 clusters of 40 rows from data.csv"
        assert all(text in page.inner_text("body") for text in MARKUP_TEXTS)
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_text("The categories of each cluster").click()
        page.get_by_text("Categories in cluster 1").click()
        assert "-1.00" in page.locator("details details[open]").inner_text()
        browser.close()


def test_model_from_centers_has_a_report_without_iterations(tmp_path):
    points = np.random.default_rng(0).normal(size=(40, 2)) + np.repeat([[0, 0], [9, 9]], 20, axis=0)
    summary = write_folder(Run(points, Clustering.from_centers([[0, 0], [9, 9]])), tmp_path / "run")
    assert (summary["sizes"], summary["n_iter"], summary["converged"]) == ([20, 20], None, None)
    assert "the centres were given" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
