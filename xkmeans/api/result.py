"""The result of a fit, which predicts, transforms and saves."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, get_center_dtype, move_array, take_rows, to_host
from ..io.distances import convert_distances
from ..io.paths import PathLike
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA
from ..kernels.row_operations import ASSIGNED_DISTANCES, DISTANCES, LABELS, RowOperation, make_top_operations
from ..metrics import METRICS
from ..runtime.backends import get_requested_backend
from ..runtime.executor import execute_job
from ..runtime.job import Job
from ..runtime.kernel_selection import get_small_predictor
from ..runtime.options import Resources, as_positive_integer, check_choice
from ..runtime.validation import (
    as_centers,
    as_labels,
    as_matrix,
    as_source,
    as_weights,
    is_prepared,
    reshape_flat_array,
)
from ..sources import DataSource
from ..utils.caching import cached_property
from ..utils.keywords import suggest_keywords
from ..utils.notebook import MAX_DISPLAYED_ROWS, format_html_table
from ..utils.text import format_count, parse_bytes
from .model_input import expand_rows, get_feature_names, match_input, select_usable_weights, takes_raw_numbers
from .refit import refit_model, validate_names
from .size_limits import AssignRows, select_assignment

if TYPE_CHECKING:
    from ..analysis import DriftBaseline
    from ..io.preprocessors import Preprocessor

# Up to this many rows, building a job takes longer than labelling the rows.
_SMALL_PREDICT_MAX_ROWS = 16
_MAX_DISPLAYED_COLUMNS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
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

    def predict(self, X: object) -> Array:
        """Label each row with its nearest centre. A tie goes to the lower index.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows. Named columns are matched by name. A model of a table or of tag sets takes raw rows.

        Returns
        -------
        array (n,) or (b, n)
            The labels. A table's row with no usable value gets −1.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]])
        >>> model.predict([[3], [7]]).tolist()
        [0, 1]
        """
        if (
            type(X) is np.ndarray
            and X.shape[1:] == self._small_predict_row_shape
            and 0 < len(X) <= _SMALL_PREDICT_MAX_ROWS
        ):
            predictor = get_small_predictor(self.centers, self.resources.kernels)
            labels = None if predictor is None else predictor(X, self.centers, METRICS[self.metric])
            if labels is not None:
                return labels
        return self._map_rows(X, [LABELS])[0]

    def nearest(self, X: object, top: int | None = None) -> tuple[Array, Array]:
        """Find each row's nearest centres, and its distances from them.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.
        top : int, default=None
            The number of centres for each row, nearest first. None finds one, and omits the last axis.

        Returns
        -------
        labels, distances : array (n,) or (n, top)
            The indices of the centres, and the distances as `transform` measures them.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]])
        >>> labels, distances = model.nearest([[7]], top=2)
        >>> labels.tolist(), distances.tolist()
        ([[1, 0]], [[3.0, 7.0]])
        """
        operations = (
            [LABELS, ASSIGNED_DISTANCES] if top is None else make_top_operations(self.validate_top(top))
        )
        labels, distances = self._map_rows(X, operations)
        return labels, convert_distances(distances, self)

    @suggest_keywords
    def assign(
        self, X: object, *, size_min: ArrayLike | None = None, size_max: ArrayLike | None = None
    ) -> Array:
        """Label the rows of `X` at the least total cost that meets limits on the clusters' sizes.

        The centres do not move, and the limits of the fit do not apply. Without limits this is `predict`.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.
        size_min : int or array (k,), default=None
            The fewest rows in each cluster. None allows empty clusters.
        size_max : int or array (k,), default=None
            The most rows in each cluster.

        Returns
        -------
        labels : array (n,) or (b, n)
            The cluster of each row.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0.0], [10.0]])
        >>> model.assign([[0], [1], [2], [9]], size_max=2).tolist()
        [0, 0, 1, 1]
        """
        if size_min is None and size_max is None:
            return self.predict(X)
        return self._map_rows(X, [LABELS], (size_min, size_max))[0]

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
        labels, distances = self._map_rows(X, [LABELS, ASSIGNED_DISTANCES], (size_min, size_max))
        return labels, convert_distances(distances, self)

    def validate_top(self, top: int) -> int:
        """Return `top` as an int, or raise ValueError unless it is from 1 to k."""
        top = as_positive_integer("top", top)
        if top > (k := self.centers.shape[-2]):
            raise ValueError(f"top={top:,} is more than the model's {k:,} centres.")
        return top

    def transform(self, X: object) -> Array:
        """Compute the distance from each row to each centre.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.

        Returns
        -------
        array (n, k) or (b, n, k)
            According to `metric`: the Euclidean distance, not squared; 1 − cos; or the Manhattan distance.
            For a model of coordinates, the great-circle distance in km.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]])
        >>> model.transform([[7]]).tolist()
        [[7.0, 3.0]]
        """
        return convert_distances(self._map_rows(X, [DISTANCES])[0], self)

    def score(self, X: object, sample_weight: ArrayLike | None = None) -> float | Array:
        """Compute minus the inertia of `X` under these centres, so that larger is better.

        Parameters
        ----------
        X : array (n, d) or (b, n, d), data frame, sparse matrix or path
            The rows, in any form that `predict` takes.
        sample_weight : array (n,) or (b, n), default=None
            The weight of each row.

        Returns
        -------
        float or array (b,)

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]])
        >>> model.score([[7]])
        -9.0
        """
        if sample_weight is None and is_prepared(X) and X.preparation == self.preparation:
            sample_weight = X.weights
        job, _ = self._make_job(X, sample_weight)
        inertia = execute_job(job, _compute_inertia, self.centers).value
        return job.matrix.convert_output(-inertia) if job.matrix.batched else -to_host(inertia).item()

    def decode(self, labels: ArrayLike) -> Array:
        """Replace each label by its centre.

        Parameters
        ----------
        labels : array of integers
            Of any shape. For a batch of models, the first axis has length b.

        Returns
        -------
        array (..., d)
            Rows of `centers`, as the type of array that `labels` is. The label −1 gives a row of NaN.

        Examples
        --------
        >>> from xkmeans import Clustering
        >>> model = Clustering.from_centers([[0], [10]])
        >>> model.decode([1, 1, 0]).tolist()
        [[10.0], [10.0], [0.0]]
        """
        *batch_shape, k, dimension = self.centers.shape
        indices = as_labels(labels, "labels", range(-1, k), get_array_context(self.centers))
        shape = tuple(indices.shape)
        if list(shape[: len(batch_shape)]) != batch_shape:
            raise ValueError(f"This model is a batch of {batch_shape[0]} fits, but labels has shape {shape}.")
        context = get_array_context(indices)
        xp = context.xp
        centers = xp.reshape(move_array(self.centers, context), (-1, k, dimension))
        batch_size = centers.shape[0]
        nan_rows = context.full((batch_size, 1, dimension), math.nan, centers.dtype)
        indices = xp.reshape(indices, (batch_size, math.prod(shape) // batch_size))
        rows = take_rows(context, xp.concat([nan_rows, centers], axis=1), indices + 1)
        return xp.reshape(rows, (*shape, dimension))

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
        options = {"size_min": size_min, "size_max": size_max, "max_iter": max_iter, "tol": tol}
        return refit_model(self, data, sample_weight, options)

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

    @cached_property
    def _small_predict_row_shape(self) -> tuple[int, ...] | None:
        """The shape of a row for the small predictor, or None if this model cannot use it."""
        is_host_matrix = type(self.centers) is np.ndarray and self.centers.ndim == 2
        is_on_cpu = (
            self.resources.kernels in ("auto", "cpu") and get_requested_backend(self.resources) != "cupy"
        )
        return (
            self.centers.shape[1:]
            if is_host_matrix and is_on_cpu and takes_raw_numbers(self.preparation)
            else None
        )

    def _map_rows(
        self, X: object, operations: list[RowOperation], limits: tuple[Any, Any] | None = None
    ) -> list[Array]:
        """`limits` are the arguments of `find_assignment`. With None, each row gets its nearest center."""
        job, usable = self._make_job(X, None)
        assign_rows = None if limits is None else select_assignment(self, job, *limits)
        outputs = execute_job(job, map_source_rows, operations, self.centers, assign_rows).value
        return [expand_rows(job.matrix.convert_output(output), usable) for output in outputs]

    def _make_job(self, X: object, sample_weight: ArrayLike | None) -> tuple[Job, np.ndarray | None]:
        """The job for new rows, and the mask of the rows that it holds if some may have been dropped."""
        *batch_shape, k, dimension = self.centers.shape
        rows, usable = match_input(reshape_flat_array(X) if dimension == 1 else X, self)
        matrix = as_source(rows, parse_bytes(self.resources.memory_limit))
        if matrix.shape[2] != dimension:
            raise ValueError(
                f"X has {matrix.shape[2]} features, but the model is expecting {dimension} features as input."
            )
        if batch_shape and (not matrix.batched or matrix.shape[0] != batch_shape[0]):
            raise ValueError(
                f"This model is a batch of {batch_shape[0]} fits, "
                f"so X must be ({batch_shape[0]}, n, {dimension})."
            )
        weights = as_weights(select_usable_weights(sample_weight, usable), matrix)
        return Job(matrix, weights, k, METRICS[self.metric], self.resources, is_iterative=False), usable


def replace_centers(model: Clustering, centers: Array) -> Clustering:
    """`model` with other `centers`, to which its labels do not apply; nor its weights, if k differs."""
    if centers is model.centers:
        return model
    if np.shape(centers) != np.shape(model.centers):
        model = replace(model, weights=None, names={})
    return replace(model, centers=centers, labels=None)


def map_source_rows(
    source: DataSource, operations: list[RowOperation], centers: Array, assign_rows: AssignRows | None
) -> list[Array]:
    centers = _broadcast_centers(centers, source)
    return source.map_rows(
        operations, Assignment(centers) if assign_rows is None else assign_rows(source, centers)
    )


def _compute_inertia(source: DataSource, centers: Array) -> Array:
    return source.reduce_rows(INERTIA, Assignment(_broadcast_centers(centers, source)))


def _broadcast_centers(centers: Array, source: DataSource) -> Array:
    """`centers` (k, d) or (b, k, d) as (b, k, d), on the backend of `source`."""
    centers = move_array(centers, source.context)
    return source.context.xp.broadcast_to(centers, (source.shape[0], *centers.shape[-2:]))
