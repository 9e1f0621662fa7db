from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from xkmeans import kmeans, plots
from xkmeans.analysis import describe_topics

from .assertions import assert_no_clipped_text, get_strings

GROUP_COUNT = 4


def make_topics(k):
    """Return topics of two rows each and their model. Cluster i belongs to group i % GROUP_COUNT."""
    rng = np.random.default_rng(0)
    centers = 30 * np.eye(32)[np.arange(k) % GROUP_COUNT] + rng.normal(size=(k, 32))
    vectors = np.repeat(centers, 2, axis=0) + rng.normal(0, 0.01, (2 * k, 32))
    model = kmeans(vectors, k, init=centers, kernels="portable")
    names = [f"word{label} $x^$" for label in model.labels]
    return describe_topics(model, model.nearest(vectors), names), model


@pytest.mark.parametrize("k", [1, 3, 24])
def test_small_map_labels_every_cluster(k):
    topics, model = make_topics(k)
    ax = plots.draw_topic_map(topics, model)
    assert [text.split(":")[0] for text in get_strings(ax.texts)] == [str(cluster) for cluster in range(k)]
    assert len({text.get_position() for text in ax.texts}) == k
    assert_no_clipped_text(ax.figure)
    for draw in (plots.draw_topic_sizes, plots.draw_topic_spreads):
        assert_no_clipped_text(draw(topics).figure)


def test_large_map_keeps_groups_together_and_labels_apart():
    topics, model = make_topics(120)
    ax = plots.draw_topic_map(topics, model)
    assert_no_clipped_text(ax.figure)
    positions = ax.collections[0].get_offsets()
    nearest = cdist(positions, positions).argsort(axis=1)[:, 1]
    np.testing.assert_array_equal(nearest % GROUP_COUNT, np.arange(120) % GROUP_COUNT)
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) >= 2 * GROUP_COUNT
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))

    ax = plots.draw_topic_sizes(topics)
    assert ax.get_title("left") == "The 50 largest clusters"
    assert get_strings(ax.get_yticklabels())[0] == "0: word0"


@pytest.mark.parametrize("k", [12, 60])
def test_spreads_of_equal_sizes_are_listed_in_descending_order(k):
    topics, _ = make_topics(k)
    ax = plots.draw_topic_spreads(topics)
    spreads = sorted((topic.spread for topic in topics), reverse=True)
    expected = spreads if k <= 50 else spreads[:25] + spreads[-25:]
    assert [bar.get_width() for bar in ax.patches] == expected
    assert_no_clipped_text(ax.figure)


def test_spreads_of_unequal_sizes_are_plotted_against_size():
    topics = [replace(topic, size=10 + topic.cluster) for topic in make_topics(12)[0]]
    ax = plots.draw_topic_spreads(topics)
    assert ax.collections[0].get_offsets().tolist() == [[topic.size, topic.spread] for topic in topics]
    assert_no_clipped_text(ax.figure)
