"""Validation of user input, and its conversion to the few forms that the kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Number
from typing import TYPE_CHECKING, Protocol, TypeGuard

import array_api_compat as compat
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import (
    HOST,
    Array,
    ArrayContext,
    DType,
    get_array_context,
    is_bfloat16,
    is_real_dtype,
    is_sparse,
    move_array,
    take_rows,
    to_host,
)
from ..arrays.transfer import is_foreign_gpu_array, view_in_cupy
from ..errors import warn_caller
from ..io.shards import is_stored, read_shards
from ..metrics import Metric
from .backends import probe_backend
from .frames import convert_dask_frame, convert_frame, is_frame

if TYPE_CHECKING:
    from ..io.preprocessors import Preprocessor

# Without a memory limit, larger input is streamed. Free memory is ignored: it must not change results.
MAX_IN_MEMORY_BYTES = 2**30
_MEMORY_MAP_LIMIT_SHARE = 0.25  # a fit in memory takes three times its rows, plus per-row overhead
_MAX_CENTER_MAGNITUDE = 1e140  # the squares of larger float64 values may overflow when summed


@dataclass(frozen=True)
class InputData:
    data: Array  # dense (b, n, d), or 2-D: a CSR matrix, Shards, or a Dask array with chunks of known size
    batched: bool  # whether the user's input had the batch axis
    copied: bool  # whether `data` is a copy, which counts against the memory bound of a fit
    output_context: ArrayContext  # the array library and device of the results
    lazy: Array = None  # for a Dask array: the same rows, in the chunks that per-row results must have
    usable: np.ndarray | None = None  # if input rows with no value were dropped: the mask of the others

    @property
    def shape(self) -> tuple[int, int, int]:
        batch_size, row_count, dimension = (1, *self.data.shape)[-3:]
        return batch_size, row_count, dimension

    def to_dense(self) -> Array:
        """The rows (b, n, d) of a result of `as_matrix`."""
        return self.data.toarray()[None] if is_sparse(self.data) else self.data

    def take_rows(self, indices: np.ndarray, item: int = 0) -> Array:
        """The rows (m, d) at `indices` in one batch item of a result of `as_matrix`."""
        context = get_array_context(self.data)
        device_indices = context.asarray(indices, context.index_dtype)
        if is_sparse(self.data):
            return self.data[device_indices]
        return take_rows(context, self.data[item : item + 1, ...], device_indices[None, :])[0, ...]

    def convert_output(self, result: Array) -> Array:
        """A result (b, ...) in the input's array type, without the batch axis if the input had none."""
        if compat.is_dask_array(result):
            return result[0]
        return move_array(result if self.batched else result[0, ...], self.output_context)

    def convert_row_output(self, result: Array) -> Array:
        """As `convert_output`, with −1 or NaN inserted for the input rows that are not `usable`."""
        values = self.convert_output(result)
        if self.usable is None:
            return values
        fill_value = np.nan if values.dtype.kind == "f" else -1
        expanded = np.full((len(self.usable), *values.shape[1:]), fill_value, values.dtype)
        expanded[self.usable] = values
        return expanded

    def convert_scalar_output(self, result: Array) -> Array:
        """A result (b,) as a Python number, or for a batch in the input's array type."""
        return self.convert_output(result) if self.batched else to_host(result).item()


class PreparedRows(Protocol):
    """A result of `read_table` or `read_tags`, or a sample. Importing their classes would load Arrow."""

    matrix: Array
    preparation: "Preprocessor | None"
    weights: np.ndarray | None


def is_prepared(X: object) -> TypeGuard[PreparedRows]:
    """Whether `X` comes from `read_table` or `read_tags`. A frame with columns of these names does not."""
    preparation = getattr(X, "preparation", False)
    return (preparation is None or hasattr(preparation, "kind")) and hasattr(X, "matrix") and not is_frame(X)


def get_ndim(X: Array) -> int:
    """The number of axes, or 0 if `X` has no shape. A nested tensor raises if asked for its shape."""
    return X.ndim if compat.is_torch_array(X) else len(getattr(X, "shape", ()))


def reshape_flat_array(X: Array) -> Array:
    """A flat array, series or list of numbers (n,) as one column (n, 1). Other input is unchanged."""
    is_list = isinstance(X, list | tuple | range) and len(X) > 0 and isinstance(X[0], Number)
    if not (is_list or get_ndim(X) == 1) or is_sparse(X):
        return X
    values = X if compat.is_array_api_obj(X) else np.asarray(X)
    holds_other_items = isinstance(values, np.ndarray) and values.dtype.kind in "OSU"  # vectors or paths
    return X if holds_other_items and not isinstance(next(iter(values), None), Number) else values[:, None]


