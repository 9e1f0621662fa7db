"""Segments of a customer table, from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from xkmeans import kmeans, load, read_table

from ..analysis.customers import FEATURES, make_customers
from .samples import read_labels, write_table

COLUMNS = ("--columns", ",".join(FEATURES))


def write_customers(path="customers.csv", seed=0):
    frame = make_customers(900, seed)
    frame.insert(0, "customer_id", np.arange(len(frame)) + 1000)
    return write_table(frame, path)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("options", [(), ("--categorical", "channel,region,loyalty")])
def test_skewed_segments_are_found_by_default(xkmeans, seed, options):
    summary = xkmeans(
        "fit", write_customers(seed=seed), *COLUMNS, *options, "-k", 4, "--label", "truth", "--json"
    )
    assert summary["ari"] >= 0.95
    assert summary["log"] == ["orders", "spend"]


def test_automatic_k_agrees_between_samples_and_names_the_true_k(xkmeans):
    sweeps = [xkmeans("fit", write_customers(seed=seed), *COLUMNS, "--json")["sweep"] for seed in (0, 1)]
    assert sweeps[0]["best"] == sweeps[1]["best"]
    assert all(4 in (sweep["best"], *sweep["alternatives"]) for sweep in sweeps)


def test_summary_describes_each_segment(xkmeans):
    options = ("--label", "truth", "-k", 4, "--out", "run", "--no-report", "--json")
    summary = xkmeans("fit", write_customers(), *COLUMNS, *options)
    labels = read_labels("run")
    for cluster, (_, rows) in zip(summary["clusters"], labels.groupby("cluster"), strict=True):
        assert cluster["medians"]["spend"] == pytest.approx(rows.spend.median())
        assert cluster["level_shares"]["channel"]["web"] == pytest.approx((rows.channel == "web").mean())
        assert cluster["typical"] == rows.nsmallest(5, "distance").customer_id.astype(str).tolist()
    assert summary["overall"]["medians"]["age"] == labels.age.median()
    traits = summary["clusters"][3]["description"].split(", ")
    assert {"very high spend", "very recent"} < set(traits)
    assert any(trait.endswith("% phone") for trait in traits)


def test_terminal_and_report_lead_with_the_segments(xkmeans):
    options = ("--categorical", "channel", "-k", 4, "--out", "run")
    output = xkmeans("fit", write_customers(), *COLUMNS, *options)
    page = Path("run/report.html").read_text("utf-8")
    for text in (output, page):
        positions = [text.index(part) for part in ("very high spend", "all rows", "inertia")]
        assert positions == sorted(positions)
        assert "recency_days, orders, spend (standardised); channel (categories)" in text
    assert Path("run/distributions.png").exists()


def test_shares_and_medians_are_weighted(xkmeans):
    Path("a.csv").write_text("x,n\n1,1\n2,1\n3,6\n100,1\n101,1\n")
    summary = xkmeans("fit", "a.csv", "-k", 2, "--weight", "n", "--json")
    first = summary["clusters"][0]
    assert (first["size"], first["share"], first["medians"]) == (3, 0.8, {"x": 3})


def test_cluster_of_outliers_is_reported(xkmeans):
    frame = make_customers(300)
    frame.loc[7, "spend"] = 1e9
    output = xkmeans("fit", write_table(frame, "a.csv"), *COLUMNS, "-k", 3, "--scale", "standard")
    assert "Cluster 2 holds only 1 outlying row" in output


def test_stability_separates_clusters_from_noise(xkmeans):
    noise = np.random.default_rng(0).normal(size=(600, 6))
    np.save("noise.npy", noise)
    np.save("separated.npy", noise + 12 * np.eye(6)[np.arange(600) % 5])
    assert max(xkmeans("fit", "noise.npy", "-k", 5, "--json")["stability"]) < 0.7
    assert min(xkmeans("fit", "separated.npy", "-k", 5, "--json")["stability"]) > 0.9
    assert "No cluster comes back" in xkmeans("fit", "noise.npy", "-k", 5)
    assert xkmeans("fit", "noise.npy", "-k", 101, "--algorithm", "lloyd", "--json")["stability"] is None


def test_predict_names_a_rescaled_column_and_no_other(xkmeans):
    options = ("--categorical", "channel", "-k", 4, "--out", "run", "--no-report")
    fitted = xkmeans("fit", write_customers(), *COLUMNS, *options, "--json")
    new_path = write_customers("new.csv", seed=1)
    drift = xkmeans("predict", "run", new_path, "--out", "x.csv", "--json")["drift"]
    assert (drift["detected"], drift["columns"]) == (False, [])
    assert drift["shares_then"] == pytest.approx(np.array(fitted["sizes"]) / 900)
    output = xkmeans("predict", "run/model.npz", new_path, "--out", "x.csv")
    assert all(cluster["description"] in output for cluster in fitted["clusters"])

    frame = pd.read_csv(new_path)
    write_table(frame.assign(spend=100 * frame.spend), new_path)
    drift = xkmeans("predict", "run", new_path, "--out", "x.csv", "--json")["drift"]
    assert (drift["columns"], drift["far_share"] > 0.5) == (["spend"], True)
    assert "spend has shifted" in xkmeans("predict", "run", new_path, "--out", "x.csv")


@pytest.mark.parametrize("options", [(), ("--memory", "100kB")])
def test_drift_of_an_array_is_found_in_memory_and_streamed(xkmeans, options):
    rows = np.random.default_rng(0).normal(size=(900, 3))
    np.save("fit.npy", rows)
    np.save("new.npy", rows * [1, 5, 1])
    xkmeans("fit", "fit.npy", "-k", 2, *options, "--out", "run", "--no-report")
    for path, expected_columns in (("fit.npy", []), ("new.npy", ["2"])):
        summary = xkmeans("predict", "run", path, *options, "--out", "x.npy", "--json")
        assert summary["drift"]["columns"] == expected_columns


def test_size_limits_cause_neither_drift_nor_instability(xkmeans):
    rows = np.random.default_rng(0).normal(size=(300, 2)) * [3, 0.1] + np.repeat(
        [[0, 0], [50, 0]], [240, 60], 0
    )
    np.save("rows.npy", rows)
    summary = xkmeans("fit", "rows.npy", "-k", 2, "--balanced", "--out", "run", "--no-report", "--json")
    assert (summary["sizes"], summary["size_min"], summary["size_max"]) == ([150, 150], 150, 150)
    assert min(summary["stability"]) > 0.9
    predicted = xkmeans("predict", "run", "rows.npy", "--out", "x.npy", "--json")
    assert not predicted["drift"]["detected"]
    assert "size limits do not apply" in predicted["notes"][0]


def test_model_without_a_baseline_reports_no_drift(xkmeans):
    path = write_customers()
    kmeans(read_table(path, columns=FEATURES), 2).save("model.npz")
    assert load("model.npz").drift_baseline is None
    assert xkmeans("predict", "model.npz", path, "--out", "x.csv", "--json")["drift"] is None
    assert "Drift" not in xkmeans("predict", "model.npz", path, "--out", "x.csv")
