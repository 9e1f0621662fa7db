"""The manifest of an output directory: which files a command wrote there, with their checksums."""

import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias, get_args

Command: TypeAlias = Literal["fit", "predict"]
Manifest: TypeAlias = dict[str, str | None]  # file name to checksum; None if it was not recorded

_CHECKSUM_CHUNK_BYTES = 2**20
# Version 0.1.0 wrote no manifest. These keys distinguish its summary.json from another program's.
_SUMMARY_KEYS = {"version", "k", "inertia", "kernels", "files"}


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
    """The files that `command` last wrote in `directory`. Empty if there is no readable record."""
    manifest_path = directory / get_manifest_name(command)
    manifest: Manifest = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        if manifest_path.exists():
            manifest = dict(json.loads(manifest_path.read_bytes())["files"])
        elif command == "fit":
            summary = json.loads((directory / "summary.json").read_bytes())
            if _SUMMARY_KEYS.issubset(summary):
                manifest = dict.fromkeys(summary["files"])
    # An entry must not refer to anything outside the directory.
    return {name: checksum for name, checksum in manifest.items() if Path(str(name)).name == name}


def is_unmodified_output(path: Path, manifest: Manifest) -> bool:
    """Whether `path` is in `manifest` and still has the content that was written."""
    if path.name not in manifest or not path.is_file():
        return False
    return manifest[path.name] is None or manifest[path.name] == compute_checksum(path)


def exclude_outputs(paths: Sequence[Path]) -> list[Path]:
    """`paths` without the files that a command wrote, unless no other path would remain."""
    output_names: dict[Path, set[str]] = {}
    for directory in {path.parent for path in paths}:
        manifests = [read_manifest(directory, command) for command in get_args(Command)]
        output_names[directory] = set().union(*manifests)
    return [path for path in paths if path.name not in output_names[path.parent]] or list(paths)
