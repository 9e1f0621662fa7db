"""The transform of a numeric column: imputation, logarithm and standardization."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .values import NumberFormat, NumericColumn

# The logarithm is taken above this skewness. Lognormal amounts exceed it; normal ones do not.
_MIN_LOG_SKEWNESS = 2.0
_MAX_NEGATIVE_SHARE = 0.05  # with more negative values than occasional refunds, no logarithm is taken
# The logarithm is linear below this quantile of the positive values, so zeros stay near the small values.
_LOG_THRESHOLD_QUANTILE = 0.05
_MIN_LOG_RANGE = 4.0  # below this ratio of the maximum to the threshold, the logarithm changes little
# Without this share at each end, the values have a span. Outliers lie `_OUTLIER_SPANS` spans beyond it.
_MAX_OUTLIER_SHARE = 0.01
_OUTLIER_SPANS = 3.0
_MIN_OUTLIER_ROWS = 20  # a shorter column has no outliers


@dataclass(frozen=True)
class NumericFeature:
    """A missing value becomes `fill`. Then come the logarithm, if any, and `(value − offset) / scale`."""

    name: str
    fill: float = 0.0
    offset: float = 0.0
    scale: float = 1.0
    # Only model files of version 0.2.0 have bounds, to which they clip the values. A fit sets none.
    lower_bound: float | None = None
    upper_bound: float | None = None
    log_threshold: float | None = None  # t in sign(x) × ln(1 + |x| / t); None for no logarithm
    is_blank_zero: bool = False  # a blank is a measured 0, as in a pivot table, and not a missing value
    # Not compared: a table is preprocessed in the same way whichever format it was saved in.
    number_format: NumberFormat | None = field(default=None, compare=False)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def fit(
        cls, name: str, column: NumericColumn, weights: np.ndarray | None, scaling: str, log: bool | None
    ) -> Self:
        """Fit the transform. With `log=None`, the logarithm is taken if the column is heavy-tailed.

        `scaling` is the `scale` of `read_table`. "auto" standardizes without missing values and outliers.
        """
        is_present = ~np.isnan(column.values)
        if not is_present.any():
            raise ValueError(f"Column {name!r} has no values.")
        values = column.values[is_present]
        value_weights = None if weights is None else weights[is_present]
        fill = 0.0 if column.is_blank_zero else _compute_median(values, value_weights)
        feature = cls(name, fill, is_blank_zero=column.is_blank_zero, number_format=column.number_format)
        if log or (log is None and _is_heavy_tailed(values, value_weights)):
            feature = replace(feature, log_threshold=_compute_log_threshold(values, value_weights))
        if scaling == "none":
            return feature

        transformed = feature.transform(column.values)
        value_range = np.ptp(transformed)
        if scaling == "auto":
            # Filled values would shrink the scale, and a few far values would inflate it.
            is_counted = is_present.copy()
            is_counted[is_present] = _find_inliers(transformed[is_present])
            transformed = transformed[is_counted]
            weights = None if weights is None else weights[is_counted]
        offset = float(np.average(transformed, weights=weights))
        scale = float(np.sqrt(np.average((transformed - offset) ** 2, weights=weights)))
        scale = scale if value_range else 1.0
        if not (0 < scale < np.inf and np.isfinite((value_range / scale) ** 2)):
            raise ValueError(f"The values of column {name!r} are too large or too small to standardise.")
        return replace(feature, offset=offset, scale=scale)

    def transform(self, values: np.ndarray) -> np.ndarray:
        values = np.where(np.isnan(values), self.fill, values)
        if self.lower_bound is not None or self.upper_bound is not None:
            values = np.clip(values, self.lower_bound, self.upper_bound)
        if self.log_threshold is not None:
            values = np.copysign(np.log1p(np.abs(values) / self.log_threshold), values)
        return (values - self.offset) / self.scale

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        values = values * self.scale + self.offset
        if self.log_threshold is None:
            return values
        return np.copysign(np.expm1(np.abs(values)) * self.log_threshold, values)


def _find_inliers(values: np.ndarray) -> np.ndarray:
    if len(values) < _MIN_OUTLIER_ROWS:
        return np.ones(len(values), bool)
    tail_count = max(1, int(_MAX_OUTLIER_SHARE * len(values)))
    low, high = np.sort(values)[[tail_count, -1 - tail_count]]
    if low == high:  # a rare flag: without its few other values, the column would be constant
        return np.ones(len(values), bool)
    margin = _OUTLIER_SPANS * (high - low)
    return (values >= low - margin) & (values <= high + margin)


def _is_heavy_tailed(values: np.ndarray, weights: np.ndarray | None) -> bool:
    if np.mean(values < 0) > _MAX_NEGATIVE_SHARE:
        return False
    is_inlier = _find_inliers(values)  # one typing error does not make a column skewed
    inlier_weights = None if weights is None else weights[is_inlier]
    amounts = np.maximum(values[is_inlier], 0)
    deviations = amounts - np.average(amounts, weights=inlier_weights)
    squares = deviations * deviations
    variance = np.average(squares, weights=inlier_weights)
    third_moment = np.average(squares * deviations, weights=inlier_weights)
    if not third_moment > _MIN_LOG_SKEWNESS * variance**1.5:
        return False
    return bool(amounts.max() >= _MIN_LOG_RANGE * _compute_log_threshold(values, weights))


def _compute_log_threshold(values: np.ndarray, weights: np.ndarray | None) -> float:
    is_nonzero = values != 0
    if not is_nonzero.any():
        return 1.0
    weights = None if weights is None else weights[is_nonzero]
    return _compute_quantile(np.abs(values[is_nonzero]), _LOG_THRESHOLD_QUANTILE, weights)


def _compute_median(values: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(np.median(values))
    lower_median = _compute_quantile(values, 0.5, weights)
    upper_median = -_compute_quantile(-values, 0.5, weights)
    return (lower_median + upper_median) / 2


def _compute_quantile(values: np.ndarray, quantile: float, weights: np.ndarray | None) -> float:
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))
