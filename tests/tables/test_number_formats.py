"""Decimal marks, percentages, units and sentinels, at fit and at predict."""

import numpy as np
import pytest

from xkmeans import read_table
from xkmeans.io.tables import TablePreprocessor

from .samples import copy_through_json, read_values, write_text_file

COLUMN_FORMATS = (
    lambda value: f"{value:.3f}",
    lambda value: f"{value:.1f}",
    lambda value: f"{value:.3f}".replace(".", ","),
    lambda value: f"{value:.1f}".replace(".", ","),
    lambda value: f"{1000 * value:,.2f}",
    lambda value: f"{value:.0f}",
    lambda value: f"{value:.1f}%",
    lambda value: f"{value:.2e}",
)


def fit_and_read(directory, fit_text, new_text, **fit_options):
    """The unscaled matrix of `new_text` under a saved preprocessor of `fit_text`."""
    table = read_table(write_text_file(directory, fit_text), scale="none", **fit_options)
    return (
        copy_through_json(table.preparation).read_rows(write_text_file(directory, new_text, "new.csv")).matrix
    )


def test_left_out_column_does_not_set_the_decimal_mark(tmp_path):
    text = 'weight,shelf\n6.096,A\n3.158,B\n1.328,"1,2"\n1.132,C\n'
    assert read_values(tmp_path, text) == {"weight": [6.096, 3.158, 1.328, 1.132]}


def test_each_file_has_its_own_decimal_mark(tmp_path):
    paths = [
        write_text_file(tmp_path, "w,h\n1.234,2.125\n1.250,2.375\n", "us.csv"),
        write_text_file(tmp_path, "w;h\n1,3;2,1\n1,400;2,5\n", "de.csv"),
    ]
    assert read_table(paths, scale="none").matrix[:, 0].tolist() == [1.234, 1.25, 1.3, 1.4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('price,n\n1.234,3\n2.500,4\n"3,1",2\n1.750,5\n', "'3,1' in row 4"),
        ('price,n\n1.234,3\n2.5,4\n1.75,5\n"3,1",2\n', "'3,1' in row 5"),
        ("price;n\n1,234;3\n2,500;4\n3.1;2\n1,750;5\n", "'3.1' in row 4"),
        ("p\tq\n1.200\t1,5\n5.000\t3,5\n", "'1.200' in row 2.*'q' has '1,5'"),
        ("p;q\n1.200;1,5\n860;3,5\n", "'1.200' in row 2"),
    ],
)
def test_conflicting_decimal_evidence_names_the_cell_and_the_option(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"{message}.*decimal="):
        read_values(tmp_path, text)


def test_one_cell_with_both_separators_decides_its_column(tmp_path):
    values = read_values(tmp_path, "p;q\n1.200;1\n5.000;7\n1.234,5;3\n")
    assert values["p"] == [1200, 5000, 1234.5]


@pytest.mark.parametrize("seed", range(40))
def test_values_do_not_depend_on_other_columns_or_files(tmp_path, seed):
    generator = np.random.default_rng(seed)

    def make_cells():
        format_value = generator.choice(COLUMN_FORMATS)
        return [f'"{format_value(value)}"' for value in generator.uniform(1, 900, 5)]

    def write_columns(name, delimiter, columns):
        rows = [["row", *"xyz"[: len(columns)]], *zip("abcde", *columns, strict=True)]
        return write_text_file(tmp_path, "\n".join(map(delimiter.join, rows)), name)

    def read_first_column(paths):
        try:
            return read_table(paths, scale="none", columns=features).matrix[:5, 0].tolist()
        except ValueError as error:
            assert "decimal=" in str(error)  # noqa: PT017
            return None

    cells = make_cells()
    delimiter, other_delimiter = generator.choice([",", ";", "\t"], 2)
    features = "x"
    expected = read_first_column([write_columns("alone.csv", delimiter, [cells])])
    features = "x,y,z"
    path = write_columns("a.csv", delimiter, [cells, make_cells(), make_cells()])
    other_path = write_columns("b.csv", other_delimiter, [make_cells() for _ in range(3)])
    # Other cells may stop the run, but they never change a value.
    assert read_first_column([path]) in (expected, None)
    assert read_first_column([path, other_path]) in (expected, None)


