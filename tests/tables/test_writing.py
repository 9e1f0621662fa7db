import csv
import datetime
import gzip
import io
import json
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from xkmeans import kmeans, read_table

from .samples import format_csv, write_text_file
from .test_reading import CSV_VARIANTS

CENTERS = np.array([[1.0], [10.0]])


def write_labels_by_x(path, **options):
    """Label the rows by a column x whose centers are 1 and 10."""
    table = read_table(path, columns=["x"], scale="none", **options)
    output_path = path.with_name("out" + path.suffix)
    table.write_labels(kmeans(table, 2, init=CENTERS), output_path)
    return output_path


@pytest.mark.parametrize(
    ("before", "after", "encoding"),
    [
        (
            '\ufeffMy title\r\n\r\nid,x,note\r\n00042,0.5," a,b"\r\n7, 1.50 ,=1+1\r\n\r\n8,NA\r\n9,10,"c\nd"',
            '\ufeffMy title\r\n\r\nid,x,note,cluster,distance\r\n00042,0.5," a,b",0,0.5\r\n'
            '7, 1.50 ,=1+1,0,0.5\r\n\r\n8,NA,,,\r\n9,10,"c\nd",1,0\r\n',
            "utf-8",
        ),
        (
            "名;x\n甲;0,5\n乙;1,5\n丙;10\n",
            "名;x;cluster;distance\n甲;0,5;0;0,5\n乙;1,5;0;0,5\n丙;10;1;0\n",
            "gbk",
        ),
        (
            "x\tCluster\n1\ta\n10\tb\n",
            "x\tCluster\tcluster_2\tdistance\n1\ta\t0\t0\n10\tb\t1\t0\n",
            "utf-16-le",
        ),
        ("x  y\n 1 2\nNA 3\n10 4\n", "x  y cluster distance\n 1 2 0 0\nNA 3 NA NA\n10 4 1 0\n", "ascii"),
        ('"x","y"\n"a",1,2\n"b",10,3\n', '"x","y",cluster,distance\n"a",1,2,0,0\n"b",10,3,1,0\n', "ascii"),
    ],
)
def test_text_labels_preserve_the_input_and_append_two_cells(tmp_path, before, after, encoding):
    output_path = write_labels_by_x(write_text_file(tmp_path, before, encoding=encoding), encoding=encoding)
    assert output_path.read_bytes().decode(encoding) == after


def test_labels_of_every_csv_variant_can_be_read_back(tmp_path):
    model = kmeans(read_table(write_text_file(tmp_path, format_csv())), 2, random_state=0)
    for variant, text in CSV_VARIANTS.items():
        decimal = "," if "decimal commas" in variant or variant == "thousands points" else None
        model.preparation.read_rows(write_text_file(tmp_path, text), decimal=decimal).write_labels(
            model, tmp_path / "out.csv"
        )
        labels_table = read_table(tmp_path / "out.csv", columns=["cluster"], scale="none")
        assert labels_table.matrix.ravel().tolist() == model.labels.tolist(), variant
        assert read_table(tmp_path / "out.csv").left_out["distance"] == "an earlier result"


def test_jsonl_labels_append_two_fields(tmp_path):
    lines = ['{"id":"00042", "x":1.00, "distance":{"km":1}}', "", '{"x":null}', "{}", '{"x":10, "n":"猫"} ']
    after = (
        write_labels_by_x(write_text_file(tmp_path, "\n".join(lines), "a.jsonl"))
        .read_text("utf-8")
        .split("\n")
    )
    assert after[0] == lines[0][:-1] + ', "cluster": 0, "distance_2": 0.0}'
    assert [json.loads(line)["cluster"] for line in after if line] == [0, None, None, 1]


def test_parquet_labels_append_two_fields(tmp_path):
    before = pa.table(
        {"x": pa.array([1, None, 10], pa.int16()), "tags": [["a"], [], None]}, metadata={"by": "me"}
    )
    pq.write_table(before, tmp_path / "a.parquet")
    after = pq.read_table(write_labels_by_x(tmp_path / "a.parquet"))
    assert after.select(["x", "tags"]).equals(before)
    assert after["cluster"].to_pylist() == [0, None, 1]
    assert after.schema.metadata[b"by"] == b"me"


def test_workbook_labels_keep_cell_values(tmp_path):
    day = datetime.date(2024, 1, 31)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}) as workbook:
        sheet = workbook.add_worksheet("Data")
        for index, row in enumerate([["Title"], ["id", "x", "day"], ["00042", 1, day], ["", 10, True]]):
            sheet.write_row(index, 0, row)
        sheet.write_string(3, 0, "=1+1")
    output_path = write_labels_by_x(tmp_path / "a.xlsx")
    with CalamineWorkbook.from_path(output_path) as workbook, zipfile.ZipFile(output_path) as archive:
        assert workbook.get_sheet_by_name("Data", load_merged_cells=False).to_python() == [
            ["Title", "", "", "", ""],
            ["id", "x", "day", "cluster", "distance"],
            ["00042", 1, day, 0, 0],
            ["=1+1", 10, True, 1, 0],
        ]
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


def test_output_path_must_have_the_input_format_and_differ_from_the_input(tmp_path):
    path = write_text_file(tmp_path, "x,name\n1,a\n,b\n10,c\n")
    table = read_table(path, scale="none")
    model = kmeans(table, 2, init=CENTERS)
    table.write_labels(model, tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").tolist() == [0, -1, 1]
    table.write_labels(model, tmp_path / "out.csv.gz")
    rows = csv.DictReader(io.StringIO(gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode()))
    assert [row["cluster"] for row in rows] == ["0", "", "1"]

    (tmp_path / "link.csv").hardlink_to(path)
    for name, message in (("link.csv", "is an input"), ("out.parquet", r"end out\.parquet in \.csv")):
        with pytest.raises(ValueError, match=message):
            table.write_labels(model, tmp_path / name)
    assert path.read_text() == "x,name\n1,a\n,b\n10,c\n"


def test_workbook_labels_keep_errors_and_dates_before_1900(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "founded", "ratio"])
        sheet.write_row(1, 0, [1, datetime.date(1850, 3, 4), -2])
        sheet.write_row(2, 0, [10, datetime.time(6)])
        sheet.write_formula(2, 2, "=1/0", None, "#DIV/0!")
    output_path = write_labels_by_x(tmp_path / "a.xlsx")

    def read_serial(path):
        with zipfile.ZipFile(path) as archive:
            return re.search(rb'r="B2" s="\d+"><v>([^<]+)', archive.read("xl/worksheets/sheet1.xml"))[1]

    assert float(read_serial(output_path)) == float(read_serial(tmp_path / "a.xlsx")) < 0
    with CalamineWorkbook.from_path(output_path) as workbook:
        rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(preserve_errors=True)
    assert rows[2][1] == datetime.time(6)
    assert rows[2][2].value == "#DIV/0!"


def test_workbook_labels_beyond_the_last_column_are_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 16_382, ["x", 1, 10])
    with pytest.raises(ValueError, match=r"do not fit in a sheet.*\.npy"):
        write_labels_by_x(tmp_path / "a.xlsx")
    assert not (tmp_path / "out.xlsx").exists()


def test_write_labels_applies_the_preprocessor_of_the_model(tmp_path):
    model = kmeans(read_table({"x": [1, 10]}, scale="none"), 2, init=CENTERS)
    read_table({"x": [100, 200, 2]}).write_labels(model, tmp_path / "labels.npy")
    assert np.load(tmp_path / "labels.npy").tolist() == [1, 1, 0]
