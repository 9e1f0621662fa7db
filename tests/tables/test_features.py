import json

import numpy as np
import pandas as pd
import pytest

from xkmeans import read_table
from xkmeans.io.tables import TablePreprocessor

from .samples import FEATURES, HEADER, ROWS, VALUES, copy_through_json, format_csv, write_text_file


def make_csv_with_income(cell, row=2):
    rows = [list(item) for item in ROWS]
    rows[row][3] = cell
    return format_csv([HEADER, *rows])


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("CustomerID", [17, 3, 99, 4, 58, 21], "an id"),
        ("编号", [17, 3, 99, 4, 58, 21], "an id"),
        ("n", [1, 2, 3, 4, 5, 6], "counts the rows"),
        ("district", ["0042", "0113", "7001", "0007", "1200", "0930"], "codes with leading zeros"),
        ("when", ["1/31/2024"] * 6, "dates"),
        ("when", pd.date_range("2024", periods=6), "dates"),
        ("when", [20240131, 20230505, 20221212, 20240229, 20200101, 20210707], "dates"),
        ("order_date", [45301, 45333, 45363, 45395, 45426, 45435], "dates"),
        ("city", list("abcdef"), "text"),
        ("weight", ["39.1 kg", "40kg", "n/a", "1,200 kg", "38 kg", "41 kg"], "numbers with a unit"),
        ("class", ["1st", "2nd", "3rd"] * 2, "text"),
        ("ticket", ["A/5", "113803", "PC 175", "373450", "STON", "W./C."], "text and numbers mixed"),
        ("version", [3] * 6, "the same in every row"),
        ("remarks", ["NA"] * 6, "empty"),
        ("tags", [["a"], ["b"]] * 3, "lists"),
        ("ID#", [17, 3, 99, 4, 58, 21], "an id"),
        ("Cust #", [17, 3, 17, 4, 58, 21], "an id"),
        ("customer_no", [17, 3, 17, 4, 58, 21], "an id"),
        ("key", [3, 4, 17, 21, 58, 99], "an id"),
        ("ref_nr", [70017, 30003, 70017, 40004, 50058, 20021], "an id"),
        ("opened", [43843, 43860, 43877, 43894, 43911, 43928], "dates"),
        ("Signed up", [43843, 43860, 43877, 43894, 43911, 43928], "dates"),
        ("created_at", [1.7e12, 1.6e12, 1.65e12, 1.71e12, 1.5e12, 1.55e12], "dates"),
        ("last_order", [46365, 46212, 46239, 46255, 46319, 46314], "dates"),
        ("date", [202401, 202402, 202312, 202405, 202401, 202311], "dates"),
        ("Period", [202401, 202402, 202312, 202405, 202401, 202311], "dates"),
        ("ts", [1.7e12, 1.6e12, 1.65e12, 1.71e12, 1.5e12, 1.55e12], "dates"),
        ("Phone", [2125550147, 5550199, 5550199, 447700900123, 2125550111, 5550123], "an id"),
        ("Phone", [3, 0, 12, 3, 1, 7], None),
        ("sample_weight", [0.5, 1, 4, 1, 1, 2], "a sample weight"),
        ("weight", [70.5, 61, 94, 81, 71, 62], None),
        ("key", [5, 1, 5, 7, 0, 11], None),
        ("NO", [12, 48, 7, 13, 30, 22], None),
        ("rooms_no", [3, 2, 4, 3, 1, 2], None),
        ("# of rooms", [3, 2, 4, 3, 1, 2], None),
        ("lines of code", [300, 20, 4000, 310, 15, 2], None),
        ("has_phone", [1, 0, 1, 1, 0, 1], None),
        ("revenue_to_date", [15200, 64000, 33100, 72000, 18000, 41000], None),
        ("days_since_date", [15, 640, 33, 72, 18, 41], None),
        ("spent_on", [20000, 31000, 15000, 44000, 12000, 38000], None),
        ("jobs_created", [12000, 45000, 22000, 71000, 15000, 33000], None),
        ("population_by_zip", [66727, 21455, 73780, 78308, 900, 51299], None),
        ("orders_per_customer_id", [20, 1, 1, 14, 3, 9], None),
        ("count_order_id", [20, 1, 1, 14, 3, 9], None),
        ("sales in postcode", [20, 1, 1, 14, 3, 9], None),
        ("accounts_opened", [43843, 43860, 43877, 43894, 43911, 43928], None),
        ("billing_zip_code", [66727, 21455, 73780, 78308, 10001, 51299], "an id"),
        ("date_of_birth", [30301, 25333, 35363, 15395, 36426, 29435], "dates"),
        ("member", ["Yes", "no", "", "YES", "No", "n/a"], "yes/no"),
        ("member", [True, False] * 3, "yes/no"),
        ("region", pd.Categorical([3, 1, 3, 2, 1, 2]), "categories"),
        ("answers", ["1", "2,4", "1,3", "2", "1", "1,3"], "lists of codes such as 1,3"),
        ("answers", ["1", "2,4", "1,3,4", "2", "1", "3,12"], "lists of codes such as 1,3"),
        ("depth", ["1,25", "20,04", "0,3", "2", "1", "1,3"], None),
        ("x1", [1, 2, 3, 4, 5, 6], None),
        ("humid", [17, 3, 99, 4, 58, 21], None),
        ("salary", [45301, 45333, 45363, 45395, 45426, 45435], None),
        ("index", [101.5, 99.2, 98.1, 97.0, 104.4, 100.0], None),
    ],
)
def test_feature_selection_gives_reason_for_each_left_out_column(name, cells, reason):
    table = read_table(pd.DataFrame({name: cells, "x": VALUES[:, 0], "y": VALUES[:, 1]}))
    assert table.columns == ([] if reason else [name]) + ["x", "y"]
    assert table.left_out.get(name, "").split(":")[0] == (reason or "")


