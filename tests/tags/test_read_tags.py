import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import TfidfTransformer

from xkmeans import read_tags
from xkmeans.io.tags import TagPreprocessor

LISTS = [["C++", "sci-fi", "猫"], ["R", "science fiction"], [], ["C++", "R"], ["R"]]
TAGS = ["C++", "R", "sci-fi", "science fiction", "猫"]
COUNTS = np.array([[tag in tags for tag in TAGS] for tags in LISTS if tags], float)
NAMES = ["ant", "bee", "cat", "dog", "eel"]


def assert_equals_sample(items):
    assert items.columns == TAGS
    assert items.usable.tolist() == [True, True, False, True, True]
    np.testing.assert_array_equal(items.matrix.toarray(), COUNTS)


@pytest.mark.parametrize("format_value", ["|".join, ", ".join, " ; ".join, "、".join, json.dumps, repr])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_tags_as_text_in_a_cell(tmp_path, format_value, delimiter):
    pd.DataFrame({"name": NAMES, "tags": map(format_value, LISTS)}).to_csv(
        tmp_path / "a.csv", index=False, sep=delimiter
    )
    items = read_tags(tmp_path / "a.csv", idf=False)
    assert_equals_sample(items)
    assert items.get_item_names(np.array([2, 0])) == ["dog", "ant"]


def test_tags_as_lists_and_counts(tmp_path):
    counts = [dict.fromkeys(tags, 1) for tags in LISTS]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"tags": item}) for item in counts))
    pq.write_table(pa.table({"tags": LISTS}), tmp_path / "lists.parquet")
    pq.write_table(pa.table({"tags": counts}), tmp_path / "structs.parquet")
    pq.write_table(
        pa.table({"tags": pa.array(counts, pa.map_(pa.string(), pa.int8()))}), tmp_path / "maps.parquet"
    )
    objects = [{"tags": [{"count": 1, "name": tag} for tag in tags]} for tags in LISTS]
    for source in (*tmp_path.iterdir(), LISTS, counts, objects, pd.DataFrame({"tags": LISTS})):
        assert_equals_sample(read_tags(source, idf=False))


def test_idf_weights_counts_as_scikit_learn_does():
    items = read_tags([{"a": 3, "b": 1}, {"a": 1}, {"c": 2, "a": 1, "d": 0}])
    expected = TfidfTransformer(norm=None).fit_transform([[3, 1, 0], [1, 0, 0], [1, 0, 2]])
    np.testing.assert_allclose(items.matrix.toarray(), expected.toarray())


def test_min_items_is_applied_before_min_tags():
    items = read_tags(LISTS, min_items=2, min_tags=2)
    assert (items.columns, items.rare_tag_count) == (["C++", "R"], 3)
    assert items.usable.tolist() == [False, False, False, True, False]
    with pytest.raises(ValueError, match="No item is left"):
        read_tags(LISTS, min_tags=4)


def test_spelling_variants_are_merged():
    source = {
        "tags": ["soup|Aa", "soup|AA", "Soup", "ｓｏｕｐ."],
        "kind": ["café", "cafe\u0301", "CAFÉ", "café"],
    }
    items = read_tags(source, label="kind")
    assert (items.columns, set(items.categories)) == (["AA", "Aa", "soup"], {"café"})
    assert "'Soup' as 'soup'" in items.notes[0]
    assert items.preparation.read_rows([["SOUP"]]).usable.all()
    exact = read_tags(source, label="kind", exact_names=True)
    assert (len(exact.columns), len(set(exact.categories)), exact.notes) == (5, 3, ())
    assert not exact.preparation.read_rows([["SOUP"]]).usable.any()


def test_space_separated_tags_require_separator_option():
    source = {"tags": ["deep learning", "python numpy", "python"]}
    with pytest.raises(ValueError, match="separator="):
        read_tags(source)
    assert read_tags(source, separator=" ").columns == ["deep", "learning", "numpy", "python"]
    assert read_tags(source, separator="|").columns == ["deep learning", "python", "python numpy"]


@pytest.mark.parametrize("cell", [{"a": -1}, {"a": "many"}, [["a", 1, 2]]])
def test_invalid_count_error_names_its_row(cell):
    with pytest.raises(ValueError, match="row 2"):
        read_tags({"tags": [["a"], cell]})


def test_new_items_use_the_fitted_preprocessor():
    items = read_tags(LISTS)
    preparation = TagPreprocessor.from_json(json.loads(json.dumps(items.preparation.to_json())))
    assert preparation == items.preparation
    new_input = preparation.read_rows({"Tags": ["R; C++; Go", "Go"]})
    assert new_input.usable.tolist() == [True, False]
    np.testing.assert_array_equal(new_input.matrix.toarray(), items.matrix.toarray()[[2]])
    assert new_input.notes == ("Ignored 1 tag that the model does not know.",)


def test_one_tag_per_row_adds_a_note():
    pairs = {"film": ["Alien", "Alien", "Up"], "tags": ["space", "horror", "balloons"]}
    assert "gather them in one cell" in read_tags(pairs).notes[0]
    assert not read_tags([["space", "horror"], ["balloons"]]).notes


@pytest.mark.parametrize(
    "cell",
    [
        "['space' 'science fiction']",
        "['space'\n 'science fiction']",
        '{space,"science fiction"}',
        '{"space","science fiction",NULL}',
        'c("space", "science fiction")',
        "('space', 'science fiction')",
        "[space, science fiction]",
        '[{"id": 10751, "name": "space"}, {"id": 12, "name": "science fiction"}]',
        '[{"name": "space", "season": 4}, {"name": "science fiction", "season": 2}]',
        '[{"tagId": "a1", "tag": "space", "rank": 7}, {"order": 3, "name": "science fiction"}]',
    ],
)
def test_serialized_lists(cell):
    items = read_tags({"tags": [cell]}, idf=False)
    assert items.columns == ["science fiction", "space"]
    assert items.matrix.toarray().tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "entry",
    [{"id": 7, "name": "a", "count": 3}, {"n": 3, "tag": "a"}, {"id": 7, "genre": "a", "weight": 3}],
)
def test_object_count_is_never_its_id(entry):
    assert read_tags({"tags": [[entry]]}, idf=False).matrix.toarray().tolist() == [[3]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["x, y", "x, z", "y, z", "x; y", "q, z", "y; z"], ["q", "x", "y", "z"]),
        (["x,y", "x,z", "y,z", "q,z", "q,x", "x|y"], ["q", "x", "y", "z"]),
        (["x; y, z", "z; x", "y; q"], ["q", "x", "y", "z"]),
        (["Lyon, France|art", "Nice, France", "art|food"], ["Lyon, France", "Nice, France", "art", "food"]),
    ],
)
def test_second_separator_counts_only_if_its_pieces_recur(cells, expected):
    items = read_tags({"tags": cells})
    assert items.columns == expected
    preprocessor = TagPreprocessor.from_json(json.loads(json.dumps(items.preparation.to_json())))
    np.testing.assert_array_equal(
        preprocessor.read_rows({"tags": cells}).matrix.toarray(), items.matrix.toarray()
    )


def test_lone_surrogate_in_a_tag(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"tags": ["cut \\ud83d", "b"]}')
    assert read_tags(tmp_path / "a.jsonl").columns == ["b", "cut ?"]


def test_new_items_may_differ_in_both_separator_and_letter_case():
    items = read_tags({"tags": ["soup, rice", "rice, tofu"]})
    new_items = items.preparation.read_rows({"tags": ["SOUP|RICE", "Rice|Tofu"]})
    assert new_items.matrix.toarray().tolist() == items.matrix.toarray().tolist()
