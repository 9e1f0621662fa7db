"""The named tuples of device arrays and integers that the kernels take as arguments.

On the host a field is an array or an `int`; in a kernel it is a pointer or a 64-bit integer. A field that is
None is compiled in. Triton reserves the field names `values` and `type`.
"""

from typing import NamedTuple, Self

from ...arrays import Array


class Points(NamedTuple):
    """Rows or centers as they are stored. `batch_size` is B, or 1 if all batch items share them."""

    data: Array  # (batch_size, n, d)
    scales: Array  # (batch_size, n): what each point is multiplied by; or None
    batch_size: Array
    n: Array
    d: Array

    @classmethod
    def from_array(cls, data: Array, scales: Array = None) -> Self:
        """Every field is None if `data` is, since Triton 3.6 cannot compare a tuple with None."""
        return cls(None, None, None, None, None) if data is None else cls(data, scales, *data.shape)


class Normalization(NamedTuple):
    """A point x is packed as (x − origin) × scale."""

    origin: Array  # (batch_size, d)
    scale: Array  # (1,)
    batch_size: Array


class PackedRows(NamedTuple):
    """A range of the rows of each batch item, as the tensor cores take them."""

    points: Array  # (b, row_count, width), float16
    norms: Array  # (b, row_count): ‖x̂‖²
    errors: Array  # (b, row_count): the quantization error of `error_bounds`; negative for a row to skip
    first_row: Array
    row_count: Array
    normalization: Normalization


class PackedCenters(NamedTuple):
    """The centers, padded to whole panels by points that score highest."""

    points: Array  # (B, padded_k, width), float16
    norms: Array  # (B, padded_k): ‖ĉ‖²
    k: Array
    padded_k: Array


class CenterHistory(NamedTuple):
    """How the centers have moved since the previous pass."""

    previous: Array  # (B, k, d): the prepared centers of that pass
    previous_k: Array  # 0 before the first pass
    drifts: Array  # (B, padded_k)
    has_moved: Array  # (B,): some center has moved


class RowState(NamedTuple):
    """What an assigner keeps for each row. Each array is (B, row_count)."""

    labels: Array
    upper_bounds: Array  # on the distance to the labelled center
    is_tied: (
        Array  # the row has had a tie since the last full scan, so the centers' order may decide its label
    )


class RowLists(NamedTuple):
    """For each batch item, the rows whose candidates are searched, in tiles."""

    rows: Array  # (B, row_count)
    lengths: Array  # (B,); None if all rows are listed


class TileBounds(NamedTuple):
    """See `bounds`. Every field is None in a full scan."""

    margins: Array = None  # (tiles, padded_k), uint8
    margin_biases: Array = None  # (tiles,)
    center_lists: Array = None  # (tiles of a wave, padded_k): the centers that each tile must score
    center_counts: Array = None  # (tiles of a wave,)


class Wave(NamedTuple):
    """As many tiles as fit in a block of temporaries, and their rows that have several candidates."""

    first_tile: Array
    candidate_words: Array  # (tiles, rows of a tile, panel size): see `candidates`
    rescore_list: Array  # indices into the wave's rows
    rescore_count: Array  # (1,)


class Groups(NamedTuple):
    """The centers, sorted by group for routed assignment."""

    members: Array  # (k,)
    ends: Array  # (group_count,): offsets into `members`
    group_count: Array


class Pairs(NamedTuple):
    """Each (row, probe) of a routed assignment. Each array is (row_count × probe_count,)."""

    probes: Array  # the group
    best_scores: Array  # of the row within that group, without ‖x̂‖²
    second_scores: Array
    best_members: Array  # the position in `Groups.members` of the best center
    probe_count: Array