def as_source(X: Array, memory_limit: int | None) -> InputData:
    """Like `as_matrix`, but rows that are on disk or on Dask workers stay there."""
    if type(X).__module__.startswith("dask") and hasattr(type(X), "to_dask_array"):
        X = convert_dask_frame(X)
    if compat.is_dask_array(X):
        return _validate_dask_array(X)
    if not is_stored(X):
        return as_matrix(X)
    max_mapped_bytes = MAX_IN_MEMORY_BYTES if memory_limit is None else memory_limit * _MEMORY_MAP_LIMIT_SHARE
    if isinstance(X, np.memmap) and X.nbytes <= max_mapped_bytes:
        return as_matrix(X)
    shards = read_shards(X)
    usable = shards.get_usable_mask()
    return InputData(shards, batched=False, copied=False, output_context=HOST, usable=usable)


def _validate_dask_array(X: Array) -> InputData:
    if X.ndim != 2 or not is_real_dtype(X.dtype):
        raise ValueError(f"A Dask array must be 2-D and hold real numbers; got {X.dtype} of shape {X.shape}.")
    if not (isinstance(X._meta, np.ndarray) or compat.is_cupy_array(X._meta)):
        raise ValueError(f"A Dask array's chunks must be NumPy or CuPy arrays; got {type(X._meta).__name__}.")
    sized = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
    _check_shape(sized.shape, "X")
    sized = sized.rechunk({1: -1})
    lazy = sized if np.isnan(X.shape[1]) else X.rechunk({1: -1})
    return InputData(sized, batched=False, copied=False, output_context=HOST, lazy=lazy)


def as_matrix(user_input: object, name: str = "X") -> InputData:
    """Convert any supported input to a dense (b, n, d) array or a CSR matrix, copying only if necessary."""
    is_file = is_stored(user_input) and not isinstance(user_input, np.memmap)
    X = _as_array(read_shards(user_input).load_rows() if is_file else user_input, name)
    _check_shape(tuple(X.shape), name)
    if X.dtype.kind == "c" if isinstance(X.dtype, np.dtype) else "complex" in str(X.dtype):
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}.")
    if is_sparse(X):
        X = _as_canonical_csr(X)
        context = get_array_context(user_input if compat.is_torch_array(user_input) else X)
        return InputData(X, batched=False, copied=X is not user_input, output_context=context)
    context = get_array_context(X)
    if compat.is_cupy_array(X):
        with X.device:
            X = context.xp.ascontiguousarray(X)
    copied = isinstance(user_input, np.ndarray) and not np.may_share_memory(X, user_input)
    if compat.is_torch_array(X) and context.on_cpu and not X.is_contiguous():
        X = X.contiguous()  # as the compiled kernels require
        copied = True
    batched = X.ndim == 3
    return InputData(X if batched else _add_batch_axis(X), batched, copied, context)


def _as_array(X: Array, name: str) -> Array:
    """`X` as a sparse matrix, or as a dense array of its own library, or else of NumPy."""
    if compat.is_torch_array(X):
        X = _unwrap_tensor(X, name)
    if isinstance(X, list | tuple):
        X = _stack_items(X, name)
    if compat.is_dask_array(X):
        X = X.compute()
    if compat.is_array_api_obj(X) and "float8" in str(X.dtype):  # it supports almost no operations
        xp = compat.array_namespace(X)
        X = xp.astype(X, xp.float32)
    if compat.is_torch_array(X):
        return X.detach()
    return X if is_sparse(X) or _is_foreign_array(X) else _as_host_array(X, name)


def _add_batch_axis(X: Array) -> Array:
    """A view. JAX has none of its own, so its arrays go through a view in NumPy or CuPy."""
    if compat.is_jax_array(X) and len(X.devices()) == 1:
        jax = import_module("jax")
        if get_array_context(X).on_cpu:
            return jax.device_put(np.asarray(X)[None], X.device, may_alias=True)
        if is_foreign_gpu_array(X) and not is_bfloat16(X.dtype) and probe_backend("cupy").usable:
            return jax.numpy.from_dlpack(view_in_cupy(X)[None])
    return X[None, ...]


def warn_of_image(matrix: InputData) -> None:
    """An image is a valid batch, but whoever passes one almost always wants to cluster its pixels."""
    if not (matrix.batched and str(matrix.data.dtype).endswith("uint8")):
        return
    first_length, _, last_length = matrix.shape
    if last_length in (3, 4) or first_length == 3:
        reshape = f"X.reshape(-1, {last_length})" if last_length in (3, 4) else "X.reshape(3, -1).T"
        warn_caller(
            f"X looks like an image, uint8 of shape {matrix.shape}, but a 3-D array is a batch of "
            f"{first_length:,} independent problems. To cluster the pixels, pass {reshape}. "
            "To fit the batch without this warning, convert it to float32.",
            UserWarning,
        )