@pytest.mark.parametrize(
    ("name", "low", "high", "step", "is_id"),
    [
        ("Account", 10_000, 99_999_999, 1, True),
        ("CUSTID", 10_000, 99_999, 1, True),
        ("Kundennummer", 100_000, 999_999, 1, True),
        ("Phone 2", 2_000_000, 9_999_999, 1, True),
        ("phone", 10_000, 99_999, 1, False),
        ("mobile", 10_000, 99_999, 1, False),
        ("Store", 10_000, 99_999, 1, False),
        ("Invoice", 100, 999, 100, False),
        ("salary", 30_000, 99_999, 1, False),
        ("revenue", 10**10, 9 * 10**10, 1, False),
        ("bytes", 4 * 10**12, 5 * 10**12, 1, False),
    ],
)
def test_wide_integers_are_ids_only_under_the_name_of_an_id(name, low, high, step, is_id):
    generator = np.random.default_rng(0)
    table = read_table({name: step * generator.integers(low, high, 40), "y": generator.random(40)})
    assert table.left_out == ({name: "an id"} if is_id else {})


@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
def test_pandas_csv_index_is_left_out(tmp_path, names):
    pd.DataFrame(VALUES[:, :2], index=[17, 3, 99, 4, 58, 21], columns=names).to_csv(tmp_path / "a.csv")
    table = read_table(tmp_path / "a.csv")
    assert (table.columns, list(table.left_out.values())) == (list(map(str, names)), ["an id"])


def test_columns_match_by_name_case_or_position(tmp_path):
    path = write_text_file(tmp_path, 'a,"size, cm",kind\n1,5,7\n2,9,8\n3,4,7\n4,4,8\n')
    assert read_table(path, columns="size, cm,A").columns == ["size, cm", "a"]
    assert read_table(path, label=3).left_out == {"a": "counts the rows", "kind": "the label"}
    assert read_table(path, exclude="kind").columns == ["size, cm"]
    with pytest.raises(ValueError, match=r"no column 'b'\. Its columns are a, size, cm, kind"):
        read_table(path, columns=["b"])


