"""What a model does with new rows: labels, distances, the score, and decoding."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, move_array, take_rows
from ..io.distances import convert_distances
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA
from ..kernels.row_operations import ASSIGNED_DISTANCES, DISTANCES, LABELS, RowOperation, make_top_operations
from ..metrics import METRICS
from ..runtime.backends import get_requested_backend
from ..runtime.executor import execute_job
from ..runtime.job import Job
from ..runtime.kernel_selection import get_small_predictor
from ..runtime.options import Resources, as_positive_integer
from ..runtime.validation import as_labels, as_matrix, as_source, as_weights, is_prepared, reshape_flat_array
from ..sources import DataSource
from ..utils.caching import cached_property
from ..utils.keywords import suggest_keywords
from .model_input import match_rows, takes_raw_numbers
from .size_limits import AssignRows, make_limited_assignment

if TYPE_CHECKING:
    from ..io.preprocessors import Preprocessor

# Up to this many rows, building a job takes longer than labelling the rows.
_SMALL_PREDICT_MAX_ROWS = 16


class Predictor:
    """The methods of `Clustering` that compare new rows with fixed centres."""

    centers: Array
    metric: str
    preparation: Preprocessor | None
    feature_names: tuple[str, ...] | None
    resources: Resources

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
        return self._map_rows(self._make_job(X), [LABELS])[0]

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
        operations = [LABELS, ASSIGNED_DISTANCES]
        if top is not None:
            operations = make_top_operations(self.validate_top(top))
        labels, distances = self._map_rows(self._make_job(X), operations)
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
        job = self._make_job(X)
        return self._map_rows(job, [LABELS], make_limited_assignment(job, size_min, size_max))[0]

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
        return convert_distances(self._map_rows(self._make_job(X), [DISTANCES])[0], self)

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
        job = self._make_job(X, sample_weight)
        inertia = execute_job(job, _compute_inertia, self.centers).value
        return job.matrix.convert_scalar_output(-inertia)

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

    @cached_property
    def _small_predict_row_shape(self) -> tuple[int, ...] | None:
        """The shape of a row for the small predictor, or None if this model cannot use it."""
        is_host_matrix = type(self.centers) is np.ndarray and self.centers.ndim == 2
        if not (is_host_matrix and takes_raw_numbers(self.preparation)):
            return None
        is_on_cpu = (
            self.resources.kernels in ("auto", "cpu") and get_requested_backend(self.resources) != "cupy"
        )
        return self.centers.shape[1:] if is_on_cpu else None

    def _make_job(self, X: object, sample_weight: ArrayLike | None = None) -> Job:
        *batch_shape, k, dimension = self.centers.shape
        rows = match_rows(reshape_flat_array(X) if dimension == 1 else X, self)
        if is_prepared(rows):
            matrix = replace(as_matrix(rows.matrix), usable=rows.usable)  # type: ignore[attr-defined]
        else:
            matrix = as_source(rows, self.resources.memory_bytes)
        if matrix.shape[2] != dimension:
            raise ValueError(
                f"X has {matrix.shape[2]} features, but the model is expecting {dimension} features as input."
            )
        if batch_shape and (not matrix.batched or matrix.shape[0] != batch_shape[0]):
            raise ValueError(
                f"This model is a batch of {batch_shape[0]} fits, "
                f"so X must be ({batch_shape[0]}, n, {dimension})."
            )
        weights = as_weights(sample_weight, matrix)
        return Job(matrix, weights, k, METRICS[self.metric], self.resources, is_iterative=False)

    def _map_rows(
        self, job: Job, operations: list[RowOperation], assign_rows: AssignRows | None = None
    ) -> list[Array]:
        outputs = execute_job(job, map_source_rows, operations, self.centers, assign_rows).value
        return [job.matrix.convert_row_output(output) for output in outputs]


def map_source_rows(
    source: DataSource, operations: list[RowOperation], centers: Array, assign_rows: AssignRows | None
) -> list[Array]:
    """Without `assign_rows`, each row gets its nearest center."""
    centers = _broadcast_centers(centers, source)
    assignment = Assignment(centers) if assign_rows is None else assign_rows(source, centers)
    return source.map_rows(operations, assignment)


def _compute_inertia(source: DataSource, centers: Array) -> Array:
    return source.reduce_rows(INERTIA, Assignment(_broadcast_centers(centers, source)))


def _broadcast_centers(centers: Array, source: DataSource) -> Array:
    """`centers` (k, d) or (b, k, d) as (b, k, d), on the backend of `source`."""
    centers = move_array(centers, source.context)
    return source.context.xp.broadcast_to(centers, (source.shape[0], *centers.shape[-2:]))
