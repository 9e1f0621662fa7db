"""Drawing rows. Every random number comes from one host generator, so all backends draw the same rows."""

import numpy as np

from ..arrays import HOST, Array, ArrayContext, fuse_elementwise
from ..sources import DataSource, InMemorySource


def get_sampling_weights(source: DataSource) -> tuple[ArrayContext, Array | None]:
    """The context in which `source` takes row indices, and its weights (b, n) there; None if all are 1."""
    if isinstance(source, InMemorySource):
        return source.context, source.block.weights
    return HOST, source.get_host_weights()


def find_quantile_indices(context: ArrayContext, masses: Array, quantiles: Array) -> Array:
    """The indices (B, m) at `quantiles` (B, m) of the distributions `masses` (B, n), never of zero mass."""
    xp = context.xp
    batch_size, n = masses.shape
    cumulative = xp.cumulative_sum(masses, axis=1)
    if batch_size == 1:
        positions = quantiles * (cumulative[:, -1:] * (1 - 2 * context.eps))
        return xp.searchsorted(cumulative[0, :], positions[0, :], side="right")[None, :]
    # Batch item i covers [i, i + 1], so that one search serves all.
    offsets = context.arange(batch_size, masses.dtype)[:, None]
    cumulative = _shift_fractions(context, cumulative, cumulative[:, -1:], offsets)
    positions = _shift_fractions(context, quantiles, 1 + 2 * batch_size * context.eps, offsets)
    indices = xp.searchsorted(xp.reshape(cumulative, (-1,)), xp.reshape(positions, (-1,)), side="right")
    return xp.reshape(indices, quantiles.shape) % n


@fuse_elementwise
def _shift_fractions(context: ArrayContext, values: Array, totals: Array | float, offsets: Array) -> Array:
    return values / totals + offsets


@fuse_elementwise
def _locate_in_strata(
    context: ArrayContext, strata: Array, jitters: Array, count: int, total: Array
) -> Array:
    """A position in each of `count` equal strata of the range from 0 to `total`."""
    return (strata + jitters) * ((1 - 4 * context.eps) / count) * total


class Sampler:
    """Stratified sampling by weight: each range of equal weight gives one row, so sorting causes no bias."""

    def __init__(self, source: DataSource, rng: np.random.Generator) -> None:
        self.source = source
        self.rng = rng
        self.context, weights = get_sampling_weights(source)
        self.cumulative_weights = None if weights is None else self.context.xp.cumulative_sum(weights[0, :])

    def draw_sample(self, row_count: int, is_reused: bool = True) -> InMemorySource:
        """`row_count` rows of equal weight; or all rows with their weights, if there are no more."""
        source = self.source
        if row_count < source.shape[1]:
            return self.select_strata(self.draw_jitters(row_count), is_reused)
        if isinstance(source, InMemorySource):
            return source
        weights = source.get_host_weights()
        return source.select_rows(
            np.arange(source.shape[1]), None if weights is None else weights[0], is_reused
        )

    def draw_jitters(self, count: int) -> Array:
        return self.context.asarray(self.rng.random(count), self.context.accumulator_dtype)

    def select_strata(self, jitters: Array, is_reused: bool = False) -> InMemorySource:
        """One row from each stratum, at its jitter in [0, 1). Nothing is read from the device."""
        context = self.context
        xp = context.xp
        count = jitters.shape[0]
        weights = self.cumulative_weights
        total = self.source.shape[1] if weights is None else weights[-1]
        positions = _locate_in_strata(context, context.arange(count, jitters.dtype), jitters, count, total)
        if weights is None:
            indices = xp.astype(positions, context.index_dtype)
        else:
            indices = xp.searchsorted(weights, positions, side="right")
        return self.source.select_rows(indices, None, is_reused)
