"""Small files that would expand to a huge table are read in little memory, or rejected before allocation."""

import gzip
import json

import pytest
import xlsxwriter

from xkmeans import kmeans, read_table
from xkmeans.io.paths import check_no_input_overwrite

from .samples import write_text_file

ROWS = [["a", "b"], [1.5, 1], [3, 2], [9, 0]]


def write_workbook(path, sheets):
    """`sheets` has, for each sheet, the position of a copy of ROWS and the position of one more cell."""
    with xlsxwriter.Workbook(path) as workbook:
        for table_position, cell_position in sheets:
            sheet = workbook.add_worksheet()
            for offset, row in enumerate(ROWS if table_position else []):
                sheet.write_row(table_position[0] + offset, table_position[1], row)
            if cell_position:
                sheet.write(0, 5, "first note")
                sheet.write(*cell_position, "last note")
    return path


def test_table_far_from_a1_keeps_its_row_numbers(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [((1_000_000, 16_000), None)])
    table = read_table(path, scale="none", header=1_000_001)
    assert table.matrix.tolist() == ROWS[1:]
    assert table.raw_table.describe_row_location(0) == "row 1000002"


def test_sheet_with_a_distant_cell_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [((0, 0), (1_048_575, 89)), ((0, 0), None)])
    with pytest.raises(ValueError, match=r"'Sheet1' of a\.xlsx spans 1,048,576 rows and 90 columns"):
        read_table(path)
    assert read_table(path, sheet="Sheet2").columns == ["a", "b"]


def test_oversized_sheet_that_is_not_read_is_ignored(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [((0, 0), None), (None, (1_048_575, 16_383))])
    assert read_table(path, scale="none").matrix.tolist() == ROWS[1:]


def test_trailing_delimiters_in_one_row_do_not_widen_the_table(tmp_path):
    path = write_text_file(tmp_path, "a,b\n1.5,1\n3,2" + "," * 16_382 + "\n9,0\n")
    table = read_table(path, scale="none")
    table.write_labels(kmeans(table, 3, init=ROWS[1:]), tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "a,b,cluster,distance\n1.5,1,0,0\n3,2,1,0\n9,0,2,0\n"


@pytest.mark.parametrize(
    ("name", "make_text", "message"),
    [
        ("line.csv", lambda: "1," * 200_000 + "1", "200,001 columns; the limit is 100,000"),
        ("line.txt", lambda: "1  " * 200_000 + "1", "200,001 columns; the limit is 100,000"),
        ("long.csv", lambda: "1," * 16_500_000, "Line 1 of long.csv has 33MB; the limit is 32MB"),
        ("stray_cell.csv", lambda: "a,b\n" + "1,2\n" * 2000 + "," * 16_382 + "x", "widest row is row 2002"),
        ("keys.jsonl", lambda: "\n".join(json.dumps({key: 1}) for key in range(5000)), "5,000 columns"),
    ],
)
def test_oversized_grid_is_rejected(tmp_path, name, make_text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_text_file(tmp_path, make_text(), name))


def test_decompression_stops_at_the_free_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("xkmeans.io.limits.get_free_memory", lambda: 100_000_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22, 1) * 100)
    with pytest.raises(ValueError, match=r"a\.csv\.gz, once decompressed, needs at least 167.*100MB is free"):
        read_table(tmp_path / "a.csv.gz")


def test_overwrite_guard_compares_file_identities(tmp_path):
    inputs = [write_text_file(tmp_path, "", f"input{index}") for index in range(3)]
    outputs = [write_text_file(tmp_path, "", "output"), tmp_path / "absent"]
    check_no_input_overwrite([None, *inputs], outputs)
    (tmp_path / "link").symlink_to(inputs[2])
    with pytest.raises(ValueError, match="input2 is an input"):
        check_no_input_overwrite(inputs, [*outputs, tmp_path / "link"])
