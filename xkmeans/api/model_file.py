"""The model file: an `.npz` of plain arrays, one of which is a JSON header. See docs/python.md.

Version 2 is extended by optional header keys and optional arrays: a reader gives an absent one its default.
Version 1 is version 2 without `feature_names` and without the later keys of the preprocessors' states.
Version 3 adds `quantizer`, coordinates, and blanks that are 0 or a level. Only models that have one of these
are written in it, because an earlier release would misread them.
"""

from __future__ import annotations

import json
import math
import os
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..arrays import to_host
from ..io.distances import is_geographic
from ..io.paths import PathLike, check_no_input_overwrite
from ..metrics import METRICS
from ..utils.atomic import replace_atomically
from .result import Clustering, validate_names

FORMAT_VERSION = 3
_CLUSTERING_VERSION = 2

_SCALAR_FIELDS = ("inertia", "n_iter", "converged")  # for a batch, one value for each item
_REQUIRED_FIELDS = ("backend", "kernels", "metric", *_SCALAR_FIELDS, "notes")
_OPTIONAL_FIELDS = ("feature_names", "size_min", "size_max", "row_digests", "weight_column", "drift_baseline")
_OPTIONAL_ARRAYS = ("labels", "weights")
# By `kind`: the package and class. They are imported on use, because they import Arrow or SciPy.
_PREPROCESSOR_CLASSES = {
    "table": ("xkmeans.io.tables", "TablePreprocessor"),
    "coordinates": ("xkmeans.io.tables", "CoordinatePreprocessor"),
    "vectors": ("xkmeans.io.tables", "VectorPreprocessor"),
    "tags": ("xkmeans.io.tags", "TagPreprocessor"),
}
_QUANTIZER_CLASSES = {"product": "ProductQuantizer", "residual": "ResidualQuantizer"}
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
)


def write_model(model: Clustering, path: PathLike, quantizer: dict[str, Any] | None = None) -> None:
    """`quantizer` is the state of a quantizer whose codebooks are the batch `model`."""
    check_no_input_overwrite(model.input_paths, [Path(path)])
    array_names = [name for name in _OPTIONAL_ARRAYS if getattr(model, name) is not None]
    header: dict[str, Any] = {"format": "xkmeans", "version": _CLUSTERING_VERSION, "written_by": __version__}
    if quantizer is not None:
        header |= {"version": FORMAT_VERSION, "quantizer": quantizer}
    header |= {name: getattr(model, name) for name in _REQUIRED_FIELDS + _OPTIONAL_FIELDS}
    header |= {"arrays": array_names, "names": list(model.names.items()), "preparation": None}
    if model.preparation is not None:
        kind = "coordinates" if is_geographic(model) else model.preparation.kind
        header["preparation"] = {"kind": kind, "state": model.preparation.to_json()}
        if getattr(model.preparation, "needs_format_3", False):
            header["version"] = FORMAT_VERSION
    header_text = json.dumps(header, default=lambda array: to_host(array).tolist())
    arrays: dict[str, Any] = {name: to_host(getattr(model, name)) for name in ("centers", *array_names)}
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, header=np.frombuffer(header_text.encode(), np.uint8), **arrays)


def load(path: PathLike) -> Clustering | Any:
    """Open a saved model.

    Parameters
    ----------
    path : path
        An `.npz` file that `save` or `xkmeans fit` wrote, in this release or an earlier one.

    Returns
    -------
    Clustering, ProductQuantizer or ResidualQuantizer
        With NumPy arrays. If it was fitted on a table or on tag sets, its methods take raw rows.

    Examples
    --------
    >>> from xkmeans import Clustering, load
    >>> Clustering.from_centers([[0], [10]]).save("model.npz")
    >>> load("model.npz").predict([[7]]).tolist()
    [1]
    """
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            file_size = os.fstat(file.fileno()).st_size
            header = json.loads(_read_array(archive, "header", file_size).tobytes())
            if header["format"] != "xkmeans":
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= FORMAT_VERSION:
                model = _read_model(archive, header, file_size)
                return _make_quantizer(model, header["quantizer"]) if "quantizer" in header else model
        except _CORRUPTION_ERRORS as error:
            raise ValueError(f"{os.fspath(path)} is damaged, or is not an xkmeans model: {error}") from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, from a newer xkmeans; "
        f"this one reads up to version {FORMAT_VERSION}. Upgrade xkmeans."
    )


