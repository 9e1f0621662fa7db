"""File formats by suffix, the expansion of patterns and directories, and the input overwrite guard."""

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from .manifest import exclude_outputs

PathLike: TypeAlias = str | os.PathLike[str]

COMPRESSION_SUFFIXES = (".bz2", ".gz", ".xz", ".zip", ".zst")
PARQUET_SUFFIXES = (".parquet", ".pq")
STORE_SUFFIXES = (".h5", ".hdf5", ".hdf", ".zarr")

# Each key has a reader in `tables.formats`. Any other suffix is delimited text.
_FORMAT_SUFFIXES = {
    "arff": (".arff",),
    "arrays": (".npy", ".npz", ".safetensors", ".fvecs", ".ivecs", ".bvecs"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": PARQUET_SUFFIXES,
    "stata": (".dta",),
}
_PARQUET_MAGIC = b"PAR1"


class MissingFileError(FileNotFoundError, ValueError):
    """No file matches a path or a pattern."""


def format_path(path: PathLike) -> str:
    """`path` as valid Unicode, for messages and summaries. A file name need not be UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def get_format_suffix(path: PathLike) -> str:
    """The lower-case suffix that precedes any compression suffix."""
    path = Path(path)
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def get_format(path: PathLike) -> str:
    """The format that the suffix of `path` declares. The file need not exist."""
    suffix = get_format_suffix(path)
    return next((name for name, suffixes in _FORMAT_SUFFIXES.items() if suffix in suffixes), "delimited")


def detect_format(path: PathLike) -> str:
    """The format of an input file. Hive writes Parquet without a suffix, so its magic number counts too."""
    declared_format = get_format(path)
    if declared_format == "delimited" and os.path.isfile(path):  # probing a pipe would consume it
        with suppress(OSError), open(path, "rb") as file:
            starts_with_magic = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
            file.seek(-len(_PARQUET_MAGIC), os.SEEK_END)
            if starts_with_magic and file.read() == _PARQUET_MAGIC:
                return "parquet"
    return declared_format


def _is_data_file(path: Path) -> bool:
    """Whether `path` is a `.npy` file, a Parquet file, or a part of a saved Hugging Face dataset."""
    if not path.is_file():
        return False
    return (
        path.suffix.lower() == ".npy" or path.match("data-*-of-*.arrow") or detect_format(path) == "parquet"
    )


def find_files(pattern: PathLike) -> list[Path]:
    """Return the file at a path, the data files in a directory, or the matches of a glob pattern, sorted.

    The results of an earlier run are skipped. It is an error if no file is found.
    """
    path = Path(pattern).expanduser()
    if path.is_dir() and path.suffix != ".zarr":
        matches = [file for file in path.rglob("*") if not _is_hidden(file, path) and _is_data_file(file)]
        directories = [] if matches else [path]
    elif path.exists():
        return [path]
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
        directories = [match for match in matches if match.is_dir() and match.suffix != ".zarr"]
    if directories:
        raise ValueError(
            f"{directories[0]} is a directory, and not one of .npy or Parquet shards. "
            f"Name its files with a pattern, such as '{directories[0] / '*.csv'}'."
        )
    if not matches:
        raise MissingFileError(f"There is no file {pattern}.")
    return exclude_outputs(sorted(matches))


def _is_hidden(file: Path, root: Path) -> bool:
    """Spark and others keep metadata under names that start with a dot or an underscore."""
    return any(name[0] in "._" for name in file.relative_to(root).parts)


def expand_source(source: object) -> list[Any]:
    """The items of `source`, with each path, pattern or directory replaced by its files."""
    items: list[Any] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        items += find_files(item) if isinstance(item, str | os.PathLike) else [item]
    return items


def check_no_input_overwrite(input_paths: Iterable[Path | None], output_paths: Iterable[Path]) -> None:
    """Raise ValueError if an output is an input, under any name or link. One `stat` call per path."""
    output_identities = {_get_file_identity(path) for path in output_paths} - {None}
    for path in filter(None, input_paths):
        if _get_file_identity(path) in output_identities:
            raise ValueError(
                f"{path} is an input, and an output would replace it. Choose another output path."
            )


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino
