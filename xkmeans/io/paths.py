"""File formats by suffix, the expansion of patterns and directories, and the input overwrite guard."""

import glob
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, cast

from .manifest import exclude_outputs

PathLike: TypeAlias = str | os.PathLike[str]

COMPRESSION_SUFFIXES = (".bz2", ".gz", ".xz", ".zip", ".zst")
PARQUET_SUFFIXES = (".parquet", ".pq")
STORE_SUFFIXES = (".h5", ".hdf5", ".hdf", ".zarr")

# Each key names a module of `tables.formats`. Any other suffix is delimited text.
_FORMAT_SUFFIXES = {
    "arff": (".arff",),
    "arrays": (".npy", ".npz"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": PARQUET_SUFFIXES,
}
_PARQUET_MAGIC = b"PAR1"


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


def is_shard_file(path: Path) -> bool:
    """Whether `path` is a `.npy` or Parquet file."""
    return path.is_file() and (path.suffix.lower() == ".npy" or detect_format(path) == "parquet")


def find_files(pattern: PathLike, excluded_directories: Collection[Path] = ()) -> list[Path]:
    """The file at a path, the shard files in a directory, or the matches of a glob pattern, sorted.

    Files found under `excluded_directories`, such as an output directory, are skipped.
    """
    path = Path(pattern).expanduser()
    if path.is_dir() and path.suffix != ".zarr":
        matches = [file for file in path.rglob("*") if not _is_hidden(file, path) and is_shard_file(file)]
    elif path.exists():
        return [path]
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    for directory in excluded_directories:
        excluded = directory.resolve()
        matches = [match for match in matches if not match.resolve().is_relative_to(excluded)]
    return sorted(matches)


def _is_hidden(file: Path, root: Path) -> bool:
    """Spark and others keep metadata under names that start with a dot or an underscore."""
    return any(name[0] in "._" for name in file.relative_to(root).parts)


def get_source_paths(source: object) -> list[Path]:
    """The files that a path, a directory, a pattern or a list of these names; none for data in memory."""
    items = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    paths = []
    for item in map(Path, cast(Iterable[PathLike], items)):
        if item.is_file():
            paths.append(item)
            continue
        matches = find_files(item)
        if not matches and item.is_dir():
            raise ValueError(
                f"The directory {item} has no .npy or Parquet file. "
                f"Name its files with a pattern, such as '{item / '*.csv'}'."
            )
        paths += exclude_outputs(matches) or [item]  # the reader reports a missing file
    return paths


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
