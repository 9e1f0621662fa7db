import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from xkmeans.kernels.cpu import min_cost_flow
from xkmeans.transport.flow import Arcs, Transport
from xkmeans.transport.limits import make_size_limits

FORBIDDEN_COST = 1e6


def make_transport(labels, costs, limits, prices):
    """`labels` and `costs` (m, n) are each row's candidates."""
    labels = labels.astype(np.int32)
    costs = costs.astype(np.float64)
    rows = np.tile(np.arange(labels.shape[1], dtype=np.int32), len(labels) - 1)
    return Transport(labels[0], costs[0], Arcs(rows, labels[1:].ravel(), costs[1:].ravel()), prices, limits)


def compute_least_cost(labels, costs, k, size):
    matrix = np.full((labels.shape[1], k), FORBIDDEN_COST)
    np.minimum.at(matrix, (np.arange(labels.shape[1]), labels), costs)
    matrix = matrix.repeat(size, axis=1)
    return matrix[linear_sum_assignment(matrix)].sum()


@pytest.mark.parametrize("cost_levels", [2, 10**4])
@pytest.mark.parametrize(("k", "size"), [(3, 100), (40, 10), (600, 1)])
def test_the_flow_is_the_cheapest_from_any_prices(k, size, cost_levels):
    rng = np.random.default_rng(k)
    labels = rng.integers(k, size=(5, k * size))
    labels[-1] = rng.permutation(k * size) % k  # so that the limits can be met
    costs = rng.integers(cost_levels, size=labels.shape)
    limits = make_size_limits(size, size, k * size, k)
    transport = make_transport(labels, costs, limits, rng.normal(size=k) * cost_levels)
    transport.assign_rows(max_gap=0)
    assert np.all(transport.count_sizes() == size)
    assert transport.costs.sum() == compute_least_cost(labels, costs, k, size)


def test_a_tolerance_costs_less_than_the_gap():
    rng = np.random.default_rng(0)
    labels = rng.integers(40, size=(5, 800))
    costs = 1 + rng.random(labels.shape) + labels / 40
    transport = make_transport(labels, costs, make_size_limits(20, 20, 800, 40), np.zeros(40))
    transport.assign_rows(max_gap=0.05)
    assert np.all(transport.count_sizes() == 20)
    assert 1 < transport.costs.sum() / compute_least_cost(labels, costs, 40, 20) < 1.005


def test_a_node_may_gain_more_edges_than_it_has_space_for(monkeypatch):
    k = 400
    graphs = []
    allocate_graph = min_cost_flow._allocate_graph

    def record_graph(*arguments):
        graphs.append(allocate_graph(*arguments))
        return graphs[-1]

    monkeypatch.setattr(min_cost_flow, "_allocate_graph", record_graph)
    # Node 0 starts empty and must take one row from every other node, which gives it an edge to each.
    others = np.arange(1, k).repeat(2)
    labels = np.stack([others, np.zeros_like(others)])
    costs = np.stack([np.zeros(len(others)), np.tile([1, 2], k - 1)])
    sizes = np.append(k - 1, np.ones(k - 1, int))
    transport = make_transport(labels, costs, make_size_limits(sizes, sizes, len(others), k), np.zeros(k))
    transport.assign_rows(max_gap=0)
    assert len(graphs) > 1
    assert transport.labels.tolist() == [label for other in range(1, k) for label in (0, other)]


def test_an_excess_with_no_exit_is_reported():
    labels = np.array([[0, 0, 0, 0, 1, 2], [1, 1, 1, 1, 0, 1]])
    transport = make_transport(labels, np.ones(labels.shape), make_size_limits(2, 2, 6, 3), np.zeros(3))
    transport.assign_rows(max_gap=0)
    assert transport.is_infeasible.tolist() == [True, True, False]
