"""Uniform samples of row indices."""

import numpy as np


def draw_row_indices(row_count: int, max_rows: int, seed: int | None) -> np.ndarray:
    """At most `max_rows` distinct indices below `row_count`, ascending."""
    if row_count <= max_rows:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_rows, replace=False))
