"""Approximate costs from a tile of packed rows to a panel of packed centers, and their error bound."""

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
    maximum,
    multiply_add,
    prevent_unrolling,
    sqrt,
)

_INTEGER_SCORE_ROUNDINGS = 64  # the dot product is exact; this covers the relative part of the cancellation
_BOUND_ROUNDINGS = 16  # from a score to a stored bound
_TWO_INT16_ONES = 0x00010001
_BLOCK_WORDS = 32  # two cache lines between prefetches; a burst for whole rows would stall the arithmetic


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
def convert_to_distances(encoding: int, scores: Vector) -> Vector:
    """Distances that obey the triangle inequality. NaN stays NaN."""
    return scores if encoding == FLOAT_L1 else sqrt(maximum(0.0, scores))


@compile_inline
def get_relative_error(centers: PackedCenters) -> float:
    """The relative error of a distance: from rounding, and from the slot in the low bits of its score."""
    roundings = centers.panels.shape[2] if centers.encoding < INT16 else _INTEGER_SCORE_ROUNDINGS
    return (roundings + _BOUND_ROUNDINGS) * 2.0**-24 + (1 << centers.group_bits) * 2.0**-23


@compile_inline
def get_group_panels(centers: PackedCenters, batch_index: int, group: int) -> tuple[Pointer, int, int]:
    """A group's first panel, its number of panels, and the stride from one panel to the next."""
    _, total_panel_count, word_count, _ = centers.panels.shape
    first_panel = (group << centers.group_bits) // LANES
    stride = word_count * LANES
    panels = offset_pointer(centers.panels, (batch_index * total_panel_count + first_panel) * stride)
    return panels, min((1 << centers.group_bits) // LANES, total_panel_count - first_panel), stride
