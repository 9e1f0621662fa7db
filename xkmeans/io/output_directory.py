"""An output directory as a transaction: a run replaces all the files of the previous run, or none.

Files are written to `.xkmeans-transaction/new`. A file system renames one file at a time, so the commit
temporarily replaces each output name with a symbolic link to `.xkmeans-transaction/current/NAME`, where
`current` links to `old`, which holds hard links to the previous files. Redirecting `current` to `new`
switches every name at once; the files are then renamed over their links. A process that is killed at any
point therefore leaves one complete run readable, and the next run completes or reverts the commit.

Without link support, the previous files are moved to `old` before the new ones are moved in. The two
runs are then never mixed, but one may be incomplete until the next run recovers it.
"""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..utils.atomic import sync_file
from ..utils.keywords import format_option
from ..utils.text import format_list
from .manifest import Command, get_manifest_name, is_unmodified_output, read_manifest, write_manifest
from .paths import PathLike, check_no_input_overwrite

_LOCK_NAME = ".xkmeans.lock"
_TRANSACTION_NAME = ".xkmeans-transaction"


@contextmanager
def open_output_directory(path: PathLike, command: Command, overwrite: bool) -> Iterator["OutputDirectory"]:
    """Create and lock the directory, and recover an interrupted commit. A failure removes a new directory."""
    path = Path(path)
    if path.exists() and not path.is_dir():
        raise ValueError(f"The output directory {path} is a file.")
    created_directories = [directory for directory in (path, *path.parents) if not directory.exists()]
    path.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            if not _acquire_lock(path / _LOCK_NAME, stack):
                # If even a new file cannot be locked, the file system has no locks, and the run takes none.
                probe_path = path / f"{_LOCK_NAME}.{uuid.uuid4().hex}"
                stack.callback(_remove_file, probe_path)
                if _acquire_lock(probe_path, stack):
                    raise ValueError(
                        f"The output directory {path} is in use by another xkmeans run. "
                        "Wait until that run ends, or choose another directory."
                    )
            _finish_transaction(path)
            yield OutputDirectory(path, command, overwrite)
    finally:
        with suppress(OSError):  # not empty
            for directory in created_directories:
                directory.rmdir()


def _acquire_lock(path: Path, stack: ExitStack) -> bool:
    """Lock the file `path` until `stack` closes. Return False if that fails."""
    import filelock

    try:
        stack.enter_context(filelock.FileLock(path, timeout=0))
    except OSError:  # including filelock.Timeout
        return False
    stack.callback(_remove_file, path)
    return True


def _remove_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open file; there, filelock deletes it on release
        path.unlink()


