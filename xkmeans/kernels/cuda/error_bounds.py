"""The interval of true distances that a float16 score stands for.

For a row x and a center c at distance D, packed as x̂ and ĉ at distance D̂:

    |D − D̂| ≤ ‖x − x̂‖ + ‖c − ĉ‖ ≤ ‖x − x̂‖ + u‖c‖ ≤ (‖x − x̂‖ + u‖x‖) + uD
    |score − D̂²| ≤ e(‖x̂‖² + ‖ĉ‖²) ≤ 3e‖x̂‖² + 2eD̂²

where u is float16's rounding error and e that of a float32 sum. The bracket is the row's *quantization
error*. No term depends on the center, so the smallest score also has the smallest bounds.
"""

import triton
import triton.language as tl

HALF_ROUNDING = tl.constexpr(2.0**-11)
HALF_SUBNORMAL_STEP = tl.constexpr(2.0**-24)
BOUND_ROUNDING = tl.constexpr(2.0**-14)  # covers the float32 arithmetic of the bounds themselves
_TERM_ROUNDING = tl.constexpr(2.0**-23)  # twice the usual, since tensor cores truncate
MAX_COLUMNS = 2**19  # keeps e small enough for the bounds above

# Centers are clipped to a box that holds every row. That moves them towards the rows, so it invalidates only
# upper bounds, and only those beyond `_MIN_CLIPPED_DISTANCE`.
CLIP_LIMIT = tl.constexpr(2.0**15)
_MIN_CLIPPED_DISTANCE = tl.constexpr(2.0**14)
# Finite substitutes for infinity, whose differences are never NaN.
UNBOUNDED_DISTANCE = tl.constexpr(2.0**40)
UNBOUNDED_SCORE = tl.constexpr(2.0**100)


@triton.jit
def compute_score_error(row_norms: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """3e‖x̂‖², from the squared norms of packed rows."""
    return row_norms * (3 * (WIDTH + 16) * _TERM_ROUNDING)


@triton.jit
def shrink_distance(distances: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return distances * (1 - HALF_ROUNDING - 2 * (WIDTH + 16) * _TERM_ROUNDING - BOUND_ROUNDING)


@triton.jit
def expand_distance(distances: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return distances * (1 / (1 - HALF_ROUNDING - 2 * (WIDTH + 16) * _TERM_ROUNDING - BOUND_ROUNDING))


@triton.jit
def compute_upper_bound(
    scores: tl.tensor, score_errors: tl.tensor, quantization_errors: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    packed_distances = tl.sqrt(tl.maximum(scores, 0.0) + score_errors)
    bounds = expand_distance(packed_distances + quantization_errors, WIDTH)
    return tl.where(packed_distances < _MIN_CLIPPED_DISTANCE, bounds, UNBOUNDED_DISTANCE)


@triton.jit
def compute_search_radius(
    upper_bounds: tl.tensor, quantization_errors: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """A center whose score exceeds the square of this, plus the score error, is beyond the upper bound."""
    return expand_distance(upper_bounds + quantization_errors, WIDTH)


@triton.jit
def compute_score_limit(
    scores: tl.tensor, row_norms: tl.tensor, quantization_errors: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """A center that scores above this is farther from the row than one with these `scores`."""
    score_errors = compute_score_error(row_norms, WIDTH)
    upper_bounds = compute_upper_bound(scores, score_errors, quantization_errors, WIDTH)
    radii = compute_search_radius(upper_bounds, quantization_errors, WIDTH)
    return radii * radii + score_errors
