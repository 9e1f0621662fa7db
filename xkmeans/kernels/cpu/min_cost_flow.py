"""The transport problem between rows and k nodes, by successive shortest paths with node prices.

An arc moves one row from its node to another. Its reduced cost is the change in the row's cost plus price.
The arcs between two nodes form one edge, a heap whose order does not depend on the prices. Each node has a
quota between its limits. A sink, node k, balances their sum: an edge to it raises a quota, and an edge from
it lowers one. With no tolerance, no reduced cost is ever negative, so the result is the cheapest.
"""

from typing import NamedTuple

import numpy as np

from .jit import compile_inline, compile_kernel, compile_subroutine, widen_index
from .pairing_heap import NO_ITEM, HeapForest, allocate_heap_forest, insert_item, remove_item

_ROUNDING = 2.0**-44  # of a reduced cost, relative to its terms
_MAX_PATHS_PER_CALL = 2**12  # Python handles an interrupt between calls
_FINISHED, _PAUSED, _FULL = range(3)


class Assignment(NamedTuple):
    """Each row's node and cost, and the arcs to its other candidates. A move swaps an arc with its row's."""

    labels: np.ndarray  # (n,)
    costs: np.ndarray  # (n,)
    arc_rows: np.ndarray
    arc_labels: np.ndarray
    arc_costs: np.ndarray


class Nodes(NamedTuple):
    prices: np.ndarray  # (k + 1,)
    excess: np.ndarray  # (k + 1,): the rows above the quota; for the sink, the quotas' sum above n
    quotas: np.ndarray  # (k,)
    lower: np.ndarray  # (k,)
    upper: np.ndarray  # (k,)
    is_infeasible: np.ndarray  # (k + 1,): reached from an excess that can reach no deficit


class _Graph(NamedTuple):
    """A node's edges start at its offset, in the order of their creation, as does its hash table of them."""

    offsets: np.ndarray  # (k + 1,), a power of two apart
    degrees: np.ndarray  # (k,)
    max_degrees: np.ndarray  # (k,): above it, another row's arcs might not fit
    edges_by_hash: np.ndarray
    heads: np.ndarray
    roots: np.ndarray  # the cheapest arc of each edge
    lengths: np.ndarray  # its change in cost, without the prices; infinity if there is none
    arcs: HeapForest
    first_arcs: np.ndarray  # (n,): a linked list for each row
    next_arcs: np.ndarray


class _Search(NamedTuple):
    """Dijkstra's workspace. A node's key in the queue is its distance, and infinity between searches."""

    queue: HeapForest
    reached_nodes: np.ndarray
    parents: np.ndarray
    parent_edges: np.ndarray
    parent_lengths: np.ndarray
    tolerance: float


def remove_excess(assignment: Assignment, nodes: Nodes, tolerance: float) -> np.ndarray:
    """Move rows, in place, until no excess can reach a deficit. Returns the cheapest arc of each edge.

    A path may be longer than the shortest by `tolerance`, which saves most of the search in a dense graph.
    """
    node_count = len(nodes.prices)
    queue = allocate_heap_forest(node_count)
    queue.keys[:] = np.inf
    reached_nodes, parents, parent_edges = np.empty((3, node_count), np.int64)
    search = _Search(queue, reached_nodes, parents, parent_edges, np.empty(node_count), tolerance)
    while True:
        graph = _allocate_graph(assignment, node_count - 1)
        _insert_all_arcs(assignment, graph)
        status = _PAUSED
        while status == _PAUSED:
            status = _augment_paths(assignment, nodes, graph, search)
        if status == _FINISHED:
            return graph.roots[graph.roots != NO_ITEM]
        del graph  # frees it before the next, which has no empty edges, is built


