"""The tie rule of `kernels/ties.py`, for float64 costs inside kernels."""

from ...arrays import HOST
from ..ties import get_tie_tolerance
from .jit import compile_inline

_TIE_FACTOR = 1 + get_tie_tolerance(HOST)
# Wider than the tie tolerance, so that `resolve_near_ties` sees every row that it might label differently.
_NEAR_TIE_FACTOR = 1 + 4 * get_tie_tolerance(HOST)


@compile_inline
def is_ranked_before(cost: float, index: int, other_cost: float, other_index: int) -> bool:
    """The lower cost ranks first. Of two costs within the tie tolerance, the lower index does."""
    return cost <= other_cost * _TIE_FACTOR if index < other_index else cost * _TIE_FACTOR < other_cost


@compile_inline
def update_nearest(
    cost: float, index: int, best_cost: float, best_index: int, second_cost: float
) -> tuple[float, int, float]:
    """The smallest cost, the lowest index that has it, and the smallest cost that differs from it."""
    if cost == best_cost:
        return best_cost, min(best_index, index), second_cost
    if cost < best_cost:
        return cost, index, best_cost
    return best_cost, best_index, min(second_cost, cost)


@compile_inline
def is_near_tie(best_cost: float, second_cost: float) -> bool:
    """Whether the result of `update_nearest` must be passed to `resolve_near_ties`."""
    return second_cost <= best_cost * _NEAR_TIE_FACTOR
