"""The manifest of an output directory: which files a command wrote there, with their checksums."""

import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, get_args

Command: TypeAlias = Literal["fit", "predict"]
Manifest: TypeAlias = dict[str, str]  # the checksum of each file, by name

_CHECKSUM_CHUNK_BYTES = 2**20


def get_manifest_name(command: Command) -> str:
    return f".xkmeans-{command}.json"


def compute_checksum(path: Path) -> str:
    """The size and CRC-32 of a file. Unlike a modification time, they survive a copy of the directory."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHECKSUM_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return f"{file.tell()}:{checksum:08x}"


def write_manifest(directory: Path, command: Command, names: Iterable[str]) -> None:
    checksums = {name: compute_checksum(directory / name) for name in names}
    (directory / get_manifest_name(command)).write_text(json.dumps({"files": checksums}), encoding="utf-8")


def read_manifest(directory: Path, command: Command) -> Manifest:
    """Read the manifest of `command` in `directory`. The result is empty if it is absent or unreadable."""
    try:
        manifest = dict(json.loads((directory / get_manifest_name(command)).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    # An entry must not refer to anything outside the directory.
    return {name: checksum for name, checksum in manifest.items() if Path(str(name)).name == name}


def is_unmodified_output(path: Path, manifest: Manifest) -> bool:
    """Whether `path` is in `manifest` and still has the content that was written."""
    return path.name in manifest and path.is_file() and manifest[path.name] == compute_checksum(path)


def exclude_outputs(paths: Sequence[Path]) -> list[Path]:
    """Remove the files that a command wrote from `paths`, unless no path would remain."""
    output_names: dict[Path, set[str]] = {}
    for directory in {path.parent for path in paths}:
        manifests = [read_manifest(directory, command) for command in get_args(Command)]
        output_names[directory] = set().union(*manifests)
    return [path for path in paths if path.name not in output_names[path.parent]] or list(paths)
