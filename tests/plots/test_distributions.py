import numpy as np
import pytest

from xkmeans import kmeans, plots, read_table, read_tags
from xkmeans.analysis import describe_segments

from ..analysis.customers import FEATURES, make_customers
from .assertions import assert_no_clipped_text, get_strings


@pytest.fixture(scope="module")
def customers():
    frame = make_customers(400).drop(columns="truth")
    frame["channel"] = frame.channel.replace({"web": "_web $x^$"})
    table = read_table(frame, columns=FEATURES, categorical=["channel"])
    return frame, table, kmeans(table, 4, kernels="portable", random_state=0)


def test_panels_show_medians_and_level_shares(customers):
    frame, table, model = customers
    axes = plots.draw_distributions(describe_segments(table, model))
    assert_no_clipped_text(axes[0, 0].figure)
    panels = {ax.get_title("left"): ax for ax in axes.flat if ax.axison}
    assert {"spend", "channel", "age (not clustered)"} < set(panels)
    assert panels["spend"].get_xscale() == "log"
    assert get_strings(panels["spend"].get_yticklabels()) == ["0", "1", "2", "3", "all"]
    expected_medians = [*frame.spend.groupby(model.labels).median(), frame.spend.median()]
    np.testing.assert_allclose(panels["spend"].collections[-1].get_offsets()[:, 0], expected_medians)

    levels = get_strings(panels["channel"].get_legend().texts)
    assert sorted(levels) == ["_web $x^$", "phone", "store"]
    phone_bars = panels["channel"].containers[levels.index("phone")]
    expected_shares = (frame.channel == "phone").groupby(model.labels).mean()
    np.testing.assert_allclose([bar.get_width() for bar in phone_bars][:4], expected_shares)


def test_profiles_show_levels_as_percentages(customers):
    frame, table, model = customers
    ax = plots.profiles(table, model)
    column = get_strings(ax.get_xticklabels()).index("channel=phone")
    assert get_strings(ax.texts)[column] == f"{(frame.channel[model.labels == 0] == 'phone').mean():.0%}"


def test_logged_columns_with_zeros_have_log_axes():
    frame = make_customers(200)[["orders", "spend"]] - [1, 0]
    table = read_table(frame, log=["orders", "spend"])
    ax = plots.clusters(table, kmeans(table, 2, random_state=0))
    assert ax.get_xscale() == "symlog"
    assert ax.get_yscale() == "log"
    assert_no_clipped_text(ax.figure)


def test_summary_without_columns_is_rejected():
    items = read_tags([["a", "b"], ["c", "d"]])
    with pytest.raises(ValueError, match="no columns to plot"):
        plots.draw_distributions(describe_segments(items, kmeans(items, 2)))