def test_model_resolves_an_ambiguous_decimal_mark(tmp_path):
    fit_text = "p\tq\n1.200\t1,5\n9.000\t2\n"
    assert fit_and_read(tmp_path, fit_text, "p\tq\n9.000\t2\n", decimal=",").tolist() == [[9000, 2]]
    assert fit_and_read(tmp_path, "p;q\n1,25;1\n3,5;2\n", "p;q\n1,250;2\n").tolist() == [[1.25, 2]]
    assert fit_and_read(tmp_path, fit_text, "p,q\n9.5,2\n", decimal=",").tolist() == [[9.5, 2]]
    with pytest.raises(ValueError, match=r"'1\.5' in row 3 contradicts the decimal mark ','"):
        fit_and_read(tmp_path, fit_text, "p\tq\n9.000\t2\n1.5\t3\n", decimal=",")


@pytest.mark.parametrize("cells", [("12", "50"), ("12%", "50%"), ("0.12", "0.5")])
def test_model_keeps_the_percent_format(tmp_path, cells):
    new_text = f"p,q\n{cells[0]},1\n{cells[1]},3\n"
    assert fit_and_read(tmp_path, "p,q\n12%,1\n50%,3\n90%,2\n", new_text)[:, 0].tolist() == [0.12, 0.5]


@pytest.mark.parametrize(
    ("fit_cells", "new_cell", "message"),
    [
        (("12", "50"), "12%", "without a percent sign"),
        (("40%", "90%"), "2", "fitted on percentages"),
        (("1 month", "7 months"), "2 years", "the unit 'month'"),
        (("1", "7"), "2 years", "no unit"),
    ],
)
def test_format_that_contradicts_the_model_is_an_error(tmp_path, fit_cells, new_cell, message):
    with pytest.raises(ValueError, match=f"'{new_cell}' in row 2.*{message}"):
        fit_and_read(tmp_path, "p,q\n{},1\n{},3\n".format(*fit_cells), f"p,q\n{new_cell},1\n", columns="p,q")


def test_version_1_state_shares_the_decimal_mark_between_features(tmp_path):
    state = {"columns": ["p", "q"], "fills": [0, 0], "offsets": [0, 1], "scales": [1, 2], "missing": []}
    path = write_text_file(tmp_path, "p;q\n1.200;1,5\n-9999;3\n")
    preprocessor = TablePreprocessor.from_json(state)
    for loaded in (preprocessor, copy_through_json(preprocessor)):
        assert loaded.read_rows(path).matrix.tolist() == [[1200, 0.25], [-9999, 1]]


def test_requested_column_is_read_without_its_unit():
    table = read_table({"tenure": ["51 months", "1 month", "0", "n/a"]}, columns="tenure", scale="none")
    assert table.matrix.ravel().tolist() == [51, 1, 0]


@pytest.mark.parametrize("cells", [["3 months", "2 years"], ["900", "1.5k", "2k"], ["5 m", "7 ms"]])
def test_mixed_units_are_an_error(cells):
    with pytest.raises(ValueError, match="should hold numbers"):
        read_table({"x": cells}, columns="x")


@pytest.mark.parametrize("sentinel", ["-9999", "-999.9", "-99", "9999"])
def test_sentinel_requires_an_option(tmp_path, sentinel):
    text = f"t,h\n21.5,40\n{sentinel},42\n22,45\n-3,50\n"
    with pytest.raises(ValueError, match=f"in row 3.*missing='{sentinel}'.*not_missing='{sentinel}'"):
        read_values(tmp_path, text)
    assert read_values(tmp_path, text, missing=[sentinel])["t"][1] == 21.5
    assert read_values(tmp_path, text, not_missing=[sentinel])["t"][1] == float(sentinel)
    assert fit_and_read(tmp_path, text, text, not_missing=sentinel)[1, 0] == float(sentinel)
    with pytest.raises(ValueError, match="code for a missing value"):
        fit_and_read(tmp_path, "t,h\n21.5,40\n-3,50\n", f"t,h\n{sentinel},42\n")


@pytest.mark.parametrize("values", [[499, 999, 120], [-99, -60, 30], [99, 3, 5]])
def test_nines_near_other_values_are_measurements(values):
    assert read_table({"x": values}, scale="none").matrix.ravel().tolist() == values


