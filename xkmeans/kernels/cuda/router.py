"""The host side of `routing`. It never reads from the device."""

from triton import cdiv, next_power_of_2

from ...arrays import Array
from ..block import Block
from ..center_groups import CenterGroups
from .buckets import Buckets
from .launch import launch_kernel
from .packing import TILE_ROWS, Normalization, PackedCenters, PackedRows
from .routing import merge_pairs_kernel, score_means_kernel, score_pairs_kernel, select_probes_kernel
from .tiles import MAX_WARPS, select_row_tile

_PAIR_BYTES = 24  # a pair's probe, sorted entry, two scores and best member
_MEMBERS_PER_PRODUCT = 32  # about a group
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
        self.centers = xp.ascontiguousarray(centers)
        self.means = xp.ascontiguousarray(groups.means)
        self.probe_count = probe_count
        self.group_count = self.means.shape[1]
        self.packed_centers = PackedCenters(xp, self.centers.shape).pack_points(self.centers, normalization)
        self.packed_means = PackedCenters(xp, self.means.shape).pack_points(self.means, normalization)
        buckets = Buckets(xp, 1, self.group_count)
        group_labels = xp.ascontiguousarray(groups.labels)
        self.members = buckets.sort_rows(group_labels, xp.empty(group_labels.size, dtype=xp.int32))
        self.group_ends = buckets.ends
        self.pair_buckets = Buckets(xp, 1, self.group_count)
        self.labels = xp.empty((1, block.shape[1]), dtype=xp.int32)

    @property
    def bytes_per_row(self) -> int:
        """Of the temporaries of `route_rows`."""
        return 4 * self.packed_means.padded_k + _PAIR_BYTES * self.probe_count

    def route_rows(self, rows: PackedRows) -> None:
        """Write the labels of `rows` into `labels`."""
        xp = self.block.xp
        probes = self._select_probes(rows, self._score_means(rows))
        pair_count = probes.size
        best_scores = xp.empty(pair_count, dtype=xp.float32)
        results = {
            "members_ptr": self.members,
            "group_ends_ptr": self.group_ends,
            "best_scores_ptr": best_scores,
            "second_scores_ptr": xp.empty_like(best_scores),
            "best_members_ptr": xp.empty_like(probes),
            "probe_count": self.probe_count,
        }
        launch_kernel(
            score_pairs_kernel,
            cdiv(pair_count, TILE_ROWS),
            packed_rows_ptr=rows.values,
            packed_centers_ptr=self.packed_centers.values,
            center_norms_ptr=self.packed_centers.norms,
            entries_ptr=self.pair_buckets.sort_rows(probes, xp.empty(pair_count, dtype=xp.int64)),
            pair_count=pair_count,
            **results,
            **rows.tiling.launch_options | {"BLOCK_K": _MEMBERS_PER_PRODUCT, "num_stages": 2},
        )
        launch_kernel(
            merge_pairs_kernel,
            cdiv(rows.row_count, _ROWS_PER_MERGE),
            num_warps=1,
            centers_ptr=self.centers,
            probes_ptr=probes,
            labels_ptr=self.labels,
            **results,
            **self._get_row_arguments(rows),
            BLOCK_N=_ROWS_PER_MERGE,
            BLOCK_K=_MEMBERS_PER_RESCORE,
        )

    def _score_means(self, rows: PackedRows) -> Array:
        xp = self.block.xp
        scores = xp.empty((rows.row_count, self.packed_means.padded_k), dtype=xp.float32)
        launch_kernel(
            score_means_kernel,
            cdiv(rows.row_count, TILE_ROWS),
            packed_rows_ptr=rows.values,
            row_norms_ptr=rows.norms,
            packed_means_ptr=self.packed_means.values,
            mean_norms_ptr=self.packed_means.norms,
            group_ends_ptr=self.group_ends,
            scores_ptr=scores,
            row_count=rows.row_count,
            group_count=self.group_count,
            padded_k=self.packed_means.padded_k,
            **rows.tiling.launch_options | {"num_stages": 2},
        )
        return scores

    def _select_probes(self, rows: PackedRows, scores: Array) -> Array:
        xp = self.block.xp
        probes = xp.empty((1, rows.row_count * self.probe_count), dtype=xp.int32)
        launch_kernel(
            select_probes_kernel,
            min(rows.row_count, MAX_WARPS),
            num_warps=1,
            means_ptr=self.means,
            scores_ptr=scores,
            probes_ptr=probes,
            padded_k=scores.shape[1],
            probe_count=self.probe_count,
            **self._get_row_arguments(rows),
            BLOCK_G=next_power_of_2(scores.shape[1]),
        )
        return probes

    def _get_row_arguments(self, rows: PackedRows) -> dict[str, Array]:
        """What a kernel needs to find the ambiguous rows and to compute their float64 costs."""
        d = self.block.shape[2]
        return {
            "data_ptr": self.block.data,
            "scales_ptr": self.block.scales,
            "row_norms_ptr": rows.norms,
            "row_errors_ptr": rows.errors,
            "first_row": rows.first_row,
            "row_count": rows.row_count,
            "d": d,
            "WIDTH": rows.tiling.width,
            "BLOCK_D": select_row_tile(d)[1],
        }
