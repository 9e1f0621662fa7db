"""Errors of the libraries that read files, as errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def translate_errors(message: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raise any of `error_types` again as a ValueError, with `message` before its text."""
    try:
        yield
    except error_types as error:
        raise ValueError(f"{message}: {error}") from error
