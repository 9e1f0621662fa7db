"""Rejecting rows whose values are not finite, or whose squares cannot be represented."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import to_host

if TYPE_CHECKING:
    from .block import Block

_EXPONENT_FRACTION = 0.9  # of the float range; the rest is headroom for sums over rows


class NormRange(NamedTuple):
    """Bounds on ‖x‖² of raw rows."""

    min_squared_norm: float  # of the rows that are not zero
    max_squared_norm: float
    has_zero_rows: bool
    is_assumed: bool = False  # not measured, so the kernels must detect rows far outside it


def measure_norm_range(block: "Block") -> NormRange:
    """Validate the block's rows. This waits for the device."""
    xp = block.xp
    norms = block.squared_norms
    smallest, largest = map(float, (xp.min(norms), xp.max(norms)))
    limits = xp.finfo(block.context.accumulator_dtype)
    upper_limit = float(limits.max) ** _EXPONENT_FRACTION
    lower_limit = float(limits.smallest_normal) ** _EXPONENT_FRACTION
    if not largest <= upper_limit:
        raise ValueError(_describe_invalid_value(block, upper_limit))
    if largest < lower_limit and xp.any((block.data.data if block.is_sparse else block.data) != 0):
        raise ValueError(f"X has only values below {lower_limit**0.5:.0e}, too small to square. Rescale it.")
    smallest_positive = smallest or float(xp.min(xp.where(norms > 0, norms, math.inf)))
    return NormRange(min(smallest_positive, largest), largest, smallest == 0)


def _describe_invalid_value(block: "Block", upper_limit: float) -> str:
    context = block.context
    batch_index, row = np.argwhere(~(to_host(block.squared_norms) <= upper_limit))[0]
    indices = context.full((block.shape[0], 1), int(row), context.index_dtype)
    values = to_host(context.to_accumulator_dtype(block.take_raw_rows(indices)))[batch_index, 0]
    column = int(np.argmax(np.abs(values)))
    location = f"row {block.first_row + row}, column {column}"
    if block.shape[0] > 1:
        location += f" of batch item {batch_index}"
    if np.isnan(values[column]):
        return f"X contains NaN at {location}."
    if np.isinf(values[column]):
        return f"X contains infinity at {location}."
    return f"X contains {values[column]:g}, too large to square, at {location}."
