"""Two-dimensional layouts of cluster centers.

These use only NumPy: importing scikit-learn or SciPy's solvers would exceed a streamed run's memory limit.
"""

from math import ceil

import numpy as np

_MIN_TSNE_POINTS = 4
_MAX_PERPLEXITY = 15
_NEIGHBORS_PER_PERPLEXITY = 3  # farther neighbors have a negligible affinity
_PRECISION_BISECTIONS = 30
_LOG_PRECISION_RANGE = 20.0  # relative to the mean squared distance to the neighbors
_EXAGGERATED_ITERATIONS = 150
_ITERATIONS = 300
_EARLY_EXAGGERATION = 2  # the customary 12 packs related clusters too tightly to label
_MOMENTUM = 0.8
_MIN_GAIN = 0.01
_MAX_GRID_COLUMNS = 8  # each is about an inch wide, enough for a number and a word
_GRID_CELLS_PER_POINT = 1.3  # the empty cells show the gaps between groups


def compute_tsne(squared_distances: np.ndarray) -> np.ndarray:
    """Return positions (n, 2) by exact t-SNE of `squared_distances` (n, n). The result is deterministic."""
    count = len(squared_distances)
    if count < _MIN_TSNE_POINTS:
        angles = 2 * np.pi * np.arange(count) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    affinities = _compute_affinities(squared_distances)
    positions = np.random.default_rng(0).normal(0, 1e-4, (count, 2)).astype(np.float32)
    velocities = np.zeros_like(positions)
    gains = np.ones_like(positions)
    learning_rate = count / _EARLY_EXAGGERATION / 4
    kernel = np.empty_like(affinities)
    forces = np.empty_like(affinities)
    ones = np.ones(count, np.float32)
    for iteration in range(_ITERATIONS):
        exaggeration = _EARLY_EXAGGERATION if iteration < _EXAGGERATED_ITERATIONS else 1
        # The Student-t kernel 1 / (1 + |yᵢ − yⱼ|²), with the denominator as one matrix product.
        squared_norms = np.vecdot(positions, positions)
        left = np.column_stack([-2 * positions, squared_norms + 1, ones])
        np.matmul(left, np.vstack([positions.T, ones, squared_norms]), out=kernel)
        np.reciprocal(kernel, out=kernel)
        np.fill_diagonal(kernel, 0)
        # The gradient is 4 Σⱼ (exaggeration × pᵢⱼ − qᵢⱼ) × kernelᵢⱼ × (yᵢ − yⱼ); q is the kernel, normalized.
        np.multiply(kernel, -1 / (exaggeration * kernel.sum()), out=forces)
        forces += affinities
        forces *= kernel
        gradients = 4 * exaggeration * ((forces @ ones)[:, None] * positions - forces @ positions)
        gains = np.where(gradients * velocities < 0, gains + 0.2, gains * 0.8).clip(_MIN_GAIN)
        velocities = _MOMENTUM * velocities - learning_rate * gains * gradients
        positions += velocities
    return positions


def _compute_affinities(squared_distances: np.ndarray) -> np.ndarray:
    """Return the symmetric Gaussian affinities (n, n), with each row's width set by the perplexity."""
    count = len(squared_distances)
    perplexity = min(_MAX_PERPLEXITY, max(2, count / 5))
    neighbor_count = min(count - 1, ceil(_NEIGHBORS_PER_PERPLEXITY * perplexity))
    squared_distances = squared_distances.copy()
    np.fill_diagonal(squared_distances, np.inf)
    neighbors = np.array([row.argpartition(neighbor_count)[:neighbor_count] for row in squared_distances])
    costs = np.take_along_axis(squared_distances, neighbors, axis=1).astype(np.float64)
    costs -= costs.min(axis=1, keepdims=True)
    costs /= np.maximum(costs.mean(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    log_precisions = np.zeros((count, 1))
    for bisection in range(1, _PRECISION_BISECTIONS):
        exponents = np.exp(log_precisions) * costs
        probabilities = np.exp(-exponents)
        totals = probabilities.sum(axis=1, keepdims=True)
        probabilities /= totals
        entropies = np.log(totals) + np.vecdot(probabilities, exponents)[:, None]
        log_precisions += np.sign(entropies - np.log(perplexity)) * _LOG_PRECISION_RANGE / 2**bisection
    affinities = np.zeros((count, count), np.float32)
    np.put_along_axis(affinities, neighbors, probabilities / (2 * count), axis=1)
    return affinities + affinities.T


def snap_to_grid(positions: np.ndarray) -> np.ndarray:
    """Give each position its own grid cell (column, row), near its coordinates in the layout."""
    cell_count = _GRID_CELLS_PER_POINT * len(positions)
    column_count = min(_MAX_GRID_COLUMNS, ceil(cell_count**0.5))
    shape = np.array([column_count, ceil(cell_count / column_count)])
    extents = np.ptp(positions, axis=0)
    scaled = (positions - positions.min(axis=0)) / np.where(extents > 0, extents, 1) * shape
    cells = _assign_cells(scaled, np.zeros(2, int), shape)
    return cells - cells.min(axis=0)


def _assign_cells(positions: np.ndarray, origin: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Bisect the rectangle of cells recursively. Positions cross the cut only if their half is full."""
    if len(positions) == 0 or shape.prod() == 1:
        return np.tile(origin, (len(positions), 1))
    axis = shape.argmax()
    first_shape = shape.copy()
    first_shape[axis] //= 2
    offset = first_shape * (np.arange(2) == axis)
    second_shape = shape - offset
    first_count = np.count_nonzero(positions[:, axis] < origin[axis] + offset[axis])
    first_count = np.clip(first_count, len(positions) - second_shape.prod(), first_shape.prod())
    first, second = np.split(np.argsort(positions[:, axis], kind="stable"), [first_count])
    cells = np.empty((len(positions), 2), int)
    cells[first] = _assign_cells(positions[first], origin, first_shape)
    cells[second] = _assign_cells(positions[second], origin + offset, second_shape)
    return cells
