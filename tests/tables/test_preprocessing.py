"""Logarithms, outliers, categorical columns and weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from xkmeans import kmeans, read_table
from xkmeans.io.tables import TablePreprocessor

from .samples import copy_through_json


def make_customers(seed=0, row_count=1500):
    """Four segments with lognormal amounts, and the segment of each row."""
    generator = np.random.default_rng(seed)
    segments = generator.choice(4, row_count, p=[0.45, 0.35, 0.15, 0.05])
    medians = np.array([[25, 8, 250], [200, 1.5, 40], [60, 3, 1200], [7, 30, 6000]])
    amounts = medians[segments] * generator.lognormal(0, 0.3, (row_count, 3))
    frame = pd.DataFrame(amounts.round(2), columns=["recency", "orders", "spend"])
    frame["channel"] = np.where((segments >= 2) ^ (generator.random(row_count) < 0.2), "phone", "web")
    frame["region"] = generator.integers(1, 5, row_count)
    frame["member"] = generator.random(row_count) < 0.5
    return frame, segments


def compute_ari(table, segments):
    return adjusted_rand_score(segments, kmeans(table, 4, random_state=0).labels)


@pytest.mark.parametrize("seed", range(2))
def test_auto_scale_recovers_skewed_segments(seed):
    frame, segments = make_customers(seed)
    table = read_table(frame, columns="recency,orders,spend")
    assert table.preparation.log_columns == ("orders", "spend")
    assert compute_ari(table, segments) > 0.95
    assert compute_ari(read_table(frame, categorical="channel,region,member"), segments) > 0.95


def test_standard_scale_only_standardizes():
    frame, _ = make_customers()
    values = frame[["orders", "spend"]].to_numpy()
    table = read_table(frame, columns="orders,spend", scale="standard")
    np.testing.assert_allclose(table.matrix, (values - values.mean(axis=0)) / values.std(axis=0))


@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_auto_scale_leaves_unskewed_tables_unchanged(load_dataset):
    frame = load_dataset(as_frame=True).data
    np.testing.assert_array_equal(read_table(frame).matrix, read_table(frame, scale="standard").matrix)


def test_log_option_replaces_the_automatic_choice():
    frame, _ = make_customers()
    assert read_table(frame, log="recency").preparation.log_columns == ("recency",)
    assert read_table(frame, log=[]).preparation.log_columns == ()
    with pytest.raises(ValueError, match="log= names 'channel'"):
        read_table(frame, log="channel")


def test_logarithm_does_not_depend_on_the_unit():
    frame, _ = make_customers()
    np.testing.assert_allclose(
        read_table(frame.assign(spend=frame.spend / 1e4)).matrix, read_table(frame).matrix
    )


def test_zeros_and_refunds_do_not_form_clusters():
    frame, segments = make_customers()
    rows = np.flatnonzero(segments == 1)
    frame.loc[rows[:60], "spend"] = 0
    frame.loc[rows[60:80], "spend"] *= -20
    table = read_table(frame, columns="recency,orders,spend")
    assert "spend" in table.preparation.log_columns
    assert compute_ari(table, segments) > 0.95


def test_signed_column_is_logged_only_on_request():
    values = np.random.default_rng(0).lognormal(0, 1.5, 200) * np.resize([1, 1, 1, -0.01], 200)
    assert read_table({"profit": values}).preparation.log_columns == ()
    table = read_table({"profit": values}, log="profit", scale="standard")
    np.testing.assert_allclose(table.preparation.inverse_transform(table.matrix)[:, 0], values)


def test_outliers_keep_their_values_and_do_not_flatten_their_column():
    frame, segments = make_customers()
    frame.loc[[10, 700], "recency"] = [45_000, 80_000]
    table = read_table(frame, columns="recency,orders,spend")
    np.testing.assert_allclose(table.preparation.inverse_transform(table.matrix), frame[table.columns])
    assert np.delete(table.matrix[:, 0], [10, 700]).std() == pytest.approx(1)
    assert adjusted_rand_score(segments, kmeans(table, 6, random_state=0).labels) > 0.95


@pytest.mark.parametrize(("far_count", "far_value"), [(8, 139.7), (3, -900.0), (16, 1e6)])
def test_small_far_group_is_a_cluster_with_its_real_center(far_count, far_value):
    generator = np.random.default_rng(0)
    groups = np.append(np.arange(2000) % 2, [2] * far_count)
    frame = {"x": generator.normal(np.array([2.35, 13.4, far_value])[groups], 0.1)}
    frame["y"] = generator.normal(np.array([48.9, 52.5, 50])[groups], 0.1)
    table = read_table(frame)
    model = kmeans(table, 3, random_state=0)
    assert adjusted_rand_score(groups, model.labels) == 1
    assert table.centers(model).x[model.labels[-1]] == pytest.approx(far_value, abs=0.2)


def test_negative_amounts_in_a_logged_column_keep_their_sign():
    spend = np.random.default_rng(0).lognormal(4, 1.2, 500)
    spend[:10] *= -1
    table = read_table({"spend": spend})
    assert table.preparation.log_columns == ("spend",)
    np.testing.assert_allclose(table.preparation.inverse_transform(table.matrix)[:, 0], spend)


def test_model_saved_with_clipping_still_clips():
    state = read_table({"x": [1.5, 2, 4]}, scale="none").preparation.to_json()
    preprocessor = TablePreprocessor.from_json(state | {"lower_bounds": [0], "upper_bounds": [5]})
    rows = {"x": [-7, 3, 80]}
    assert copy_through_json(preprocessor).read_rows(rows).matrix.ravel().tolist() == [0, 3, 5]
    assert preprocessor.remove_clipping().read_rows(rows).matrix.ravel().tolist() == rows["x"]


def test_rare_indicator_is_only_standardized():
    frame = {"flag": [1] * 3 + [0] * 997, "x": np.arange(1000) % 7}
    np.testing.assert_array_equal(read_table(frame).matrix, read_table(frame, scale="standard").matrix)


def test_centers_are_in_original_units_and_can_be_read_back(tmp_path):
    frame, _ = make_customers()
    table = read_table(frame, categorical="channel,region")
    model = kmeans(table, 4, random_state=0)
    centers = table.centers(model)
    groups = frame.assign(is_phone=frame.channel == "phone").groupby(model.labels)
    np.testing.assert_allclose(centers.spend, groups.spend.median(), rtol=0.1)
    np.testing.assert_allclose(centers["channel=phone"], groups.is_phone.mean(), atol=0.01)
    centers.to_csv(tmp_path / "centers.csv")
    np.testing.assert_allclose(table.preparation.read_centers(tmp_path / "centers.csv"), model.centers)


def test_levels_match_across_file_formats(tmp_path):
    frame, _ = make_customers(row_count=100)
    table = read_table(frame, categorical="channel,region,member")
    assert {"region=1", "member=true", "channel=web"} <= set(table.columns)
    frame.assign(region=frame.region * 1.0, channel=frame.channel.str.upper()).to_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(
        copy_through_json(table.preparation).read_rows(tmp_path / "a.csv").matrix, table.matrix
    )


def test_missing_and_unseen_levels_get_the_overall_shares():
    table = read_table({"x": [1, 5, 2, 8, 3], "zone": ["NA", "NA", "NA", "EU", None]}, categorical="zone")
    assert table.columns == ["x", "zone=NA", "zone=EU"]
    np.testing.assert_allclose(table.matrix[3:, 1:] / 0.65, [[0, 1], [0.75, 0.25]])
    new_table = table.preparation.read_rows({"x": [1], "zone": ["APAC"]})
    np.testing.assert_array_equal(new_table.matrix[0, 1:], table.matrix[4, 1:])
    assert "the new level 'APAC'" in new_table.notes[0]


def test_rare_and_unseen_levels_are_pooled():
    table = read_table({"city": ["Oslo"] * 300 + ["Rome"] * 200 + ["Bern", "Graz"]}, categorical="city")
    assert table.columns == ["city=Oslo", "city=Rome", "city=(other)"]
    new_matrix = table.preparation.read_rows({"city": ["Bern", "Lima"]}).matrix
    assert table.preparation.inverse_transform(new_matrix).tolist() == [[0, 0, 1]] * 2
    with pytest.raises(ValueError, match="500 levels"):
        read_table({"city": [f"city {index}" for index in range(500)]}, categorical="city")


def test_error_for_a_text_column_suggests_categorical():
    with pytest.raises(ValueError, match="categorical='channel'") as error:
        read_table(make_customers()[0], columns="spend,channel")
    assert "missing=" not in str(error.value)


def test_weights_preprocess_like_repeated_rows():
    frame, _ = make_customers(row_count=300)
    frame.loc[5, "spend"] = np.nan
    counts = np.random.default_rng(0).integers(0, 4, 300)
    weighted = read_table(frame.assign(n=counts), weight="n", categorical="channel")
    repeated = read_table(frame.loc[frame.index.repeat(counts)], categorical="channel")
    assert weighted.left_out["n"] == "the weight"
    np.testing.assert_array_equal(weighted.weights, counts)
    np.testing.assert_allclose(weighted.matrix.repeat(counts, axis=0), repeated.matrix, atol=1e-9)


def test_weights_follow_the_usable_and_sampled_rows():
    table = read_table({"x": [0, None, 3, 4], "w": [7, 1, 3, 4]}, weight="w", scale="none")
    assert table.weights.tolist() == [7, 3, 4]
    sample = table.filter_for_metric("cosine").sample(1)
    assert sample.weights.tolist() == sample.matrix[0].tolist()


@pytest.mark.parametrize("weight", [-1, None])
def test_invalid_weight_error_names_its_row(weight):
    with pytest.raises(ValueError, match="blank or negative in row 2"):
        read_table({"x": [1.5, 2], "w": [1, weight]}, weight="w")


def test_get_values_has_the_descriptive_columns_in_original_units():
    source = {
        "id": [7, 3, 9, 4, 5],
        "x": [1.5, None, 4, 8, None],
        "y": [1, 5, 2, 8, None],
        "age": [30, 41, 25, 60, 33],
        "tenure": ["1 month", "5 months", "", "7 months", "2 months"],
        "plan": ["basic", "pro", "basic", "pro", "pro"],
        "name": ["Ann", "Bob", "Cy", "Di", "Ed"],
        "kind": ["p", "p", "q", "q", "q"],
    }
    expected = pd.DataFrame(source)[["x", "y", "age"]][:4].astype(float)
    expected["tenure"] = [1, 5, np.nan, 7]
    expected["plan"] = pd.Categorical(source["plan"][:4], ["pro", "basic"])
    pd.testing.assert_frame_equal(read_table(source, columns="x,y", label="kind").get_values(), expected)


def test_mostly_blank_columns_of_noise_do_not_determine_the_clusters():
    generator = np.random.default_rng(0)
    groups = np.arange(400) % 4
    frame = pd.DataFrame(generator.normal(size=(400, 4)), columns=list("abcd"))
    frame[["a", "b"]] += 6 * np.column_stack(np.divmod(groups, 2))
    frame[["c", "d"]] = frame[["c", "d"]].mask(generator.random((400, 2)) < 0.9)
    table = read_table(frame)
    assert table.matrix[frame.c.notna(), 2].std() == pytest.approx(1)
    assert adjusted_rand_score(groups, kmeans(table, 4, random_state=0).labels) > 0.95
    np.testing.assert_allclose(read_table(frame, scale="standard").matrix.std(axis=0), 1)


@pytest.mark.parametrize("cells", [[1, 0], ["Yes", "No"], ["t", "f"], ["Y", "N"], [1.0, 0.0]])
def test_flag_matches_the_fitted_levels_in_any_spelling(cells):
    table = read_table({"renews": [True, False, False]}, categorical="renews")
    new_table = table.preparation.read_rows({"renews": cells})
    assert (new_table.matrix.tolist(), new_table.notes) == (table.matrix[:2].tolist(), ())
    assert new_table.get_values().renews.tolist() == ["true", "false"]  # as the drift check reads them


def test_levels_other_than_a_flag_are_not_translated():
    table = read_table({"grade": ["F", "M", "M"]}, categorical="grade")
    assert "the new level '0'" in table.preparation.read_rows({"grade": [0, 1]}).notes[0]
