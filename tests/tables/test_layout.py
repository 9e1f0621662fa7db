"""Headers, summary rows, and rows with more cells than the header."""

import numpy as np
import pandas as pd
import pytest

from xkmeans import read_table

from .samples import read_values, write_text_file

FIRST_BLOCK = "x,1,2\ny,3,1\n"
SECOND_BLOCK = "q,2,2\nr,6,5\n"


@pytest.mark.parametrize(
    ("middle", "footer"),
    [
        ("", "Total,12,10\nAverage,3,2.5\n"),
        ("", "Mean,3,2.5\nSum,12,10\n"),
        ("", "Total,12,10\nMedian,2.5,2\nMax,6,5\n"),
        ("", "Min,1,1\nMax,6,5\nMean,3,2.5\nStd,2.16,1.73\n"),
        ("", "Count,4,4\nAverage,3,2.5\n"),
        ("", "Total,12,\n\nSource: the ledger\n"),
        ("Subtotal,4,3\n", "Subtotal,8,7\nTotal,12,10\n"),
        ("East Total,4,3\n", "West Total,8,7\nGrand Total,12,10\n"),
        ("Total for East,4,3\nAverage,2,1.5\n", "Total for West,8,7\nAverage,4,3.5\n"),
        ("小计,4,3\n", "小计,8,7\n合计,12,10\n"),
    ],
)
def test_summary_rows_are_not_data(tmp_path, middle, footer):
    text = "name,a,b\n" + FIRST_BLOCK + middle + SECOND_BLOCK + footer
    assert read_values(tmp_path, text) == {"a": [1, 3, 2, 6], "b": [2, 1, 2, 5]}


def test_subtotals_in_a_numeric_column_are_not_data(tmp_path):
    text = "store,a,b\n7,1,2\n7,3,1\n7 Total,4,3\n9,2,2\n9,6,5\n9 Total,8,7\nGrand Total,12,10\n"
    assert read_values(tmp_path, text, columns="a,b") == {"a": [1, 3, 2, 6], "b": [2, 1, 2, 5]}


@pytest.mark.parametrize("row", ["Max,6,5", "Total Energies,40,7", "Average,9,9"])
def test_row_with_a_summary_title_and_other_numbers_is_data(tmp_path, row):
    text = f"name,a,b\n{FIRST_BLOCK}{SECOND_BLOCK}{row}\n"
    assert len(read_values(tmp_path, text)["a"]) == 5


def test_person_named_max_above_a_total_is_data(tmp_path):
    text = f"name,a,b\n{FIRST_BLOCK}Max,2,1\nTotal,6,4\n"
    assert read_values(tmp_path, text)["a"] == [1, 3, 2]


def test_category_named_average_is_data_beside_a_real_total(tmp_path):
    values = np.random.default_rng(0).integers(95, 105, (300, 2))
    ratings = ["good", "poor", "average"] * 100
    lines = [f"{rating},{a},{b}" for rating, (a, b) in zip(ratings, values, strict=True)]
    text = "\n".join(["rating,a,b", *lines, "Total,{},{}".format(*values.sum(axis=0))])
    np.testing.assert_array_equal(read_table(write_text_file(tmp_path, text), scale="none").matrix, values)


@pytest.mark.parametrize(
    "text",
    [
        "age,height,weight\n31,180,75,5\n45,165,62,3\n28,172,80,1\n",
        "age,salary,years\n31,45,000,3\n45,62,500,12\n28,38,200,1\n",
        "name,salary\nAnn,45,000\nBob,62,500\nCy,38,200\n",
        "id,price\n1,$1,200.50\n2,$3,400.25\n3,$2,100.75\n",
        "age salary\n31 45 000\n45 62 500\n28 38 200\n",
    ],
)
def test_unquoted_separator_in_every_row_is_an_error(tmp_path, text):
    with pytest.raises(ValueError, match=r"Row 2 .* The cell '.*' has no column"):
        read_values(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        '"x" "y"\n"3" 1 20\n"7" 4 5\n"12" 9 8\n',
        '"x","y"\n"a",1,20\n"b",4,5\n"c",9,8\n',
        "x\ty\nTP53\t1\t20\nBRCA1\t4\t5\nEGFR\t9\t8\n",
        "x y\n1 1 20\n2 4 5\n3 9 8\n",
    ],
)
def test_r_row_names_are_left_out(tmp_path, text):
    assert read_values(tmp_path, text) == {"x": [1, 4, 9], "y": [20, 5, 8]}


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
def test_repeated_header_is_not_data(tmp_path, byte_order_mark):
    export = byte_order_mark + "shop,x,y\nshop,1.5,7\nb,4,2\nc,9,3\n"
    table = read_table(write_text_file(tmp_path, 2 * export), scale="none")
    assert table.matrix.tolist() == 2 * [[1.5, 7], [4, 2], [9, 3]]
    assert table.notes[0].startswith("Row 5 is not data")


