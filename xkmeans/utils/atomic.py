"""Atomic file replacement."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target_path = Path(path)
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex[:8]}.{target_path.name}")
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(target_path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(target_path)  # users do not know the temporary name
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush the content of `path` to the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
