import bz2
import datetime
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xlsxwriter

from xkmeans import read_table

from .samples import FEATURES, HEADER, ROWS, VALUES, format_csv, format_sample_numbers, write_text_file

CLEAN_CSV = format_csv()
SWAP_SEPARATORS = str.maketrans(",.", ".,")
TOTAL = ["Total", "", "", *map(str, VALUES.sum(axis=0).round(3)), ""]
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 3),
    "no last line end": CLEAN_CSV.rstrip(),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "all quoted": format_csv(quoting=1),
    "decimal commas": format_csv(
        format_sample_numbers(lambda x: str(x).translate(SWAP_SEPARATORS)), delimiter=";"
    ),
    "quoted decimal commas": format_csv(format_sample_numbers(lambda x: str(x).translate(SWAP_SEPARATORS))),
    "thousands commas": format_csv(format_sample_numbers(lambda x: f"{x:,}".removesuffix(".0"))),
    "thousands points": format_csv(
        format_sample_numbers(lambda x: f"{x:,}".translate(SWAP_SEPARATORS)), delimiter=";"
    ),
    "thousands spaces": format_csv(format_sample_numbers(lambda x: f"{x:_}".replace("_", "\u202f"))),
    "accounting": format_csv(format_sample_numbers(lambda x: f"(${-x:,})" if x < 0 else f"${x:,}")),
    "minus signs": format_csv(format_sample_numbers(lambda x: str(x).replace("-", "−"))),
    "exponents": format_csv(format_sample_numbers(lambda x: f"{x:.10E}")),
    "padded cells": format_csv([[f" {cell} " for cell in row] for row in (HEADER, *ROWS)]),
    "space before a quote": CLEAN_CSV.replace(',"', ', "'),
    "line break in a cell": CLEAN_CSV.replace("Kim", '"Kim\nLee"'),
    "title": "Members in 2024\n\n" + CLEAN_CSV,
    "padded title": "Members,,,,,,\n,,,,,,\n" + CLEAN_CSV,
    "export details": "# Exported: 2024-06-01\n# Rows: 6\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + format_csv(delimiter=";"),
    "group names": "Who,,,Numbers,,,\n" + CLEAN_CSV,
    "units": format_csv([HEADER, ["", "", "", "EUR", "%", "per year", ""], *ROWS]),
    "blank rows": format_csv([HEADER, [], *ROWS[:3], [""] * 7, ["  "], *ROWS[3:], [], []]),
    "blank columns": format_csv([["", *row[:2], "", *row[2:], ""] for row in (HEADER, *ROWS)]),
    "total": format_csv([HEADER, *ROWS, TOTAL]),
    "untitled total": format_csv([HEADER, *ROWS, ["", *TOTAL[1:]]]),
    "total and note": format_csv([HEADER, *ROWS, TOTAL, [], ["Source: the ledger"]]),
    "R row names": format_csv([HEADER[1:], *ROWS]),
}


def assert_equals_sample(table):
    assert table.columns == FEATURES
    assert table.usable.tolist() == [True] * len(ROWS)
    np.testing.assert_allclose(table.matrix, VALUES, rtol=1e-12)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_reads_like_the_clean_file(tmp_path, variant):
    assert_equals_sample(read_table(write_text_file(tmp_path, CSV_VARIANTS[variant]), scale="none"))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst", ".zip"])
def test_compressed_text(tmp_path, suffix):
    path = tmp_path / f"table.csv{suffix}"
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("table.csv", CLEAN_CSV)
    else:
        compressors = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
        path.write_bytes(
            compressors.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))(CLEAN_CSV.encode())
        )
    assert_equals_sample(read_table(path, scale="none"))

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="cannot be read"):
        read_table(path)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5 20\n3.25 4\n7 8\n", ["1", "2"]),
        ("   1.5    20\n  3.25\t4  \n 7 8\n", ["1", "2"]),
        ("# x y\n1.5 20\n3.25 4\n7 8\n", ["x", "y"]),
        ("x y\n1,5 20,0\n3,25 4,0\n7,0 8,0\n", ["x", "y"]),
        ("1,5;20\n3,25;4\n7;8\n", ["1", "2"]),
        ("Readings\n\n1.5,20,\n3.25,4,\n7,8,\n", ["1", "2"]),
        ("0,1\n1.5,20.0\n3.25,4.0\n7,8\n", None),
        ("land,2019,2020\nA,1.5,20\nB,3.25,4\nC,7,8\n", ["2019", "2020"]),
        ("a,a\n1.5,20\n3.25,4\n7,8\n", ["a", "a_2"]),
    ],
)
def test_header_detection(tmp_path, text, names):
    table = read_table(write_text_file(tmp_path, text, "points"), scale="none")
    assert table.matrix.tolist() == [[1.5, 20], [3.25, 4], [7, 8]]
    assert table.columns == (names or ["0", "1"])


