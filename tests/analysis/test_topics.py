import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from xkmeans import KMeans, kmeans
from xkmeans.analysis import describe_topics
from xkmeans.analysis.topics import find_distinctive_words

SIZES = [30, 20, 10]
SUBJECTS = ["Perl", "font", "chess"]


@pytest.fixture(scope="module")
def corpus():
    """Vectors and names of three topics. The first two centers are the closest pair."""
    centers = np.zeros((3, 16))
    centers[:, :3] = [[9, 3, 0], [3, 9, 0], [0, 0, 9]]
    noise = np.random.default_rng(0).normal(size=(60, 16)) * np.repeat([0.1, 0.3, 0.6], SIZES)[:, None]
    names = [f"The {subject} package, id{row}" for row, subject in enumerate(np.repeat(SUBJECTS, SIZES))]
    return np.repeat(centers, SIZES, axis=0) + noise, names


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_topics_match_a_direct_computation(corpus, metric):
    vectors, names = corpus
    estimator = KMeans(3, metric=metric, random_state=0).fit(vectors)
    topics = describe_topics(estimator, estimator.result_.nearest(vectors), names)
    distances = cdist(vectors, estimator.cluster_centers_, metric)
    center_distances = cdist(estimator.cluster_centers_, estimator.cluster_centers_, metric)
    assert [topic.size for topic in topics] == SIZES
    assert [topic.words for topic in topics] == [["perl"], ["font"], ["chess"]]
    for topic in topics:
        member_distances = distances[estimator.labels_ == topic.cluster, topic.cluster]
        assert topic.spread == pytest.approx(member_distances.mean())
        assert topic.central_rows == np.argsort(distances[:, topic.cluster])[:5].tolist()
        assert topic.central_names == [names[row] for row in topic.central_rows]
        expected_distances = np.sort(center_distances[topic.cluster])[1:]
        assert [neighbor.distance for neighbor in topic.neighbors] == pytest.approx(expected_distances)
    assert [neighbor.cluster for neighbor in topics[0].neighbors] == [1, 2]
    assert json.loads(json.dumps(topics[0].to_json()))["neighbors"][0]["cluster"] == 1


def test_words_include_capital_letter_names_and_no_plural_of_another():
    texts = ["A GNU R library, C++ libraries", "GNU R libraries: C++ library", "serif font", "sans font"]
    words = find_distinctive_words(texts, np.array([0, 0, 1, 1]), 2)
    assert sorted(words[0]) == ["C++", "R", "gnu", "library"]


def test_sample_with_true_sizes_describes_the_largest_clusters(corpus):
    vectors, names = corpus
    model = kmeans(vectors, 3, random_state=0)
    topics = describe_topics(model, model.nearest(vectors[:40]), names[:40], sizes=[900, 5, 70], max_topics=2)
    assert [(topic.cluster, topic.size) for topic in topics] == [(0, 900), (2, 70)]
    assert topics[1].spread is None
    assert topics[1].central_names == []


def test_missing_names_and_unlabeled_rows_are_skipped():
    model = kmeans([[0.0], [10.0]], 2, init=[[0.0], [10.0]])
    assignment = (np.array([-1, 0, 0, 0, 1]), np.array([np.nan, 0.3, 0.1, 0.2, 0]))
    topics = describe_topics(model, assignment, pd.Series(["lost", "red fox", None, "red hen", "owl"]))
    assert topics[0].central_rows == [2, 3, 1]
    assert topics[0].central_names == ["red hen", "red fox"]
    assert [topic.words for topic in topics] == [["red"], ["owl"]]
    assert describe_topics(model, assignment)[0].words == []
    assert describe_topics(model, assignment, ["1", "2", "3", "4", "5"])[0].words == []
    with pytest.raises(ValueError, match="2 names, but assignment has 5 rows"):
        describe_topics(model, assignment, ["a", "b"])


def test_single_cluster_has_no_neighbors(corpus):
    vectors, names = corpus
    model = kmeans(vectors, 1)
    (topic,) = describe_topics(model, model.nearest(vectors), names)
    assert topic.neighbors == []
    assert topic.size == 60


def test_words_in_other_scripts_and_plural_variants():
    texts = [
        "今天足球赛",
        "足球新闻",
        "Крупный ГОРОД",
        "город у моря",
        "नया खेल",
        "खेल हिंदी",
        "font fonts",
        "fonts font",
    ]
    words = find_distinctive_words(texts, np.repeat(range(4), 2), 4)
    assert words == {0: ["足球"], 1: ["город"], 2: ["खेल"], 3: ["font"]}
