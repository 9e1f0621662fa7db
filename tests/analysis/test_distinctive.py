import numpy as np
import scipy.sparse

from xkmeans import KMeans, kmeans, read_tags
from xkmeans.analysis import distinctive_tags, find_central_rows


def test_distinctive_tags_rank_above_shared_and_rare_tags():
    cats = [["pet", "purrs"]] * 11 + [["pet", "purrs", "odd"]]
    items = read_tags(cats + [["pet", "barks"]] * 8)
    tags = distinctive_tags(items, kmeans(items, 2, random_state=0))
    assert tags.groupby("cluster").tag.agg(list).tolist() == [["purrs", "odd"], ["barks"]]
    assert tags.iloc[0][["count", "share", "share_elsewhere"]].tolist() == [12, 1, 0]


def test_distinctive_tags_accepts_an_estimator():
    matrix = scipy.sparse.csr_array([[1.0, 0, 1]] * 3 + [[0, 1.0, 1]] * 2)
    tags = distinctive_tags(matrix, KMeans(2, random_state=0).fit(matrix))
    assert tags[["cluster", "column"]].to_numpy().tolist() == [[0, 0], [1, 1]]


def test_central_rows_are_sorted_by_distance():
    rows = find_central_rows(np.array([0, 2, 0, 0]), np.array([3.0, 9.0, 1.0, 2.0]), k=3, max_rows=2)
    assert [indices.tolist() for indices in rows] == [[2, 3], [], [1]]
