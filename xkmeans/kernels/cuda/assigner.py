"""The host side of the assignment: which kernels a pass launches. It never reads from the device.

A pass is either a full scan, whose ambiguous rows are scanned again for candidates, or a bounded pass, in
which each tile looks for candidates among a few centers. Both end by rescoring in float64.
"""

from triton import cdiv

from ...arrays import Array, take_rows
from ..block import Block
from .arguments import CenterHistory, PackedRows, Points, RowLists, RowState, TileBounds, Wave
from .assign import assign_labels_kernel
from .bounds import update_bounds_kernel
from .buckets import Buckets
from .candidates import find_candidates_kernel
from .launch import launch_kernel
from .packing import TILE_ROWS, allocate_packed_centers, get_points, pack_centers, select_tiling
from .rescore import rescore_kernel
from .tiles import MAX_WARPS, select_row_tile

MIN_BOUNDED_K = 2048  # at half of it, a bounded pass executes as many instructions as a full scan
MIN_BOUNDED_ROWS_PER_CLUSTER = 32  # with fewer, a tile spans too many clusters to prune
MIN_FULL_SCANS = 2  # the first updates move the centers too far for bounds
# At `MIN_BOUNDED_K`, an earlier bounded pass executes more instructions than a full scan. More centers
# prune sooner.
_FULL_SCANS_AT_MIN_K = 6

ROW_STATE_BYTES = 13  # per row: a `RowState`, and an entry of `RowLists`
_MARGINS_PER_STEP = 1024
_ROWS_PER_RESCORE = 16


