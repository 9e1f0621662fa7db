"""Tagged items as rows of weights, in the same way at fit and at predict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse

from ...utils.keywords import format_option, suggest_keywords
from ...utils.text import format_count
from ..tables.dataset import Dataset
from ..tables.formats import read_raw_table
from ..tables.raw_table import MissingValues, RawTable, ReadOptions, append_to_errors, get_python_values
from ..tables.row_names import detect_name_column
from ..tables.spellings import build_canonical_names, format_spelling_notes, make_spelling_key
from .cells import count_tags, merge_columns, parse_cell
from .separators import choose_separators, detect_separators


@dataclass(frozen=True)
class TagPreprocessor:
    """The column that holds the tags, the vocabulary, and the weight of each tag."""

    kind: ClassVar[Literal["tags"]] = "tags"
    metric: ClassVar[str] = "cosine"

    column: str
    tags: tuple[str, ...] = field(repr=False)
    weights: tuple[float, ...] = field(repr=False)
    separators: tuple[str, ...] = ()
    min_tags: int = 1
    exact_names: bool = False

    def read_rows(self, source: object, **options: Any) -> TagSet:
        """Read and preprocess new items. Tags outside the vocabulary are ignored."""
        table = _read_items(source, self.column, ReadOptions(**options))
        column = table.find_column(self.column, by_position=False)
        cells, texts = _parse_column(table, column)
        make_key = str if self.exact_names else make_spelling_key
        known_tags = {make_key(tag): tag for tag in self.tags}
        separators = choose_separators(texts, self.separators, lambda tag: make_key(tag) in known_tags)
        counts, spellings = count_tags(table, column, cells, separators)
        tags = [known_tags.get(make_key(tag), tag) for tag in spellings]
        notes = table.notes
        if unknown_count := len(set(tags) - set(self.tags)):
            notes += (f"Ignored {format_count(unknown_count, 'tag')} that the model does not know.",)
        return self.build_tag_set(table, merge_columns(counts, tags, self.tags), notes)

    def build_tag_set(self, table: RawTable, counts: scipy.sparse.csr_array, notes: Sequence[str]) -> TagSet:
        usable = np.diff(counts.indptr) >= self.min_tags
        matrix = counts[usable]
        matrix.data *= np.asarray(self.weights)[matrix.indices]
        return TagSet(matrix, usable, table, self, notes=tuple(notes))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        tags = tuple(state["tags"])
        weights = tuple(map(float, state["weights"]))
        if len(tags) != len(weights):
            raise ValueError("its tags and weights do not match")
        # Format version 1 has one separator, or null.
        separators = state["separators"] if "separators" in state else filter(None, [state["separator"]])
        return cls(
            state["column"], tags, weights, tuple(separators), int(state["min_tags"]), state["exact_names"]
        )


@dataclass(frozen=True, eq=False, repr=False)
class TagSet(Dataset):
    """The `Dataset` that `read_tags` returns: its `matrix` is sparse, with a column for each tag."""

    idf: bool = True
    rare_tag_count: int = 0  # the tags that `min_items` dropped

    @property
    def columns(self) -> list[str]:
        return list(self.preparation.tags)


@suggest_keywords
def read_tags(
    source: object,
    tags: str | int = "tags",
    *,
    label: str | int | None = None,
    name: str | int | None = None,
    separator: str | None = None,
    idf: bool = True,
    min_items: int = 1,
    min_tags: int = 1,
    exact_names: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    missing: MissingValues = (),
    not_missing: MissingValues = (),
) -> TagSet:
    """Read tagged items as a sparse matrix with one column for each tag.

    Parameters
    ----------
    source : path, list of paths, data frame or list
        A table as for `read_table`, or a list with each item's tags or tag counts.
    tags : str or int, default="tags"
        The column of tags. A cell is a list, an object of counts, or delimited text.
    label : str or int, default=None
        The column of known categories, to compare the clusters with.
    name : str or int, default=None
        The column that names each item in reports. By default it is detected.
    separator : str, default=None
        The separator of the tags in a cell of text. By default it is detected.
    idf : bool, default=True
        Weight a tag that m of n items have by 1 + ln((1 + n) / (1 + m)).
    min_items : int, default=1
        Drop the tags that fewer items have.
    min_tags : int, default=1
        Give no cluster to an item that has fewer tags, after `min_items` is applied.
    exact_names : bool, default=False
        Keep tags or categories such as Soup and soup apart.
    encoding, delimiter, decimal, header, sheet : default=None
        How to read the file, as for `read_table`.
    missing, not_missing : default=()
        As for `read_table`.

    Returns
    -------
    TagSet
        `matrix` is a CSR array of weights, and `columns` lists the tags. `kmeans` clusters it by cosine.

    Examples
    --------
    >>> from xkmeans import read_tags
    >>> films = read_tags([["space", "horror"], ["space"], ["comedy"]], idf=False)
    >>> films.columns
    ['comedy', 'horror', 'space']
    >>> films.matrix.toarray()[0]
    array([0., 1., 1.])
    """
    limits = f"{format_option('min_items', min_items)} and {format_option('min_tags', min_tags)}"
    if min_items < 1 or min_tags < 1:
        raise ValueError(f"Both limits must be at least 1; got {limits}.")
    options = ReadOptions(encoding, delimiter, decimal, header, sheet, missing, not_missing)
    table = _read_items(source, tags, options, label, name)
    with append_to_errors(table.error_hint):
        column = table.find_column(tags)
        label, name = (None if key is None else table.find_column(key) for key in (label, name))
        cells, texts = _parse_column(table, column)
        separators = (separator,) if separator else detect_separators(texts, column)
        counts, vocabulary = count_tags(table, column, cells, separators)
        if not counts.nnz:
            raise ValueError(f"Column {column!r} of {table.name} holds no tags.")

    spelling_counts = dict(zip(vocabulary, _count_items_per_tag(counts), strict=True))
    canonical_names = {} if exact_names else build_canonical_names(spelling_counts)
    names = [canonical_names.get(tag, tag) for tag in vocabulary]
    vocabulary = [tag for tag in vocabulary if tag not in canonical_names]
    counts = merge_columns(counts, names, vocabulary)
    notes = table.notes + format_spelling_notes("tags", canonical_names)
    if np.diff(counts.indptr).max() == 1:
        notes += (
            "No row has more than one tag, so the clusters only repeat the tags. If an item's tags are on "
            f"several rows, gather them in one cell; otherwise check {format_option('separator')}.",
        )

    item_counts = _count_items_per_tag(counts)
    is_frequent = item_counts >= min_items
    usable_counts = counts[np.diff(counts[:, is_frequent].indptr) >= min_tags]
    frequencies = _count_items_per_tag(usable_counts) * is_frequent
    used = np.flatnonzero(frequencies)
    if not len(used):
        raise ValueError(f"No item is left by {limits}; lower them.")
    weights = 1 + np.log((1 + usable_counts.shape[0]) / (1 + frequencies[used])) * idf
    used_tags = tuple(vocabulary[index] for index in used)
    encoder = TagPreprocessor(column, used_tags, tuple(weights.tolist()), separators, min_tags, exact_names)
    items = encoder.build_tag_set(table, counts[:, used], notes)
    items = items.with_label(label, exact_names, options.missing)
    name = name or detect_name_column(table, (column, label))
    rare_tag_count = int(np.count_nonzero(item_counts[~is_frequent]))
    return replace(items, idf=idf, name_column=name, rare_tag_count=rare_tag_count)


def _read_items(
    source: object, tags: str | int, options: ReadOptions, *other_columns: str | int | None
) -> RawTable:
    """Read `source` as a table. A list with each item's tags or counts becomes its only column."""
    if isinstance(source, list | tuple) and source:
        are_lists = all(isinstance(item, list | tuple | set | frozenset | np.ndarray) for item in source)
        are_counts = all(isinstance(item, dict) and tags not in item for item in source)
        if are_lists or (are_counts and not any(other_columns)):
            source = {tags: source}
    return read_raw_table(source, options, [tags, *other_columns]).split_matrix()


def _parse_column(table: RawTable, column: str) -> tuple[list[Any], list[str]]:
    """Return all the parsed cells, and those among them that are delimited text."""
    cells = [parse_cell(cell) for cell in get_python_values(table.columns[column])]
    return cells, [cell for cell in cells if isinstance(cell, str)]


def _count_items_per_tag(counts: scipy.sparse.csr_array) -> np.ndarray:
    return np.bincount(counts.indices, minlength=counts.shape[1])
