"""Word vectors, Eurostat, ARFF, archives of arrays, Stata, Hugging Face directories and binary files."""

import csv
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy

from xkmeans import kmeans, read_table

from .samples import read_values, write_text_file

VECTORS = np.random.default_rng(0).normal(size=(60, 12)).round(4).astype(np.float32)
ARFF_HEADER = "@relation r\n@attribute a numeric\n@attribute b real\n"


@pytest.mark.parametrize("count_line", ["", "60 12\n"])
@pytest.mark.parametrize("line_end", ["\n", " \n", "\r\n"])
def test_word_vectors_are_unscaled_and_named_by_their_tokens(tmp_path, count_line, line_end):
    tokens = [",", '"', "#", "2024", ". . .", "null", '"well', *(f"word{row}" for row in range(52)), 'said"']
    lines = [
        f"{token} {' '.join(map('{:.4f}'.format, row))}" for token, row in zip(tokens, VECTORS, strict=True)
    ]
    path = write_text_file(tmp_path, count_line + line_end.join(lines) + line_end, "words.vec")
    table = read_table(path)
    np.testing.assert_array_equal(table.matrix, VECTORS)
    assert table.get_item_names(np.arange(60)) == tokens
    model = kmeans(table, 3, random_state=0)
    np.testing.assert_array_equal(model.predict(path), model.labels)
    table.write_labels(model, tmp_path / "labels.txt")
    labeled_lines = (tmp_path / "labels.txt").read_text().splitlines()[-60:]
    assert [int(line.split()[-2]) for line in labeled_lines] == model.labels.tolist()


def test_word_vector_of_another_length_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="row 3 has 2 values, not 3"):
        read_table(write_text_file(tmp_path, "4 3\na 0.5 1 2\nb 0.5 1\nc 1 2 3\nd 0 0 1\n"))


def test_named_rows_of_positive_measurements_are_scaled(tmp_path):
    lines = [f"site{index} {' '.join(map(str, row))}" for index, row in enumerate(np.abs(VECTORS) + 0.5)]
    assert read_table(write_text_file(tmp_path, "\n".join(lines))).preparation.is_standardized


def test_unpaired_quotes_do_not_swallow_whitespace_separated_rows(tmp_path):
    text = 'item x y\nplain 1 2\n"open 3 9\nother 5 1\nclose" 7 4\n'
    assert read_values(tmp_path, text) == {"x": [1, 3, 5, 7], "y": [2, 9, 1, 4]}
    assert read_values(tmp_path, 'item x\n"New York" 1\n"two\nlines" 5\nRome 2\n') == {"x": [1, 5, 2]}


def test_csv_field_size_limit_is_restored(tmp_path):
    original_limit = csv.field_size_limit(1000)
    assert read_values(tmp_path, f"Title\nx,text\n1.5,{'a' * 2000}\n3,b\n") == {"x": [1.5, 3]}
    assert csv.field_size_limit(original_limit) == 1000


@pytest.mark.parametrize("corner", ["unit,geo\\time", "freq,unit,geo\\TIME_PERIOD"])
def test_eurostat_flags_and_blanks(tmp_path, corner):
    text = f"{corner}\t2019 \t2018 \nPC,AT\t9.7 b\t: \nPC,BE\t: c\t-4 \nPC,CZ\t2.125 ep\t6 p\nPC,DE\t1 \t8 \n"
    assert read_values(tmp_path, text) == {"2019": [9.7, 2.125, 2.125, 1], "2018": [6, -4, 6, 8]}
    with pytest.raises(ValueError, match="should hold numbers"):
        read_values(tmp_path, text.replace(corner, "region"), columns="2018", header=1)


def test_arff_quotes_may_start_in_any_row(tmp_path):
    text = ARFF_HEADER + "@attribute c {Zürich,'New York'}\n@attribute d string\n@data\n"
    text += "1,2,Zürich,x\n3, 4, 'New York', \"a, b\"\n5,?,Zürich,'it\\'s'\n"
    table = read_table(write_text_file(tmp_path, text, "a.arff"), scale="none", label="c", name="d")
    assert table.matrix.tolist() == [[1, 2], [3, 4], [5, 3]]
    assert table.categories.tolist() == ["Zürich", "New York", "Zürich"]
    assert table.get_item_names(np.arange(3)) == ["x", "a, b", "it's"]