@pytest.mark.parametrize("text", ["net weight\n1.5\n1200\n3.25\n", "net weight\n1,5\n1200,0\n3,25\n"])
def test_single_column_file(tmp_path, text):
    table = read_table(write_text_file(tmp_path, text), scale="none")
    assert (table.columns, table.matrix.ravel().tolist()) == (["net weight"], [1.5, 1200, 3.25])


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("width", [2, 3, 9])
def test_pandas_positional_header_is_detected(tmp_path, width, index):
    values = np.random.default_rng(0).integers(2, 100, (30, width))
    pd.DataFrame(values).to_csv(tmp_path / "a.csv", index=index)
    pd.DataFrame(values).to_excel(tmp_path / "a.xlsx", index=index)
    np.savetxt(tmp_path / "a.txt", values)
    headerless = read_table(tmp_path / "a.txt", scale="none")
    for path in (tmp_path / "a.csv", tmp_path / "a.xlsx"):
        table = read_table(path, scale="none")
        assert table.matrix.tolist() == values.tolist()
        assert "header=0" in table.notes[0]
        assert headerless.preparation.read_rows(path).matrix.tolist() == values.tolist()


def test_first_row_0_1_is_data(tmp_path):
    assert read_table(write_text_file(tmp_path, "0,1\n4,5\n9,2\n"), scale="none").matrix[0].tolist() == [0, 1]


@pytest.mark.parametrize("first", ["12.5%", "12.5 %", "12.5", "0.125"])
def test_percentages_are_read_as_fractions(tmp_path, first):
    table = read_table(
        write_text_file(tmp_path, f"rate,age\n{first},40\n30%,25\n(5%),61\n0,33\n"), scale="none"
    )
    assert table.matrix.T.tolist() == [[0.125, 0.3, -0.05, 0], [40, 25, 61, 33]]


def test_delimiter_detection_ignores_quoted_line_breaks(tmp_path):
    path = write_text_file(tmp_path, 'mass,height,note\n1.5,20,"one\n;two"\n3.25,4,no\n7,8,no\n')
    assert read_table(path).columns == ["mass", "height"]


def test_header_option_overrides_detection(tmp_path):
    path = write_text_file(tmp_path, "10,30\n1,5\n2,9\n")
    assert read_table(path).matrix.shape == (3, 2)
    assert read_table(path, header=1).columns == ["10", "30"]


def test_row_named_total_is_data_unless_it_sums_the_others(tmp_path):
    table = read_table(
        write_text_file(tmp_path, "firm,sales,staff\nBP,280,70\nShell,380,90\nEni,100,30\nTotal,200,100\n")
    )
    assert len(table.matrix) == 4


@pytest.mark.parametrize(
    ("cell", "expected_with_point", "expected_with_comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_ambiguous_number_requires_decimal_option(tmp_path, cell, expected_with_point, expected_with_comma):
    path = write_text_file(tmp_path, f"a;b\n5;7\n{cell};9\n")
    with pytest.raises(ValueError, match=rf"'{cell}' in row 3.*decimal="):
        read_table(path)
    assert read_table(path, decimal=".", scale="none").matrix[1, 0] == expected_with_point
    assert read_table(path, decimal=",", scale="none").matrix[1, 0] == expected_with_comma


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "header but no rows"),
        ("a,b,c\n1,2,3\n4,5,5,5\n6,7,8\n", "Row 3 .* 4 cells where 3"),
        ("1 2 3\n4 5\n6 7 8\n9 1 1\n", "Row 2 .* 2 cells where 3"),
        ('a,b\n1,2\n3,"4\n5,6\n', "quote opened in row 3"),
        ("a,b\nx,y\nz,w\n", r"no column of numbers.*a \(text\)"),
    ],
)
def test_malformed_file_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_text_file(tmp_path, text))


