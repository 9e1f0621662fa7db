"""Property tests: any table in any format reads as its original values, and its labels file loses nothing."""

import csv
import io
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from xkmeans import kmeans, read_table

from .samples import format_csv, write_text_file

HEADER = ["name", "mass", "height", "remark"]
TEXT_CELLS = st.text(st.sampled_from("ab é猫,;|\t\"'\n=\\{}"), max_size=6).map(lambda text: f"w{text}w")
NUMBERS = (
    st.integers(-(10**8), 10**8).filter(lambda n: "99" not in str(n)).map(lambda n: n / 100)
)  # no sentinels
ROWS = st.lists(st.tuples(TEXT_CELLS, NUMBERS, NUMBERS, TEXT_CELLS), min_size=3, max_size=12)


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    grouped: bool
    line_end: str
    quoting: int
    encoding: str

    def format_cell(self, cell):
        if isinstance(cell, str):
            return cell
        text = format(cell, ",.2f" if self.grouped else ".2f")
        return text.translate(str.maketrans(".,", ",.")) if self.decimal == "," else text


DIALECTS = st.builds(
    Dialect,
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.booleans(),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gbk"]),
)


def read_and_label(path, rows, **options):
    """Check the numbers that are read, and write the labels. Returns their path and the labels."""
    table = read_table(path, columns=["mass", "height"], scale="none", **options)
    assert table.matrix.tolist() == [list(row[1:3]) for row in rows]
    model = kmeans(table, min(2, len(np.unique(table.matrix, axis=0))), random_state=0)
    output_path = path.with_stem("labels")
    table.write_labels(model, output_path)
    return output_path, model.labels.tolist()


@given(ROWS, DIALECTS)
def test_delimited_text(tmp_path, rows, dialect):
    cells = [HEADER, *([dialect.format_cell(cell) for cell in row] for row in rows)]
    text = format_csv(
        cells, delimiter=dialect.delimiter, lineterminator=dialect.line_end, quoting=dialect.quoting
    )
    path = write_text_file(tmp_path, text, encoding=dialect.encoding)
    options = {} if dialect.encoding.startswith("utf-8") else {"encoding": dialect.encoding}
    output_path, labels = read_and_label(path, rows, **options)
    written = io.StringIO(output_path.read_bytes().decode(dialect.encoding), newline="")
    after = list(csv.reader(written, delimiter=dialect.delimiter))
    assert [row[:-2] for row in after] == cells
    assert [row[-2] for row in after] == ["cluster", *map(str, labels)]


def save_json(path, records):
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    path.write_text("\n".join(lines) if path.suffix == ".jsonl" else f"[{', '.join(lines)}]", "utf-8")


def load_json(path):
    text = path.read_text("utf-8")
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


def save_workbook(path, records):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([HEADER, *(record.values() for record in records)]):
            sheet.write_row(index, 0, row)


def load_workbook(path):
    with CalamineWorkbook.from_path(path) as workbook:
        header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]


FORMATS = {
    ".jsonl": (save_json, load_json),
    ".json": (save_json, load_json),
    ".xlsx": (save_workbook, load_workbook),
    ".parquet": (
        lambda path, records: pq.write_table(pa.Table.from_pylist(records), path),
        lambda path: pq.read_table(path).to_pylist(),
    ),
}


@pytest.mark.parametrize("suffix", FORMATS)
@given(rows=ROWS)
def test_typed_formats(tmp_path, suffix, rows):
    save, load = FORMATS[suffix]
    path = tmp_path / f"table{suffix}"
    save(path, [dict(zip(HEADER, row, strict=True)) for row in rows])
    output_path, labels = read_and_label(path, rows)
    after = load(output_path)
    assert [tuple(record[name] for name in HEADER) for record in after] == rows
    assert [record["cluster"] for record in after] == labels


@given(ROWS, st.data())
def test_damaged_text_is_read_or_raises_a_descriptive_error(tmp_path, rows, data):
    text = format_csv([HEADER, *rows])
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    path = write_text_file(
        tmp_path, text[:start] + data.draw(st.text('",;\n\r\0 1x', max_size=4)) + text[end:]
    )
    try:
        outcome = read_table(path)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "table.csv" in outcome or "Column" in outcome
    else:
        assert np.isfinite(outcome.matrix).all()
        assert len(outcome.matrix) == outcome.usable.sum() > 0
