"""`mask=`: fits that ignore some rows, so that the problems of a batch can differ in size."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, is_sparse, move_array, take_rows, to_host
from ..runtime.executor import execute_job
from ..runtime.options import convert_limit, draw_seed
from ..runtime.validation import InputData, as_matrix
from .fit import Fit
from .result import Clustering


def fit_masked_rows(
    X: object, k: int, sample_weight: ArrayLike | None, mask: ArrayLike, keywords: Mapping[str, Any]
) -> Clustering:
    fit = Fit(X, k, sample_weight, {**keywords, "size_min": None, "size_max": None})
    job = fit.job
    if job.is_partitioned or fit.options.checkpoint is not None:
        raise ValueError(
            "mask needs rows in memory, without checkpoint. Give the other rows sample_weight=0."
        )
    is_selected = _validate_mask(mask, job.matrix)
    if is_selected.any() and (keywords["size_min"] is not None or keywords["size_max"] is not None):
        return _fit_within_limits(fit, is_selected, keywords)

    # The other rows get a weight of 0. A problem with no weight is fitted to its first row alone.
    weights = is_selected * (1.0 if job.weights is None else job.weights)
    has_weight = weights.max(axis=1, keepdims=True) > 0
    weights[~has_weight[:, 0], 0] = 1
    fit.job = replace(job, matrix=_replace_other_rows(job.matrix, is_selected), weights=weights)
    with fit:
        model = fit.build_model(execute_job(fit.job, fit.solve))
    if model.labels is None:
        return model
    xp = job.matrix.output_context.xp
    labels = xp.where(job.matrix.convert_output(is_selected), model.labels, -1)
    cluster_weights = xp.where(job.matrix.convert_output(has_weight), model.weights, 0.0)
    return replace(model, labels=labels, weights=cluster_weights)


def _validate_mask(mask: Array, matrix: InputData) -> np.ndarray:
    """The mask as (b, n), on the host."""
    values = to_host(mask) if hasattr(mask, "__dlpack__") else np.asarray(mask)
    batch_size, row_count, _ = matrix.shape
    shapes = [(row_count,), (batch_size, row_count)] if matrix.batched else [(row_count,)]
    if values.dtype != bool or values.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(
            f"mask must hold booleans, in shape {expected}; got {values.dtype} in shape {values.shape}."
        )
    return np.broadcast_to(values, (batch_size, row_count)).copy()


def _replace_other_rows(matrix: InputData, is_selected: np.ndarray) -> InputData:
    """A copy in which each other row, which may be NaN, repeats its problem's first selected row."""
    indices = np.where(is_selected, np.arange(matrix.shape[1]), is_selected.argmax(axis=1, keepdims=True))
    context = get_array_context(matrix.data)
    if is_sparse(matrix.data):
        data = matrix.data[move_array(indices[0], context)]
        data.data[:] = data.data if is_selected.any() else 1
        return replace(matrix, data=data, copied=True)
    data = take_rows(context, matrix.data, context.asarray(indices, context.index_dtype))
    has_rows = np.asarray(is_selected.any(axis=1))
    if not has_rows.all():
        data = context.xp.where(context.asarray(has_rows[:, None, None]), data, 1)
    return replace(matrix, data=data, copied=True)


def _fit_within_limits(fit: Fit, is_selected: np.ndarray, keywords: Mapping[str, Any]) -> Clustering:
    """Size limits count rows, so each problem is fitted to a copy of its selected rows."""
    matrix = fit.job.matrix
    k = fit.job.k
    batch_size, _, dimension = matrix.shape
    seed = draw_seed(fit.options.random_state)
    keywords = {**keywords, "random_state": seed, "metric": fit.job.metric.name}
    models = {}
    for item in np.flatnonzero(is_selected.any(axis=1)).tolist():
        try:
            with _prepare_problem(fit, item, is_selected[item], keywords) as problem:
                models[item] = problem.build_model(execute_job(problem.job, problem.solve))
        except ValueError as error:
            if not matrix.batched:
                raise
            raise ValueError(f"Batch item {item}: {error}") from None

    first_model = next(iter(models.values()))
    fields = {
        "centers": np.ones((batch_size, k, dimension), to_host(first_model.centers).dtype),
        "labels": np.full(is_selected.shape, -1, np.int32),
        "weights": np.zeros((batch_size, k)),
        "inertia": np.zeros(batch_size),
        "n_iter": np.ones(batch_size, int),
        "converged": np.ones(batch_size, bool),
    }
    digests = [""] * batch_size
    for item, model in models.items():
        fields["centers"][item] = np.resize(to_host(model.centers), (k, dimension))
        fields["labels"][item, is_selected[item]] = to_host(model.labels)
        fields["weights"][item, : model.weights.shape[0]] = to_host(model.weights)
        for name in ("inertia", "n_iter", "converged"):
            fields[name][item] = getattr(model, name)
        (digests[item],) = model.row_digests or [""]
    outputs: dict[str, Any] = {
        name: matrix.convert_output(values) if values.ndim > 1 else matrix.convert_scalar_output(values)
        for name, values in fields.items()
    }
    return replace(first_model, **outputs, **fit.input_fields, row_digests=tuple(digests))


def _prepare_problem(fit: Fit, item: int, is_selected: np.ndarray, keywords: Mapping[str, Any]) -> Fit:
    job = fit.job
    rows = job.matrix.take_rows(np.flatnonzero(is_selected), item)
    weights = None if job.weights is None else job.weights[item, is_selected]
    # With only one upper limit, a problem of fewer than k rows gives each row a cluster.
    size_min, size_max = (convert_limit(keywords[name]) for name in ("size_min", "size_max"))
    may_have_few_rows = not size_min and not isinstance(size_max, list)
    k = min(job.k, rows.shape[0]) if may_have_few_rows else job.k
    init = fit.options.init
    if fit.options.has_given_centers:
        centers = as_matrix(init, "init").to_dense()
        init = centers[min(item, centers.shape[0] - 1), ...] if k == job.k else "auto"
    return Fit(rows, k, weights, {**keywords, "init": init})
