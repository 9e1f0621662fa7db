import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from PIL import Image

from xkmeans import KMeans, choose_k, kmeans, plots, profile, read_table, read_tags

from .assertions import assert_no_clipped_text, get_strings

POINTS = np.random.default_rng(0).normal(size=(90, 4)) + np.repeat(8 * np.eye(4)[:3], [40, 30, 20], axis=0)


def test_two_columns_are_drawn_in_original_units_on_the_given_axes():
    frame = pd.DataFrame({"cost $ and $^": 1000 + POINTS[:, 0], "size": POINTS[:, 1]})
    model = kmeans(read_table(frame), 3, random_state=0)
    ax = Figure().subplots()
    assert plots.clusters(frame, model, ax) is ax
    ax.figure.draw_without_rendering()  # raises if the name is parsed as mathtext
    assert ax.get_xlabel() == "cost $ and $^"
    np.testing.assert_allclose(np.sort(ax.collections[0].get_offsets(), axis=0), np.sort(frame, axis=0))
    np.testing.assert_allclose(ax.collections[1].get_offsets(), frame.groupby(model.labels).mean())


@pytest.mark.parametrize("points", [POINTS, POINTS[:, :1], scipy.sparse.csr_array(POINTS.clip(0))])
@pytest.mark.parametrize("is_estimator", [False, True])
def test_any_feature_count_and_model_type(points, is_estimator):
    estimator = KMeans(3, random_state=0).fit(points)
    model = estimator if is_estimator else estimator.result_
    assert ("of the variance" in plots.clusters(points, model).get_xlabel()) == (points.shape[1] > 2)
    assert get_strings(plots.silhouettes(points, model).get_yticklabels()) == ["0", "1", "2"]
    assert len(plots.profiles(points, model).get_yticklabels()) == 3


def test_sampling_keeps_a_single_row_cluster():
    points = np.vstack([np.random.default_rng(0).normal(size=(200_000, 2)), [[6, 6]]])
    model = KMeans(2, init=points[-2:], max_iter=1, kernels="portable").fit(points[-2:])
    model.cluster_centers_ = np.array([[0.0, 0.0], [11.0, 11.0]])
    ax = plots.clusters(points, model)
    assert len(ax.collections[0].get_offsets()) < 25_000
    assert "1 outlier lies beyond the axes" in ax.get_title("right")


@pytest.mark.parametrize("feature_count", [2, 4])
def test_outlier_does_not_compress_the_other_rows(feature_count):
    points = POINTS[:, :feature_count]
    expected_ax = plots.clusters(points, kmeans(points, 3, random_state=0))
    points = np.vstack([points, np.full(feature_count, 1e4)])
    ax = plots.clusters(points, kmeans(points, 4, random_state=0))
    np.testing.assert_allclose(ax.viewLim.size, expected_ax.viewLim.size, rtol=0.2)
    assert "1 outlier lies beyond the axes" in ax.get_title("right")
    assert "3" in get_strings(ax.texts)


def test_small_distant_cluster_is_not_an_outlier():
    points = np.random.default_rng(0).normal(size=(300, 2))
    points[:9] += 50
    ax = plots.clusters(points, kmeans(points, 2, random_state=0))
    assert ax.get_title("right") == ""
    assert ax.get_xlim()[1] > 50


def test_loading_arrows_point_to_the_cluster_with_high_values():
    frame = pd.DataFrame(POINTS, columns=["a", "b", "c", "noise"])
    ax = plots.clusters(frame, kmeans(frame, 3, random_state=0))
    tips = {text.get_text(): text.xy for text in ax.texts if text.get_text() in frame}
    assert sorted(tips) == ["a", "b", "c"]
    for name, center in zip("abc", ax.collections[1].get_offsets(), strict=True):
        assert np.dot(tips[name], center) > 0.9 * np.linalg.norm(tips[name]) * np.linalg.norm(center)


@pytest.mark.parametrize(("k", "feature_count"), [(1, 2), (2, 3), (2, 45), (25, 6)])
def test_no_label_is_clipped(k, feature_count):
    names = [f"a rather long name of column {index}" for index in range(feature_count)]
    table = read_table(pd.DataFrame(np.random.default_rng(0).normal(size=(99, feature_count)), columns=names))
    model = kmeans(table, k, algorithm="lloyd", random_state=0)
    for draw in (plots.clusters, plots.profiles, plots.silhouettes):
        assert_no_clipped_text(draw(table, model).figure)
    assert_no_clipped_text(plots.categories(profile(model, (names * 99)[:99])).figure)


def test_sweep_marks_the_elbow_and_the_recommendation():
    sweep = choose_k(POINTS, range(1, 6), random_state=0)
    assert get_strings(sweep.plot().get_legend().texts) == ["recommended, k=3", "elbow, k=3"]
    np.testing.assert_array_equal(plots.scores(sweep)[0, 0].lines[1].get_ydata(), sweep.silhouette)


def test_stability_bars_have_the_given_heights():
    ax = plots.draw_stability([1.0, 0.42])
    assert [bar.get_height() for bar in ax.patches] == [1.0, 0.42]
    assert_no_clipped_text(ax.figure)


def test_heatmaps_show_original_units_tags_and_shares():
    table = read_table({"cm": [150, 150, 150, 190], "kg": [50, 52, 54, 90]})
    ax = plots.profiles(table, kmeans(table, 2, random_state=0))
    assert get_strings(ax.texts) == ["150", "52", "190", "90"]

    items = read_tags([["pet", "purrs"]] * 3 + [["pet", "barks"]] * 2)
    ax = plots.profiles(items, kmeans(items, 2, random_state=0))
    assert get_strings(ax.get_xticklabels()) == ["purrs", "barks"]

    ax = plots.categories(profile([0, 0, 0, 1], "aabb"))
    assert get_strings(ax.texts)[2:] == ["67%", "33%", "0%", "100%"]


def test_history_ends_at_the_model_and_every_step_is_drawn(tmp_path):
    history = plots.History()
    model = KMeans(4, init="random", algorithm="lloyd", n_init=3, callback=history, random_state=1).fit(
        POINTS
    )
    centers = history.get_centers(model)
    assert len(centers) == model.n_iter_ + 1
    np.testing.assert_allclose(centers[-1], model.cluster_centers_)
    assert all((seed == POINTS).all(axis=1).any() for seed in centers[0])

    titles = [ax.get_title("left") for ax in plots.steps(POINTS, model, history).flat if ax.axison]
    assert titles == ["Start", *(f"Step {step}" for step in range(1, len(centers)))]
    plots.animation(POINTS, model, history).save(tmp_path / "steps.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "steps.gif") as gif:
        assert gif.n_frames == len(centers)