def load_centers(path: PathLike, metric: str) -> Clustering:
    """A model from the centers in a `.npy` file."""
    try:
        # Mapping checks the declared shape against the size of the file.
        centers = np.lib.format.open_memmap(os.fspath(path), "r")
        return Clustering.from_centers(np.array(centers), metric=metric)
    except (ValueError, TypeError, EOFError, OverflowError) as error:
        raise ValueError(f"{os.fspath(path)} does not hold centres (k, d): {error}") from error


def _read_model(archive: zipfile.ZipFile, header: dict[str, Any], file_size: int) -> Clustering:
    centers = _read_array(archive, "centers", file_size)
    is_float_matrix = centers.dtype.kind == "f" and centers.ndim in (2, 3) and centers.size > 0
    if not (is_float_matrix and np.isfinite(centers).all()):
        raise ValueError("its centers are not a matrix of finite numbers")
    member_names = archive.namelist()
    array_names = [name for name in _OPTIONAL_ARRAYS if f"{name}.npy" in member_names]
    if array_names != [name for name in header["arrays"] if name in _OPTIONAL_ARRAYS]:
        raise ValueError(f"its header lists the arrays {header['arrays']}, but it holds {array_names}")
    fields: dict[str, Any] = dict.fromkeys(_OPTIONAL_ARRAYS)
    fields |= {name: _read_array(archive, name, file_size) for name in array_names}
    labels = fields["labels"]
    if labels is not None and (labels.dtype.kind != "i" or labels.max(initial=0) >= centers.shape[-2]):
        raise ValueError("its labels do not match its centers")
    if header["metric"] not in METRICS:
        raise ValueError(f"its metric is {header['metric']!r}")
    fields |= {name: header[name] for name in _REQUIRED_FIELDS}
    fields |= {name: header.get(name) for name in _OPTIONAL_FIELDS}
    for name in _SCALAR_FIELDS:
        if centers.ndim == 3 and fields[name] is not None:
            fields[name] = np.array(fields[name])
    fields["notes"] = tuple(fields["notes"])
    for name in ("feature_names", "row_digests"):
        if fields[name] is not None:
            fields[name] = tuple(map(str, fields[name]))
    if fields["feature_names"] is not None and len(fields["feature_names"]) != centers.shape[-1]:
        raise ValueError("its feature_names do not match its centers")
    fields["names"] = validate_names(dict(header.get("names", ())), centers.shape[-2])
    if (preparation := header["preparation"]) is not None:
        module_name, class_name = _PREPROCESSOR_CLASSES[preparation["kind"]]
        preprocessor_class = getattr(import_module(module_name), class_name)
        fields["preparation"] = preprocessor_class.from_json(preparation["state"])
    return Clustering(centers=centers, **fields)


def _make_quantizer(model: Clustering, state: dict[str, Any]) -> Any:
    quantizer_class = getattr(import_module("xkmeans"), _QUANTIZER_CLASSES[state["kind"]])
    quantizer = quantizer_class(*model.centers.shape[:2], **state["options"])
    quantizer._model = model
    quantizer._feature_names = state["columns"]
    return quantizer


def _read_array(archive: zipfile.ZipFile, name: str, file_size: int) -> np.ndarray:
    """Read one member, after checking that its declared size does not exceed `file_size`."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if max(math.prod(shape) * dtype.itemsize, *shape, 0) > file_size:
        raise ValueError(f"{name} declares the shape {shape}, which is more than the file holds")
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)