def _unwrap_tensor(tensor: Array, name: str) -> Array:
    """A PyTorch tensor of any layout as a dense tensor, a SciPy matrix, or a tuple of its nested tensors."""
    if tensor.is_meta:
        raise ValueError(f"{name} is on PyTorch's meta device, so it has no values.")
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.is_quantized:
        return tensor.dequantize()
    if "sparse" not in str(tensor.layout):
        return tensor.to_dense()
    if tensor.ndim != 2 or tensor.dense_dim():
        raise ValueError(f"A sparse {name} must be 2-D, with both axes sparse. Pass {name}.to_dense().")
    from scipy.sparse import coo_array

    entries = tensor.to_sparse_coo().coalesce()
    values = entries.values()
    values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    return coo_array((to_host(values), tuple(to_host(entries.indices()))), tensor.shape)


def _as_host_array(X: Array, name: str) -> np.ndarray:
    if is_frame(X):
        X = convert_frame(X, name)
    if np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values. Fill them, or drop their rows.")
    array = np.asarray(X)
    if array.dtype == object and array.ndim == 0:
        attributes = [attribute for attribute in ("centers", "cluster_centers_") if hasattr(X, attribute)]
        remedy = f" Pass its .{attributes[0]} attribute." if attributes else ""
        raise ValueError(f"{name} must be an array of numbers; got {type(X).__name__}.{remedy}")
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]) == 1:
        array = _stack_items(array.tolist(), name)  # such as a Series of embeddings
    if array.dtype.kind not in "cO" and not is_real_dtype(array.dtype):
        raise ValueError(f"{name} must hold numbers; got dtype {array.dtype}.")
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and array.dtype.itemsize > 8):
        array = array.astype(np.float64)
    native_dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.asarray(array, native_dtype, order="C")


def _stack_items(items: Sequence[Array], name: str) -> Array:
    """An array from a list of rows or of matrices. Arrays of one library and device stay there."""
    if items and _is_foreign_array(items[0]):
        kinds = {(type(item), np.shape(item), str(getattr(item, "device", ""))) for item in items}
        if len(kinds) == 1:
            return compat.array_namespace(items[0]).stack(list(items))
        items = [to_host(item) if _is_foreign_array(item) else item for item in items]
    try:
        return np.asarray(items)
    except ValueError as error:
        shapes = [np.asarray(item, dtype=object).shape for item in items]
        for index, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"The items of {name} must have equal shapes; {name}[0] has {shapes[0]}, "
                    f"and {name}[{index}] has {shape}."
                ) from None
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _is_foreign_array(value: object) -> bool:
    return compat.is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (2, 3):
        if len(shape) < 2:
            remedy = "reshape(-1, 1) makes it one column, and reshape(1, -1) one row"
        else:
            remedy = (
                f"reshape(-1, {shape[-2]}, {shape[-1]}) merges the leading axes into one batch axis, "
                f"and reshape({shape[0]}, -1) makes one row of each item"
            )
        raise ValueError(
            f"{name} must be 2-D (rows, columns), or 3-D for a batch; got shape {shape}. "
            f"Reshape your data: {remedy}."
        )
    if 0 in shape:
        axis_name = "feature(s)" if shape[-1] == 0 else "rows"
        raise ValueError(f"{name} has 0 {axis_name} (shape={shape}) while a minimum of 1 is required.")


def _as_canonical_csr(X: Array) -> Array:
    if X.ndim != 2:
        raise ValueError(f"A sparse X must be 2-D; got shape {X.shape}.")
    csr = X.tocsr()
    if csr.dtype not in (np.float32, np.float64):
        csr = csr.astype(np.float64)
    # A new object over the same arrays, because `has_canonical_format` caches its result on the object.
    view = type(csr)((csr.data, csr.indices, csr.indptr), shape=csr.shape)
    if csr.nnz and not 0 <= csr.indices.min() <= csr.indices.max() < X.shape[1]:
        raise ValueError(f"The sparse X is damaged: it has a column index outside 0 to {X.shape[1] - 1}.")
    if not view.has_canonical_format:
        csr = view.copy()
        csr.sum_duplicates()
    return csr