@pytest.mark.parametrize("row", [0, 2, 5])
@pytest.mark.parametrize("text", ["about 12", "inf"])
def test_non_numeric_cell_error_names_its_row(tmp_path, text, row):
    path = write_text_file(tmp_path, "A title\n" + make_csv_with_income(text, row))
    with pytest.raises(ValueError, match=f"'income'.* row {row + 3} has '{text}'.*missing="):
        read_table(path)
    assert read_table(path, missing=[text]).filled == {"income": 1}


def test_non_numeric_cell_outside_the_sample_is_reported(tmp_path):
    lines = [f"{index % 97}.5,{index % 13}" for index in range(20_000)]
    lines[12_345] = "1.5,oops"
    with pytest.raises(ValueError, match="row 12347 has 'oops'"):
        read_table(write_text_file(tmp_path, "a,b\n" + "\n".join(lines)))


@pytest.mark.parametrize("blank", ["", " ", "NA", "n/a", "NaN", "null", "?", "-", "#DIV/0!"])
def test_missing_value_is_filled_with_the_median(tmp_path, blank):
    table = read_table(write_text_file(tmp_path, make_csv_with_income(blank)), scale="none")
    assert table.matrix[2, 0] == np.median(np.delete(VALUES[:, 0], 2))
    assert table.filled == {"income": 1}


def test_missing_option_accepts_a_number():
    table = read_table({"x": [1.0, -999, 4], "y": ["5", "7", "-999"]}, missing=["-999"], scale="none")
    assert table.matrix.tolist() == [[1, 5], [2.5, 7], [4, 6]]


def test_row_without_values_is_not_usable(tmp_path):
    table = read_table(write_text_file(tmp_path, "name,x,y\nA,NA,NA\nB,1,8\nC,3,2\nD,,\n"))
    assert table.usable.tolist() == [False, True, True, False]
    assert table.matrix.tolist() == [[-1, 1], [1, -1]]
    assert table.filled == {}


def test_new_rows_use_the_fitted_preprocessor(tmp_path):
    table = read_table(write_text_file(tmp_path, format_csv()))
    np.testing.assert_allclose(table.matrix, (VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0))
    np.testing.assert_allclose(table.preparation.inverse_transform(table.matrix), VALUES)
    preparation = TablePreprocessor.from_json(json.loads(json.dumps(table.preparation.to_json())))
    assert preparation == table.preparation

    new_input = write_text_file(tmp_path, "VISITS;other;Change;income\n860;x;-2,2940;1379,5\n", "new.csv")
    np.testing.assert_array_equal(preparation.read_rows(new_input).matrix, table.matrix[[1]])
    np.testing.assert_array_equal(preparation.read_rows(VALUES).matrix, table.matrix)
    with pytest.raises(ValueError, match="no column 'change'"):
        preparation.read_rows(pd.DataFrame(VALUES, columns=FEATURES).drop(columns="change"))


@pytest.mark.parametrize("index_name", [None, "customer", "__null_dask_index__"])
def test_saved_parquet_index_is_left_out(tmp_path, index_name):
    index = pd.Index([17, 3, 99, 4, 58, 21], name=index_name)
    pd.DataFrame(VALUES, index, FEATURES).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert table.columns == FEATURES
    assert list(table.left_out.values()) == ["the saved index"]


def test_name_column_names_rows_and_is_no_feature():
    table = read_table({"shop": [17, 3, None], "x": [1.5, 2, 4]}, name="shop")
    assert table.columns == ["x"]
    assert table.get_item_names(np.array([1, 2])) == ["3", "row 3"]


def test_missing_column_error_names_the_most_similar_column():
    table = read_table({"Days since login": [3, 40, 7], "x": [1.5, 2, 4]})
    with pytest.raises(ValueError, match="The most similar is 'days_since_login'"):
        table.preparation.read_rows({"x": [1], "days_since_login": [5]})


def test_spellings_of_a_blank_in_the_label_are_no_categories():
    table = read_table(
        {"x": VALUES[:, 0], "kind": ["a", "NULL", "n/a", "tbc", "NA", "a"]}, label="kind", missing="tbc"
    )
    assert table.categories.dropna().tolist() == ["a", "NA", "a"]


