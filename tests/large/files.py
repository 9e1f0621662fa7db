"""Writing shards for the tests."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LIMIT = "200kB"  # for X: blocks of about 400 rows, and a sample of about 1,000
SHARD_BOUNDARIES = [2500, 2500, 2530, 2600, 4100]  # one shard is empty, and two share a block


def make_vector_array(rows, fixed_size=True):
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return lists if fixed_size else lists.cast(pa.list_(lists.type.value_type))


def write_npy(X, directory):
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.split(X, SHARD_BOUNDARIES)):
        np.save(directory / f"part{index}.npy", rows)
    return str(directory / "*.npy")


def write_parquet(X, directory):
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.split(np.arange(len(X)), SHARD_BOUNDARIES)):
        ids = pa.array([f"doc{row}" for row in rows], pa.string())
        table = pa.table(
            {"doc_id": ids, "year": rows, "emb": make_vector_array(X[rows], fixed_size=index % 2)}
        )
        pq.write_table(table, directory / f"part{index}.parquet", row_group_size=700)
    return str(directory / "*.parquet")
