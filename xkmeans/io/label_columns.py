"""The columns that a labels file adds to a table or to the ids of a shard."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import make_unique_names

NAME_COLUMN = "cluster_name"


def build_label_columns(
    assignment: np.ndarray, names: Mapping[int, str], existing_names: Iterable[str]
) -> dict[str, pa.Array]:
    """Return cluster and distance, then cluster_2 and distance_2 and so on, and the `names` if there are any.

    `assignment` (n, 2 × ranks) has the label and the distance of each rank. The label −1 becomes null.
    """
    has_no_cluster = assignment[:, 0] < 0
    columns = {}
    for rank in range(assignment.shape[1] // 2):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"cluster{suffix}"] = pa.array(assignment[:, 2 * rank].astype(np.int32), mask=has_no_cluster)
        columns[f"distance{suffix}"] = pa.array(assignment[:, 2 * rank + 1], mask=has_no_cluster)
    if names:
        columns[NAME_COLUMN] = build_name_column(columns["cluster"], names)
    return dict(zip(make_unique_names(columns, existing_names), columns.values(), strict=True))


def build_name_column(labels: pa.Array, names: Mapping[int, str]) -> pa.Array:
    """Return the name of each of `labels`. An unnamed cluster gets its number, and a null stays null."""
    numbers = labels.cast(pa.string())
    indices = pc.index_in(numbers, pa.array(list(map(str, names)), pa.string()))
    return pc.coalesce(pa.array(list(names.values()), pa.string()).take(indices), numbers)