def _allocate_graph(assignment: Assignment, k: int) -> _Graph:
    n = len(assignment.labels)
    arc_count = len(assignment.arc_rows)
    row_arc_counts = np.bincount(assignment.arc_rows, minlength=n)
    max_row_arcs = int(row_arc_counts.max())
    node_arc_counts = np.maximum(np.bincount(assignment.labels, row_arc_counts, k), arc_count / k)
    # A hash table may be three quarters full. One of k slots has no collisions, and cannot fill.
    min_capacities = np.minimum(1.5 * (node_arc_counts + max_row_arcs + 1), k)
    capacities = 2 ** np.ceil(np.log2(min_capacities)).astype(int)
    offsets = np.append(0, np.cumsum(capacities))
    edge_count = offsets[-1]
    return _Graph(
        offsets,
        degrees=np.zeros(k, np.int64),
        max_degrees=np.where(capacities >= k, k, capacities * 3 // 4 - max_row_arcs),
        edges_by_hash=np.full(edge_count, NO_ITEM, np.int32),
        heads=np.empty(edge_count, np.int32),
        roots=np.full(edge_count, NO_ITEM, np.int32),
        lengths=np.empty(edge_count),
        arcs=allocate_heap_forest(arc_count),
        first_arcs=np.full(n, NO_ITEM, np.int32),
        next_arcs=np.empty(arc_count, np.int32),
    )


@compile_inline
def _swap_arc(assignment: Assignment, arc: int) -> None:
    row = assignment.arc_rows[arc]
    assignment.labels[row], assignment.arc_labels[arc] = assignment.arc_labels[arc], assignment.labels[row]
    assignment.costs[row], assignment.arc_costs[arc] = assignment.arc_costs[arc], assignment.costs[row]


@compile_kernel
def move_to_cheapest(assignment: Assignment, prices: np.ndarray) -> None:
    """Move each row to its candidate of least cost plus price, unless only rounding favors that."""
    for arc in range(len(assignment.arc_rows)):
        row = assignment.arc_rows[arc]
        price = prices[assignment.labels[row]]
        arc_price = prices[assignment.arc_labels[arc]]
        rounding = _ROUNDING * (assignment.costs[row] + abs(price) + abs(arc_price))
        if assignment.arc_costs[arc] - assignment.costs[row] + (arc_price - price) < -rounding:
            _swap_arc(assignment, arc)


@compile_inline
def _find_edge(graph: _Graph, tail: int, head: int) -> int:
    """Creates the edge if there is none."""
    offset = graph.offsets[tail]
    mask = graph.offsets[tail + 1] - offset - 1
    slot = head & mask
    while graph.edges_by_hash[offset + slot] != NO_ITEM:
        edge = offset + graph.edges_by_hash[offset + slot]
        if graph.heads[edge] == head:
            return edge
        slot = (slot + 1) & mask
    index = graph.degrees[tail]
    graph.degrees[tail] += 1
    graph.edges_by_hash[offset + slot] = index
    graph.heads[offset + index] = head
    return offset + index


@compile_inline
def _update_edge(assignment: Assignment, graph: _Graph, arc: int, is_inserted: bool) -> None:
    """Insert `arc` into the edge that it now belongs to, or remove it from there."""
    row = assignment.arc_rows[arc]
    edge = _find_edge(graph, assignment.labels[row], assignment.arc_labels[arc])
    root = widen_index(graph.roots[edge])
    if is_inserted:
        root = insert_item(graph.arcs, root, arc, assignment.arc_costs[arc] - assignment.costs[row])
    else:
        root = remove_item(graph.arcs, root, arc)
    graph.roots[edge] = root
    graph.lengths[edge] = np.inf if root == NO_ITEM else graph.arcs.keys[root]


@compile_kernel
def _insert_all_arcs(assignment: Assignment, graph: _Graph) -> None:
    for arc in range(len(assignment.arc_rows)):
        row = assignment.arc_rows[arc]
        graph.next_arcs[arc] = graph.first_arcs[row]
        graph.first_arcs[row] = arc
        _update_edge(assignment, graph, arc, True)


@compile_subroutine
def _move_row(assignment: Assignment, graph: _Graph, moved_arc: int) -> None:
    """All arcs of the row leave their edges, and then start from its new node."""
    for is_inserted in (False, True):
        if is_inserted:
            _swap_arc(assignment, moved_arc)
        arc = widen_index(graph.first_arcs[assignment.arc_rows[moved_arc]])
        while arc != NO_ITEM:
            _update_edge(assignment, graph, arc, is_inserted)
            arc = graph.next_arcs[arc]


@compile_subroutine
def _find_path(nodes: Nodes, graph: _Graph, search: _Search, source: int) -> int:
    """The nearest deficit, with prices raised so that its path is about free; `NO_ITEM` if there is none."""
    sink = len(nodes.quotas)
    distances = search.queue.keys
    root = insert_item(search.queue, widen_index(NO_ITEM), source, 0.0)
    search.reached_nodes[0] = source
    reached_count = 1
    deficit_distance = np.inf  # the least so far; no farther node needs to be queued
    deficit = NO_ITEM
    while root != NO_ITEM and distances[root] + search.tolerance < deficit_distance:
        tail = root
        root = remove_item(search.queue, root, tail)
        distance = distances[tail]
        price = nodes.prices[tail]
        offset = graph.offsets[tail]
        degree = sink if tail == sink else graph.degrees[tail]
        for index in range(degree + (tail != sink)):
            if tail == sink:
                head = index
                length = 0.0 if nodes.quotas[head] > nodes.lower[head] else np.inf
            elif index == degree:
                head = sink
                length = 0.0 if nodes.quotas[tail] < nodes.upper[tail] else np.inf
            else:
                head = graph.heads[offset + index]
                length = graph.lengths[offset + index]
            head_distance = distance + max(length + (nodes.prices[head] - price), 0.0)
            if head_distance >= min(distances[head], deficit_distance):
                continue
            if distances[head] == np.inf:
                search.reached_nodes[reached_count] = head
                reached_count += 1
            else:
                root = remove_item(search.queue, root, head)
            root = insert_item(search.queue, root, head, head_distance)
            search.parents[head] = tail
            search.parent_edges[head] = offset + index
            search.parent_lengths[head] = length
            if nodes.excess[head] < 0:
                deficit = head
                deficit_distance = head_distance

    radius = np.inf if root == NO_ITEM else distances[root]  # every nearer node has been scanned
    for index in range(reached_count):
        node = search.reached_nodes[index]
        if root == NO_ITEM:
            nodes.is_infeasible[node] = True
        else:
            nodes.prices[node] += max(radius - distances[node], 0.0)
        distances[node] = np.inf
    return deficit


@compile_kernel
def _augment_paths(assignment: Assignment, nodes: Nodes, graph: _Graph, search: _Search) -> int:
    sink = len(nodes.quotas)
    path_count = 0
    for source in range(sink + 1):
        is_path_free = False  # identical rows follow one another without a new search
        target = NO_ITEM
        while nodes.excess[source] > 0 and not nodes.is_infeasible[source]:
            if not is_path_free:
                target = _find_path(nodes, graph, search, source)
            if target == NO_ITEM:
                break
            nodes.excess[source] -= 1
            nodes.excess[target] += 1
            is_path_free = nodes.excess[target] < 0
            is_full = False
            head = target
            while head != source:  # from the end, so that no move changes an edge that is still to be used
                tail = search.parents[head]
                if head == sink:
                    nodes.quotas[tail] += 1
                    is_path_free &= nodes.quotas[tail] < nodes.upper[tail]
                elif tail == sink:
                    nodes.quotas[head] -= 1
                    is_path_free &= nodes.quotas[head] > nodes.lower[head]
                else:
                    edge = search.parent_edges[head]
                    _move_row(assignment, graph, widen_index(graph.roots[edge]))
                    is_path_free &= graph.lengths[edge] <= search.parent_lengths[head]
                    is_full |= graph.degrees[head] > graph.max_degrees[head]
                head = tail
            path_count += 1
            if is_full or path_count == _MAX_PATHS_PER_CALL:
                return _FULL if is_full else _PAUSED
    return _FINISHED