@pytest.mark.parametrize(
    ("template", "zero"),
    [
        (" ${} ", " $-   "),
        (" $   {} ", " $ - "),
        (" {} € ", " -   € "),
        (" {} ", " -   "),
        ("CHF {}", "CHF -"),
    ],
)
def test_accounting_dash_is_zero(tmp_path, template, zero):
    cells = [zero, template.format("12.50"), zero, template.format("700.25"), zero]
    text = "spend,visits\n" + "".join(f"{cell},{index % 2}\n" for index, cell in enumerate(cells))
    assert read_values(tmp_path, text)["spend"] == [0, 12.5, 0, 700.25, 0]
    assert read_values(tmp_path, text, missing=[zero.strip()])["spend"][0] == (12.5 + 700.25) / 2


def test_dash_in_an_aligned_table_is_blank(tmp_path):
    assert read_values(tmp_path, "a | b   | c\n5 | 7   | 1\n3 | -   | 9\n8 | 121 | 2\n")["b"] == [7, 64, 121]


def test_dash_in_a_column_without_zeros_is_reported_and_can_be_read_as_zero(tmp_path):
    text = "spend,visits\n10,0\n-,3\n30,-\n"
    path = write_text_file(tmp_path, text)
    (note,) = read_table(path).notes
    assert note.startswith("A dash in 'spend' is read as blank")
    assert read_table(path, missing="-").notes == ()
    assert fit_and_read(tmp_path, text, text, not_missing="-").tolist() == [[10, 0], [0, 3], [30, 0]]


@pytest.mark.parametrize("template", ["USD {}", "{} EUR", "R$ {}", "US${}", "₩{}", "{} zł", "{}元", "kr {}"])
def test_amount_with_a_currency_is_a_number(template):
    table = read_table({"spend": [template.format(amount) for amount in ("12.5", "1,200.75")]}, scale="none")
    assert (table.matrix.ravel().tolist(), table.notes) == ([12.5, 1200.75], ())


def test_part_number_with_a_currency_prefix_is_text():
    assert read_table({"part": ["CAD101", "CAD230"], "x": [1.5, 2]}).left_out == {"part": "text"}


def test_mixed_currencies_are_an_error():
    with pytest.raises(ValueError, match=r"'spend' mixes the currencies \$, ¥.*exclude='spend'"):
        read_table({"spend": ["$12", "¥1500", "$30"]})
    table = read_table({"spend": ["$12", "USD 15", "US$30"]}, scale="none")
    assert table.matrix.ravel().tolist() == [12, 15, 30]


def test_error_at_predict_does_not_suggest_excluding_a_feature(tmp_path):
    with pytest.raises(ValueError, match=r"Correct it, or count it as blank with missing='tbc'\.$"):
        fit_and_read(tmp_path, "p,q\n1.5,1\n7,3\n", "p,q\n2,1\ntbc,3\n4,2\n")


@pytest.mark.parametrize("code", [-200, -1, 65535, 1e20])
def test_far_value_that_repeats_across_columns_requires_an_option(code):
    readings = np.random.default_rng(0).normal([1200, 30, 28], [40, 0.5, 0.5], (200, 3)).round(2)
    clean = read_table(dict(zip("abc", readings.T, strict=True)))
    readings[::20] = code
    source = dict(zip("abc", readings.T, strict=True))
    for read_rows in (read_table, clean.preparation.read_rows):
        with pytest.raises(ValueError, match=r"in row 1 is far from .* b, c.*missing=.*not_missing="):
            read_rows(source)
    assert read_table(source, missing=code).usable.sum() == 190
    assert read_table(source, not_missing=code).usable.all()


def test_shared_extremes_of_ratings_flags_and_zeros_are_measurements():
    generator = np.random.default_rng(0)
    values = np.c_[generator.integers(1, 6, (200, 2)), generator.random((200, 2)) < 0.1]
    values = np.c_[values, generator.normal(50, 1, (200, 2)) * (generator.random((200, 1)) < 0.8)]
    assert read_table(dict(zip("abcdef", values.T, strict=True))).matrix.shape == (200, 6)


@pytest.mark.parametrize("symbol", ["$", "£", "US$ "])
def test_comma_after_a_dollar_sign_groups_thousands(symbol):
    source = {"health": [f"{symbol}3,341", f"{symbol}20", f"-{symbol}5,100"]}
    assert read_table(source, scale="none").matrix.ravel().tolist() == [3341, 20, -5100]
    assert read_table(source, scale="none", decimal=",").matrix[0, 0] == 3.341


def test_comma_after_a_euro_sign_is_ambiguous():
    with pytest.raises(ValueError, match="decimals or thousands"):
        read_table({"health": ["€3,341", "€20"]})
