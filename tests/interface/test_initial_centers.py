"""A function or a data frame as `init`."""

import numpy as np
import pandas as pd
import pytest

from xkmeans import KMeans, kmeans, read_table, read_tags

from ..reference import make_blobs


@pytest.mark.parametrize("options", [{}, {"compute_labels": False}, {"size_max": 60}])
def test_a_function_starts_each_run_and_the_best_is_kept(options):
    X = make_blobs(300, 2, 8)
    seeds = []

    def choose_rows(rows, k, random_state):
        seeds.append(rows[random_state.choice(len(rows), k, replace=False)])
        return seeds[-1]

    def measure_inertia(result):
        return result.inertia or -result.score(X)

    result = kmeans(X, 8, init=choose_rows, n_init=8, random_state=0, **options)
    inertias = [measure_inertia(kmeans(X, 8, init=centers, **options)) for centers in seeds]
    assert len({centers.tobytes() for centers in seeds}) == 8
    assert measure_inertia(result) == pytest.approx(min(inertias))


def make_customers(seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(400) % 4
    return pd.DataFrame(
        {
            "age": np.array([25, 25, 60, 60])[groups] + rng.normal(size=400),
            "income": np.array([2e4, 9e4, 2e4, 9e4])[groups] + 2000 * rng.normal(size=400),
            "channel": np.array(["web", "web", "shop", "web"])[groups],
        }
    )


@pytest.mark.parametrize("options", [{}, {"categorical": "channel"}, {"log": "income"}])
def test_a_frame_of_centers_is_in_original_units_and_matched_by_name(options):
    old_table = read_table(make_customers(0), **options)
    model = kmeans(old_table, 4, random_state=0)
    new_table = read_table(make_customers(1).iloc[:, ::-1], **options)
    centers = old_table.centers(model)
    np.testing.assert_array_equal(kmeans(new_table, 4, init=centers).labels, model.labels)
    np.testing.assert_array_equal(KMeans(4, init=centers).fit(new_table).labels_, model.labels)
    steps = []
    kmeans(new_table, 4, start=centers, algorithm="lloyd", callback=steps.append)
    np.testing.assert_allclose(steps[0].centers, steps[-1].centers, atol=0.05)


def test_a_frame_of_centers_is_matched_to_the_columns_of_a_frame():
    frame = make_customers(0)[["age", "income"]]
    expected = kmeans(frame, 4, init=frame[:4].to_numpy()).labels
    np.testing.assert_array_equal(kmeans(frame, 4, init=frame[["income", "age"]][:4]).labels, expected)
    for rows in (frame, read_table(frame)):
        with pytest.raises(ValueError, match="'income'"):
            kmeans(rows, 4, init=frame[:4].rename(columns={"income": "salary"}))


def test_a_frame_of_centers_is_matched_to_tags():
    tags = read_tags(pd.DataFrame({"tags": ["a;b", "a;b;c", "d;e", "d;e;f"] * 3}), tags="tags")
    model = kmeans(tags, 2, random_state=0)
    np.testing.assert_array_equal(
        kmeans(tags, 2, init=tags.centers(model).iloc[:, ::-1]).labels, model.labels
    )
