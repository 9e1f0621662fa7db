import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xkmeans import kmeans, read_shards

from .files import LIMIT, make_vector_array, write_npy, write_parquet

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@given(st.lists(st.integers(0, 30), min_size=1).filter(any), st.integers(1, 40), st.data())
def test_blocks_partition_the_rows_and_any_row_can_be_taken(sizes, max_rows, data):
    X = np.arange(2 * sum(sizes)).reshape(-1, 2)
    shards = read_shards(np.split(X, np.cumsum(sizes)[:-1]))
    chunks = list(shards.read_ranges(shards.split_into_blocks(max_rows)))
    assert all(0 < len(chunk) <= max_rows for chunk in chunks)
    np.testing.assert_array_equal(np.concatenate(chunks), X)
    rows = np.sort(data.draw(st.lists(st.integers(0, len(X) - 1), min_size=1)))
    np.testing.assert_array_equal(shards.take_rows(rows, max_rows), X[rows])


def test_parquet_rows_are_found_across_row_groups(X, tmp_path):
    shards = read_shards(write_parquet(X, tmp_path))
    rows = np.array([3, 699, 2100, 2499, 2500, 5999])
    np.testing.assert_array_equal(shards.take_rows(rows, 300), X[rows])


@pytest.mark.parametrize(
    "column",
    [
        lambda X: make_vector_array(X.astype(np.float16)),
        lambda X: make_vector_array(X.astype(np.int8)),
        lambda X: pa.array(X.tolist(), pa.large_list(pa.float64())),
        lambda X: pa.array(X.tolist(), pa.list_view(pa.float32())),
        lambda X: pa.array([str(row) for row in X.tolist()]),
        lambda X: pa.array(
            [{"type": 1, "size": None, "indices": [], "values": row} for row in X.tolist()], SPARK_VECTOR
        ),
        pa.FixedShapeTensorArray.from_numpy_ndarray,
    ],
)
def test_vector_column_types(tmp_path, column):
    X = np.arange(12.0).reshape(4, 3)
    try:
        pq.write_table(pa.table({"v": column(X), "words": [["a"]] * 4}), tmp_path / "x.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this PyArrow cannot write the type")
    np.testing.assert_array_equal(read_shards(tmp_path / "x.parquet").load_rows(), X)


def test_plain_columns_and_mixed_types(tmp_path):
    pq.write_table(pa.table({"b": [0.5, 1.5], "a": [1, 2]}), tmp_path / "x.parquet")
    np.save(tmp_path / "y.npy", np.array([[3, 4]], np.uint8))
    assert read_shards(tmp_path, vector=["a", "b"]).load_rows().tolist() == [[1, 0.5], [2, 1.5], [3, 4]]


@pytest.mark.parametrize("write", [write_npy, write_parquet])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("limit", [LIMIT, None])  # found in a pass, and in the sample
def test_non_finite_value_is_reported_with_its_file_and_row(X, tmp_path, write, value, limit):
    X = X.copy()
    X[2535, 6] = value
    with pytest.raises(
        ValueError, match=r"part3\.npy contains \w+ at row 5, column 6|row 5 .*part3\.parquet"
    ):
        kmeans(write(X, tmp_path), 3, memory_limit=limit, random_state=0)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1.0, 2.0], [1.0]], "row 1 .*x.parquet has 1 values, not 2"),
        ([[1, 2], [3, None]], "row 1 .*x.parquet has a missing value"),
        ([[1.0, 2.0], [np.nan, np.nan]], "x.parquet contains NaN at row 1"),
        (["text"], "vector of numbers in row 0 .*x.parquet"),
        (pa.array([None, []], pa.list_(pa.float32())), "x.parquet has no rows"),
    ],
)
def test_invalid_vector_is_reported_with_its_row(tmp_path, rows, message):
    pq.write_table(pa.table({"emb": rows}), tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=message):
        kmeans(read_shards(tmp_path / "x.parquet", vector="emb"), 1)


@given(
    st.lists(st.sampled_from(["vector", "null", "empty"]), max_size=30), st.integers(1, 3), st.integers(1, 8)
)
def test_rows_without_a_vector_get_no_cluster(tmp_path, kinds, dimension, group_rows):
    kinds = [*kinds, "vector"]
    X = np.arange(len(kinds) * dimension, dtype=float).reshape(-1, dimension)
    cells = [
        {"vector": row, "null": None, "empty": []}[kind] for kind, row in zip(kinds, X.tolist(), strict=True)
    ]
    table = pa.table({"emb": pa.array(cells, pa.list_(pa.float64()))})
    for index, part in enumerate([table[: len(X) // 2], table[len(X) // 2 :]]):
        pq.write_table(part, tmp_path / f"{index}.parquet", row_group_size=group_rows)
    has_vector = np.array(kinds) == "vector"
    shards = read_shards(tmp_path, vector="emb")
    chunks = shards.read_ranges(shards.split_into_blocks(3))
    np.testing.assert_array_equal(np.concatenate(list(chunks)), X[has_vector])

    weights = np.arange(len(X)) + 1
    model = kmeans(shards, 1, sample_weight=weights)
    np.testing.assert_allclose(model.centers[0], np.average(X, axis=0, weights=weights * has_vector))
    assert model.labels.tolist() == model.predict(tmp_path).tolist() == np.where(has_vector, 0, -1).tolist()


@pytest.mark.parametrize("write", [write_npy, write_parquet])
@pytest.mark.parametrize("size", [0, 20, 20_000])
def test_truncated_shard_is_detected_from_its_header(X, tmp_path, write, size):
    pattern = write(X, tmp_path)
    last = max(tmp_path.iterdir())
    last.write_bytes(last.read_bytes()[:size])
    with pytest.raises(ValueError, match=f"{last.name} cannot be read"):
        read_shards(pattern)


def test_corrupt_parquet_page_is_reported(X, tmp_path):
    pattern = write_parquet(X, tmp_path)
    path = tmp_path / "part5.parquet"
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(2).data_page_offset)
        file.write(b"\xff" * 64)
    with pytest.raises(ValueError, match=r"part5\.parquet cannot be read from row 700"):
        kmeans(pattern, 3)


def test_inconsistent_or_ambiguous_headers(X, tmp_path):
    pattern = write_npy(X, tmp_path)
    np.save(tmp_path / "part9.npy", X[:5, :7])
    with pytest.raises(ValueError, match=r"part9\.npy has 7 columns, but .*part0\.npy has 8"):
        read_shards(pattern)
    np.save(tmp_path / "part9.npy", np.array([["a"]]))
    with pytest.raises(ValueError, match="not rows of numbers"):
        read_shards(pattern)
    with pytest.raises(ValueError, match="has no rows"):
        read_shards(tmp_path / "part1.npy")
    with pytest.raises(ValueError, match="There is no file"):
        read_shards(tmp_path / "*.parquet")
    pq.write_table(pa.table({"a": make_vector_array(X), "b": make_vector_array(X)}), tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"2 columns of vectors: a, b.*vector="):
        read_shards(tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"no column 'c'"):
        read_shards(tmp_path / "x.parquet", vector="c")
