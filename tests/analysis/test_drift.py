import json

import array_api_strict
import numpy as np
import pandas as pd
import pytest

from xkmeans import KMeans, kmeans, read_table, read_tags
from xkmeans.analysis import build_drift_baseline, compute_drift, describe_segments

from .customers import FEATURES, make_customers

OPTIONS = {"kernels": "portable", "random_state": 0}


@pytest.fixture(scope="module")
def compare_customers():
    table = read_table(make_customers(), columns=FEATURES, categorical=["channel"])
    model = kmeans(table, 4, **OPTIONS)
    baseline = json.loads(json.dumps(build_drift_baseline(table, model), allow_nan=False))
    return lambda frame: compute_drift(frame, model, baseline)


@pytest.mark.parametrize("row_count", [1, 10, 100, 5000])
def test_new_samples_of_the_same_generator_show_no_drift(compare_customers, row_count):
    for seed in range(1, 6):
        drift = compare_customers(make_customers(row_count, seed))
        assert drift.notes == []
        assert drift.columns == drift.clusters == []
        assert not drift.to_json()["detected"]


def test_rescaled_column_is_named_with_its_consequences(compare_customers):
    frame = make_customers(seed=1)
    drift = compare_customers(frame.assign(spend=100 * frame.spend))
    assert drift.columns == ["spend"]
    assert drift.notes[0].startswith("spend has shifted: median")
    assert 0 in drift.clusters
    assert drift.shares_then[0] > 0.4 > drift.shares_now[0]
    assert drift.far_share > 0.2 > drift.far_share_then
    assert json.loads(json.dumps(drift.to_json()))["columns"] == ["spend"]


def test_new_level_and_missing_values_are_named(compare_customers):
    frame = make_customers(seed=1)
    frame.loc[:199, "channel"] = "app"
    frame["orders"] = frame.orders.mask(frame.index % 2 == 0)
    drift = compare_customers(frame)
    assert drift.columns == ["orders", "channel"]
    assert "blank in 50.0% of the rows" in drift.notes[0]
    assert "16.7% new or rare levels" in drift.notes[1]


def test_unclustered_column_is_not_compared(compare_customers):
    assert not compare_customers(make_customers(seed=1).assign(age=500)).detected


@pytest.mark.parametrize("is_mostly_zero", [False, True])
def test_rescaling_that_leaves_the_median_unchanged_is_detected(is_mostly_zero):
    rng = np.random.default_rng(0)
    fitted_points, new_points = rng.normal(size=(2, 3000, 3))
    if is_mostly_zero:
        for points in (fitted_points, new_points):
            points[:, 1] = np.where(rng.random(3000) < 0.06, rng.lognormal(size=3000), 0)
    model = KMeans(3, **OPTIONS).fit(fitted_points)
    baseline = build_drift_baseline(fitted_points, model)
    assert not compute_drift(new_points, model, baseline).detected
    assert compute_drift(new_points * [1, 100 if is_mostly_zero else 2, 1], model, baseline).columns == ["2"]


def test_small_clusters_in_high_dimensions_raise_no_false_positive():
    fitted_points, new_points = np.random.default_rng(0).normal(size=(2, 1000, 100))
    model = kmeans(fitted_points, 60, algorithm="lloyd", **OPTIONS)
    drift = compute_drift(new_points, model, build_drift_baseline(fitted_points, model))
    assert drift.columns == []
    assert drift.far_share < 0.03


def test_sample_with_the_assignment_of_all_rows():
    points = np.random.default_rng(0).normal(size=(2000, 2))
    model = kmeans(points, 3, **OPTIONS)
    baseline = build_drift_baseline(points[:100], model, assignment=model.nearest(points))
    assert baseline["row_count"] == 2000
    assert baseline["sample_size"] == 100
    assert baseline["cluster_shares"] == (np.bincount(model.labels) / 2000).tolist()
    assert compute_drift(
        pd.DataFrame(np.add(points, [0, 3]), columns=["x", "y"]), model, baseline
    ).columns == ["2"]
    with pytest.raises(ValueError, match="baseline has 3 clusters, but the model has 2"):
        compute_drift(points, kmeans(points, 2, **OPTIONS), baseline)


def test_an_assignment_may_include_unusable_rows():
    frame = pd.DataFrame({"x": [0, 1, np.nan, 8, 9], "y": [1, 0, np.nan, 9, 8]})
    model = kmeans(read_table(frame), 2, **OPTIONS)
    assignment = model.nearest(frame)
    assert assignment[0][2] == -1
    assert build_drift_baseline(frame, model, assignment=assignment) == build_drift_baseline(frame, model)
    assert describe_segments(frame, model, assignment=assignment) == describe_segments(frame, model)


def test_an_assignment_may_be_on_a_device():
    device = array_api_strict.Device("device1")
    points = array_api_strict.asarray(np.random.default_rng(0).normal(size=(50, 2)), device=device)
    model = kmeans(points, 2, init=points[:2, :])
    baseline = build_drift_baseline(points, model, assignment=model.nearest(points))
    assert baseline == build_drift_baseline(points, model)


def test_tag_sets_compare_cluster_shares():
    items = read_tags([["a", "b"]] * 60 + [["c", "d"]] * 40)
    model = kmeans(items, 2, **OPTIONS)
    drift = compute_drift([["c", "d"]] * 50, model, build_drift_baseline(items, model))
    assert drift.clusters == [0, 1]
    assert drift.shares_now == [0, 1]
