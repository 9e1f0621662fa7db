"""The input of a quantizer, read as a sample or in blocks, so that memory does not grow with its rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Array, generate_slices, get_array_context, get_center_dtype, is_sparse, to_host
from ..io.shards import Shards
from ..runtime.validation import as_matrix, as_source
from .model_input import align_columns, get_feature_names, get_input_paths

_VALUES_PER_BLOCK = 2**22


class QuantizerRows:
    """Rows (n, d) in memory or in shards. They are returned dense, finite, and in the type of the centers."""

    def __init__(self, X: object, fitted_names: Sequence[str] | None = None) -> None:
        """A frame's columns are selected and ordered by `fitted_names`."""
        X = align_columns(X, fitted_names)
        matrix = as_source(X, None)
        if matrix.lazy is not None:
            matrix = as_matrix(X)
        if matrix.batched:
            raise ValueError(f"A quantiser takes one 2-D matrix; got shape {matrix.shape}.")
        if matrix.usable is not None:
            raise ValueError(f"Row {np.argmin(matrix.usable)} of X has no vector, so it cannot have a code.")
        self._matrix = matrix
        _, self.row_count, self.dimension = matrix.shape
        self.feature_names = get_feature_names(X)
        self.paths = get_input_paths(matrix.data)
        self.output_context = matrix.output_context
        self.block_rows = max(1, _VALUES_PER_BLOCK // self.dimension)

    def take_rows(self, indices: np.ndarray) -> Array:
        """The rows at ascending `indices`."""
        data = self._matrix.data
        if isinstance(data, Shards):
            return _convert_rows(data.take_rows(indices, self.block_rows), indices)
        return _convert_rows(self._matrix.take_rows(indices), indices)

    def iterate_blocks(self) -> Iterator[tuple[slice, Array]]:
        data = self._matrix.data
        ranges = list(generate_slices(self.row_count, self.block_rows))
        if isinstance(data, Shards):
            blocks = data.read_ranges(ranges)
        else:
            blocks = (data[rows] if is_sparse(data) else data[0, rows, :] for rows in ranges)
        for rows, block in zip(ranges, blocks, strict=True):
            yield rows, _convert_rows(block, range(rows.start, rows.stop))


def _convert_rows(rows: Array, indices: np.ndarray | range) -> Array:
    """Check `rows` here, because the kernels would report positions within the block or the subvector."""
    rows = rows.toarray() if is_sparse(rows) else rows
    context = get_array_context(rows)
    rows = context.xp.astype(rows, get_center_dtype(context, rows.dtype), copy=False)
    is_finite = context.xp.isfinite(rows)
    if not context.xp.all(is_finite):
        row, column = np.argwhere(~to_host(is_finite))[0]
        raise ValueError(f"X contains NaN or infinity at row {indices[row]}, column {column}.")
    return rows
