"""Rows and centers in the form that the tensor cores take, and the tile sizes for that width."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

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
_CENTER_VALUES_PER_PROGRAM = 256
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

    @property
    def launch_options(self) -> dict[str, Any]:
        """For a kernel that multiplies a tile of rows by panels of centers."""
        sizes = {
            "WIDTH": self.width,
            "BLOCK_N": TILE_ROWS,
            "BLOCK_K": self.panel_size,
            "BLOCK_D": self.block_d,
        }
        return sizes | {"num_warps": self.num_warps, "num_stages": self.num_stages}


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

    @property
    def row_count(self) -> int:
        return self.norms.shape[1]

    def slice_rows(self, rows: slice) -> "PackedRows":
        """A view of some rows of a single batch item."""
        arrays = {
            "values": self.values[:, rows],
            "norms": self.norms[:, rows],
            "errors": self.errors[:, rows],
        }
        return replace(self, first_row=self.first_row + rows.start, **arrays)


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

    def __init__(self, xp: Namespace, shape: tuple[int, ...], tracks_drift: bool = False) -> None:
        batch_size, k, d = shape
        self.tiling = select_tiling(d)
        self.padded_k = cdiv(k, self.tiling.panel_size) * self.tiling.panel_size
        self.values = xp.empty((batch_size, self.padded_k, self.tiling.width), dtype=xp.float16)
        self.norms = xp.empty((batch_size, self.padded_k), dtype=xp.float32)  # ‖ĉ‖²
        self.drifts = xp.empty_like(self.norms) if tracks_drift else None  # since the previous pass
        self.previous: Array = (
            xp.empty(shape, dtype=xp.float64) if tracks_drift else None
        )  # the centers of that pass
        self._previous_count = 0

    def pack_points(
        self, prepared_centers: Array, normalization: Normalization, has_moved: Array = None
    ) -> Self:
        """If the drift is tracked, this sets the flag (B,) of each batch item in which a center has moved."""
        batch_size, k, d = prepared_centers.shape
        _, block_d = select_row_tile(d)
        block_k = min(_CENTER_VALUES_PER_PROGRAM // block_d, self.tiling.panel_size)
        launch_kernel(
            pack_centers_kernel,
            batch_size * self.padded_k // block_k,
            num_warps=1,
            centers_ptr=prepared_centers,
            previous_centers_ptr=self.previous,
            origin_ptr=normalization.origin,
            scale_ptr=normalization.scale,
            packed_centers_ptr=self.values,
            center_norms_ptr=self.norms,
            drifts_ptr=self.drifts,
            has_moved_ptr=has_moved,
            previous_count=self._previous_count,
            data_batch_size=len(normalization.origin),
            d=d,
            k=k,
            padded_k=self.padded_k,
            WIDTH=self.tiling.width,
            BLOCK_K=block_k,
            BLOCK_D=block_d,
        )
        self._previous_count = k
        return self
