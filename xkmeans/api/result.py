"""The result of a fit: its fields, its names, its display and its refit."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, get_center_dtype, to_host
from ..io.distances import convert_distances
from ..io.paths import PathLike
from ..kernels.row_operations import ASSIGNED_DISTANCES, LABELS
from ..metrics import METRICS
from ..runtime.options import Resources, check_choice
from ..runtime.validation import as_centers, as_matrix, is_prepared
from ..utils.keywords import suggest_keywords
from ..utils.notebook import MAX_DISPLAYED_ROWS, format_html_table
from ..utils.text import format_count
from .model_input import get_feature_names, match_rows, takes_raw_numbers
from .predictor import Predictor
from .size_limits import select_assignment

if TYPE_CHECKING:
    from ..analysis import DriftBaseline
    from ..io.preprocessors import Preprocessor

_MAX_DISPLAYED_COLUMNS = 10
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")  # no control characters or undecodable bytes


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Predictor):
    """The result of a fit, and the model for new rows.

    For a batch, the arrays and numbers have a first axis of length b, and ``model[i]`` is one problem.

    Attributes
    ----------
    centers : array (k, d)
        The centres. For a table they are in scaled units; ``table.centers(model)`` has the original ones.
    labels : array (n,)
        The cluster of each fitted row, or −1 if the row had no usable value.
    inertia : float
        The objective: for the Euclidean metric, the weighted sum of squared distances to the centres.
    n_iter : int
        The number of centre updates in the last run of Lloyd's iteration.
    converged : bool
        Whether that run met its stopping rule within `max_iter`.
    backend, kernels, metric : str
        The array library, kernel set and metric of the fit.
    notes : tuple of str
        What ran, and why.
    weights : array (k,)
        The total weight of each cluster's rows.
    names : dict
        The name of each cluster number that `with_names` has named.
    weight_column : str or None
        The table's column of weights, which `refit` uses again.
    size_min, size_max : int, list of int or None
        The size limits that `labels` meet.
    feature_names : tuple of str or None
        The fitted columns, which are found by name in new rows.
    preparation : preprocessor or None
        The preprocessing of a table or of tag sets, which is applied to new rows.
    resources : Resources
        The `backend`, `kernels`, `n_threads` and `memory_limit` that the methods use.
    input_paths : tuple of Path
        The files that the fit read, which `save` refuses to replace.
    row_digests : tuple of str or None
        Under size limits, the digest by which `find_assignment` recognises the fitted rows.
    drift_baseline : DriftBaseline or None
        A summary of the fitted rows, against which `xkmeans predict` measures drift.

    Examples
    --------
    >>> from xkmeans import kmeans
    >>> model = kmeans([[0, 0], [0, 2], [0, 4], [9, 0], [9, 2]], 2, random_state=0)
    >>> model.predict([[1, 1], [8, 8]]).tolist()
    [0, 1]
    """

    centers: Array
    labels: Array
    inertia: float | Array
    n_iter: int | Array
    converged: bool | Array
    backend: str
    kernels: str
    notes: tuple[str, ...] = ()
    metric: str = "euclidean"
    preparation: Preprocessor | None = None
    resources: Resources = field(default=Resources())
    weights: Array = None
    feature_names: tuple[str, ...] | None = None
    input_paths: tuple[Path, ...] = ()
    size_min: int | list[int] | None = None
    size_max: int | list[int] | None = None
    row_digests: tuple[str, ...] | None = None
    drift_baseline: DriftBaseline | None = None
    names: dict[int, str] = field(default_factory=dict)
    weight_column: str | None = None

    @classmethod
    @suggest_keywords
    def from_centers(
        cls,
        centers: ArrayLike,
        *,
        metric: str = "euclidean",
        backend: str = "auto",
        kernels: str = "auto",
        n_threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> Self:
        """Make a model from centres that were found elsewhere.

        Parameters
        ----------
        centers : array (k, d) or (b, k, d), or data frame
            The centres. The column names of a data frame are kept.
        metric : {"euclidean", "cosine", "manhattan"}, default="euclidean"
            The metric by which new rows are compared with the centres.
        backend, kernels : str, default="auto"
            As for `kmeans`.
        n_threads, memory_limit : default=None
            As for `kmeans`.

        Returns
        -------
        Clustering
            Its `labels`, `inertia`, `weights`, `n_iter` and `converged` are None.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> Clustering.from_centers([[0], [10]]).predict([[3], [7]]).tolist()
        [0, 1]
        """
        check_choice("metric", metric, tuple(METRICS))
        matrix = as_matrix(centers, "centers")
        context = get_array_context(matrix.data)
        dtype = get_center_dtype(context, matrix.data.dtype)
        values = as_centers(centers, "centers", matrix.shape, METRICS[metric], context, dtype)
        return cls(
            centers=matrix.convert_output(context.xp.asarray(values, copy=True)),
            labels=None,
            inertia=None,
            n_iter=None,
            converged=None,
            backend="",
            kernels="",
            notes=("The centres were given, and no fit ran.",),
            metric=metric,
            resources=Resources(backend, kernels, n_threads, memory_limit),
            feature_names=get_feature_names(centers),
        )

    @property
    def has_size_limits(self) -> bool:
        """Whether the fit had `size_min` or `size_max`."""
        return self.size_min is not None or self.size_max is not None

    @property
    def breaks(self) -> Array | None:
        """For one numeric column: the k − 1 ascending boundaries between the clusters, in original units.

        None for other models, and under size limits, whose labels do not follow the nearest centre.
        """
        is_table = not takes_raw_numbers(self.preparation)
        is_numeric = not is_table or getattr(self.preparation, "numeric_features", None)
        if self.centers.shape[-1] != 1 or not is_numeric or self.metric == "cosine" or self.has_size_limits:
            return None
        context = get_array_context(self.centers)
        centers = context.xp.sort(context.to_accumulator_dtype(self.centers), axis=-2)
        midpoints = (centers[..., :-1, :] + centers[..., 1:, :]) / 2
        if self.preparation is not None and self.preparation.kind == "table":
            midpoints = self.preparation.inverse_transform(midpoints)
        return midpoints[..., 0]

    @suggest_keywords
    def find_assignment(
        self, X: object, *, size_min: ArrayLike | None = None, size_max: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Each row's cluster and its distance from that centre.

        As `nearest`, except that the rows of a fit under size limits keep the labels of that fit.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.
        size_min : int or array (k,), default=None
            With this or `size_max`, the labels are those of `assign`.
        size_max : int or array (k,), default=None
            As for `assign`.

        Returns
        -------
        labels : array (n,) or (b, n)
            The cluster of each row.
        distances : array (n,) or (b, n)
            The distance of each row from the centre of its cluster.

        Examples
        --------
        >>> from xkmeans import kmeans
        >>> X = [[0], [2], [4], [10]]
        >>> model = kmeans(X, 2, init=[[0], [10]], size_max=2)
        >>> model.find_assignment(X)[1].tolist()
        [1.0, 1.0, 3.0, 3.0]
        """
        job = self._make_job(X)
        assign_rows = select_assignment(self, job, size_min, size_max)
        labels, distances = self._map_rows(job, [LABELS, ASSIGNED_DISTANCES], assign_rows)
        return labels, convert_distances(distances, self)

    def with_names(self, names: Mapping[int, str]) -> Self:
        """Give names to clusters. They are saved with the model, and appear in its reports and labels files.

        Parameters
        ----------
        names : mapping from int to str
            The name of each cluster number. Other clusters keep any name that they have.

        Returns
        -------
        Clustering
            A copy of the model. An unknown number or a repeated name raises ValueError.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> Clustering.from_centers([[0], [10]]).with_names({1: "VIP"}).names
        {1: 'VIP'}
        """
        if self.centers.ndim != 2:
            raise ValueError("This model is a batch. Name the clusters of one problem, model[i].")
        return replace(self, names=validate_names({**self.names, **names}, self.centers.shape[0]))

    @suggest_keywords
    def refit(
        self,
        data: object,
        *,
        sample_weight: ArrayLike | None = None,
        size_min: ArrayLike | None = None,
        size_max: ArrayLike | None = None,
        max_iter: int = 300,
        tol: float = 1e-4,
    ) -> Clustering:
        """Fit new rows from these centres, with the same columns, preprocessing, cluster numbers and names.

        Parameters
        ----------
        data : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.
        sample_weight : array (n,) or (b, n), default=None
            The weight of each row. None uses the table's `weight_column`, if the fit had one.
        size_min, size_max : int or array (k,), default=None
            Limits for the new rows. Those of this model counted other rows, and do not apply.
        max_iter : int, default=300
            As for `kmeans`.
        tol : float, default=1e-4
            As for `kmeans`.

        Returns
        -------
        Clustering
            The new model. This one is unchanged.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]]).with_names({1: "VIP"})
        >>> refitted = model.refit([[1], [11], [13]])
        >>> refitted.centers.tolist(), refitted.names
        ([[1.0], [12.0]], {1: 'VIP'})
        """
        from .fit import kmeans  # which imports this module

        model = remove_clipping(self)
        weight_column = getattr(data, "weight_column", None) or self.weight_column
        rows = match_rows(data, model)
        if is_prepared(data) and rows is data.matrix:
            rows = data
        if sample_weight is None and weight_column is not None and hasattr(rows, "with_weights"):
            rows = rows.with_weights(weight_column)
        refitted = kmeans(
            rows,
            self.centers.shape[-2],
            sample_weight=sample_weight,
            metric=self.metric,
            init=self.centers,
            size_min=size_min,
            size_max=size_max,
            max_iter=max_iter,
            tol=tol,
            **vars(self.resources),
        )
        refitted = replace(refitted, preparation=model.preparation, feature_names=self.feature_names)
        return replace(refitted, names=self.names, weight_column=weight_column)

    def __repr__(self) -> str:
        *batch_shape, k, dimension = self.centers.shape
        parts = [format_count(k, "cluster"), format_count(dimension, "dimension"), self.metric]
        if batch_shape:
            parts.insert(0, f"a batch of {batch_shape[0]:,}")
        elif self.inertia is not None:
            parts.append(f"inertia {self.inertia:.6g}")
        return f"<Clustering: {', '.join(parts)}>"

    def _repr_html_(self) -> str | None:
        """Return a table of the first centres, in original units. A batch has only its `repr`."""
        if self.centers.ndim != 2:
            return None
        k, dimension = self.centers.shape
        centers = to_host(self.centers[: min(k, MAX_DISPLAYED_ROWS), :])
        centers = getattr(self.preparation, "inverse_transform", np.asarray)(centers)
        names = getattr(self.preparation, "columns", None) or self.feature_names or range(dimension)
        names = names if len(names) <= _MAX_DISPLAYED_COLUMNS else ()
        weights = None if self.weights is None else to_host(self.weights)
        rows = []
        for cluster, center in enumerate(centers):
            size = "" if weights is None else f"{weights[cluster]:,.10g}"
            values = [f"{value:,.5g}" for value in center[: len(names)]]
            rows.append([f"{cluster} {self.names.get(cluster, '')}", size, *values])
        return format_html_table(repr(self).strip("<>"), ["Cluster", "Size", *map(str, names)], rows, k)

    def __getitem__(self, index: int) -> Self:
        """The model of one problem of a batch."""
        if self.centers.ndim != 3:
            raise TypeError("This model is not a batch, so it cannot be indexed. Index its centers instead.")
        batch_size = self.centers.shape[0]
        index = operator.index(index)
        if not -batch_size <= index < batch_size:
            raise IndexError(f"Index {index} is out of range for a batch of {batch_size} fits.")
        changes = {}
        for name in ("centers", "labels", "weights", "inertia", "n_iter", "converged"):
            if (values := getattr(self, name)) is not None:
                item = values[index, ...]
                changes[name] = item if item.ndim else to_host(item).item()
        return replace(self, row_digests=self.row_digests and (self.row_digests[index],), **changes)

    def save(self, path: PathLike) -> None:
        """Write the model to an `.npz` file that `xkmeans.load` opens.

        Parameters
        ----------
        path : path
            The file. It is replaced whole or not at all, and must not be an input of the fit.
        """
        from .model_file import write_model

        write_model(self, path)


