"""Describe the clusters of embeddings: distinctive words, central rows, spread and nearest clusters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..arrays import to_host
from .distinctive import find_central_rows, rank_terms
from .grouping import select_largest
from .inputs import Assignment, Model, get_clustering, select_rows
from .sampling import sample_stratified_rows

MAX_TOPICS = 2000  # the default number of described clusters; bounds the summary and the topic map
_MAX_WORDS = 8
_MAX_CENTRAL_NAMES = 5
_MAX_NEIGHBORS = 3
_MAX_TOKENIZED_ROWS = 100_000  # about half a second of tokenization
_MIN_CLUSTER_ROWS = 30  # enough for the shares of a cluster's most frequent words
_MAX_NAME_LENGTH = 300  # characters; the rest of a longer text is ignored
_MIN_WORD_COUNT = 2  # a word of one row does not characterize a larger cluster
_MAX_SUFFIX_LENGTH = 1  # covers plurals and version digits, but keeps car and cargo distinct

_UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff"  # kana and Chinese characters
_COMBINING_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # \w omits accents and Indic vowel signs
_LETTER = rf"(?:[^\W\d_{_UNSPACED_SCRIPTS}]|[{_COMBINING_MARKS}])"
_WORD = re.compile(rf"{_LETTER}(?:{_LETTER}|\d)+")
_CAPITAL_LETTER_NAME = re.compile(r"(?<![\w.-])[B-HJ-Z](?:\+\+|#|(?![\w.-]))")  # such as R, C++ and vitamin D
_CHARACTER_BIGRAM = re.compile(rf"(?=([{_UNSPACED_SCRIPTS}]{{2}}))")
_STOP_WORDS = frozenset(
    re.split(" ", "an and are as at be by for from if in is it of on or that the this to was with you your")
)


@dataclass(frozen=True)
class Neighbor:
    cluster: int
    distance: float  # between the centers, in the model's metric


@dataclass(frozen=True)
class Topic:
    """One cluster of embeddings, as `describe_topics` describes it.

    Attributes
    ----------
    cluster, size : int
        The cluster's number and row count.
    spread : float or None
        The mean distance to the centre, or None if no given row is in the cluster.
    words : list of str
        The most distinctive first.
    central_rows : list of int
        Indices into the given rows, nearest the centre first.
    central_names : list of str
        The names of those rows.
    neighbors : list
        The nearest clusters, each with `cluster` and the `distance` between the centres.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans
    >>> vectors = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = kmeans(vectors, 2, random_state=0)
    >>> titles = ["red wine", "dry wine", "port wine", "green tea", "mint tea"]
    >>> topics = analysis.describe_topics(model, model.nearest(vectors), titles)
    >>> topics[0].words, topics[0].central_names[0]
    (['wine'], 'dry wine')
    """

    cluster: int
    size: int
    spread: float | None
    words: list[str]
    central_rows: list[int]
    central_names: list[str]
    neighbors: list[Neighbor]

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return asdict(self)


def describe_topics(
    model: Model,
    assignment: Assignment,
    names: Iterable[str | None] | None = None,
    *,
    sizes: ArrayLike | None = None,
    max_topics: int = MAX_TOPICS,
) -> list[Topic]:
    """Describe clusters of embeddings by their words, central rows and neighbours, without the vectors.

    Parameters
    ----------
    model : Clustering or KMeans
        The fitted model.
    assignment : pair of arrays (n,)
        The result of `model.nearest`, for all rows or for a sample.
    names : iterable of n strings, default=None
        The title or text of each of those rows.
    sizes : array (k,), default=None
        For a sample, the row count of each cluster in all the data.
    max_topics : int, default=2000
        The maximum number of clusters to describe. The largest are chosen.

    Returns
    -------
    list of Topic
        The non-empty clusters, in cluster order.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans
    >>> vectors = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = kmeans(vectors, 2, random_state=0)
    >>> titles = ["red wine", "dry wine", "port wine", "green tea", "mint tea"]
    >>> topics = analysis.describe_topics(model, model.nearest(vectors), titles)
    >>> [topic.words for topic in topics]
    [['wine'], ['tea']]
    """
    model = get_clustering(model)
    k = model.centers.shape[0]
    labels = to_host(assignment[0])
    distances = to_host(assignment[1])
    texts = None if names is None else _convert_to_texts(names)
    if texts is not None and len(texts) != len(labels):
        raise ValueError(f"There are {len(texts):,} names, but assignment has {len(labels):,} rows.")
    row_indices = np.flatnonzero(labels >= 0)  # a row with no usable value has label −1
    labels = labels[row_indices]
    distances = distances[row_indices]
    row_counts = np.bincount(labels, minlength=k)
    sizes = row_counts if sizes is None else np.asarray(sizes)
    if sizes.shape != (k,):
        raise ValueError(f"sizes must have one entry for each of the {k} clusters; got shape {sizes.shape}.")

    clusters = select_largest(sizes, min(max_topics, int(np.count_nonzero(sizes))))
    distance_sums = np.bincount(labels, distances, k)
    central_rows = find_central_rows(labels, distances, k, _MAX_CENTRAL_NAMES)
    words = {}
    if texts is not None and len(labels):
        sample = sample_stratified_rows(labels, _MAX_TOKENIZED_ROWS, _MIN_CLUSTER_ROWS, None).indices
        words = find_distinctive_words([texts[index] for index in row_indices[sample]], labels[sample], k)
    neighbors = _find_neighbors(model, clusters, sizes) if len(clusters) else {}
    topics = []
    for cluster in clusters.tolist():
        indices = row_indices[central_rows[cluster]].tolist()
        topics.append(
            Topic(
                cluster=cluster,
                size=int(sizes[cluster]),
                spread=float(distance_sums[cluster] / row_counts[cluster]) if row_counts[cluster] else None,
                words=words.get(cluster, []),
                central_rows=indices,
                central_names=[texts[index] for index in indices if texts[index]] if texts else [],
                neighbors=neighbors[cluster],
            )
        )
    return topics


def find_distinctive_words(texts: Sequence[str], labels: np.ndarray, k: int) -> dict[int, list[str]]:
    """Return the words that distinguish the texts of each cluster, ranked as in `distinctive_tags`."""
    import scipy.sparse

    vocabulary: dict[str, int] = {}
    columns: list[int] = []
    row_offsets = [0]
    for text in texts:
        columns.extend(vocabulary.setdefault(word, len(vocabulary)) for word in _tokenize_text(text))
        row_offsets.append(len(columns))
    if not vocabulary:
        return {}
    matrix = scipy.sparse.csr_array(
        (np.ones(len(columns)), columns, row_offsets), (len(texts), len(vocabulary))
    )
    ranked = rank_terms(matrix, labels, k, list(vocabulary), 2 * _MAX_WORDS, _MIN_WORD_COUNT)
    ranked_words = ranked.groupby("cluster").tag.agg(list)
    return {cluster: _drop_word_variants(words)[:_MAX_WORDS] for cluster, words in ranked_words.items()}


def _drop_word_variants(words: list[str]) -> list[str]:
    """Keep the first of the words that differ only by a short suffix, such as font and fonts."""
    words_by_stem: dict[str, str] = {}
    for word in words:
        stem = re.sub("ies$", "y", word)
        is_variant = any(
            (stem.startswith(other) or other.startswith(stem))
            and abs(len(stem) - len(other)) <= _MAX_SUFFIX_LENGTH
            for other in words_by_stem
        )
        if not is_variant:
            words_by_stem[stem] = word
    return list(words_by_stem.values())


def _convert_to_texts(names: Iterable[str | None]) -> list[str]:
    import pandas as pd

    return ["" if pd.isna(name) else str(name)[:_MAX_NAME_LENGTH] for name in names]


def _tokenize_text(text: str) -> list[str]:
    """Return the distinct lowercase words of `text`, and character bigrams for scripts without spaces."""
    tokens = _WORD.findall(text.lower()) + _CAPITAL_LETTER_NAME.findall(text)
    if not text.isascii():
        tokens += _CHARACTER_BIGRAM.findall(text)
    return [token for token in dict.fromkeys(tokens) if token not in _STOP_WORDS]


def _find_neighbors(model: Clustering, clusters: np.ndarray, sizes: np.ndarray) -> dict[int, list[Neighbor]]:
    """Return the nearest non-empty clusters of each of `clusters`, without a k × k matrix."""
    nonempty = np.flatnonzero(sizes)
    nonempty_model = replace(model, preparation=None, centers=select_rows(model.centers, nonempty))
    # The nearest center is the cluster's own, so one more is requested.
    ranked = nonempty_model.nearest(
        select_rows(model.centers, clusters), min(_MAX_NEIGHBORS + 1, len(nonempty))
    )
    neighbors = {}
    for cluster, indices, distances in zip(clusters.tolist(), *map(to_host, ranked), strict=True):
        candidates = map(Neighbor, nonempty[indices].tolist(), distances.tolist())
        neighbors[cluster] = [other for other in candidates if other.cluster != cluster][:_MAX_NEIGHBORS]
    return neighbors
