"""The device arrays of an assigner. They are updated in place, so that a CUDA graph can replay a pass."""

from dataclasses import dataclass

from ...arrays import Array, Namespace
from .packing import TILE_ROWS, Tiling

ROW_STATE_BYTES = 17  # per row: a `RowState`, and its index in `TileBounds.row_order`


class RowState:
    """Each array has `shape` (B, row_count)."""

    def __init__(self, xp: Namespace, shape: tuple[int, int]) -> None:
        self.labels = xp.empty(shape, dtype=xp.int32)
        self.upper_bounds = xp.empty(shape, dtype=xp.float32)  # on the distance to the labelled center
        # The row has had a tie since the last full scan, so the centers' order may decide its label.
        self.is_tied = xp.empty(shape, dtype=xp.uint8)
        self.ambiguous_rows = xp.empty(shape, dtype=xp.int32)  # a list for each batch item


class Counters:
    """Views of one array, so that one launch resets them all before a pass."""

    def __init__(self, xp: Namespace, batch_size: int, wave_count: int) -> None:
        # Every view starts at a multiple of 16 bytes, so that no kernel is compiled twice.
        stride = batch_size + -batch_size % 4
        self.storage = xp.empty(2 * stride + 4 * wave_count, dtype=xp.int32)
        self.has_moved = self.storage[:batch_size]  # some center differs from the previous pass
        self.ambiguous_counts = self.storage[stride : stride + batch_size]
        starts = range(2 * stride, len(self.storage), 4)
        self.rescore_counts = [self.storage[start : start + 1] for start in starts]  # one for each wave


class Workspace:
    """Scratch space for one *wave*: as many tiles as fit in a block of temporaries."""

    def __init__(self, xp: Namespace, tile_count: int, tiling: Tiling, list_length: int) -> None:
        """`list_length` is 0 unless there are bounds, which list the centers that each tile must score."""
        self.candidate_words = xp.empty((tile_count, TILE_ROWS, tiling.panel_size), dtype=xp.uint32)
        self.rescore_list = xp.empty(tile_count * TILE_ROWS, dtype=xp.int32)  # indices into the wave's rows
        self.center_lists = xp.empty((tile_count, list_length), dtype=xp.int32) if list_length else None
        self.center_counts = xp.empty(tile_count, dtype=xp.int32) if list_length else None

    @staticmethod
    def count_tile_bytes(tiling: Tiling, list_length: int) -> int:
        return 4 * (TILE_ROWS * (tiling.panel_size + 1) + list_length + 1)


@dataclass(frozen=True)
class TileBounds:
    """See `bounds`."""

    row_order: Array  # (B, row_count): the rows of each batch item, sorted by the labels of an early pass
    margins: Array  # (tiles, padded_k), uint8
    margin_biases: Array  # (tiles,)
