"""The result of a fit, which predicts, transforms and saves."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, get_center_dtype, move_array, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA
from ..kernels.row_operations import ASSIGNED_DISTANCES, DISTANCES, LABELS, RowOperation, make_top_operations
from ..metrics import METRICS
from ..runtime.backends import get_requested_backend
from ..runtime.executor import execute_job
from ..runtime.job import Job
from ..runtime.kernel_selection import get_small_predictor
from ..runtime.options import Resources, as_positive_integer, check_choice
from ..runtime.validation import as_centers, as_matrix, as_source, as_weights, is_prepared
from ..sources import DataSource
from ..utils.caching import cached_property
from ..utils.text import parse_bytes
from .model_input import expand_rows, get_feature_names, match_input, select_usable_weights, takes_raw_numbers
from .size_limits import AssignRows, select_assignment

if TYPE_CHECKING:
    from ..analysis import DriftBaseline
    from ..io.preprocessors import Preprocessor

# Up to this many rows, setting up a job takes longer than labelling them.
_SMALL_PREDICT_MAX_ROWS = 16


@dataclass(frozen=True, eq=False)
class Clustering:
    """Centres (k, d) and the labels (n,) of the fitted rows. For a batch, every field has a first axis b."""

    centers: Array
    labels: Array = field(repr=False)
    inertia: float | Array  # a Python scalar, or for a batch an array (b,); so are the next two
    n_iter: int | Array
    converged: bool | Array
    backend: str
    kernels: str
    notes: tuple[str, ...] = ()  # the backend and kernels that ran, and why
    metric: str = "euclidean"
    preparation: "Preprocessor | None" = field(default=None, repr=False)
    resources: Resources = field(default=Resources(), repr=False)
    weights: Array = field(default=None, repr=False)  # (k,): the total weight of each cluster's rows
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)  # of a frame's columns
    input_paths: tuple[Path, ...] = field(default=(), repr=False)  # `save` never replaces these; not saved
    size_min: int | list[int] | None = field(default=None, repr=False)  # the limits that `labels` keep
    size_max: int | list[int] | None = field(default=None, repr=False)
    row_digests: tuple[str, ...] | None = field(default=None, repr=False)  # of the rows fitted under limits
    drift_baseline: "DriftBaseline | None" = field(default=None, repr=False)

    @classmethod
    def from_centers(cls, centers: ArrayLike, *, metric: str = "euclidean", **resources: Any) -> Self:
        """A model of centres (k, d) or (b, k, d) that were made elsewhere. It has no labels or inertia.

        `resources` are the options `backend`, `kernels`, `n_threads` and `memory_limit`.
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
            resources=Resources(**resources),
            feature_names=get_feature_names(centers),
        )

    @property
    def has_size_limits(self) -> bool:
        return self.size_min is not None or self.size_max is not None

    def predict(self, X: object) -> Array:
        """The nearest centre of each row. A raw table's row with no usable value gets −1."""
        if (
            type(X) is np.ndarray
            and X.shape[1:] == self._small_predict_row_shape
            and 0 < len(X) <= _SMALL_PREDICT_MAX_ROWS
        ):
            predictor = get_small_predictor(self.centers)
            labels = None if predictor is None else predictor(X, self.centers, METRICS[self.metric])
            if labels is not None:
                return labels
        return self._map_rows(X, [LABELS])[0]

    def nearest(self, X: object, top: int | None = None) -> tuple[Array, Array]:
        """Each row's nearest centre and its distance; with `top`, that many (n, top), nearest first."""
        operations = (
            [LABELS, ASSIGNED_DISTANCES] if top is None else make_top_operations(self.validate_top(top))
        )
        labels, distances = self._map_rows(X, operations)
        return labels, distances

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
        return labels, distances

    def validate_top(self, top: int) -> int:
        top = as_positive_integer("top", top)
        if top > (k := self.centers.shape[-2]):
            raise ValueError(f"top={top:,} is more than the model's {k:,} centres.")
        return top

    def transform(self, X: object) -> Array:
        """The distances (n, k) to the centres: Euclidean, 1 − cos, or Manhattan."""
        return self._map_rows(X, [DISTANCES])[0]

    def score(self, X: object, sample_weight: ArrayLike | None = None) -> float | Array:
        """Minus the inertia of `X` under these centres, so that larger is better."""
        if sample_weight is None and is_prepared(X) and X.preparation == self.preparation:
            sample_weight = X.weights
        job, _ = self._make_job(X, sample_weight)
        inertia = execute_job(job, _compute_inertia, self.centers).value
        return job.matrix.convert_output(-inertia) if job.matrix.batched else -to_host(inertia).item()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to an `.npz` file that `xkmeans.load` opens."""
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
        rows, usable = match_input(X, self)
        matrix = as_source(rows, parse_bytes(self.resources.memory_limit))
        *batch_shape, k, dimension = self.centers.shape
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
    weights = model.weights if np.shape(centers) == np.shape(model.centers) else None
    return replace(model, centers=centers, labels=None, weights=weights)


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
