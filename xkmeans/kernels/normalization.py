"""The origin and the scale in which low-precision scores are computed."""

import math

from ..arrays import Array
from .block import Block

_ORIGIN_SAMPLE_ROWS = 63  # the origin affects only the speed, so a rough estimate suffices
_SCALED_NORM_EXPONENT = 20  # squares near 2^40 leave float32 ample range above and below


def estimate_origin(block: Block) -> Array:
    """A trimmed mean (b, 1, d) of some rows. Scores measured from it lose the fewest digits."""
    xp = block.xp
    batch_size, n, _ = block.shape
    count = min(n, _ORIGIN_SAMPLE_ROWS)
    indices = block.context.arange(count) * ((n - 1) // max(count - 1, 1))
    sample = xp.sort(block.take_points(xp.broadcast_to(indices, (batch_size, count))), axis=1, stable=False)
    trimmed_count = count // 8  # at each end, so that an outlier has no effect
    return xp.mean(sample[:, trimmed_count : count - trimmed_count, :], axis=1, keepdims=True)


def compute_scale(max_row_norm: float) -> float:
    """A power of two that scales rows of this norm to the middle of float32's range."""
    return 2.0 ** (_SCALED_NORM_EXPONENT - math.frexp(max_row_norm)[1])