def as_weights(sample_weight: ArrayLike | None, matrix: InputData) -> np.ndarray | None:
    """Validate `sample_weight`, and return it as float64 (b, n) on the host."""
    if sample_weight is None:
        return None
    batch_size, row_count, _ = matrix.shape
    values = to_host(_as_array(sample_weight, "sample_weight"))
    if matrix.usable is not None and values.ndim:
        if values.shape != matrix.usable.shape:
            raise ValueError(f"sample_weight has shape {values.shape}, but X has {len(matrix.usable)} rows.")
        values = values[matrix.usable]
    is_per_batch_item = matrix.batched and values.shape == (batch_size, row_count)
    if values.shape not in ((), (row_count,)) and not is_per_batch_item:
        raise ValueError(f"sample_weight has shape {values.shape}, but X has {row_count} rows.")
    weights = np.array(np.broadcast_to(values, (batch_size, row_count)), np.float64, order="C")
    is_valid = (weights >= 0) & (weights < np.inf)
    if not is_valid.all():
        batch_index, row = np.argwhere(~is_valid)[0]
        location = f"row {row} of batch item {batch_index}" if is_per_batch_item else f"row {row}"
        raise ValueError(
            f"sample_weight must be finite and not negative; {location} has {weights[batch_index, row]}."
        )
    if not (has_weight := weights.any(axis=1)).all():
        location = f"row of batch item {np.argmin(has_weight)}" if is_per_batch_item else "row"
        raise ValueError(f"sample_weight is zero for every {location}; at least one weight must be positive.")
    return weights


def as_centers(
    user_input: object, name: str, shape: tuple[int, ...], metric: Metric, context: ArrayContext, dtype: DType
) -> Array:
    """Validate the centers of option `name` for data of `shape`, and return them as (b, m, d)."""
    batch_size, _, dimension = shape
    matrix = as_matrix(reshape_flat_array(user_input) if dimension == 1 else user_input, name)
    values = matrix.to_dense()
    # Host centers are validated on the host, which avoids a read from the device.
    check_context = HOST if matrix.output_context is HOST else context
    xp = check_context.xp
    centers = move_array(values, check_context)
    user_shape = tuple(centers.shape if matrix.batched else centers.shape[1:])
    if centers.shape[2] != dimension:
        raise ValueError(f"{name} has shape {user_shape}, but X has {dimension} columns.")
    if centers.shape[0] not in (1, batch_size):
        raise ValueError(
            f"{name} has shape {user_shape}, so its batch size is {centers.shape[0]}, but that of X is "
            f"{batch_size}. Pass one set of centres for each batch item, or one 2-D array for all."
        )
    is_float32 = dtype == context.xp.float32
    with np.errstate(over="ignore", invalid="ignore"):
        if metric.unit_length:
            centers = metric.prepare_points(check_context, centers)
        centers = xp.astype(
            centers, xp.float32 if is_float32 else check_context.accumulator_dtype, copy=False
        )
    is_valid = xp.abs(centers) < (np.inf if is_float32 else _MAX_CENTER_MAGNITUDE)
    if metric.unit_length:
        is_valid = is_valid & xp.any(centers != 0, axis=2, keepdims=True)
    if not xp.all(is_valid):  # the only read from the device
        batch_index, center_index, _ = np.argwhere(~to_host(is_valid))[0]
        subject = f"Batch item {batch_index} of {name}" if matrix.batched else name
        if not to_host(values)[batch_index, center_index].any():
            raise ValueError(f"{subject} has a centre of zeros, which has no direction for metric='cosine'.")
        raise ValueError(f"{subject} has NaN, infinity or too large a value in centre {center_index}.")
    if centers.shape[0] != batch_size:
        centers = xp.concat([centers] * batch_size)
    return move_array(centers, context)


def as_labels(labels: object, name: str, valid_range: range, list_context: ArrayContext) -> Array:
    """Validate integer `labels`, and return them as indices. An array stays on its device."""
    values: Array = to_host(labels) if compat.is_dask_array(labels) else labels
    if not compat.is_array_api_obj(values) or isinstance(values, np.generic):
        values = move_array(np.asarray(values), list_context)
    context = get_array_context(values)
    xp = context.xp
    if 0 not in values.shape and not xp.isdtype(values.dtype, "integral"):
        raise ValueError(f"{name} must hold integers; got dtype {values.dtype}.")
    indices = xp.astype(values, context.index_dtype, copy=False)
    is_invalid = (indices < valid_range.start) | (indices >= valid_range.stop)
    if xp.any(is_invalid):
        position = np.argwhere(to_host(is_invalid))[0].tolist()
        raise ValueError(
            f"{name} must be from {valid_range[0]} to {valid_range[-1]}; "
            f"{name}{position} is {to_host(values)[tuple(position)]}."
        )
    return indices