@pytest.mark.parametrize(
    "text",
    [
        f"Total,12,10\n{FIRST_BLOCK}{SECOND_BLOCK}",
        f"Average,3,2.5\n{FIRST_BLOCK}{SECOND_BLOCK}Total,12,10\n",
        f"Grand Total,12,10\nEast Total,4,3\n{FIRST_BLOCK}West Total,8,7\n{SECOND_BLOCK}",
    ],
)
def test_summary_rows_above_their_rows_are_not_data(tmp_path, text):
    assert read_values(tmp_path, "name,a,b\n" + text) == {"a": [1, 3, 2, 6], "b": [2, 1, 2, 5]}


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ('id,Q1,Q2,Q3,Q4\nID,Price,Staff,Range,Queue\n"{""a"":1}",{q1},{q2},{q3},{q4}', "Q1,Q2,Q3,Q4"),
        ("id,Shop A,,Shop B,\n,Price,Wait,Price,Wait", "Shop A Price,Shop A Wait,Shop B Price,Shop B Wait"),
        (",A,A,B,B\nid,min,max,min,max", "A min,A max,B min,B max"),
        (",Size,,Mass,\nid,length,width,wet,dry", "length,width,wet,dry"),
        ("id,a,b,c,d\n,cm,cm,kg,kg", "a,b,c,d"),
        ("country,2022,2021,2020,2019", "2022,2021,2020,2019"),
    ],
)
def test_header_of_several_rows(tmp_path, header, names):
    rows = np.random.default_rng(0).uniform(1, 9, (8, 4)).round(1)
    lines = [f"r{index}," + ",".join(map(str, row)) for index, row in enumerate(rows)]
    path = write_text_file(tmp_path, "\n".join([header, *lines]))
    pd.read_csv(path, header=None).to_excel(tmp_path / "table.xlsx", header=False, index=False)
    for source in (path, tmp_path / "table.xlsx"):
        table = read_table(source, scale="none")
        assert (table.columns, table.matrix.tolist()) == (names.split(","), rows.tolist())


@pytest.mark.parametrize("share", [0.03, 0.1, 0.3])
def test_header_above_mostly_blank_rows(tmp_path, share):
    is_marked = np.random.default_rng(0).random((60, 30)) < share
    frame = pd.DataFrame(np.where(is_marked, "1", "")).add_prefix("buyer_")
    frame.insert(0, "Price", np.arange(60) * 7 % 50)
    frame.insert(0, "Wine", "Red")
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv", scale="none")
    assert table.columns[0] == "Price"
    np.testing.assert_array_equal(table.matrix[:, 1:], is_marked[:, is_marked.any(axis=0)])


def test_first_row_named_total_that_matches_one_column_by_chance_is_data(tmp_path):
    text = "firm,a,b,c,d\nTotal,200,190,9,40\nBP,280,70,4,3\nShell,380,90,3,4\nEni,100,30,77,8\n"
    assert read_values(tmp_path, text)["a"] == [200, 280, 380, 100]


def test_title_of_two_cells_is_no_group_name(tmp_path):
    assert list(read_values(tmp_path, "Report,May\nname,a,a\nx,1,2\ny,3,9\nz,5,1\n")) == ["a", "a_2"]