def test_dict_of_scalars_is_one_record():
    table = read_table({"x": [1.5, 2, 4], "plan": ["Pro", "Free", "Pro"]}, categorical="plan")
    assert table.preparation.read_rows({"plan": "Free", "x": 2}).matrix.tolist() == table.matrix[[1]].tolist()


def test_categorical_auto_adds_flags_and_text_with_few_levels():
    source = {
        "age": [31, 45, 28, 60, 37, 52],
        "likes": ["Yes", "No"] * 3,
        "plan": ["pro", "pro", "free"] * 2,
        "region": pd.Categorical([3, 1] * 3),
        "newsletter": ["x", None, None] * 2,
        "name": ["Ann", "Bob", "Cy", "Di", "Ed", "Flo"],
    }
    frame = pd.DataFrame(source)
    assert read_table(frame).left_out["likes"] == "yes/no: add with categorical='auto'"
    table = read_table(frame, categorical="auto")
    assert table.preparation.categorical_columns == ("likes", "plan", "region", "newsletter")
    assert table.columns[-2:] == ["newsletter=(blank)", "newsletter=x"]
    np.testing.assert_array_equal(copy_through_json(table.preparation).read_rows(frame).matrix, table.matrix)
    table = read_table(frame.rename(columns={"plan": "auto"}), categorical="auto")
    assert table.preparation.categorical_columns == ("auto",)


@pytest.mark.parametrize("suffix", [".parquet", ".feather", ".dta"])
def test_saved_categorical_codes_are_no_quantity(tmp_path, suffix):
    frame = pd.DataFrame({"x": VALUES[:, 0], "region": pd.Categorical([3, 1, 3, 2, 1, 2])})
    path = tmp_path / f"table{suffix}"
    if suffix == ".dta":
        frame.assign(region=frame.region.cat.rename_categories(str)).to_stata(path, write_index=False)
    else:
        getattr(frame, f"to_{suffix[1:]}")(path)
    assert read_table(path).left_out == {"region": "categories: use with categorical="}


@pytest.mark.parametrize(("max_count", "has_total"), [(1, True), (1, False), (9, True)])
def test_blanks_of_a_pivot_table_are_zeros(tmp_path, max_count, has_total):
    generator = np.random.default_rng(0)
    is_bought = generator.random((60, 12)) < np.where(np.arange(12) // 4 == np.c_[:60] % 3, 0.85, 0.05)
    counts = is_bought * generator.integers(1, max_count + 1, is_bought.shape)
    frame = pd.DataFrame(counts, columns=list("abcdefghijkl"), dtype="Int64").mask(~is_bought)
    if has_total:
        frame["Grand Total"] = counts.sum(axis=1)
    frame.insert(0, "buyer", [f"buyer {row}" for row in range(60)])
    frame.to_csv(tmp_path / "pivot.csv", index=False)
    table = read_table(tmp_path / "pivot.csv", scale="none")
    np.testing.assert_array_equal(table.matrix, counts)
    np.testing.assert_array_equal(table.get_values(features_only=True), counts)
    assert table.left_out.get("Grand Total") == ("the sum of the other features" if has_total else None)
    np.testing.assert_array_equal(copy_through_json(table.preparation).read_rows(frame).matrix, counts)


def test_lists_of_codes_do_not_describe_clusters_as_decimals():
    table = read_table({"x": ["1.5", "2.25", "7", "3"], "answers": ["1,3", "2", "2,4", "1"]})
    assert list(table.get_values()) == ["x"]


def test_copy_of_a_column_is_no_total():
    assert read_table({"a": [1, 9, 4, 7], "b": [1, 9, 4, 7], "c": [0] * 4}).columns == ["a", "b"]


def test_constant_1_with_a_few_blanks_is_no_feature():
    table = read_table({"version": [None] + [1] * 29, "x": np.arange(30) % 7 / 2})
    assert table.left_out == {"version": "the same in every row"}
