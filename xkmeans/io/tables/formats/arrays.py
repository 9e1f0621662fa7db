"""Arrays: .npy, .npz (sparse, or with named arrays), .safetensors, and the .fvecs family."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....arrays import Array
from ....utils.keywords import format_option
from ....utils.text import format_list
from ...errors import translate_errors
from ...limits import check_memory
from ..raw_table import Column, RawTable, ReadOptions, SourceFile, build_column, build_columns

_VECS_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_READ_ERRORS = (ValueError, EOFError, KeyError, IndexError, zipfile.BadZipFile)


def read_arrays(path: Path, options: ReadOptions) -> RawTable:
    """Read a file's only array as a matrix. Several arrays, or a requested one, become columns."""
    with translate_errors(f"{path.name} cannot be read as an array of numbers", *_READ_ERRORS):
        arrays = _load_arrays(path)
    if len(arrays) != 1 or arrays.keys() & set(options.requested_columns):
        columns = _convert_to_columns(arrays, path, options)
        return RawTable(columns, (SourceFile(path, range(max(map(len, columns.values())))),))
    (matrix,) = arrays.values()
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf" or not all(matrix.shape):
        raise ValueError(f"{path.name} holds {matrix.dtype} of shape {matrix.shape}, not rows of numbers.")
    file = SourceFile(path, range(matrix.shape[0]))  # NumPy counts rows from 0
    return RawTable({}, (file,), is_array=True, matrix=matrix[:, None] if matrix.ndim == 1 else matrix)


def _load_arrays(path: Path) -> dict[str, Array]:
    """Return the file's arrays by name. An unnamed array is memory-mapped, and has the name ""."""
    suffix = path.suffix.lower()
    if suffix in _VECS_DTYPES:  # each record is an int32 dimension, followed by that many values
        dimension = int(np.fromfile(path, "<i4", 1)[0])
        records = np.memmap(path, [("dimension", "<i4"), ("values", _VECS_DTYPES[suffix], (dimension,))], "r")
        if (records["dimension"] != dimension).any():
            raise ValueError("its vectors differ in length")
        return {"": np.asarray(records["values"])}
    if suffix == ".safetensors":
        return _load_safetensors(path)
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    with loaded:
        if "format" in loaded and "shape" in loaded:
            import scipy.sparse

            return {"": scipy.sparse.csr_array(scipy.sparse.load_npz(path))}
        check_memory(sum(member.file_size for member in loaded.zip.infolist()), path.name)
        return dict(loaded)


def _load_safetensors(path: Path) -> dict[str, Array]:
    import ml_dtypes  # it registers bfloat16 with NumPy
    import safetensors.numpy

    check_memory(path.stat().st_size, path.name)
    with translate_errors("safetensors rejects it", safetensors.SafetensorError, TypeError, AttributeError):
        arrays = safetensors.numpy.load_file(path)
    is_bfloat16 = {name: array.dtype == ml_dtypes.bfloat16 for name, array in arrays.items()}
    return {name: array.astype(np.float32) if is_bfloat16[name] else array for name, array in arrays.items()}


def _convert_to_columns(
    arrays: Mapping[str, np.ndarray], path: Path, options: ReadOptions
) -> dict[str, Column]:
    """Return one matrix as a column of vectors, beside the 1-D arrays of the same length."""
    names = [name for name, array in arrays.items() if array.ndim == 2 and array.dtype.kind in "biuf"]
    names = [name for name in names if name in options.requested_columns] or names
    if len(names) != 1:
        raise ValueError(
            f"{path.name} holds {len(names)} matrices among its arrays ({format_list(list(arrays))}). "
            f"Choose one with {format_option('vector')}."
        )
    matrix = arrays[names[0]]
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    others = {name: array for name, array in arrays.items() if array.shape == matrix.shape[:1]}
    columns = [pa.chunked_array([vectors]), *(build_column(array.tolist()) for array in others.values())]
    return build_columns([*names, *others], columns)
