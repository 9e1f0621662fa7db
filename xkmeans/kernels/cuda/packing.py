"""Rows and centers in the form that the tensor cores take, and the tile sizes for that width."""

from functools import cache
from typing import Any, NamedTuple

from triton import cdiv, next_power_of_2

from ...arrays import Array, Namespace
from ..block import Block
from ..normalization import compute_scale
from .arguments import CenterHistory, Normalization, PackedCenters, PackedRows, Points
from .launch import launch_kernel
from .products import MAX_RESIDENT_WIDTH, STREAMED_COLUMNS
from .quantize import SCALE_FACTOR, estimate_origin_kernel, pack_centers_kernel, pack_rows_kernel
from .tiles import select_row_tile

TILE_ROWS = 128
_MIN_PRODUCT_WIDTH = 16  # of a tensor-core instruction
_ORIGIN_COLUMNS_PER_PROGRAM = 4
_CENTER_VALUES_PER_PROGRAM = 256
_SCALARS_BYTES_PER_ROW = 8  # the norm and the error


class Tiling(NamedTuple):
    """Both tilings fit the 99 KiB of shared memory that the smallest supported GPUs give a program."""

    width: int  # of a packed point, with padding
    panel_size: int  # centers per product
    num_warps: int
    num_stages: int = 3

    @property
    def bytes_per_row(self) -> int:
        return 2 * self.width + _SCALARS_BYTES_PER_ROW

    @property
    def launch_options(self) -> dict[str, Any]:
        """For a kernel that multiplies a tile of rows by panels of centers."""
        sizes = {"WIDTH": self.width, "BLOCK_N": TILE_ROWS, "BLOCK_K": self.panel_size}
        return sizes | {"num_warps": self.num_warps, "num_stages": self.num_stages}


@cache
def select_tiling(d: int) -> Tiling:
    width = cdiv(d, _MIN_PRODUCT_WIDTH) * _MIN_PRODUCT_WIDTH
    if width > MAX_RESIDENT_WIDTH.value:
        return Tiling(cdiv(d, STREAMED_COLUMNS.value) * STREAMED_COLUMNS.value, panel_size=128, num_warps=8)
    head_width = next_power_of_2(width + 1) // 2
    return Tiling(head_width + next_power_of_2(width - head_width), panel_size=64, num_warps=4)


def get_points(block: Block) -> Points:
    return Points.from_array(block.data, block.scales)


def estimate_normalization(block: Block) -> Normalization:
    batch_size, _, d = block.shape
    origin = block.xp.empty((batch_size, d), dtype=block.xp.float64)
    grid_size = batch_size * cdiv(d, _ORIGIN_COLUMNS_PER_PROGRAM)
    launch_kernel(
        estimate_origin_kernel, grid_size, get_points(block), origin, BLOCK_D=_ORIGIN_COLUMNS_PER_PROGRAM
    )
    scale = block.context.full((1,), compute_scale(block.max_row_norm) * SCALE_FACTOR)
    return Normalization(origin, scale, batch_size)


def allocate_packed_rows(block: Block, rows: slice, normalization: Normalization) -> PackedRows:
    xp = block.xp
    shape = (block.shape[0], rows.stop - rows.start)
    points = xp.empty((*shape, select_tiling(block.shape[2]).width), dtype=xp.float16)
    norms = xp.empty(shape, dtype=xp.float32)
    return PackedRows(points, norms, xp.empty_like(norms), rows.start, shape[1], normalization)


def pack_rows(block: Block, rows: slice, normalization: Normalization) -> PackedRows:
    packed = allocate_packed_rows(block, rows, normalization)
    batch_size, row_count, width = packed.points.shape
    block_n, block_d = select_row_tile(block.shape[2])
    grid_size = batch_size * cdiv(row_count, block_n)
    launch_kernel(
        pack_rows_kernel, grid_size, get_points(block), packed, WIDTH=width, BLOCK_N=block_n, BLOCK_D=block_d
    )
    return packed


def slice_packed_rows(packed: PackedRows, rows: slice) -> PackedRows:
    """A view of some rows of a single batch item."""
    points, norms, errors = (array[:, rows] for array in (packed.points, packed.norms, packed.errors))
    return PackedRows(
        points, norms, errors, packed.first_row + rows.start, norms.shape[1], packed.normalization
    )


def allocate_packed_centers(xp: Namespace, shape: tuple[int, ...]) -> PackedCenters:
    batch_size, k, d = shape
    tiling = select_tiling(d)
    padded_k = cdiv(k, tiling.panel_size) * tiling.panel_size
    points = xp.empty((batch_size, padded_k, tiling.width), dtype=xp.float16)
    return PackedCenters(points, xp.empty((batch_size, padded_k), dtype=xp.float32), k, padded_k)


def pack_centers(
    prepared_centers: Array,
    normalization: Normalization,
    output: PackedCenters,
    history: CenterHistory | None = None,
    order: Array = None,
) -> None:
    batch_size, padded_k, width = output.points.shape
    _, block_d = select_row_tile(prepared_centers.shape[2])
    block_k = _CENTER_VALUES_PER_PROGRAM // block_d
    arguments = (Points.from_array(prepared_centers), normalization, output, history, order)
    sizes = {"WIDTH": width, "BLOCK_K": block_k, "BLOCK_D": block_d}
    launch_kernel(pack_centers_kernel, batch_size * padded_k // block_k, *arguments, num_warps=1, **sizes)
