"""The host side of the assignment: which kernels a pass launches. It never reads from the device.

A pass is either a full scan, whose ambiguous rows are scanned again for candidates, or a bounded pass, in
which each tile looks for candidates among a few centers. Both end by rescoring in float64.
"""

from triton import cdiv

from ...arrays import Array, generate_slices, take_rows
from ..block import Block
from .assign import assign_labels_kernel
from .bounds import update_bounds_kernel
from .buckets import Buckets
from .buffers import Counters, RowState, TileBounds, Workspace
from .candidates import find_candidates_kernel
from .launch import launch_kernel
from .packing import TILE_ROWS, PackedCenters, PackedRows
from .rescore import rescore_kernel
from .tiles import MAX_WARPS, select_row_tile

# Below this k × width, a full scan takes no longer than the extra read of the rows that bounds need.
MIN_BOUNDED_WORK = 512 * 128
MIN_BOUNDED_PANELS = 4  # a tile scores at least one panel
MIN_BOUNDED_ROWS_PER_CLUSTER = 32  # with fewer, a tile spans too many clusters to prune
# The first updates move the centers too far for bounds. Each further full scan makes the tiles more uniform,
# which is worth a scan only while that is cheap.
_FULL_SCANS = 3
_FULL_SCANS_AT_LARGE_K = 2
_LARGE_K = 2048

_MARGINS_PER_STEP = 1024
_ROWS_PER_RESCORE = 16


