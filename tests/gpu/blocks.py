"""A block class under test, compared with the portable kernels on the host."""

import numpy as np

from xkmeans.arrays import to_host
from xkmeans.kernels.block import BlockConfig
from xkmeans.kernels.cache import CachedBlock
from xkmeans.kernels.portable.dense import PortableBlock
from xkmeans.kernels.reductions import PROJECTED_STATISTICS
from xkmeans.metrics import METRICS

from ..reference import normalize_rows


class BlockComparison:
    def __init__(self, block_class, context, X, metric="euclidean", weights=None, **options):
        X = X if X.ndim == 3 else X[None]
        config = BlockConfig(METRICS[metric], **{"cache_budget_bytes": 2**26} | options)
        device_weights = None if weights is None else context.asarray(weights)
        self.context = context
        self.expected = CachedBlock(PortableBlock(X, weights, config))
        self.actual = CachedBlock(block_class(context.asarray(X), device_weights, config))

    @property
    def assigner(self):
        return self.actual.block.assigner

    def check_iterations(self, centers, count=1):
        """Compare labels and statistics in `count` Lloyd iterations from `centers`, and return the next."""
        for _ in range(count):
            device_centers = self.context.asarray(centers)
            actual = to_host(self.actual.get_statistics(device_centers).packed)
            expected = self.expected.get_statistics(centers)
            labels = to_host(self.actual.get_labels(device_centers))
            np.testing.assert_array_equal(labels, self.expected.get_labels(centers))
            tolerance = 1e-12 * max(np.abs(expected.sums).max(), expected.weights.max())
            np.testing.assert_allclose(actual, expected.packed, rtol=1e-9, atol=tolerance)
            weights = expected.weights[..., None]
            centers = np.where(weights > 0, expected.sums / np.where(weights > 0, weights, 1), centers)
        return centers

    def check_projected_statistics(self, centers):
        axes = normalize_rows(centers.reshape(-1, centers.shape[2])).reshape(centers.shape)
        arguments = (centers, axes, axes[..., 0].copy())
        actual = PROJECTED_STATISTICS.compute(self.actual, *map(self.context.asarray, arguments))
        expected = PROJECTED_STATISTICS.compute(self.expected, *arguments)
        np.testing.assert_allclose(to_host(actual.packed), expected.packed, atol=1e-7)
