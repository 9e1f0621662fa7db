import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xkmeans import kmeans, load, read_table
from xkmeans.analysis import agreement

from .samples import make_three_groups

POINTS, GROUPS = make_three_groups()
OTHER_COLUMNS = {
    "id": range(100, 130),
    "n_tokens": np.arange(30) * 37 % 400,
    "topic": [f"t{g}" for g in GROUPS],
}
SPARK_DENSE = [{"type": 1, "size": None, "indices": None, "values": row} for row in POINTS.tolist()]
ARROW_COLUMNS = {
    "list": pa.array(POINTS.tolist()),
    "large_list": pa.array(POINTS.tolist(), pa.large_list(pa.float64())),
    "fixed_size_list": pa.array(POINTS.tolist(), pa.list_(pa.float64(), 4)),
    "list_view": pa.array(POINTS.tolist(), pa.list_view(pa.float64())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(POINTS),
    "spark": pa.array(SPARK_DENSE),
}
TEXT_FORMATS = {
    "json": lambda row: json.dumps(row.tolist()),
    "numpy": str,
    "numpy scalars": lambda row: str(list(row)),
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
}


def make_frame(vectors):
    return pd.DataFrame(OTHER_COLUMNS | {"emb": list(vectors)})


def assert_reads_points(source):
    for options in ({}, {"vector": "emb"}, {"columns": "emb"}):
        table = read_table(source, label="topic", **options)
        assert table.preparation.column == "emb"
        np.testing.assert_array_equal(table.matrix, POINTS)
    assert list(table.left_out) == list(OTHER_COLUMNS)
    assert table.categories.tolist() == OTHER_COLUMNS["topic"]


@pytest.mark.parametrize("encoding", ARROW_COLUMNS)
def test_arrow_encodings(tmp_path, encoding):
    table = pa.table(OTHER_COLUMNS | {"emb": ARROW_COLUMNS[encoding]})
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    assert_reads_points(table)
    assert_reads_points(tmp_path / "a.arrow")


@pytest.mark.parametrize("text_format", TEXT_FORMATS)
def test_vectors_as_text(tmp_path, text_format):
    frame = make_frame(map(TEXT_FORMATS[text_format], POINTS))
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for path in tmp_path.iterdir():
        assert_reads_points(path)


def test_frames_json_lines_and_parquet_without_suffix(tmp_path):
    frame = make_frame(POINTS)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "hive").mkdir()
    frame[:10].to_parquet(tmp_path / "hive/part-00000-c000", index=False)
    frame[10:].to_parquet(tmp_path / "hive/part-00001-c000", index=False)
    (tmp_path / "hive/_SUCCESS").touch()
    for source in (frame, pl.from_pandas(frame), tmp_path / "a.jsonl", tmp_path / "hive"):
        assert_reads_points(source)
    for series in (frame.emb, pl.from_pandas(frame)["emb"]):
        np.testing.assert_array_equal(read_table(series).matrix, POINTS)


def test_unquoted_vectors_in_a_tab_delimited_file_beside_json_lines(tmp_path):
    make_frame(map(TEXT_FORMATS["json"], POINTS))[:20].to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    make_frame(POINTS)[20:].to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    assert_reads_points([tmp_path / "a.tsv", tmp_path / "b.jsonl"])


def test_vector_option_accepts_one_column_per_dimension():
    frame = pd.DataFrame(POINTS, columns=list("abcd"))
    np.testing.assert_array_equal(read_table(frame, vector=["a", "b"]).matrix, POINTS[:, :2])
    np.testing.assert_array_equal(read_table(frame, vector="c").matrix, POINTS[:, [2]])


def test_lists_of_numbers_saved_as_strings():
    assert_reads_points(make_frame(POINTS.astype(str).tolist()))
    for lists in ([["sci-fi", "v1.5"]] * 30, [["17", "4"]] * 30):
        assert read_table(make_frame(lists)).left_out["emb"] == "lists"


