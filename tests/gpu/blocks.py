"""A block class under test, compared with the portable kernels on the host."""

import numpy as np

from xkmeans.arrays import to_host
from xkmeans.kernels.assignment import AssignedBlock, Assignment
from xkmeans.kernels.block import BlockConfig
from xkmeans.kernels.portable.dense import PortableBlock
from xkmeans.metrics import METRICS

from ..reference import normalize_rows


class BlockComparison:
    def __init__(self, block_class, context, X, metric="euclidean", weights=None, **options):
        X = X if X.ndim == 3 else X[None]
        config = BlockConfig(METRICS[metric], **{"cache_budget_bytes": 2**26} | options)
        device_weights = None if weights is None else context.asarray(weights)
        self.context = context
        self.expected = PortableBlock(X, weights, config)
        self.actual = block_class(context.asarray(X), device_weights, config)
        self._accumulators = {}

    @property
    def assigner(self):
        return self.actual.assigner

    def assign_rows(self, centers):
        """The block under test and the portable one, both assigned to `centers`."""
        assignment = Assignment(self.context.asarray(centers))
        actual = AssignedBlock(self.actual, assignment, accumulators=self._accumulators)
        return actual, AssignedBlock(self.expected, Assignment(centers))

    def check_iterations(self, centers, count=1):
        """Compare labels and statistics in `count` Lloyd iterations from `centers`, and return the next."""
        for _ in range(count):
            assigned, expected_assigned = self.assign_rows(centers)
            actual = to_host(assigned.compute_statistics().packed)
            expected = expected_assigned.compute_statistics()
            np.testing.assert_array_equal(to_host(assigned.get_labels()), expected_assigned.get_labels())
            tolerance = 1e-12 * max(np.abs(expected.sums).max(), expected.weights.max())
            np.testing.assert_allclose(actual, expected.packed, rtol=1e-9, atol=tolerance)
            weights = expected.weights[..., None]
            centers = np.where(weights > 0, expected.sums / np.where(weights > 0, weights, 1), centers)
        return centers

    def check_projected_statistics(self, centers):
        axes = normalize_rows(centers.reshape(-1, centers.shape[2])).reshape(centers.shape)
        arguments = (axes, axes[..., 0].copy())
        labels, expected_labels = (assigned.get_labels() for assigned in self.assign_rows(centers))
        actual = self.actual.compute_projected_statistics(labels, *map(self.context.asarray, arguments))
        expected = self.expected.compute_projected_statistics(expected_labels, *arguments)
        np.testing.assert_allclose(to_host(actual.packed), expected.packed, atol=1e-7)
