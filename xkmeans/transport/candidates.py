"""The passes over the rows, which give the host's solvers their costs."""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..arrays import Array, to_host
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.row_operations import RowOperation
from ..sources import DataSource

# With fewer, a change of prices more often favors a cluster outside them, which costs another pass.
_CANDIDATE_COUNT = 4
_ASSIGNED_COSTS = RowOperation("assigned-costs", attrgetter("costs"))


class Candidates(NamedTuple):
    """The clusters of least cost plus price for one batch item, cheapest first."""

    labels: np.ndarray  # (m, n), so that reducing over the candidates runs along contiguous memory
    costs: np.ndarray  # (m, n), without the prices


def find_candidates(
    source: DataSource, centers: Array, prices: np.ndarray, count: int = _CANDIDATE_COUNT
) -> list[Candidates]:
    count = min(count, centers.shape[1])
    operations = [
        RowOperation(f"top-{count}-{field}", partial(_get_top_field, field, count), count)
        for field in Candidates._fields
    ]
    assignment = Assignment(centers, prices=prices - prices.min(axis=1, keepdims=True))
    labels, costs = map(to_host, source.map_rows(operations, assignment))
    return [
        Candidates(np.ascontiguousarray(item_labels.T), np.ascontiguousarray(item_costs.T, np.float64))
        for item_labels, item_costs in zip(labels, costs, strict=True)
    ]


def compute_label_costs(source: DataSource, centers: Array, labels: Array) -> np.ndarray:
    """The cost (B, n) of each row at the center that `labels` gives it."""
    (costs,) = source.map_rows([_ASSIGNED_COSTS], Assignment(centers, labels))
    return to_host(costs).astype(np.float64, copy=False)


def _get_top_field(field: str, count: int, assigned: AssignedBlock) -> Array:
    return getattr(assigned.find_top_centers(count), field)
