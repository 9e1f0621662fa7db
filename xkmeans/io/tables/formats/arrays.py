"""NumPy arrays (.npy) and SciPy sparse matrices (.npz)."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....arrays import Array
from ..raw_table import RawTable, ReadOptions, SourceFile
from .memory import convert_to_raw_table


def load_matrix(path: Path) -> Array:
    """The matrix in a file. A dense one is memory-mapped; a 1-D array is one column."""
    try:
        matrix = np.load(path, mmap_mode="r")
        if not isinstance(matrix, np.ndarray):
            with matrix:
                matrix = _read_archive(matrix, path)
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} cannot be read as an array of numbers: {error}") from None
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf" or not all(matrix.shape):
        raise ValueError(f"{path.name} holds {matrix.dtype} of shape {matrix.shape}, not rows of numbers.")
    return matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix


def _read_archive(archive: np.lib.npyio.NpzFile, path: Path) -> Array:
    if "format" in archive and "shape" in archive:
        import scipy.sparse

        return scipy.sparse.csr_array(scipy.sparse.load_npz(path))
    if len(archive.files) != 1:
        raise ValueError(f"it holds {len(archive.files)} arrays ({', '.join(archive.files)}), not one")
    return archive[archive.files[0]]


def make_source_file(path: Path, row_count: int) -> SourceFile:
    return SourceFile(path, range(row_count), ".npy")  # NumPy counts rows from 0


def read_file(path: Path, options: ReadOptions, requested_columns: Sequence[str]) -> RawTable:
    """A dense array as a table with numbered columns."""
    matrix = load_matrix(path)
    if not isinstance(matrix, np.ndarray):
        raise ValueError(f"{path.name} is sparse: its columns cannot be selected, filled or standardised.")
    return replace(convert_to_raw_table(matrix), files=(make_source_file(path, len(matrix)),))
