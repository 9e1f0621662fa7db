"""Checkpoints: a record of each pass over the rows.

A seed determines a fit, so a resumed fit starts from the beginning, and loads the result of each pass until
it reaches the one that was interrupted. A record is named by a digest of the pass's arguments, so it is
never loaded for other centers. A run of Lloyd's iteration, whose passes have no fixed number, keeps only its
latest centers and their pass.
"""

import hashlib
import json
import os
import time
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from ..arrays import Array, to_host
from ..arrays.nested import iterate_arrays
from ..utils.atomic import replace_atomically
from ..utils.keywords import format_option

SAVE_INTERVAL_SECONDS = 30.0  # within a pass; the end of a pass is always saved

_MANIFEST_NAME = "checkpoint.json"
_FILE_PATTERNS = ("pass-*", ".*.pass-*", f".*.{_MANIFEST_NAME}", _MANIFEST_NAME)  # with temporary files


class _Manifest(TypedDict):
    """What identifies a job, as JSON values."""

    settings: dict[str, Any]
    data: list[tuple[str, object]]  # the name and the fingerprint of each shard


class CheckpointRecord:
    """The progress of a pass in rows, or of a run in iterations, and its partial result.

    With no `path`, nothing is saved.
    """

    def __init__(self, path: Path | None = None, resume: bool = False) -> None:
        self.path = path
        self.progress = 0
        self.arrays: tuple[np.ndarray, ...] = ()
        self._last_save_time = time.monotonic()
        if path is None or not path.exists():
            return
        if not resume:  # its output files are about to be overwritten
            path.unlink()
            return
        try:
            with np.load(path) as archive:
                self.progress = int(archive["progress"])
                self.arrays = tuple(archive[f"arr_{index}"] for index in range(len(archive.files) - 1))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            raise ValueError(f"{path} is damaged ({error}). Delete it, and resume again.") from error

    def is_save_due(self) -> bool:
        return self.path is not None and time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS

    def save_progress(self, progress: int, arrays: Iterable[Array]) -> None:
        if self.path is None:
            return
        with replace_atomically(self.path) as temporary_path:
            np.savez(temporary_path, *map(to_host, arrays), progress=progress)
        self._last_save_time = time.monotonic()

    def get_output_path(self, index: int) -> Path | None:
        """The file for the pass's row output `index`, which is appended to rather than replaced."""
        return None if self.path is None else self.path.with_suffix(f".{index}")


class Checkpoint:
    def __init__(self, directory: str | os.PathLike[str], resume: bool) -> None:
        self.directory = Path(directory)
        self.resume = resume
        self._run_record = CheckpointRecord()
        self._pass_paths: list[Path] = []  # of the current run
        self._saved_manifest: _Manifest | None = None
        manifest_path = self.directory / _MANIFEST_NAME
        try:
            self._saved_manifest = json.loads(manifest_path.read_bytes())
        except FileNotFoundError:
            pass
        except ValueError as error:
            if resume:
                advice = f"Run without {format_option('resume', True)}."
                raise ValueError(f"{manifest_path} is damaged ({error}). {advice}") from error

    @property
    def seed(self) -> int | None:
        """The seed of the job that is being resumed."""
        return self._saved_manifest["settings"].get("seed") if self.resume and self._saved_manifest else None

    def begin_job(self, settings: Mapping[str, object], fingerprints: Sequence[tuple[str, object]]) -> None:
        """Start to record a job with `settings`, on shards with these names and `fingerprints`."""
        manifest_text = json.dumps({"settings": settings, "data": fingerprints})
        if self._saved_manifest is not None:
            difference = _describe_difference(self._saved_manifest, json.loads(manifest_text))
            if difference is None:
                return
            if self.resume:
                raise ValueError(
                    f"Cannot resume from {self.directory}: {difference}. "
                    f"Use the settings and data of the first run, or omit {format_option('resume', True)}."
                )
        self.remove_files()
        self.directory.mkdir(parents=True, exist_ok=True)
        with replace_atomically(self.directory / _MANIFEST_NAME) as temporary_path:
            temporary_path.write_text(manifest_text, encoding="utf-8")

    def open_record(self, pass_name: str, arguments: tuple[object, ...]) -> CheckpointRecord:
        path = self.directory / f"pass-{pass_name}-{compute_digest(*iterate_arrays(arguments))}.npz"
        self._pass_paths.append(path)
        return CheckpointRecord(path, self.resume)

    def begin_run(self, initial_centers: Array) -> CheckpointRecord:
        self._run_record = self.open_record("lloyd", (initial_centers,))
        self._pass_paths = []
        return self._run_record

    def advance_run(self, iteration_count: int, centers: Array) -> None:
        """Save `centers`, whose pass was the latest, and delete the run's earlier passes."""
        self._run_record.save_progress(iteration_count, (centers,))
        for path in set(self._pass_paths) - set(self._pass_paths[-1:]):
            path.unlink(missing_ok=True)
        del self._pass_paths[:-1]

    def remove_files(self) -> None:
        """Remove the files that a checkpoint writes, and its directory if that is then empty."""
        for pattern in _FILE_PATTERNS:
            for path in self.directory.glob(pattern):
                with suppress(PermissionError):  # Windows locks a file while it is mapped
                    path.unlink()
        with suppress(OSError):
            self.directory.rmdir()


def compute_digest(*values: object) -> str:
    """A short hash of arrays, and of other values by their `repr`."""
    digest = hashlib.sha256()
    for value in values:
        if getattr(value, "ndim", 0):
            array = np.ascontiguousarray(to_host(value))
            digest.update(array.view(np.uint8).data)  # bfloat16 has no buffer format
            value = (array.shape, str(array.dtype))
        digest.update(repr(value).encode())
    return digest.hexdigest()[:24]


def _describe_difference(saved: _Manifest, current: _Manifest) -> str | None:
    """The first difference between two jobs, or None if they are the same."""
    if len(saved["data"]) != len(current["data"]):
        return f"it had {len(saved['data'])} shards, and now there are {len(current['data'])}"
    for (_, saved_fingerprint), (name, fingerprint) in zip(saved["data"], current["data"], strict=True):
        if fingerprint != saved_fingerprint:
            return f"{name} has changed"
    for name, value in current["settings"].items():
        saved_value = saved["settings"].get(name)
        if value != saved_value:
            return f"{name} was {saved_value}, and is now {value}"
    return None