def test_non_utf8_text_requires_encoding_option(tmp_path):
    path = write_text_file(tmp_path, "国家,排名\n中国,73\n日本,60\n", encoding="gbk")
    with pytest.raises(ValueError, match="encoding='gbk'"):
        read_table(path)
    assert read_table(path, encoding="gbk").columns == ["排名"]


def test_workbook_with_cover_sheet_title_and_text_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        workbook.add_worksheet("Cover").write(0, 0, "Members")
        sheet = workbook.add_worksheet("Data")
        sheet.write(0, 1, "Members in 2024")
        sheet.write_row(2, 1, HEADER)
        for index, (row, values) in enumerate(zip(ROWS, VALUES, strict=True)):
            sheet.write_row(
                3 + index, 1, [row[0], "someone", datetime.date.fromisoformat(row[2]), *values, row[6]]
            )
        sheet.write_string(5, 4, "2.271,98")
    table = read_table(tmp_path / "book.xlsx", scale="none")
    assert_equals_sample(table)
    assert table.left_out["joined"] == "dates"
    with pytest.raises(ValueError, match="Its sheets are Cover, Data"):
        read_table(tmp_path / "book.xlsx", sheet="Nope")


def test_typed_sources_read_like_text(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"income": float, "change": float, "visits": int})
    frame.to_parquet(tmp_path / "table.parquet")
    records = frame.to_dict("records")
    records[1]["income"] = "1,379.50"
    lines = write_text_file(tmp_path, "\n\n".join(map(json.dumps, records)), "table.jsonl")
    array = write_text_file(tmp_path, json.dumps(records, indent=2), "table.json")
    for source in (tmp_path / "table.parquet", lines, array, frame, pl.from_pandas(frame), records):
        assert_equals_sample(read_table(source, scale="none"))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.npy", "a.npz", "a.jsonl"])
def test_damaged_file_error_names_the_file(tmp_path, name):
    with pytest.raises(ValueError, match=name):
        read_table(write_text_file(tmp_path, "not what it claims", name))


def test_arrays_are_read_unchanged(tmp_path):
    points = np.c_[np.arange(6), VALUES].astype(np.float32)
    np.save(tmp_path / "dense.npy", points)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csc_matrix(points))
    assert read_table(tmp_path / "dense.npy").matrix.dtype == np.float32
    np.testing.assert_array_equal(read_table(tmp_path / "dense.npy").matrix, points)
    np.testing.assert_array_equal(read_table(tmp_path / "sparse.npz").matrix.toarray(), points)
    np.testing.assert_allclose(
        read_table(tmp_path / "dense.npy", scale="standard").matrix.std(axis=0), [1] * 4
    )
    with pytest.raises(ValueError, match="is sparse"):
        read_table(tmp_path / "sparse.npz", scale="standard")


def test_files_are_concatenated_by_column_name(tmp_path):
    first = write_text_file(tmp_path, format_csv([HEADER, *ROWS[:2]]), "a.csv")
    second = write_text_file(
        tmp_path, format_csv([row[::-1] for row in (HEADER, *ROWS[2:])], delimiter="\t"), "b.tsv"
    )
    assert_equals_sample(read_table([first, second], scale="none"))
    with pytest.raises(ValueError, match=r"c\.csv has no column 'name'"):
        read_table([first, write_text_file(tmp_path, "id,income\n1,2.5\n", "c.csv")])


def test_error_lists_each_non_numeric_value_of_a_column():
    with pytest.raises(ValueError, match=r"has 'tbc', and other rows have '<1'.*missing='tbc'"):
        read_table({"visits": ["tbc", "tbc", "<1", *map(str, range(0, 90, 2))]})
