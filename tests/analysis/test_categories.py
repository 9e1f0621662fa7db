import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from xkmeans import KMeans, profile
from xkmeans.analysis import agreement
from xkmeans.analysis.categories import select_significant_lifts


@pytest.mark.parametrize(
    ("row_count", "k", "category_count"), [(1, 1, 1), (17, 3, 2), (50, 1, 4), (5000, 12, 30)]
)
def test_agreement_and_p_values_match_scikit_learn_and_scipy(row_count, k, category_count):
    rng = np.random.default_rng(row_count)
    labels = rng.integers(k, size=row_count)
    is_dependent = rng.random(row_count) < 0.3
    categories = np.where(is_dependent, labels % category_count, rng.integers(category_count, size=row_count))
    actual = agreement(labels, categories)
    contingency = metrics.cluster.contingency_matrix(categories, labels)
    assert actual.ari == pytest.approx(metrics.adjusted_rand_score(categories, labels))
    assert actual.nmi == pytest.approx(metrics.normalized_mutual_info_score(categories, labels))
    assert actual.purity == contingency.max(axis=0).sum() / row_count

    frame = profile(labels, categories)
    distribution = stats.hypergeom(
        row_count, np.bincount(categories)[frame.category], np.bincount(labels)[frame.cluster]
    )
    tails = np.where(
        frame.lift < -1e-12, distribution.cdf(frame["count"]), distribution.sf(frame["count"] - 1)
    )
    expected = stats.false_discovery_control(np.minimum(1, 2 * tails))
    np.testing.assert_allclose(frame.p_value, expected, rtol=1e-6)


def test_profile_has_every_pair_and_ignores_missing_values():
    frame = profile([0, 0, 0, 1, 1, -1], ["a", "a", "b", "b", None, "a"])
    expected = [[0, "a", 2], [0, "b", 1], [1, "b", 1], [1, "a", 0]]
    assert frame[["cluster", "category", "count"]].to_numpy().tolist() == expected
    np.testing.assert_allclose(frame.share, [2 / 3, 1 / 3, 1, 0])
    np.testing.assert_allclose(frame.lift, [1 / 3, -1 / 3, 1, -1])
    assert frame.could_be_chance.all()
    with pytest.raises(ValueError, match="2 labels but 3 categories"):
        profile([0, 1], "abc")


def test_counts_equal_repeated_pairs():
    labels = [0, 0, 1, 1, 2]
    categories = ["a", "b", "a", "b", "c"]
    counts = [40, 3, 7, 25, 0]
    repeated = (np.repeat(labels, counts), np.repeat(categories, counts).tolist())
    assert agreement(labels, categories, counts) == agreement(*repeated)
    pd.testing.assert_frame_equal(profile(labels, categories, counts), profile(*repeated))
    with pytest.raises(ValueError, match="counts must hold one integer >= 0"):
        agreement(labels, categories, [1, 1, 1, 1, -1])


def test_labels_may_be_an_estimator_or_a_clustering():
    estimator = KMeans(2, random_state=0).fit([[0], [1], [2], [10], [11]])
    for model in (estimator, estimator.result_):
        assert agreement(model, "aaabb").ari == 1
        assert profile(model, "aaabb")["count"].tolist() == [3, 0, 2, 0]


def test_large_lift_with_three_rows_is_not_significant():
    labels = [0] * 500 + [1] * 500 + [2] * 3
    frame = profile(labels, ["a"] * 400 + ["b"] * 500 + ["a"] * 100 + ["rare"] * 3)
    assert frame.loc[frame.lift.idxmax(), "category"] == "rare"
    assert sorted(select_significant_lifts(frame).category) == ["a", "b"]
