"""Packs rows and centers into the encodings that assignment scores, with bounds on the quantization error.

A packed point is a sequence of 32-bit words. The float encodings hold the normalized coordinates. The
integer encodings hold a header, and then the coordinates as multiples of the point's own step size.

x86 multiplies unsigned bytes by signed ones, so int8 centers are stored with a bias, and a row's header
holds the term that cancels it. With `HAS_NARROW_INT8_DOT`, products are summed in 16 bits over a segment of
columns, as two half segments. The step size limits the norm of each half segment, so by the Cauchy–Schwarz
inequality its dot product fits 16 bits and is exact.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, float64, int8, int16, int32

from .buffers import allocate_aligned
from .jit import INLINE_OPTIONS, compile_inline, compile_kernel, compile_subroutine
from .row_ops import load_or_one
from .simd import Pointer, Vector
from .simd.memory import (
    allocate_stack_buffer,
    cast_pointer,
    load_masked,
    load_vector,
    offset_pointer,
    store_masked,
    store_vector,
)
from .simd.target import HAS_NARROW_INT8_DOT, HAS_VNNI, LANES
from .simd.tasks import claim_tasks
from .simd.vectors import (
    absolute,
    convert_vector,
    fill_vector,
    get_lane_indices,
    maximum,
    minimum,
    multiply_add,
    reduce_max,
    reduce_sum,
    rint,
    where,
)

# The encodings. Those from INT16 on are integer encodings, for the squared L2 distance.
FLOAT_L2, FLOAT_L1, INT16, INT8 = range(4)
# The header of an integer encoding: the squared norm, the step size, and each segment's bias correction.
NORM_WORD, STEP_WORD, BIAS_WORD = range(3)
SEGMENT_WORDS = 12  # for Gaussian data, `_MAX_HALF_SEGMENT_NORM` and `_MAX_INT8` then give the same step
_SEGMENT_COLUMNS = 4 * SEGMENT_WORDS

_NORM_DEFLATION = 2.0**-20  # makes an integer score a lower bound despite its rounding in float32
_MAX_COORDINATE = 2.0**50  # normalized rows stay below 2²¹; centers are clipped here, so squares are finite
_CLIPPED_ERROR = 2.0**70  # the quantization error of a clipped center: above any distance
_MIN_STEP = 2.0**-50  # its square is a normal float32
_MAX_DRIFT = 2.0**100  # finite in float32
_MAX_INT8 = 90 if HAS_NARROW_INT8_DOT else 127  # narrow sums would saturate if 2 × 180 × 90 exceeded 2¹⁵
_INT8_BIAS = _MAX_INT8 if HAS_NARROW_INT8_DOT else 128 if HAS_VNNI else 0
_MAX_HALF_SEGMENT_NORM = 178  # below 2^7.5 steps after rounding its 24 coordinates
_MAX_INT16 = 32700  # below 2¹⁵, with a margin for rounding
_MAX_INT16_NORM = 46000  # below 2^15.5 steps, so that no dot product overflows 32 bits
_ROWS_PER_TASK = 1024
_WORKSPACE_VALUES = 1024  # fits the L1 cache


class Normalization(NamedTuple):
    """A point x is packed as `(x - origin) * scale`, in `encoding`."""

    encoding: int
    origin: np.ndarray  # (b, 1, d)
    scale: float


class PackedCenters(NamedTuple):
    """Centers in panels of `LANES`, one center per lane, and in groups of `2**group_bits` slots.

    A slot is a center's position in the panels. Unused slots score infinity.
    """

    encoding: int
    group_bits: int
    slot_centers: np.ndarray  # (B, k): the index of the center in each slot
    panels: np.ndarray  # (B, panel_count, word_count, LANES)
    quantization_errors: np.ndarray  # (B, group_count): the largest error of a packed center
    cancellation_errors: np.ndarray  # (B, group_count): the largest underestimate of a score
    group_drifts: np.ndarray  # (B, group_count): the largest drift of a center since the last call
    center_drifts: np.ndarray  # (B, k)
    center_groups: np.ndarray  # (B, k)


@register_jitable(**INLINE_OPTIONS)
def get_header_length(encoding: int, d: int) -> int:
    """The words before the coordinates of an integer encoding."""
    is_segmented = HAS_NARROW_INT8_DOT and encoding == INT8
    return BIAS_WORD + (-(-d // _SEGMENT_COLUMNS) if is_segmented else 1)


def get_word_count(encoding: int, d: int) -> int:
    """The length of a packed row."""
    if encoding < INT16:
        return d
    values_per_word = 2 if encoding == INT16 else 4
    return get_header_length(encoding, d) + -(-d // values_per_word)


def allocate_row_workspace(d: int) -> np.ndarray:
    """One thread's workspace for `pack_rows`."""
    stride = d + -d % LANES
    return allocate_aligned((max(_WORKSPACE_VALUES // stride, 1), stride), float32)


def allocate_packed_centers(
    encoding: int, d: int, slot_centers: np.ndarray, group_bits: int
) -> PackedCenters:
    """The arrays for `pack_centers` to fill. In every encoding, word 0 of a lane is added to its score."""
    batch_size, k = slot_centers.shape
    word_count = get_word_count(encoding, d) + (encoding < INT16)
    panels = allocate_aligned((batch_size, -(-k // LANES), word_count, LANES), float32)
    last_panel = panels[:, -1]
    last_panel[...] = 0
    last_panel[:, NORM_WORD] = np.inf
    group_shape = (batch_size, -(-k // 2**group_bits))
    return PackedCenters(
        encoding,
        group_bits,
        np.array(slot_centers, int32, order="C"),
        panels,
        quantization_errors=np.empty(group_shape, float32),
        cancellation_errors=np.empty(group_shape, float32),
        group_drifts=np.empty(group_shape, float32),
        center_drifts=np.empty((batch_size, k), float32),
        center_groups=np.empty((batch_size, k), int32),
    )


@compile_inline
def _load_normalized(
    point: Pointer, row_scale: float, origin: Pointer, scale: float, column: int, d: int
) -> Vector:
    values = convert_vector(load_masked(point, column, d), float64) * row_scale
    values = convert_vector((values - load_masked(origin, column, d)) * scale, float32)
    return minimum(maximum(values, -_MAX_COORDINATE), _MAX_COORDINATE)


@compile_subroutine
def _find_max_half_segment_norm(values: Pointer, d: int) -> float:
    is_second_half = get_lane_indices() & 2 != 0
    max_squared_norm = float32(0)
    for start in range(0, d, _SEGMENT_COLUMNS):
        squares = fill_vector(0, float32)
        for column in range(start, min(start + _SEGMENT_COLUMNS, d), LANES):
            vector = load_vector(values, column)
            squares = multiply_add(vector, vector, squares)
        max_squared_norm = max(max_squared_norm, reduce_sum(where(is_second_half, squares, 0.0)))
        max_squared_norm = max(max_squared_norm, reduce_sum(where(is_second_half, 0.0, squares)))
    return np.sqrt(max_squared_norm)


@compile_inline
def _compute_bias_correction(integer_sums: Vector) -> int:
    """The initial value of a segment's dot products, from the sums of its coordinates in each lane."""
    if not HAS_NARROW_INT8_DOT:
        return -_INT8_BIAS * reduce_sum(integer_sums)
    second_half_sum = reduce_sum(where(get_lane_indices() & 2 != 0, integer_sums, 0))
    first_half_sum = reduce_sum(integer_sums) - second_half_sum
    return -_INT8_BIAS * second_half_sum << 16 | -_INT8_BIAS * first_half_sum & 0xFFFF


@compile_subroutine
def _choose_step(values: Pointer, d: int, encoding: int) -> float:
    """The least step size at which the zero-padded `values` fit an integer encoding."""
    magnitudes = squares = fill_vector(0, float32)
    for column in range(0, d, LANES):
        vector = load_vector(values, column)
        magnitudes = maximum(magnitudes, absolute(vector))
        squares = multiply_add(vector, vector, squares)
    norm = np.sqrt(reduce_sum(squares))
    if encoding == INT16:
        min_step = max(reduce_max(magnitudes) * (1 / _MAX_INT16), norm * (1 / _MAX_INT16_NORM))
    else:
        min_step = reduce_max(magnitudes) * (1 / _MAX_INT8)
        if HAS_NARROW_INT8_DOT:
            min_step = max(min_step, _find_max_half_segment_norm(values, d) * (1 / _MAX_HALF_SEGMENT_NORM))
    return max(min_step, _MIN_STEP)


@compile_subroutine
def _quantize_point(
    values: Pointer, d: int, encoding: int, step: float32, packed: Pointer, capacity: int
) -> float:
    """Write the zero-padded `values` to `packed` in an integer encoding. Returns a bound on the L2 error.

    Up to `capacity` words may be overwritten, since masked stores of narrow integers are slow.
    """
    inverse_step = float32(1) / step
    segment_columns = _SEGMENT_COLUMNS if HAS_NARROW_INT8_DOT and encoding == INT8 else d
    header_length = get_header_length(encoding, d)
    coordinates = offset_pointer(packed, header_length)
    coordinate_bytes = 4 * (capacity - header_length)
    squared_errors = fill_vector(0, float32)
    integer_squares = fill_vector(0, int32)
    for segment in range(header_length - BIAS_WORD):
        integer_sums = fill_vector(0, int32)
        for column in range(segment * segment_columns, min((segment + 1) * segment_columns, d), LANES):
            vector = load_vector(values, column)
            rounded = rint(vector * inverse_step)
            residuals = vector - rounded * step
            integers = convert_vector(rounded, int32)
            squared_errors = multiply_add(residuals, residuals, squared_errors)
            integer_sums = integer_sums + integers
            integer_squares = integer_squares + integers * integers
            if encoding == INT8:
                store_masked(
                    cast_pointer(coordinates, int8), column, coordinate_bytes, convert_vector(integers, int8)
                )
            else:
                shorts = convert_vector(integers, int16)
                store_masked(cast_pointer(coordinates, int16), column, coordinate_bytes // 2, shorts)
        correction = _compute_bias_correction(integer_sums) if encoding == INT8 else 0
        cast_pointer(packed, int32)[BIAS_WORD + segment] = correction

    packed[NORM_WORD] = reduce_sum(integer_squares) * float64(step) * step * (1 - _NORM_DEFLATION)
    packed[STEP_WORD] = step
    # The measured error with 1% for its own rounding, the rounding of `values` to float32, and underflow.
    max_norm = step * (_MAX_INT16_NORM if encoding == INT16 else _MAX_INT8 * np.sqrt(d))
    return np.sqrt(reduce_sum(squared_errors)) * 1.01 + max_norm * 2.0**-21 + d * _MIN_STEP


@compile_kernel
def pack_rows(
    task_counter: np.ndarray,
    data: np.ndarray,
    row_scales: np.ndarray,
    first_row: int,
    normalization: Normalization,
    packed_rows: np.ndarray,
    quantization_errors: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Pack the rows from `first_row` on into `packed_rows` (b, row_count, word_count).

    `quantization_errors` receives the error of each row, or −1 where its `row_scales` entry is zero.
    """
    batch_size, n, d = data.shape
    _, row_count, word_count = packed_rows.shape
    encoding = normalization.encoding
    scale = normalization.scale
    tasks_per_item = -(-row_count // _ROWS_PER_TASK)
    # Each stage is a long chain of dependent instructions, so it runs over several rows, which overlap.
    run_length = len(workspace)
    stride = d if encoding < INT16 else workspace.shape[1]
    steps = allocate_stack_buffer(float32)
    for task in claim_tasks(task_counter, batch_size * tasks_per_item):
        batch_index = task // tasks_per_item
        start = task % tasks_per_item * _ROWS_PER_TASK
        origin = offset_pointer(normalization.origin, batch_index * d)
        stop = min(start + _ROWS_PER_TASK, row_count)
        for run_start in range(start, stop, run_length):
            run_rows = min(run_length, stop - run_start)
            flat_row = batch_index * n + first_row + run_start
            packed = offset_pointer(packed_rows, (batch_index * row_count + run_start) * word_count)
            errors = offset_pointer(
                quantization_errors, batch_index * quantization_errors.shape[1] + run_start
            )
            values = packed if encoding < INT16 else offset_pointer(workspace, 0)
            for row in range(run_rows):
                point = offset_pointer(data, (flat_row + row) * d)
                row_scale = load_or_one(row_scales, flat_row + row)
                # A float row's own rounding is covered by the center's error and the relative margin.
                errors[row] = 0.0 if row_scale > 0 else -1.0
                for column in range(0, d, LANES):
                    vector = _load_normalized(point, row_scale, origin, scale, column, d)
                    store_masked(offset_pointer(values, row * stride), column, stride, vector)
            if encoding < INT16:
                continue
            for row in range(run_rows):
                steps[row] = _choose_step(offset_pointer(values, row * stride), d, encoding)
            for row in range(run_rows):
                row_values = offset_pointer(values, row * stride)
                capacity = (stop - run_start - row) * word_count
                row_words = offset_pointer(packed, row * word_count)
                error = _quantize_point(row_values, d, encoding, steps[row], row_words, capacity)
                errors[row] = -1.0 if errors[row] < 0 else error


@compile_kernel
def pack_centers(
    task_counter: np.ndarray,
    prepared_centers: np.ndarray,
    drifts: np.ndarray,
    normalization: Normalization,
    centers: PackedCenters,
    workspace: np.ndarray,
) -> None:
    """Fill `centers` from `prepared_centers` (B, k, d), which have moved by `drifts` (B, k)."""
    batch_size, k, d = prepared_centers.shape
    _, panel_count, panel_words, _ = centers.panels.shape
    group_count = centers.group_drifts.shape[1]
    group_size = 1 << centers.group_bits
    encoding = normalization.encoding
    scale = normalization.scale
    word_count = d if encoding < INT16 else panel_words
    values = offset_pointer(workspace, 0)
    packed = values if encoding < INT16 else offset_pointer(workspace, d + LANES)
    first_biased_word = get_header_length(encoding, d) if encoding == INT8 and _INT8_BIAS else word_count
    for task in claim_tasks(task_counter, batch_size * group_count):
        batch_index = task // group_count
        group = task % group_count
        origin = offset_pointer(normalization.origin, batch_index % len(normalization.origin) * d)
        max_error = max_squared_norm = max_drift = 0.0
        for slot in range(group * group_size, min((group + 1) * group_size, centers.slot_centers.shape[1])):
            center_index = centers.slot_centers[batch_index, slot]
            center = offset_pointer(prepared_centers, (batch_index * k + center_index) * d)
            magnitudes = l1_norms = fill_vector(0, float32)
            for column in range(0, d, LANES):
                vector = _load_normalized(center, 1.0, origin, scale, column, d)
                store_vector(values, column, vector)
                magnitudes = maximum(magnitudes, absolute(vector))
                l1_norms = l1_norms + absolute(vector)

            panel = batch_index * panel_count + slot // LANES
            lane = offset_pointer(centers.panels, panel * panel_words * LANES + slot % LANES)
            if encoding < INT16:
                error = reduce_sum(l1_norms) * 2.0**-22 + d * _MIN_STEP  # rounding to float32, and underflow
                lane[NORM_WORD] = 0.0
                lane = offset_pointer(lane, LANES)
            else:
                step = float32(_choose_step(values, d, encoding))
                error = _quantize_point(values, d, encoding, step, packed, d + LANES)
                max_squared_norm = max(max_squared_norm, packed[NORM_WORD])
                packed[STEP_WORD] *= -2  # the factor of x·c in ‖x − c‖²
            for word in range(word_count):
                bits = cast_pointer(packed, int32)[word]
                if word >= first_biased_word:  # the XOR adds 128 to each byte
                    bits = (bits ^ 0x80808080) - (128 - _INT8_BIAS) * 0x01010101
                cast_pointer(lane, int32)[word * LANES] = bits

            drift = min(drifts[batch_index, center_index] * scale * (1 + 2.0**-20), _MAX_DRIFT)  # rounded up
            centers.center_drifts[batch_index, center_index] = drift
            centers.center_groups[batch_index, center_index] = group
            max_error = max(max_error, error if reduce_max(magnitudes) < _MAX_COORDINATE else _CLIPPED_ERROR)
            max_drift = max(max_drift, drift)
        centers.quantization_errors[batch_index, group] = max_error
        centers.group_drifts[batch_index, group] = max_drift
        # ‖x‖² ≤ 2‖c‖² + 2‖x − c‖² splits the underestimate into a part for the group and a relative part.
        centers.cancellation_errors[batch_index, group] = 6 * _NORM_DEFLATION * max_squared_norm