def test_float32_is_preserved(tmp_path):
    frame = make_frame(POINTS.astype(np.float32))
    frame.to_parquet(tmp_path / "a.parquet")
    assert read_table(frame).matrix.dtype == read_table(tmp_path / "a.parquet").matrix.dtype == np.float32


def test_sparse_spark_vectors_are_densified():
    sparse = {"type": 0, "size": 4, "indices": [1, 3], "values": [2.0, 5.0]}
    table = read_table(pa.table({"emb": [sparse, None, SPARK_DENSE[0]]}))
    assert table.matrix.tolist() == [[0, 2, 0, 5], POINTS[0].tolist()]


@pytest.mark.parametrize("missing_vector", [None, [], [np.nan] * 4])
def test_missing_vector_gets_no_cluster(tmp_path, missing_vector):
    vectors = POINTS.tolist()
    vectors[7] = missing_vector
    make_frame(vectors).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", label="topic")
    model = kmeans(table, 3, random_state=0)
    assert agreement(model.labels, table.categories).ari == 1
    table.write_labels(model, tmp_path / "labels.parquet")
    assert np.flatnonzero(pq.read_table(tmp_path / "labels.parquet")["cluster"].is_null()).tolist() == [7]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1.0, 2.0]", "row 8 has 2 values, not 4"),
        ("[1.0, nan, 2.0, 3.0]", "row 8 has a missing value"),
        ("[1.0 ... 3.0]", r"row 8; got '\[1.0 ... 3.0\]'"),
        ("request failed", "got 'request failed'"),
    ],
)
def test_damaged_vector_error_names_its_row(cell, message):
    cells = [json.dumps(row) for row in POINTS.tolist()]
    cells[7] = cell
    with pytest.raises(ValueError, match=message):
        read_table(make_frame(cells))


def test_vectors_abbreviated_by_numpy_are_an_error():
    with pytest.raises(ValueError, match="Expected a vector of numbers"):
        read_table(make_frame([str(np.linspace(0, 1, 2000))] * 30))


def test_choice_between_vectors_and_other_columns():
    frame = make_frame(POINTS)
    assert read_table(frame, columns="n_tokens").columns == ["n_tokens"]
    assert read_table(frame, exclude="emb").columns == ["n_tokens"]
    assert read_table(frame.assign(token_ids=[list(range(16))] * 30)).preparation.column == "emb"
    for lists in ([[255, 0, 0]] * 30, [[1.5] * (row % 5) for row in range(30)]):
        assert read_table(make_frame(lists)).left_out["emb"] == "lists"
    with pytest.raises(ValueError, match=r"2 columns of vectors: emb, other.*vector="):
        read_table(frame.assign(other=frame.emb))


def test_saved_model_predicts_tables_and_arrays(tmp_path):
    frame = make_frame(POINTS)
    kmeans(read_table(frame), 3, random_state=0).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    np.save(tmp_path / "points.npy", POINTS)
    for source in (frame, POINTS, tmp_path / "points.npy"):
        np.testing.assert_array_equal(model.predict(source), model.labels)
    with pytest.raises(ValueError, match="has 3 values, not 4"):
        model.predict(make_frame(POINTS[:, :3]))


@pytest.mark.parametrize("item", ["1e-5", "1E3", "+2", "1" + "0" * 20])
def test_string_items_need_no_decimal_point(item):
    for cells in ([[item, "2"], ["3", "4"]], [f"[{item}, 2]", "[3, 4]"]):
        assert read_table({"emb": cells}, vector="emb").matrix.tolist() == [[float(item), 2], [3, 4]]


@pytest.mark.parametrize("cell", ["NULL", "#N/A", "n/a"])
def test_missing_spellings_are_rows_without_a_vector(cell):
    assert read_table({"emb": ["[1.5, 2]", cell, "[3, 4]"]}).usable.tolist() == [True, False, True]
