"""Pairing heaps of the items 0 to m − 1, with insertion in constant time and removal of any item.

Many heaps share one `HeapForest`. A heap is known by its root, the item of least key, or by `NO_ITEM`.
"""

from typing import NamedTuple

import numpy as np

from .jit import compile_inline, compile_subroutine, widen_index

NO_ITEM = -1
_CHILD, _NEXT, _PREVIOUS = range(3)  # a first child's previous item is its parent


class HeapForest(NamedTuple):
    keys: np.ndarray  # (m,)
    links: np.ndarray  # (m, 3)


def allocate_heap_forest(item_count: int) -> HeapForest:
    return HeapForest(np.empty(item_count), np.empty((item_count, 3), np.int32))


@compile_inline
def _merge_heaps(forest: HeapForest, first: int, second: int) -> int:
    if first == NO_ITEM or second == NO_ITEM:
        return max(first, second)
    root = second if forest.keys[second] < forest.keys[first] else first
    child = first + second - root
    sibling = forest.links[root, _CHILD]
    forest.links[root, _CHILD] = child
    forest.links[child, _PREVIOUS] = root
    forest.links[child, _NEXT] = sibling
    if sibling != NO_ITEM:
        forest.links[sibling, _PREVIOUS] = child
    return root


@compile_inline
def insert_item(forest: HeapForest, root: int, item: int, key: float) -> int:
    """Returns the new root."""
    forest.keys[item] = key
    forest.links[item, _CHILD] = NO_ITEM
    return _merge_heaps(forest, widen_index(root), widen_index(item))


@compile_subroutine
def remove_item(forest: HeapForest, root: int, item: int) -> int:
    """Returns the new root."""
    links = forest.links
    if item == root:
        root = NO_ITEM
    else:
        previous = links[item, _PREVIOUS]
        sibling = links[item, _NEXT]
        links[previous, _CHILD if links[previous, _CHILD] == item else _NEXT] = sibling
        if sibling != NO_ITEM:
            links[sibling, _PREVIOUS] = previous

    # Merge the children in pairs, and then the pairs from last to first: logarithmic amortized time.
    last_pair = NO_ITEM
    child = widen_index(links[item, _CHILD])
    while child != NO_ITEM:
        partner = widen_index(links[child, _NEXT])
        later_child = NO_ITEM if partner == NO_ITEM else links[partner, _NEXT]
        pair = _merge_heaps(forest, child, partner)
        links[pair, _NEXT] = last_pair
        last_pair = pair
        child = later_child
    subtree = NO_ITEM
    while last_pair != NO_ITEM:
        earlier_pair = links[last_pair, _NEXT]
        subtree = _merge_heaps(forest, subtree, last_pair)
        last_pair = earlier_pair
    return _merge_heaps(forest, root, subtree)
