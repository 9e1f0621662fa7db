"""A small sample table, and helpers that write it."""

import csv
import io
import json

import numpy as np

from xkmeans import read_table

HEADER = ["id", "name", "joined", "income", "change", "visits", "member"]
ROWS = [
    ["00042", "Zoë", "2024-01-10", "1847433.74", "0.199", "2030", "no"],
    ["00007", "Bob, Jr", "2024-02-11", "1379.5", "-2.294", "860", "yes"],
    ["00113", "李娜", "2024-03-12", "2271.98", "-3.158", "3143", "yes"],
    ["00024", "=1+1", "2024-04-13", "18994.96", "2.619", "3285", "yes"],
    ["00031", "Ana", "2024-05-14", "281.71", "0.669", "18", "no"],
    ["00094", "Kim", "2024-05-23", "24956.37", "-1.411", "443", "yes"],
]
FEATURES = ["income", "change", "visits"]
VALUES = np.array([row[3:6] for row in ROWS], float)


def format_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def format_sample_numbers(format_value):
    """The table with each of its numbers written by `format_value`."""
    return [HEADER, *([*row[:3], *(format_value(float(cell)) for cell in row[3:6]), row[6]] for row in ROWS)]


def write_text_file(directory, text, name="table.csv", encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return directory / name


def make_three_groups():
    """30 points in 4 dimensions, and the group of each."""
    groups = np.arange(30) % 3
    noise = np.random.default_rng(0).normal(0, 0.2, (30, 4))
    return (9 * np.eye(4)[groups] + noise).round(2), groups


def read_values(directory, text, name="table.csv", **options):
    """The unscaled features of a text table, as a list of values for each column name."""
    table = read_table(write_text_file(directory, text, name), scale="none", **options)
    return dict(zip(table.columns, table.matrix.T.tolist(), strict=True))


def copy_through_json(preprocessor):
    return type(preprocessor).from_json(json.loads(json.dumps(preprocessor.to_json())))