@pytest.mark.parametrize(
    ("row", "problem"), [("1,5,2,5", "has 4 values"), ("1", "has 1"), ("{0 1}", "is sparse")]
)
def test_arff_row_of_another_length_is_an_error(tmp_path, row, problem):
    with pytest.raises(ValueError, match=rf"Row 6 of a\.arff {problem}"):
        read_table(write_text_file(tmp_path, f"{ARFF_HEADER}@data\n3,4\n{row}\n", "a.arff"))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_named_arrays_are_columns(tmp_path, suffix):
    def save_arrays(**arrays):
        path = tmp_path / f"arrays{suffix}"
        if suffix == ".npz":
            np.savez(path, **arrays)
        else:
            safetensors.numpy.save_file(arrays, path)
        return path

    for options in ({}, {"vector": "emb"}):
        np.testing.assert_array_equal(read_table(save_arrays(emb=VECTORS), **options).matrix, VECTORS)
    path = save_arrays(emb=VECTORS, other=VECTORS[:5], kind=np.arange(60) % 2)
    table = read_table(path, vector="emb", label="kind")
    np.testing.assert_array_equal(table.matrix, VECTORS)
    assert table.categories.tolist() == ["0", "1"] * 30
    model = kmeans(table, 3, random_state=0)
    np.testing.assert_array_equal(model.predict(path), model.labels)
    with pytest.raises(ValueError, match=r"2 matrices.*vector="):
        read_table(path)


def test_bfloat16_safetensors(tmp_path):
    vectors = VECTORS.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"emb": vectors}, tmp_path / "a.safetensors")
    np.testing.assert_array_equal(read_table(tmp_path / "a.safetensors").matrix, vectors.astype(np.float32))


@pytest.mark.parametrize(("suffix", "dtype"), [(".fvecs", "<f4"), (".ivecs", "<i4"), (".bvecs", "u1")])
def test_vecs_files(tmp_path, suffix, dtype):
    vectors = np.abs(50 * VECTORS).astype(dtype)
    path = tmp_path / f"a{suffix}"
    path.write_bytes(b"".join((12).to_bytes(4, "little") + row.tobytes() for row in vectors))
    np.testing.assert_array_equal(read_table(path).matrix, vectors)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="cannot be read"):
        read_table(path)


def test_stata_file_and_its_labels(tmp_path):
    frame = pd.DataFrame({"x": [1.5, np.nan, 9, 2], "city": ["Köln", "", "東京", "Oslo"]})
    frame.assign(kind=pd.Categorical(list("abab"))).to_stata(
        tmp_path / "a.dta", write_index=False, version=118
    )
    table = read_table(tmp_path / "a.dta", scale="none")
    table.write_labels(kmeans(table, 2, init=[[1], [9]]), tmp_path / "labels.dta")
    labeled = pd.read_stata(tmp_path / "labels.dta")
    pd.testing.assert_frame_equal(labeled[["x", "city"]], frame)
    assert labeled.kind.tolist() == list("abab")
    np.testing.assert_array_equal(labeled.cluster, [0, np.nan, 1, 0])


def test_hugging_face_directory(tmp_path):
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow", "cache-1f0e.arrow"]
    for name, rows in zip(names, [*np.split(VECTORS, 2), VECTORS], strict=True):
        table = pa.table({"emb": list(rows)})
        with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
            writer.write_table(table)
    (tmp_path / "state.json").write_text("{}")
    np.testing.assert_array_equal(read_table(tmp_path).matrix, VECTORS)


@pytest.mark.parametrize("content", [pickle.dumps(VECTORS), VECTORS.tobytes(), b"SQLite format 3\0\x10\0"])
def test_other_binary_file_is_no_supported_format(tmp_path, content):
    (tmp_path / "data.bin").write_bytes(content)
    with pytest.raises(ValueError, match=r"data\.bin is a binary file in no supported format"):
        read_table(tmp_path / "data.bin")


@pytest.mark.parametrize("name", ["a.dta", "a.safetensors", "a.fvecs"])
@pytest.mark.parametrize("content", ["", "not what it claims"])
def test_damaged_file_error_names_the_file(tmp_path, name, content):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read_table(write_text_file(tmp_path, content, name))


@pytest.mark.parametrize("options", [{}, {"columns": "z"}, {"header": 40}])
def test_error_in_a_workbook_names_the_sheet_and_the_option(tmp_path, options):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"term": list("abc"), "meaning": list("def")}).to_excel(
            writer, sheet_name="Key", index=False
        )
        pd.DataFrame(VECTORS[:4, :2]).to_excel(writer, sheet_name="Data")
    with pytest.raises(ValueError, match=r"Read sheet 'Key'; sheet= selects another \(Data\)"):
        read_table(tmp_path / "book.xlsx", **options)
