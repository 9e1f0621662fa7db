import numpy as np
import pytest

from xkmeans.pipeline.inputs import LabeledBatch
from xkmeans.report.statistics import LabelStatistics, RowSelection
from xkmeans.report.tables import format_number_column


def reduce_batches(labels, distances, batch_count):
    statistics = LabelStatistics(1000, 0.5, RowSelection(900, 3), RowSelection(900, 2))
    for rows in np.array_split(np.arange(len(labels)), batch_count):
        statistics.add_batch(
            LabeledBatch(
                labels[rows], distances[rows], lambda indices, _, rows=rows: list(map(str, rows[indices]))
            )
        )
    return statistics


def test_selected_rows_are_exact_and_independent_of_the_batches():
    rng = np.random.default_rng(0)
    labels = rng.integers(1000, size=5000)
    distances = rng.integers(4, size=5000).astype(float)  # with ties
    whole = reduce_batches(labels, distances, 1)
    batched = reduce_batches(labels, distances, 7)
    order = np.argsort(distances, kind="stable")
    for cluster in range(900):
        assert batched.central_rows.get_names(cluster) == list(map(str, order[labels[order] == cluster][:3]))
    assert batched.central_rows.get_names(900) == []
    assert batched.random_rows.names == whole.random_rows.names
    np.testing.assert_array_equal(batched.get_sampled_assignment(), whole.get_sampled_assignment())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([33.5, 6837.2, None], ["34", "6,837", ""]),
        ([1, 31], ["1", "31"]),
        ([0.31, 1000.5], ["0.31", "1,000.50"]),
        ([-0.0009, 5.997], ["0.00", "6.00"]),
        ([0, 2.5e-9], ["0", "2.5e-09"]),
    ],
)
def test_number_column_has_common_decimals(values, expected):
    assert format_number_column(values) == expected
