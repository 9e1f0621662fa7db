"""Approximate costs from a tile of packed rows to a panel of packed centers, and their error bound.

A key is a score whose low bits are replaced by the center's slot. Non-negative floats order as their bits
do, so one integer minimum of keys finds both the best score and its slot.
"""

from typing import NamedTuple

from numpy import float32, int32

from .jit import compile_inline
from .quantize import (
    BIAS_WORD,
    FLOAT_L1,
    FLOAT_L2,
    INT8,
    INT16,
    NORM_WORD,
    SEGMENT_WORDS,
    STEP_WORD,
    PackedCenters,
)
from .simd import Pointer, Tile, Vector
from .simd.integer_dot import accumulate_int8_dot, accumulate_int16_dot
from .simd.memory import broadcast_rows, cast_pointer, load_vector, offset_pointer, prefetch_rows
from .simd.target import HAS_INT16_DOT, HAS_NARROW_INT8_DOT, HAS_NATIVE_INT8_DOT, LANES
from .simd.vectors import (
    accumulate_absolute_difference,
    accumulate_squared_difference,
    bitcast_vector,
    convert_vector,
    fill_tile,
    fill_vector,
    get_lane_indices,
    maximum,
    minimum,
    multiply_add,
    prevent_unrolling,
    reduce_two_smallest,
    sqrt,
)

MAX_KEY = 2**31 - 1

_INTEGER_SCORE_ROUNDINGS = 64  # the dot product is exact; this covers the relative part of the cancellation
_BOUND_ROUNDINGS = 16  # from a score to a stored bound
_TWO_INT16_ONES = 0x00010001
_BLOCK_WORDS = 32  # two cache lines between prefetches; a burst for whole rows would stall the arithmetic


class GroupPanels(NamedTuple):
    first_panel: Pointer
    panel_count: int
    panel_stride: int


class TilePrefetch(NamedTuple):
    """A later tile to load, a little with each block of words, so that memory and arithmetic overlap."""

    is_enabled: bool
    rows: tuple[Pointer, ...]


@compile_inline
def _begin_block(prefetch: TilePrefetch, word_count: int, word: int) -> int:
    """Prefetch the later tile's block that contains `word`, and return the end of the block."""
    if not prefetch.is_enabled:
        return word_count
    start = word & -_BLOCK_WORDS
    stop = min(start + _BLOCK_WORDS, word_count)
    prefetch_rows(prefetch.rows, start)
    prefetch_rows(prefetch.rows, (start + stop) >> 1)
    prefetch_rows(prefetch.rows, stop - 1)
    return stop


