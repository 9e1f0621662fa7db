"""The limits, and whether they can be met."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class SizeLimits:
    lower: np.ndarray  # (k,)
    upper: np.ndarray  # (k,)
    row_count: int
    is_per_cluster: bool  # a label then names its limits, so the clusters are not renumbered

    def scale_to_sample(self, sample_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Fractional limits for a sample. Those that differ only by rounding become one target."""
        lower = self.lower.astype(np.float64)
        upper = self.upper.astype(np.float64)
        widths = upper - lower
        if widths.max() == 1:
            lower = upper = lower + widths * ((self.row_count - lower.sum()) / widths.sum())
        return lower * (sample_size / self.row_count), upper * (sample_size / self.row_count)

    def round_to_sample(self, sample_size: int) -> "SizeLimits":
        """The tightest whole limits that allow the fractional ones."""
        lower, upper = np.round(self.scale_to_sample(sample_size), 6)
        return SizeLimits(
            np.floor(lower).astype(int), np.ceil(upper).astype(int), sample_size, self.is_per_cluster
        )

    def contains_sizes(self, sizes: np.ndarray) -> bool:
        return bool(np.all((self.lower <= sizes) & (sizes <= self.upper)))


def choose_quotas(prices: np.ndarray, sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The limit that each price enforces; for a price of 0, the nearest size within the limits."""
    return np.where(prices > 0, upper, np.where(prices < 0, lower, np.clip(sizes, lower, upper)))


def make_size_limits(
    size_min: ArrayLike | None, size_max: ArrayLike | None, row_count: int, k: int, least_size: int = 1
) -> SizeLimits:
    """The limits for `row_count` rows. Each argument is None, an integer, or k integers.

    `least_size` is 1 for a fit, which leaves no cluster empty, and 0 for fixed centers.
    """
    size_min = 0 if size_min is None else size_min
    size_max = row_count if size_max is None else size_max
    lower = _convert_limit("size_min", size_min, k, 0)
    upper = _convert_limit("size_max", size_max, k, least_size)
    is_per_cluster = bool(np.ndim(size_min) or np.ndim(size_max))
    lower = np.maximum(lower, least_size)
    if (needed_count := sum(lower.tolist())) > row_count:
        limit = "size_min" if np.ndim(size_min) else f"size_min={lower[0]:,}"
        raise ValueError(
            f"With {limit}, {k:,} clusters need {needed_count:,} rows, but there are {row_count:,}. "
            f"Equal sizes allow at most {row_count // k:,}."
        )
    if (conflicts := np.flatnonzero(lower > upper)).size:
        label = conflicts[0]
        cluster = f" for cluster {label}" if is_per_cluster else ""
        raise ValueError(f"size_min={lower[label]:,} is above size_max={upper[label]:,}{cluster}.")
    upper = np.minimum(upper, row_count)
    if upper.sum() < row_count:
        limit = "size_max" if np.ndim(size_max) else f"size_max={upper[0]:,}"
        raise ValueError(
            f"With {limit}, {k:,} clusters hold {upper.sum():,} rows, but there are {row_count:,}. "
            f"Equal sizes need at least {-(-row_count // k):,}."
        )
    # The limits of the other clusters may imply tighter ones.
    implied_lower = row_count - (upper.sum() - upper)
    implied_upper = row_count - (lower.sum() - lower)
    return SizeLimits(
        np.maximum(lower, implied_lower), np.minimum(upper, implied_upper), row_count, is_per_cluster
    )


def _convert_limit(name: str, value: object, k: int, minimum: int) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "iu" or values.ndim > 1 or (values.size and values.min() < minimum):
        raise ValueError(f"{name} must be an integer >= {minimum}, or one for each cluster; got {value!r}.")
    if values.ndim and len(values) != k:
        raise ValueError(f"{name} has {len(values):,} values, but there are {k:,} clusters.")
    return np.broadcast_to(values.astype(np.int64), (k,))
