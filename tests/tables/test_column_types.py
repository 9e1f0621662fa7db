"""Arrow and ARFF files, and columns of unusual types."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
from scipy.io import arff

from xkmeans import kmeans, read_table

from .samples import make_three_groups, write_text_file

POINTS, GROUPS = make_three_groups()
FRAME = pd.DataFrame(POINTS, columns=list("abcd"))
KINDS = ["pqr"[group] for group in GROUPS]
IDS = [uuid.UUID(int=2**127 + row) for row in range(30)]


def assert_ignores_extra_column(source):
    table = read_table(source, scale="none")
    np.testing.assert_array_equal(table.matrix, POINTS)
    assert list(table.left_out) == ["extra"]
    assert list(table.get_values())[:4] == list("abcd")
    assert len(read_table(source, label="extra").categories) == 30


@pytest.mark.parametrize(
    "values",
    [
        IDS,
        [identifier.bytes for identifier in IDS],
        pd.Categorical(KINDS),
        pd.interval_range(0, 30),
        pd.cut(POINTS[:, 0], 3),
        pd.period_range("2024-01", periods=30, freq="M"),
        pd.to_timedelta(GROUPS, "D"),
        pd.arrays.SparseArray(KINDS, fill_value="p"),
        np.arange(30) * 1j + 1,
        pd.Series(["cut \ud83d"] * 30, dtype=object),
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_unused_pandas_column(values):
    assert_ignores_extra_column(FRAME.assign(extra=values))


@pytest.mark.parametrize(
    "series",
    [
        pl.Series(KINDS, dtype=pl.Categorical),
        pl.Series(KINDS, dtype=pl.Enum(list("pqr"))),
        pl.Series([b"\xff"] * 30),
        pl.Series(IDS, dtype=pl.Object),
    ],
    ids=lambda series: str(series.dtype),
)
def test_unused_polars_column(series):
    assert_ignores_extra_column(pl.from_pandas(FRAME).with_columns(extra=series))


@pytest.mark.parametrize(
    "array",
    [
        pa.array([identifier.bytes for identifier in IDS], pa.uuid()),
        pa.array([b"\xff"] * 30, pa.large_binary()),
        pa.array([(1, 2, 3)] * 30, pa.month_day_nano_interval()),
        pa.array(KINDS, pa.string_view()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((30, 2, 2), np.uint8)),
        pa.RunEndEncodedArray.from_arrays([10, 30], ["p", "q"]),
    ],
    ids=lambda array: str(array.type)[:30],
)
def test_unused_arrow_column(array):
    assert_ignores_extra_column(pa.table(FRAME).append_column("extra", array))


def test_lone_surrogate_in_json_lines_is_preserved_in_the_labels(tmp_path):
    lines = [f'{{"x": {x}, "text": "cut \\ud83d", "\\udc00": null}}' for x in (1.5, 2, 9)]
    table = read_table(write_text_file(tmp_path, "\n".join(lines), "a.jsonl"), label="text")
    table.write_labels(kmeans(table, 2), tmp_path / "labels.jsonl")
    assert (tmp_path / "labels.jsonl").read_text().startswith(lines[0][:-1])


def test_decimal_and_sparse_cells_are_numbers():
    decimals = FRAME.map(lambda value: Decimal(str(value)))
    for frame in (decimals, FRAME.astype(pd.SparseDtype(float))):
        np.testing.assert_array_equal(read_table(frame, scale="none").matrix, POINTS)
    mixed = read_table({"x": [Decimal("1.234"), 2, np.float32(0.5)]}, scale="none", decimal=",")
    assert mixed.matrix.ravel().tolist() == [1.234, 2, 0.5]


def test_feather_file_and_its_labels(tmp_path):
    pyarrow.feather.write_feather(FRAME, tmp_path / "a.feather")
    table = read_table(tmp_path / "a.feather")
    model = kmeans(table, 3)
    table.write_labels(model, tmp_path / "labels.feather")
    labeled = pd.read_feather(tmp_path / "labels.feather")
    pd.testing.assert_frame_equal(labeled[list("abcd")], FRAME)
    np.testing.assert_array_equal(labeled.cluster, model.labels)


def test_arff_file_and_its_labels(tmp_path):
    header = "% comment\n@relation r\n@attribute 'sepal length' numeric\n@attribute kind {1,2}\n@DATA\n"
    table = read_table(
        write_text_file(tmp_path, header + "1.5,1\n% note\n?,2\n\n9,2\n", "a.arff"), scale="none"
    )
    assert table.columns == ["sepal length"]
    table.write_labels(kmeans(table, 2, init=[[1.5], [9]]), tmp_path / "labels.arff")
    records, _ = arff.loadarff(tmp_path / "labels.arff")
    np.testing.assert_array_equal(records["cluster"], [0, np.nan, 1])


@pytest.mark.parametrize("name", ["a.arff", "a.arrow"])
def test_damaged_file_error_names_the_file(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read_table(write_text_file(tmp_path, "not what it claims", name))
