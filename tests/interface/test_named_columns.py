"""A model that was fitted on named columns matches new rows by those names, or refuses them."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xkmeans import KMeans, choose_k, kmeans, load, read_shards, read_table, read_tags

from ..cli.samples import make_documents, read_labels, write_table

DOCUMENTS = make_documents()
X = np.array(DOCUMENTS.emb.tolist())
NAMES = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(X, columns=NAMES)
EXPECTED_LABELS = [int(topic[1]) for topic in DOCUMENTS.topic]

FIT_INTERFACES = {
    "pandas": lambda frame, path: kmeans(frame, 3),
    "polars": lambda frame, path: kmeans(pl.from_pandas(frame), 3),
    "arrow": lambda frame, path: kmeans(pa.Table.from_pandas(frame), 3),
    "dask": lambda frame, path: kmeans(dd.from_pandas(frame, 2), 3),
    "estimator": lambda frame, path: KMeans(3).fit(frame).result_,
    "partial_fit": lambda frame, path: KMeans(3).partial_fit(frame).result_,
    "choose_k": lambda frame, path: choose_k(frame, [3]).model,
    "read_table": lambda frame, path: kmeans(read_table(frame), 3),
    "read_shards": lambda frame, path: kmeans(
        read_shards(write_table(frame, path / "fit"), vector=list(frame)), 3
    ),
}
PREDICT_FORMATS = {
    "pandas": lambda frame, path: frame,
    "polars": lambda frame, path: pl.from_pandas(frame),
    "arrow": lambda frame, path: pa.Table.from_pandas(frame),
    "csv": lambda frame, path: write_table(frame, path / "new.csv"),
    "jsonl": lambda frame, path: write_table(frame, path / "new.jsonl"),
    "parquet": lambda frame, path: write_table(frame, path / "new.parquet"),
    "shards": lambda frame, path: write_table(frame, path / "new"),
}


@pytest.mark.parametrize("interface", FIT_INTERFACES)
@settings(max_examples=4)
@given(
    fit_order=st.permutations(NAMES), predict_order=st.permutations([*NAMES, "extra"]), is_saved=st.booleans()
)
def test_labels_equal_predict_in_any_column_order_and_format(
    tmp_path, interface, fit_order, predict_order, is_saved
):
    model = FIT_INTERFACES[interface](FRAME[fit_order], tmp_path)
    expected = np.asarray(model.labels)
    if is_saved:
        model.save(tmp_path / "model.npz")
        model = load(tmp_path / "model.npz")
    for convert in PREDICT_FORMATS.values():
        rows = convert(FRAME.assign(extra="text")[predict_order], tmp_path)
        np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(model.predict(FRAME[fit_order].to_numpy()), expected)


@pytest.mark.parametrize("predict_format", PREDICT_FORMATS)
def test_missing_column_is_named(tmp_path, predict_format):
    rows = PREDICT_FORMATS[predict_format](FRAME.rename(columns={"c": "z"}), tmp_path)
    with pytest.raises(ValueError, match="column 'c'"):
        kmeans(FRAME, 3).predict(rows)


def test_lazy_and_prepared_rows_are_matched_by_name(tmp_path):
    model = kmeans(FRAME, 3)
    reordered = FRAME[NAMES[::-1]]
    for rows in (
        dd.from_pandas(reordered, 2),
        read_table(reordered, scale="none"),
        read_shards(write_table(reordered, tmp_path / "new"), vector=list(reordered)),
    ):
        assert np.asarray(model.predict(rows)).tolist() == EXPECTED_LABELS


def test_missing_value_is_rejected_by_a_model_without_medians(tmp_path):
    path = write_table(FRAME.assign(b=[None, *FRAME.b[1:]]), tmp_path / "new.csv")
    with pytest.raises(ValueError, match="missing values in b"):
        kmeans(FRAME, 3).predict(path)


def test_command_line_matches_the_columns_of_an_estimator(xkmeans):
    KMeans(3).fit(FRAME).save("model.npz")
    xkmeans("predict", "model.npz", write_table(FRAME[NAMES[::-1]], "new.csv"), "--out", "predicted")
    assert read_labels("predicted").cluster.tolist() == EXPECTED_LABELS


def test_positional_names_match_by_name_or_else_by_order():
    model = kmeans(pd.DataFrame(X), 3)
    assert model.predict(pd.DataFrame(X)[[3, 2, 1, 0]]).tolist() == EXPECTED_LABELS
    assert model.predict(FRAME).tolist() == EXPECTED_LABELS
    assert kmeans(FRAME, 3).predict(pd.DataFrame(X)).tolist() == EXPECTED_LABELS


def test_repeated_names_must_keep_their_order():
    frame = FRAME.set_axis(["a", "a", "c", "d"], axis=1)
    with pytest.raises(ValueError, match="repeated column names"):
        kmeans(frame, 3).predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "rows",
    [
        FRAME.set_axis(["schema", "columns_", "matrix", "preparation"], axis=1),
        FRAME.set_axis(["column_names", "compute", "to_dask_array", "weights"], axis=1),
        FRAME.set_axis(["a", 1, ("c", 2), 3.5], axis=1),
        FRAME.set_axis(["a", "a", "b", "b"], axis=1),
        FRAME.map(lambda value: Decimal(str(value))),
        pl.from_pandas(FRAME).cast(pl.Decimal(10, 3)),
        pa.Table.from_pandas(FRAME.map(lambda value: Decimal(str(value)))).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
        pd.Series(list(X)),
        pd.Series(X.tolist()),
        pl.Series(X.tolist()),
        dd.from_pandas(FRAME.assign(flag=FRAME.a > 4), 2),
        dd.from_pandas(FRAME.assign(count=pd.array([1] * len(X), "Int64")), 2),
    ],
    ids=lambda rows: type(rows).__name__,
)
def test_ordinary_frames_and_series_are_accepted(rows):
    assert np.asarray(kmeans(rows, 3).labels).tolist() == EXPECTED_LABELS
    assert np.asarray(KMeans(3).fit(rows).predict(rows)).tolist() == EXPECTED_LABELS


def test_series_with_a_missing_vector_names_the_row():
    with pytest.raises(ValueError, match=r"X\[0\] has \(2,\), and X\[1\] has"):
        kmeans(pd.Series([[1.0, 2.0], None]), 1)


def test_estimator_fitted_on_a_frame_predicts_from_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    model = KMeans(3).fit(FRAME)
    assert model.predict(str(tmp_path / "x.npy")).tolist() == EXPECTED_LABELS
    assert model.predict(write_table(FRAME[NAMES[::-1]], tmp_path / "x.csv")).tolist() == EXPECTED_LABELS


@pytest.mark.parametrize("read", [read_shards, read_table])
def test_vector_model_takes_tables_with_its_column_and_arrays(tmp_path, read):
    path = write_table(DOCUMENTS, tmp_path / "data.parquet")
    model = kmeans(read(path), 3)
    csv_path = write_table(DOCUMENTS, tmp_path / "data.csv")
    for rows in (
        path,
        csv_path,
        DOCUMENTS,
        DOCUMENTS.to_dict("records"),
        DOCUMENTS.emb,
        X,
        FRAME,
        read(path),
    ):
        assert model.predict(rows).tolist() == EXPECTED_LABELS


def test_tag_sets_are_matched_to_named_columns_by_tag():
    model = kmeans(pd.DataFrame({"b": [1.0, 0], "a": [0, 1.0]}), 2, init=np.eye(2))
    assert model.predict(read_tags([["a"], ["b"], ["a"]], idf=False)).tolist() == [1, 0, 1]