class CudaAssigner:
    """Labels `rows` for successive centers of one shape (B, k, d). Bounds may take `bounds_budget_bytes`."""

    def __init__(
        self, block: Block, rows: PackedRows, shape: tuple[int, ...], bounds_budget_bytes: int
    ) -> None:
        xp = block.xp
        tiling = rows.tiling
        self.block = block
        self.rows = rows
        self.shape = shape
        self.batch_size, self.k, self.d = shape
        self.data_batch_size, self.row_count = rows.norms.shape
        self.centers = PackedCenters(xp, shape, tracks_drift=True)
        self.padded_k = self.centers.padded_k
        self.tile_count = self.batch_size * cdiv(self.row_count, TILE_ROWS)
        self.uses_bounds = (
            self.k * tiling.width >= MIN_BOUNDED_WORK
            and self.k >= MIN_BOUNDED_PANELS * tiling.panel_size
            and self.row_count >= MIN_BOUNDED_ROWS_PER_CLUSTER * self.k
            and self.tile_count * (self.padded_k + 4) <= bounds_budget_bytes
        )
        list_length = self.padded_k if self.uses_bounds else 0
        max_wave_size = max(block.block_bytes // Workspace.count_tile_bytes(tiling, list_length), 1)
        wave_size = cdiv(self.tile_count, cdiv(self.tile_count, max_wave_size))
        self.waves = list(generate_slices(self.tile_count, wave_size))
        self.state = RowState(xp, (self.batch_size, self.row_count))
        self.counters = Counters(xp, self.batch_size, len(self.waves))
        self.workspace = Workspace(xp, wave_size, tiling, list_length)
        self.bounds: TileBounds | None = None
        self.scan_count = 0

    @property
    def is_steady(self) -> bool:
        """Whether every further pass launches the same kernels on the same buffers."""
        return self.bounds is not None or not self.uses_bounds

    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        """Exact labels (B, row_count), valid until the next call."""
        max_scans = _FULL_SCANS_AT_LARGE_K if self.k >= _LARGE_K else _FULL_SCANS
        if is_iterating and not self.is_steady and self.scan_count >= max_scans:
            self.bounds = self._make_bounds()
        self.counters.storage.fill(0)
        self.centers.pack_points(prepared_centers, self.rows.normalization, self.counters.has_moved)
        if self.bounds is None:
            self._scan_all_centers()
            self.scan_count += 1
        for tiles, rescore_count in zip(self.waves, self.counters.rescore_counts, strict=True):
            if self.bounds is not None:
                self._update_bounds(self.bounds, tiles)
            self._find_candidates(tiles, rescore_count)
            self._rescore_rows(prepared_centers, tiles, rescore_count)
        return self.state.labels

    def permute_centers(self, order: Array) -> None:
        """Renumber the labels. If the centers then come back unchanged, only tied rows are scored again."""
        context = self.block.context
        self.state.labels[...] = take_rows(context, context.xp.argsort(order, axis=1), self.state.labels)
        self.centers.previous[...] = take_rows(context, self.centers.previous, order)
        self.reset_bounds()

    def reset_bounds(self) -> None:
        self.bounds = None
        self.scan_count = 0

    def _make_bounds(self) -> TileBounds:
        """Sort the rows by label. Every margin starts at 0, so the first bounded pass scores all centers."""
        xp = self.block.xp
        row_order = Buckets(xp, self.batch_size, self.k).sort_rows(
            self.state.labels, xp.empty_like(self.state.labels)
        )
        margins = xp.zeros((self.tile_count, self.padded_k), dtype=xp.uint8)
        return TileBounds(row_order, margins, xp.zeros(self.tile_count, dtype=xp.int32))

    def _scan_all_centers(self) -> None:
        launch_kernel(
            assign_labels_kernel,
            self.tile_count,
            packed_rows_ptr=self.rows.values,
            row_norms_ptr=self.rows.norms,
            row_errors_ptr=self.rows.errors,
            packed_centers_ptr=self.centers.values,
            center_norms_ptr=self.centers.norms,
            has_moved_ptr=self.counters.has_moved,
            is_tied_ptr=self.state.is_tied,
            labels_ptr=self.state.labels,
            upper_bounds_ptr=self.state.upper_bounds,
            ambiguous_rows_ptr=self.state.ambiguous_rows,
            ambiguous_counts_ptr=self.counters.ambiguous_counts,
            data_batch_size=self.data_batch_size,
            row_count=self.row_count,
            padded_k=self.padded_k,
            **self.rows.tiling.launch_options,
        )

    def _update_bounds(self, bounds: TileBounds, tiles: slice) -> None:
        launch_kernel(
            update_bounds_kernel,
            tiles.stop - tiles.start,
            num_warps=8,
            packed_rows_ptr=self.rows.values,
            row_errors_ptr=self.rows.errors,
            packed_centers_ptr=self.centers.values,
            drifts_ptr=self.centers.drifts,
            row_order_ptr=bounds.row_order,
            labels_ptr=self.state.labels,
            upper_bounds_ptr=self.state.upper_bounds,
            margins_ptr=bounds.margins,
            margin_biases_ptr=bounds.margin_biases,
            center_lists_ptr=self.workspace.center_lists,
            center_counts_ptr=self.workspace.center_counts,
            first_tile=tiles.start,
            data_batch_size=self.data_batch_size,
            row_count=self.row_count,
            k=self.k,
            padded_k=self.padded_k,
            WIDTH=self.rows.tiling.width,
            BLOCK_N=TILE_ROWS,
            BLOCK_K=_MARGINS_PER_STEP,
            BLOCK_D=min(self.rows.tiling.block_d, 64),
        )

    def _find_candidates(self, tiles: slice, rescore_count: Array) -> None:
        bounds = self.bounds
        launch_kernel(
            find_candidates_kernel,
            tiles.stop - tiles.start,
            packed_rows_ptr=self.rows.values,
            row_norms_ptr=self.rows.norms,
            row_errors_ptr=self.rows.errors,
            packed_centers_ptr=self.centers.values,
            center_norms_ptr=self.centers.norms,
            upper_bounds_ptr=self.state.upper_bounds,
            row_lists_ptr=bounds.row_order if bounds else self.state.ambiguous_rows,
            row_counts_ptr=None if bounds else self.counters.ambiguous_counts,
            center_lists_ptr=self.workspace.center_lists if bounds else None,
            center_counts_ptr=self.workspace.center_counts if bounds else None,
            margins_ptr=bounds.margins if bounds else None,
            margin_biases_ptr=bounds.margin_biases if bounds else None,
            candidate_words_ptr=self.workspace.candidate_words,
            rescore_list_ptr=self.workspace.rescore_list,
            rescore_count_ptr=rescore_count,
            first_tile=tiles.start,
            data_batch_size=self.data_batch_size,
            row_count=self.row_count,
            k=self.k,
            padded_k=self.padded_k,
            **self.rows.tiling.launch_options,
        )

    def _rescore_rows(self, prepared_centers: Array, tiles: slice, rescore_count: Array) -> None:
        bounds = self.bounds
        launch_kernel(
            rescore_kernel,
            min((tiles.stop - tiles.start) * TILE_ROWS // _ROWS_PER_RESCORE, MAX_WARPS // 4),
            data_ptr=self.block.data,
            scales_ptr=self.block.scales,
            centers_ptr=prepared_centers,
            row_lists_ptr=bounds.row_order if bounds else self.state.ambiguous_rows,
            center_lists_ptr=self.workspace.center_lists if bounds else None,
            center_counts_ptr=self.workspace.center_counts if bounds else None,
            candidate_words_ptr=self.workspace.candidate_words,
            rescore_list_ptr=self.workspace.rescore_list,
            rescore_count_ptr=rescore_count,
            labels_ptr=self.state.labels,
            is_tied_ptr=self.state.is_tied,
            first_tile=tiles.start,
            data_batch_size=self.data_batch_size,
            first_row=self.rows.first_row,
            row_count=self.row_count,
            n=self.block.shape[1],
            d=self.d,
            k=self.k,
            padded_k=self.padded_k,
            TILE_ROWS=TILE_ROWS,
            BLOCK_N=_ROWS_PER_RESCORE,
            BLOCK_K=self.rows.tiling.panel_size,
            BLOCK_D=select_row_tile(self.d)[1],
        )
