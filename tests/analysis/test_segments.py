import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from xkmeans import KMeans, choose_k, kmeans, read_table, read_tags
from xkmeans.analysis import describe_segments
from xkmeans.analysis.column_statistics import compute_column_statistics

from .customers import FEATURES, make_customers

OPTIONS = {"kernels": "portable", "random_state": 0}


def get_descriptions(summary):
    return [segment.description for segment in summary.segments]


@pytest.mark.parametrize("categorical", [(), ["channel", "region", "loyalty"]])
def test_descriptions_name_real_differences_only(categorical):
    table = read_table(make_customers(), columns=FEATURES, categorical=categorical, label="truth")
    lapsed, regular, occasional, top = get_descriptions(describe_segments(table, kmeans(table, 4, **OPTIONS)))
    assert {"not recent", "low spend", "low orders"} <= set(lapsed.split(", "))
    assert {"recent", "high orders"} <= set(regular.split(", "))
    assert "% store" in regular
    assert "high spend" in occasional
    assert {"very high spend", "very recent"} <= set(top.split(", "))
    assert "% phone" in top
    assert "% loyalty=yes" in top
    for word in ("region", "age", "truth"):
        assert word not in lapsed + regular + occasional + top


def test_true_segment_count_is_the_choice_or_an_alternative():
    sweep = choose_k(read_table(make_customers(), columns=FEATURES), range(1, 9), **OPTIONS)
    assert sweep.clear
    assert 4 in (sweep.best, *sweep.alternatives)


def test_medians_shares_and_typical_rows_match_pandas():
    frame = make_customers(300).drop(columns="truth")
    frame.loc[::7, "spend"] = np.nan
    table = read_table(frame, columns=FEATURES)
    model = kmeans(table, 4, **OPTIONS)
    summary = describe_segments(frame, model)
    distances = model.transform(table)
    groups = [group for _, group in frame.groupby(model.labels)]
    for segment, group in zip([*summary.segments, summary.overall], [*groups, frame], strict=True):
        assert segment.size == len(group)
        assert segment.share == pytest.approx(len(group) / len(frame))
        assert segment.medians == pytest.approx(group.median(numeric_only=True).to_dict())
        assert segment.level_shares["channel"] == pytest.approx(
            group.channel.value_counts(normalize=True).to_dict()
        )
    for segment in summary.segments:
        assert segment.typical_rows == np.argsort(distances[:, segment.cluster], kind="stable")[:5].tolist()
    assert summary.overall.description == "all rows"
    assert set(summary.columns[:3]) == set(summary.clustered_columns) == set(FEATURES)
    assert summary.outlier_clusters == []
    assert json.loads(json.dumps(summary.to_json(), allow_nan=False))["overall"]["size"] == 300


def test_effect_sizes_and_z_scores_match_the_mann_whitney_test():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=500)
    values = rng.poisson(2 + labels).astype(float)
    (statistics,) = compute_column_statistics({"x": values}, labels, None, 3)
    for cluster in range(3):
        inside = values[labels == cluster]
        outside = values[labels != cluster]
        expected = stats.mannwhitneyu(inside, outside, use_continuity=False)
        assert statistics.effect_sizes[cluster] == pytest.approx(
            2 * expected.statistic / len(inside) / len(outside) - 1
        )
        assert abs(statistics.z_scores[cluster]) == pytest.approx(
            stats.norm.isf(expected.pvalue / 2), rel=0.01
        )


def test_weight_column_equals_repeated_rows():
    frame = make_customers(200).drop(columns="truth")
    counts = np.random.default_rng(0).integers(0, 4, len(frame))
    table = read_table(frame.assign(count=counts), columns=FEATURES, weight="count")
    model = kmeans(table, 4, **OPTIONS)
    actual = describe_segments(table, model)
    expected = describe_segments(frame.loc[frame.index.repeat(counts)], model)
    for actual_segment, expected_segment in zip(actual.segments, expected.segments, strict=True):
        assert actual_segment.share == pytest.approx(expected_segment.share)
        assert actual_segment.medians == pytest.approx(expected_segment.medians)


def test_wide_array_is_described_by_its_informative_columns():
    points = np.random.default_rng(0).normal(size=(200, 300))
    points[:80, 250] += 30
    summary = describe_segments(points, KMeans(2, **OPTIONS).fit(points))
    assert [description.split(", ")[0] for description in get_descriptions(summary)] == [
        "low column 251",
        "high column 251",
    ]
    assert summary.columns[0] == "251"
    assert len(summary.columns) == 40


def test_clusters_with_the_same_words_are_distinguished_by_medians():
    frame = pd.DataFrame({"price": np.repeat(np.arange(1.0, 10) * 10, 5)})
    descriptions = get_descriptions(describe_segments(frame, kmeans(frame, 9, **OPTIONS)))
    assert len(set(descriptions)) == 9
    assert {"very low price", "low price (20)", "medium price (50)", "very high price"} <= set(descriptions)


def test_recency_score_is_not_read_as_elapsed_time():
    frame = pd.DataFrame({"recency": [1.0] * 6 + [5.0] * 4})
    assert get_descriptions(describe_segments(frame, kmeans(frame, 2, **OPTIONS))) == [
        "100% recency=1",
        "100% recency=5",
    ]


def test_small_cluster_of_large_data_is_described_from_a_bounded_sample():
    points = np.random.default_rng(0).normal(size=(120_000, 2))
    points[:21] += 40
    summary = describe_segments(points, kmeans(points, 2, init=[[0, 0], [40, 40]], **OPTIONS))
    assert summary.sample_size <= 50_000
    assert summary.segments[1].size == 21
    assert summary.segments[1].medians["1"] == np.median(points[:21, 0])
    assert summary.overall.medians["1"] == pytest.approx(0, abs=0.02)


def test_cluster_of_outliers_is_reported():
    # The other rows divide along the diagonal, so one of their segments is high in both columns.
    points = np.random.default_rng(0).normal(size=(200, 2)) + np.linspace(-2, 2, 200)[:, None]
    points = np.vstack([points, [[500, 500], [501, 500]]])
    summary = describe_segments(points, kmeans(points, 3, **OPTIONS))
    assert summary.outlier_clusters == [2]
    assert summary.notes == [
        "Cluster 2 holds only 2 outlying rows, far from the 2 segments of the other rows."
    ]
    assert summary.segments[2].description.startswith("outliers: very high column")


def test_five_far_rows_are_a_segment():
    points = np.random.default_rng(0).normal(size=(400, 2))
    points[:5] += 500
    assert describe_segments(points, kmeans(points, 2, **OPTIONS)).outlier_clusters == []


def test_one_cluster_empty_clusters_and_tags():
    points = np.array([[0.0], [0.1], [9.0]])
    assert get_descriptions(describe_segments(points, kmeans(points, 1))) == ["close to the overall average"]
    summary = describe_segments(points[:2], kmeans(points, 2, **OPTIONS))
    assert summary.segments[1].description == "empty"
    assert summary.segments[1].medians == {"1": None}
    items = read_tags([["a", "b"]] * 3 + [["c", "d"]] * 2)
    assert describe_segments(items, kmeans(items, 2, **OPTIONS)).columns == []
