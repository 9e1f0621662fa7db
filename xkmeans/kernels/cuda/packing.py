"""Rows and centers in the form that the tensor cores take, and the tile sizes for that width."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from triton import cdiv, next_power_of_2

from ...arrays import Array, Namespace
from ..block import Block
from ..normalization import compute_scale
from .launch import launch_kernel
from .products import MAX_RESIDENT_WIDTH
from .quantize import SCALE_FACTOR, estimate_origin_kernel, pack_centers_kernel, pack_rows_kernel
from .tiles import select_row_tile

TILE_ROWS = 128
_MIN_PRODUCT_WIDTH = 16  # of a tensor-core instruction
_ORIGIN_COLUMNS_PER_PROGRAM = 4
_CENTER_VALUES_PER_PROGRAM = 512
_SCALARS_BYTES_PER_ROW = 8  # the norm and the error


class Tiling(NamedTuple):
    """Both tilings fit the 99 KiB of shared memory that the smallest supported GPUs give a program."""

    width: int  # of a packed point, with padding
    block_d: int
    panel_size: int  # centers per product
    num_warps: int
    num_stages: int = 3

    @property
    def bytes_per_row(self) -> int:
        return 2 * self.width + _SCALARS_BYTES_PER_ROW


def select_tiling(d: int) -> Tiling:
    width = cdiv(d, _MIN_PRODUCT_WIDTH) * _MIN_PRODUCT_WIDTH
    if width > MAX_RESIDENT_WIDTH.value:
        return Tiling(cdiv(d, 64) * 64, block_d=64, panel_size=128, num_warps=8)
    head_width = next_power_of_2(width + 1) // 2
    width = head_width + next_power_of_2(width - head_width)
    return Tiling(width, block_d=width if width == 2 * head_width else head_width, panel_size=64, num_warps=4)


class Normalization(NamedTuple):
    origin: Array  # (b, d)
    scale: Array  # (1,)


def estimate_normalization(block: Block) -> Normalization:
    data_batch_size, n, d = block.shape
    origin = block.xp.empty((data_batch_size, d), dtype=block.xp.float64)
    launch_kernel(
        estimate_origin_kernel,
        data_batch_size * cdiv(d, _ORIGIN_COLUMNS_PER_PROGRAM),
        data_ptr=block.data,
        scales_ptr=block.scales,
        origin_ptr=origin,
        n=n,
        d=d,
        BLOCK_D=_ORIGIN_COLUMNS_PER_PROGRAM,
    )
    return Normalization(origin, block.context.full((1,), compute_scale(block.max_row_norm) * SCALE_FACTOR))


@dataclass(frozen=True)
class PackedRows:
    """A range of the rows of each batch item."""

    values: Array  # (b, row_count, width), float16
    norms: Array  # (b, row_count): ‖x̂‖²
    errors: Array  # (b, row_count): the quantization error of `error_bounds`
    first_row: int
    normalization: Normalization
    tiling: Tiling


def pack_rows(block: Block, rows: slice, normalization: Normalization) -> PackedRows:
    xp = block.xp
    data_batch_size, n, d = block.shape
    shape = (data_batch_size, rows.stop - rows.start)
    tiling = select_tiling(d)
    packed = PackedRows(
        values=xp.empty((*shape, tiling.width), dtype=xp.float16),
        norms=xp.empty(shape, dtype=xp.float32),
        errors=xp.empty(shape, dtype=xp.float32),
        first_row=rows.start,
        normalization=normalization,
        tiling=tiling,
    )
    block_n, block_d = select_row_tile(d)
    launch_kernel(
        pack_rows_kernel,
        data_batch_size * cdiv(shape[1], block_n),
        data_ptr=block.data,
        scales_ptr=block.scales,
        origin_ptr=normalization.origin,
        scale_ptr=normalization.scale,
        packed_rows_ptr=packed.values,
        row_norms_ptr=packed.norms,
        row_errors_ptr=packed.errors,
        first_row=rows.start,
        row_count=shape[1],
        n=n,
        d=d,
        WIDTH=tiling.width,
        BLOCK_N=block_n,
        BLOCK_D=block_d,
    )
    return packed


class PackedCenters:
    """Buffers for centers of `shape` (B, k, d), with k padded to whole panels."""

    def __init__(self, xp: Namespace, shape: tuple[int, ...], tiling: Tiling) -> None:
        batch_size, k, _ = shape
        self.padded_k = cdiv(k, tiling.panel_size) * tiling.panel_size
        self.values = xp.zeros((batch_size, self.padded_k, tiling.width), dtype=xp.float16)
        self.norms = xp.empty((batch_size, self.padded_k), dtype=xp.float32)  # ‖ĉ‖²
        self.drifts = xp.empty((batch_size, self.padded_k), dtype=xp.float32)  # since the previous pass
        self.previous = xp.full(shape, math.inf, dtype=xp.float64)  # the prepared centers of that pass


def pack_centers(prepared_centers: Array, rows: PackedRows, output: PackedCenters, has_moved: Array) -> None:
    """Pack as `rows` were packed, and set the flag (B,) of each batch item in which a center has moved."""
    batch_size, k, d = prepared_centers.shape
    _, block_d = select_row_tile(d)
    block_k = min(_CENTER_VALUES_PER_PROGRAM // block_d, rows.tiling.panel_size)
    launch_kernel(
        pack_centers_kernel,
        batch_size * output.padded_k // block_k,
        centers_ptr=prepared_centers,
        previous_centers_ptr=output.previous,
        origin_ptr=rows.normalization.origin,
        scale_ptr=rows.normalization.scale,
        packed_centers_ptr=output.values,
        center_norms_ptr=output.norms,
        drifts_ptr=output.drifts,
        has_moved_ptr=has_moved,
        data_batch_size=len(rows.norms),
        d=d,
        k=k,
        padded_k=output.padded_k,
        WIDTH=rows.tiling.width,
        BLOCK_K=block_k,
        BLOCK_D=block_d,
    )