def replace_centers(model: Clustering, centers: Array) -> Clustering:
    """`model` with other `centers`, to which its labels do not apply; nor its weights, if k differs."""
    if centers is model.centers:
        return model
    if np.shape(centers) != np.shape(model.centers):
        model = replace(model, weights=None, names={})
    return replace(model, centers=centers, labels=None)


def validate_names(names: Mapping[Any, Any], k: int) -> dict[int, str]:
    """Return `names` in cluster order, without surrounding spaces."""
    clusters_by_name: dict[str, int] = {}
    for cluster, name in names.items():
        if not isinstance(cluster, Integral) or not 0 <= int(cluster) < k:
            raise ValueError(f"There is no cluster {cluster!r}: the clusters are numbered from 0 to {k - 1}.")
        if not isinstance(name, str) or not _NAME.fullmatch(name.strip()):
            raise ValueError(f"The name of cluster {cluster} must be one line of text; got {name!r}.")
        other_cluster = clusters_by_name.setdefault(name.strip().casefold(), int(cluster))
        if other_cluster != cluster:
            raise ValueError(f"Clusters {other_cluster} and {cluster} would both have the name {name!r}.")
    return {int(cluster): names[cluster].strip() for cluster in sorted(names)}


def remove_clipping(model: Clustering) -> Clustering:
    """Return `model` without the clipping of outliers that a model file of version 0.2.0 may have."""
    preparation = model.preparation
    if preparation is None or preparation.kind != "table":
        return model
    return replace(model, preparation=preparation.remove_clipping())
