"""Opening paths, patterns and stored arrays as shards. To add a format, extend `_open_array`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ...arrays import Array
from ...utils.keywords import format_option, suggest_keywords
from ..paths import STORE_SUFFIXES, detect_format, expand_source, format_path
from .arrays import ArrayShard
from .base import Shard, Shards

ColumnNames: TypeAlias = str | Sequence[str] | None


@suggest_keywords
def read_shards(source: object, *, vector: ColumnNames = None, ids: ColumnNames = None) -> Shards:
    """Open data that is to be streamed, and check the header of each shard. No rows are loaded.

    Parameters
    ----------
    source : path, memory map, HDF5 or Zarr array, or list of these
        A path may be a glob pattern or a directory. The files are `.npy`, Parquet, HDF5 or Zarr.
    vector : str or list of str, default=None
        The Parquet column of vectors, several numeric columns, or the array within an HDF5 file or a Zarr
        group. It is needed only if there is more than one candidate.
    ids : str or list of str, default=None
        The Parquet columns that are written with the labels. By default, those named like an id.

    Returns
    -------
    Shards
        The concatenated rows, with a `shape` and a `dtype`. `kmeans` and `predict` stream them.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import read_shards
    >>> for index in range(2):
    ...     np.save(f"part{index}.npy", np.ones((100, 8), np.float32))
    >>> read_shards("part*.npy")
    Shards(2 parts, shape=(200, 8), dtype=float32)
    """
    if isinstance(source, Shards):
        return source
    items = expand_source(source)
    if not items:
        raise ValueError("The list of shards is empty.")
    names = [vector] if isinstance(vector, str) else list(vector or ())
    parquet_paths = [item for item in items if isinstance(item, Path) and detect_format(item) == "parquet"]
    parquet_parts = {}
    if parquet_paths:
        from .parquet import open_parquet_shards

        parquet_parts = open_parquet_shards(parquet_paths, names, [ids] if isinstance(ids, str) else ids)
    parts: list[Shard] = []
    for index, item in enumerate(items):
        if not isinstance(item, Path):
            name = f"X[{index}]" if len(items) > 1 else "X"
            parts.append(ArrayShard(name, partial(_return_array, item), _get_array_path(item)))
        elif item in parquet_parts:
            parts.append(parquet_parts[item])
        elif ids:
            raise ValueError(f"{item} has no id column: only Parquet files do.")
        else:
            parts.append(_open_array_file(item, names))
    return Shards(parts)


def is_stored(X: object) -> bool:
    """Whether `X` is, or lists, files or arrays that are not in memory."""
    if isinstance(X, list | tuple):
        return bool(X) and all(map(_is_stored_item, X))
    return _is_stored_item(X)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npy", *STORE_SUFFIXES)


def _is_stored_item(X: object) -> bool:
    library = type(X).__module__.partition(".")[0]
    is_mapped = isinstance(X, np.memmap) and X.ndim == 2
    return is_mapped or isinstance(X, str | os.PathLike | Shards) or library in ("h5py", "zarr")


def _open_array_file(path: Path, names: list[str]) -> Shard:
    if not is_array_file(path):
        raise ValueError(
            f"{path} cannot be streamed: shards are .npy, Parquet, HDF5 or Zarr. "
            "Read other tables whole, with xkmeans.read_table."
        )
    absolute_path = path.absolute()  # the working directory may change, or differ on a Dask worker
    return ArrayShard(format_path(path), partial(_open_array, absolute_path, names), absolute_path)


def _open_array(path: Path, names: list[str]) -> Array:
    """Map a `.npy` file, or open the named array or the only 2-D array of an HDF5 file or a Zarr store."""
    if path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, "r")
    library = "zarr" if path.suffix == ".zarr" else "h5py"
    try:
        module = import_module(library)
    except ModuleNotFoundError:
        raise ValueError(f"this format needs {library}: pip install {library}") from None
    root = module.open(path, mode="r") if library == "zarr" else module.File(path, "r")
    if hasattr(root, "shape"):
        return root
    names = names or [name for name in root if len(getattr(root[name], "shape", ())) == 2]
    if len(names) != 1 or names[0] not in root:
        raise ValueError(f"choose one of the arrays {sorted(root)} with {format_option('vector')}")
    return root[names[0]]


def _get_array_path(array: Array) -> Path | None:
    """The file or directory that backs an open Zarr array, HDF5 dataset or memory map, if any."""
    store_root = getattr(getattr(array, "store", None), "root", None)
    if isinstance(store_root, Path):
        return Path(store_root, array.path)
    filename = getattr(getattr(array, "file", array), "filename", None)
    return Path(filename) if filename else None


def _return_array(array: Array) -> Array:
    """Used with `partial`, which can be pickled, unlike a lambda."""
    return array