class OutputDirectory:
    """A locked directory. Without `overwrite`, only files that `command` wrote there are replaced."""

    def __init__(self, path: Path, command: Command, overwrite: bool) -> None:
        self.path = path
        self.command = command
        self.overwrite = overwrite
        self._input_paths: list[Path] = []

    def protect_inputs(self, paths: Iterable[Path]) -> None:
        """Never replace or remove `paths`, even with `overwrite`."""
        self._input_paths += paths

    def check_names(self, names: Sequence[str]) -> None:
        """Raise ValueError if an output in `names` may not be written. Call this before long work."""
        existing_paths = [self.path / name for name in names if os.path.lexists(self.path / name)]
        check_no_input_overwrite(self._input_paths, existing_paths)
        if directories := [path for path in existing_paths if path.is_dir()]:
            raise ValueError(f"The output {directories[0]} is a directory. Move it, or write elsewhere.")
        if self.overwrite:
            return
        manifest = read_manifest(self.path, self.command)
        if conflicts := [path for path in existing_paths if not is_unmodified_output(path, manifest)]:
            raise ValueError(
                f"The results would replace {format_list(conflicts, 4)}, which `xkmeans {self.command}` did "
                "not write or which changed afterwards. Choose another directory, or add "
                f"{format_option('overwrite', True)}."
            )

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory. If the block succeeds, its files replace those of the previous run."""
        staging_directory = self.path / _TRANSACTION_NAME / "new"
        try:
            staging_directory.mkdir(parents=True)
            yield staging_directory
            self._commit_files(staging_directory)
        except OSError as error:
            if error.errno:  # report the output, not its staged copy
                staged_path = Path(os.fsdecode(error.filename or staging_directory))
                if staged_path.is_relative_to(staging_directory):
                    error.filename = str(self.path / staged_path.relative_to(staging_directory))
            raise
        finally:
            _finish_transaction(self.path)

    def _commit_files(self, staging_directory: Path) -> None:
        names = os.listdir(staging_directory)
        self.check_names(names)  # again, because files may have appeared during the run
        write_manifest(staging_directory, self.command, names)
        names.append(get_manifest_name(self.command))
        for name in names:
            sync_file(staging_directory / name)
        affected_names = sorted({*names, *self._list_stale_files(set(names))})

        transaction = staging_directory.parent
        (transaction / "old").mkdir()
        if _supports_links(staging_directory / names[-1], transaction):
            _switch_through_links(self.path, affected_names)
        else:
            for name in affected_names:
                with suppress(FileNotFoundError):
                    (self.path / name).replace(transaction / "old" / name)
            staging_directory.replace(transaction / "current")

    def _list_stale_files(self, new_names: set[str]) -> list[str]:
        """The stale files of the previous run, except those that were edited or are inputs of this run."""
        manifest = read_manifest(self.path, self.command)
        input_paths = {path.resolve() for path in self._input_paths}
        stale_paths = [self.path / name for name in manifest if name not in new_names]
        return [
            path.name
            for path in stale_paths
            if is_unmodified_output(path, manifest) and path.resolve() not in input_paths
        ]


def _supports_links(existing_file: Path, directory: Path) -> bool:
    if os.name != "posix":  # Windows cannot rename over a link to a directory
        return False
    try:
        os.link(existing_file, directory / "hard-link-probe")
        os.symlink("old", directory / "symbolic-link-probe")
    except OSError:
        return False
    return True


def _switch_through_links(directory: Path, names: Sequence[str]) -> None:
    transaction = directory / _TRANSACTION_NAME

    def replace_with_link(path: Path, target: str) -> None:
        os.symlink(target, transaction / "link")
        os.replace(transaction / "link", path)

    replace_with_link(transaction / "current", "old")
    for name in names:
        with suppress(FileNotFoundError):
            try:
                os.link(directory / name, transaction / "old" / name, follow_symlinks=False)
            except PermissionError:  # Linux forbids a hard link to another user's file
                os.replace(directory / name, transaction / "old" / name)
        replace_with_link(directory / name, _get_link_target(name))
    replace_with_link(transaction / "current", "new")


def _get_link_target(name: str) -> str:
    return f"{_TRANSACTION_NAME}/current/{name}"


def _is_transaction_link(path: Path) -> bool:
    return path.is_symlink() and os.readlink(path) == _get_link_target(path.name)


def _finish_transaction(directory: Path) -> None:
    """Install the files of the current run, old or new, and delete the transaction. Idempotent."""
    transaction = directory / _TRANSACTION_NAME
    if not transaction.exists():
        return
    source_directory = transaction / ("current" if os.path.lexists(transaction / "current") else "old")
    if source_directory.is_dir():
        for source_path in list(source_directory.iterdir()):
            path = directory / source_path.name
            if _is_transaction_link(path) or not os.path.lexists(path):
                source_path.replace(path)
    for path in list(directory.iterdir()):
        if _is_transaction_link(path):  # dangling: the file belongs to the other run only
            path.unlink()
    # `old` goes first: without `current`, a later recovery would restore its files.
    with suppress(FileNotFoundError):
        shutil.rmtree(transaction / "old")
    shutil.rmtree(transaction)
