"""The sentences of a summary."""

import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.report import Run
from xkmeans.report.formatting import format_finding_fields, format_headline, format_method_fields


@pytest.fixture(scope="module")
def summary():
    rows = np.arange(12.0).reshape(6, 2)
    return Run(rows, kmeans(rows, 2, random_state=0)).summary


@pytest.mark.parametrize(
    ("stability", "expected"),
    [
        ([0.8, 0.4], "Cluster 0 is uncertain. Cluster 1 is unstable."),
        ([0.8] * 2 + [0.4] * 9, "Clusters 0, 1 are uncertain. 9 of the clusters are unstable."),
    ],
)
def test_stability_distinguishes_cluster_numbers_from_counts(summary, stability, expected):
    changes = {"stability": stability, "k": len(stability), "sizes": [3] * len(stability)}
    assert dict(format_finding_fields(summary | changes, 5))["Stability"].endswith(expected)


def test_equal_sizes_are_stated_once(summary):
    balanced = summary | {"k": 200, "sizes": [400] * 200, "size_min": 400, "size_max": 400}
    assert "Sizes" not in dict(format_finding_fields(balanced, 5))
    assert dict(format_method_fields(balanced, 5))["Size limits"].startswith("Each cluster has 400 rows.")


def test_headline_counts_many_inputs(summary):
    assert format_headline(summary | {"inputs": ["a.csv", "b.csv"]}).endswith("from a.csv and b.csv")
    assert format_headline(summary | {"inputs": ["a.csv", "b.csv", "c.csv"]}).endswith("from 3 files")
