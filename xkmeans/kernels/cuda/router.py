"""The host side of `routing`. It never reads from the device."""

from triton import cdiv

from ...arrays import Array
from ..block import Block
from ..center_groups import CenterGroups
from .launch import MAX_CONCURRENT_PROGRAMS, launch_kernel
from .packing import TILE_ROWS, PackedCenters, PackedRows, pack_centers
from .routing import find_unprobed_rows_kernel, route_rows_kernel
from .sorting import sort_by_label
from .tiles import select_row_tile

_GROUPS_PER_STEP = 512
_CENTERS_PER_STEP = 16


class CudaRouter:
    """Turns the exact `labels` (1, n) into routed ones, in place, a range of rows at a time."""

    def __init__(
        self, block: Block, centers: Array, groups: CenterGroups, probe_count: int, labels: Array
    ) -> None:
        xp = block.xp
        self.block = block
        self.centers = xp.ascontiguousarray(centers)
        self.means = xp.ascontiguousarray(groups.means)
        self.probe_count = probe_count
        self.labels = labels
        self.members = sort_by_label(xp, xp.ascontiguousarray(groups.labels), self.means.shape[1])
        self.group_costs = block.compute_assigned_costs(self.means, groups.labels[0].take(labels))

    def route_rows(self, rows: PackedRows) -> None:
        xp = self.block.xp
        tiling = rows.tiling
        row_count = rows.norms.shape[1]
        _, group_count, d = self.means.shape
        packed_means = PackedCenters(xp, self.means.shape, tiling)
        pack_centers(self.means, rows, packed_means, has_moved=xp.empty(1, dtype=xp.int32))
        listed_rows = xp.empty(row_count, dtype=xp.int32)
        listed_count = xp.zeros(1, dtype=xp.int32)
        launch_kernel(
            find_unprobed_rows_kernel,
            cdiv(row_count, TILE_ROWS),
            num_warps=tiling.num_warps,
            num_stages=tiling.num_stages,
            packed_rows_ptr=rows.values,
            row_norms_ptr=rows.norms,
            row_errors_ptr=rows.errors,
            packed_means_ptr=packed_means.values,
            mean_norms_ptr=packed_means.norms,
            group_costs_ptr=self.group_costs,
            scale_ptr=rows.normalization.scale,
            listed_rows_ptr=listed_rows,
            listed_count_ptr=listed_count,
            first_row=rows.first_row,
            row_count=row_count,
            padded_k=packed_means.padded_k,
            probe_count=self.probe_count,
            WIDTH=tiling.width,
            BLOCK_N=TILE_ROWS,
            BLOCK_K=tiling.panel_size,
            BLOCK_D=tiling.block_d,
        )
        program_count = min(row_count, MAX_CONCURRENT_PROGRAMS)
        launch_kernel(
            route_rows_kernel,
            program_count,
            data_ptr=self.block.data,
            scales_ptr=self.block.scales,
            centers_ptr=self.centers,
            means_ptr=self.means,
            members_ptr=self.members.order,
            group_sizes_ptr=self.members.sizes,
            group_ends_ptr=self.members.ends,
            listed_rows_ptr=listed_rows,
            listed_count_ptr=listed_count,
            scratch_ptr=xp.empty((program_count, group_count), dtype=xp.float64),
            labels_ptr=self.labels,
            first_row=rows.first_row,
            d=d,
            group_count=group_count,
            probe_count=self.probe_count,
            BLOCK_G=_GROUPS_PER_STEP,
            BLOCK_K=_CENTERS_PER_STEP,
            BLOCK_D=select_row_tile(d)[1],
        )