class CudaAssigner:
    """Labels `rows` for successive centers of one shape (B, k, d). Bounds may take `bounds_budget_bytes`.

    Its arrays are updated in place, so that a CUDA graph can replay a pass.
    """

    def __init__(
        self, block: Block, rows: PackedRows, shape: tuple[int, ...], bounds_budget_bytes: int
    ) -> None:
        xp = block.xp
        batch_size, k, d = shape
        self.block = block
        self.rows = rows
        self.shape = shape
        self.tiling = select_tiling(d)
        self.centers = allocate_packed_centers(xp, shape)
        self.tile_count = batch_size * cdiv(rows.row_count, TILE_ROWS)
        self.uses_bounds = (
            k >= MIN_BOUNDED_K
            and rows.row_count >= MIN_BOUNDED_ROWS_PER_CLUSTER * k
            and self.tile_count * (self.centers.padded_k + 4) <= bounds_budget_bytes
        )
        self.full_scan_count = max(_FULL_SCANS_AT_MIN_K * MIN_BOUNDED_K // k, MIN_FULL_SCANS)
        labels = xp.empty((batch_size, rows.row_count), dtype=xp.int32)
        self.state = RowState(
            labels, xp.empty_like(labels, dtype=xp.float32), xp.empty_like(labels, dtype=xp.uint8)
        )
        self._allocate_waves()
        has_moved, self._ambiguous_counts = self.counters[-2:, :batch_size]
        drifts = xp.empty_like(self.centers.norms)
        self.history = CenterHistory(xp.empty(shape, dtype=xp.float64), 0, drifts, has_moved)
        self.lists = RowLists(xp.empty_like(labels), None)
        self.reset_bounds()

    def _allocate_waves(self) -> None:
        xp = self.block.xp
        batch_size = self.shape[0]
        tile_bytes = 4 * (TILE_ROWS * (self.tiling.panel_size + 1) + self.uses_bounds * self.centers.padded_k)
        wave_count = cdiv(self.tile_count, max(self.block.block_bytes // tile_bytes, 1))
        self.wave_size = cdiv(self.tile_count, wave_count)
        words = xp.empty((self.wave_size, TILE_ROWS, self.tiling.panel_size), dtype=xp.uint32)
        rescore_list = xp.empty(self.wave_size * TILE_ROWS, dtype=xp.int32)
        # One launch resets all counters. Each row starts at a multiple of 16 bytes, to compile one variant.
        self.counters = xp.empty((wave_count + 2, batch_size + -batch_size % 4), dtype=xp.int32)
        first_tiles = range(0, self.tile_count, self.wave_size)
        self.waves = [
            Wave(tile, words, rescore_list, self.counters[index, :1])
            for index, tile in enumerate(first_tiles)
        ]

    @property
    def is_steady(self) -> bool:
        """Whether every further pass launches the same kernels on the same buffers."""
        return self.bounds.margins is not None or not self.uses_bounds

    def find_nearest(self, prepared_centers: Array, is_iterating: bool) -> Array:
        """Exact labels (B, row_count), valid until the next call."""
        if is_iterating and not self.is_steady and self.scan_count >= self.full_scan_count:
            self._start_bounds()
        self.counters.fill(0)
        pack_centers(prepared_centers, self.rows.normalization, self.centers, self.history)
        self.history = self.history._replace(previous_k=self.centers.k)
        if self.bounds.margins is None:
            arguments = (self.rows, self.centers, self.history.has_moved, self.state, self.lists)
            launch_kernel(assign_labels_kernel, self.tile_count, *arguments, **self.tiling.launch_options)
            self.scan_count += 1
        for wave in self.waves:
            self._resolve_wave(prepared_centers, wave)
        return self.state.labels

    def permute_centers(self, order: Array) -> None:
        """Renumber the labels. If the centers then come back unchanged, only tied rows are scored again."""
        context = self.block.context
        self.state.labels[...] = take_rows(context, self.block.argsort_rows(order), self.state.labels)
        self.history.previous[...] = take_rows(context, self.history.previous, order)
        self.reset_bounds()

    def reset_bounds(self) -> None:
        self.bounds = TileBounds()
        self.lists = self.lists._replace(lengths=self._ambiguous_counts)
        self.scan_count = 0

    def _start_bounds(self) -> None:
        """Sort the rows by label. Every margin starts at 0, so the first bounded pass scores all centers."""
        xp = self.block.xp
        self.lists = RowLists(
            Buckets(xp, *self.shape[:2]).sort_rows(self.state.labels, self.lists.rows), None
        )
        self.bounds = TileBounds(
            margins=xp.zeros((self.tile_count, self.centers.padded_k), dtype=xp.uint8),
            margin_biases=xp.zeros(self.tile_count, dtype=xp.int32),
            center_lists=xp.empty((self.wave_size, self.centers.padded_k), dtype=xp.int32),
            center_counts=xp.empty(self.wave_size, dtype=xp.int32),
        )

    def _resolve_wave(self, prepared_centers: Array, wave: Wave) -> None:
        """Find the candidates of the wave's listed rows, and rescore the rows that have several."""
        tile_count = min(self.wave_size, self.tile_count - wave.first_tile)
        width = self.tiling.width
        search = (self.state, self.lists, self.bounds)
        if self.bounds.margins is not None:
            arguments = (self.rows, self.centers, self.history.drifts, *search, wave.first_tile)
            sizes = {"WIDTH": width, "BLOCK_N": TILE_ROWS, "BLOCK_K": _MARGINS_PER_STEP}
            launch_kernel(
                update_bounds_kernel,
                tile_count,
                *arguments,
                num_warps=8,
                **sizes,
                BLOCK_D=min(width & -width, 64),
            )
        launch_kernel(
            find_candidates_kernel,
            tile_count,
            self.rows,
            self.centers,
            *search,
            wave,
            **self.tiling.launch_options,
        )
        launch_kernel(
            rescore_kernel,
            min(tile_count, MAX_WARPS // 4),
            get_points(self.block),
            Points.from_array(prepared_centers),
            self.rows,
            *search,
            wave,
            self.centers.padded_k,
            TILE_ROWS=TILE_ROWS,
            BLOCK_N=_ROWS_PER_RESCORE,
            BLOCK_K=self.tiling.panel_size,
            BLOCK_D=select_row_tile(self.shape[2])[1],
        )