@compile_inline
def _compute_integer_dots(
    encoding: int, rows: tuple[Pointer, ...], word_count: int, panel: Pointer, prefetch: TilePrefetch
) -> Tile:
    if HAS_NARROW_INT8_DOT and encoding == INT8:
        dots = fill_tile(fill_vector(0, int32))
        segment_count = -(-(word_count - BIAS_WORD) // (SEGMENT_WORDS + 1))
        word = BIAS_WORD + segment_count
        for segment in range(segment_count):
            if prefetch.is_enabled:
                prefetch_rows(prefetch.rows, segment * LANES)
            narrow_dots = bitcast_vector(broadcast_rows(rows, BIAS_WORD + segment), int32)
            stop = min(word + SEGMENT_WORDS, word_count)
            while word < stop:
                prevent_unrolling()
                row_words = bitcast_vector(broadcast_rows(rows, word), int32)
                narrow_dots = accumulate_int8_dot(narrow_dots, load_vector(panel, word * LANES), row_words)
                word += 1
            dots = accumulate_int16_dot(dots, narrow_dots, _TWO_INT16_ONES)
        return dots
    dots = bitcast_vector(broadcast_rows(rows, BIAS_WORD), int32)
    word = BIAS_WORD + 1
    while word < word_count:
        stop = _begin_block(prefetch, word_count, word)
        if HAS_NATIVE_INT8_DOT and encoding == INT8:
            while word < stop:
                prevent_unrolling()
                row_words = bitcast_vector(broadcast_rows(rows, word), int32)
                dots = accumulate_int8_dot(dots, load_vector(panel, word * LANES), row_words)
                word += 1
        elif HAS_INT16_DOT:
            while word < stop:
                prevent_unrolling()
                row_words = bitcast_vector(broadcast_rows(rows, word), int32)
                dots = accumulate_int16_dot(dots, load_vector(panel, word * LANES), row_words)
                word += 1
        word = stop
    return dots


@compile_inline
def compute_scores(encoding: int, rows: tuple[Pointer, ...], word_count: int, panel: Pointer) -> Tile:
    return compute_scores_with_prefetch(encoding, rows, word_count, panel, TilePrefetch(False, rows))


@compile_inline
def compute_scores_with_prefetch(
    encoding: int, rows: tuple[Pointer, ...], word_count: int, panel: Pointer, prefetch: TilePrefetch
) -> Tile:
    if encoding < INT16:
        sums = fill_tile(load_vector(panel, NORM_WORD * LANES))
        word = 0
        while word < word_count:
            stop = _begin_block(prefetch, word_count, word)
            l2_stop = stop if encoding == FLOAT_L2 else 0
            while word < l2_stop:
                prevent_unrolling()
                center_values = load_vector(panel, (word + 1) * LANES)
                sums = accumulate_squared_difference(sums, broadcast_rows(rows, word), center_values)
                word += 1
            while word < stop:
                prevent_unrolling()
                center_values = load_vector(panel, (word + 1) * LANES)
                sums = accumulate_absolute_difference(sums, broadcast_rows(rows, word), center_values)
                word += 1
        return sums
    dots = _compute_integer_dots(encoding, rows, word_count, cast_pointer(panel, int32), prefetch)
    # ‖x − c‖² = ‖x‖² + ‖c‖² − 2 x·c, where the center's step size includes the factor −2.
    steps = broadcast_rows(rows, STEP_WORD) * load_vector(panel, STEP_WORD * LANES)
    squared_norms = broadcast_rows(rows, NORM_WORD) + load_vector(panel, NORM_WORD * LANES)
    return multiply_add(convert_vector(dots, float32), steps, squared_norms)


@compile_inline
def make_keys(scores: Vector, slots: Vector, slot_bits: int) -> Vector:
    return bitcast_vector(scores, int32) & -(1 << slot_bits) | slots


@compile_inline
def get_key_scores(keys: Vector, slot_bits: int) -> Vector:
    return bitcast_vector(keys & -(1 << slot_bits), float32)


@compile_inline
def keep_two_smallest(best: Vector, second_best: Vector, values: Vector) -> tuple[Vector, Vector]:
    """The two smallest of the three arguments in each lane, given that `best` ≤ `second_best`."""
    return minimum(best, values), minimum(second_best, maximum(best, values))


@compile_inline
def find_two_best_keys(
    encoding: int,
    rows: tuple[Pointer, ...],
    word_count: int,
    group: GroupPanels,
    slot_bits: int,
    prefetch: TilePrefetch,
) -> tuple[Vector, Vector]:
    """The two smallest keys of a tile of `rows` among the centers of `group`. Lane i has those of row i."""
    scores = compute_scores_with_prefetch(encoding, rows, word_count, group.first_panel, prefetch)
    best = make_keys(scores, get_lane_indices(), slot_bits)
    second_best = fill_tile(fill_vector(MAX_KEY, int32))
    if group.panel_count == 1:  # with a constant `second_best`, the reduction is shorter
        return reduce_two_smallest(best, second_best)
    for index in range(1, group.panel_count):
        panel = offset_pointer(group.first_panel, index * group.panel_stride)
        scores = compute_scores(encoding, rows, word_count, panel)
        keys = make_keys(scores, get_lane_indices() + index * LANES, slot_bits)
        best, second_best = keep_two_smallest(best, second_best, keys)
    return reduce_two_smallest(best, second_best)


@compile_inline
def convert_to_distances(encoding: int, scores: Vector) -> Vector:
    """Distances that obey the triangle inequality. NaN stays NaN."""
    return scores if encoding == FLOAT_L1 else sqrt(maximum(0.0, scores))


@compile_inline
def get_relative_error(centers: PackedCenters) -> float:
    """The relative error of a distance: from rounding, and from the slot in the low bits of its score."""
    roundings = centers.panels.shape[2] if centers.encoding < INT16 else _INTEGER_SCORE_ROUNDINGS
    return (roundings + _BOUND_ROUNDINGS) * 2.0**-24 + (1 << centers.group_bits) * 2.0**-23


@compile_inline
def get_group_panels(centers: PackedCenters, batch_index: int, group: int) -> GroupPanels:
    _, total_panel_count, word_count, _ = centers.panels.shape
    first_panel = (group << centers.group_bits) // LANES
    stride = word_count * LANES
    panels = offset_pointer(centers.panels, (batch_index * total_panel_count + first_panel) * stride)
    panel_count = min((1 << centers.group_bits) // LANES, total_panel_count - first_panel)
    return GroupPanels(panels, panel_count, stride)
