"""The host side of `routing`. It never reads from the device."""

from triton import cdiv, next_power_of_2

from ...arrays import Array
from ..block import Block
from ..center_groups import CenterGroups
from .arguments import Groups, Normalization, PackedRows, Pairs, Points
from .buckets import Buckets
from .launch import launch_kernel
from .packing import TILE_ROWS, allocate_packed_centers, get_points, pack_centers, select_tiling
from .routing import merge_pairs_kernel, score_means_kernel, score_pairs_kernel, select_probes_kernel
from .tiles import MAX_WARPS, select_row_tile

_PAIR_BYTES = 24  # a pair's probe, sorted entry, two scores and best member
_MEMBERS_PER_PRODUCT = 32  # about a group
_MIN_ROWS_PER_SELECTION = 8  # amortize the set-up of a program
_ROWS_PER_MERGE = 32
_MEMBERS_PER_RESCORE = 8


class CudaRouter:
    """Labels ranges of a block's rows, for `probe_count` less than the number of groups."""

    def __init__(
        self,
        block: Block,
        normalization: Normalization,
        centers: Array,
        groups: CenterGroups,
        probe_count: int,
    ) -> None:
        xp = block.xp
        self.block = block
        self.probe_count = probe_count
        self.centers = Points.from_array(xp.ascontiguousarray(centers))
        self.means = Points.from_array(xp.ascontiguousarray(groups.means))
        self.packed_means = allocate_packed_centers(xp, groups.means.shape)
        pack_centers(self.means.data, normalization, self.packed_means)
        _, k, d = centers.shape
        buckets = Buckets(xp, 1, self.means.n)
        members = buckets.sort_rows(xp.ascontiguousarray(groups.labels), xp.empty(k, dtype=xp.int32))
        # The last group's panel may extend beyond k.
        self.packed_centers = allocate_packed_centers(xp, (1, k + _MEMBERS_PER_PRODUCT, d))._replace(k=k)
        pack_centers(self.centers.data, normalization, self.packed_centers, order=members)
        self.groups = Groups(members, buckets.table.ends, self.means.n)
        self.pair_buckets = Buckets(xp, 1, self.means.n)
        self.labels = xp.empty((1, block.shape[1]), dtype=xp.int32)
        self.tiling = select_tiling(d)
        self._rescoring_options = {
            "WIDTH": self.tiling.width,
            "BLOCK_D": select_row_tile(d)[1],
            "num_warps": 1,
        }

    @property
    def bytes_per_row(self) -> int:
        """Of the temporaries of `route_rows`."""
        return 4 * self.packed_means.padded_k + _PAIR_BYTES * self.probe_count

    def route_rows(self, rows: PackedRows) -> None:
        """Write the labels of `rows` into `labels`."""
        xp = self.block.xp
        pair_count = rows.row_count * self.probe_count
        probes = xp.empty((1, pair_count), dtype=xp.int32)
        scores = xp.empty(pair_count, dtype=xp.float32)
        pairs = Pairs(probes, scores, xp.empty_like(scores), xp.empty_like(probes), self.probe_count)
        self._select_probes(rows, pairs)

        entries = self.pair_buckets.sort_rows(probes, xp.empty(pair_count, dtype=xp.int64))
        options = self.tiling.launch_options | {"BLOCK_K": _MEMBERS_PER_PRODUCT, "num_stages": 2}
        grid_size = cdiv(pair_count, TILE_ROWS)
        launch_kernel(
            score_pairs_kernel, grid_size, rows, self.packed_centers, self.groups, entries, pairs, **options
        )

        arguments = (get_points(self.block), self.centers, rows, self.groups, pairs, self.labels)
        options = self._rescoring_options | {"BLOCK_N": _ROWS_PER_MERGE, "BLOCK_K": _MEMBERS_PER_RESCORE}
        launch_kernel(merge_pairs_kernel, cdiv(rows.row_count, _ROWS_PER_MERGE), *arguments, **options)

    def _select_probes(self, rows: PackedRows, pairs: Pairs) -> None:
        xp = self.block.xp
        padded_k = self.packed_means.padded_k
        scores = xp.empty((rows.row_count, padded_k), dtype=xp.float32)
        options = self.tiling.launch_options | {"num_stages": 2}
        grid_size = cdiv(rows.row_count, TILE_ROWS)
        launch_kernel(score_means_kernel, grid_size, rows, self.packed_means, self.groups, scores, **options)

        arguments = (get_points(self.block), self.means, rows, scores, padded_k, pairs)
        options = self._rescoring_options | {"BLOCK_G": next_power_of_2(padded_k)}
        launch_kernel(
            select_probes_kernel,
            min(cdiv(rows.row_count, _MIN_ROWS_PER_SELECTION), MAX_WARPS),
            *arguments,
            **options,
        )
