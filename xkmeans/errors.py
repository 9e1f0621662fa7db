"""The exceptions and warnings that callers can catch."""

import sys
import warnings
from typing import NamedTuple

_MAX_SUMMARY_LENGTH = 300  # compiler errors can run to pages


class Availability(NamedTuple):
    """Whether a backend or kernel set can run here: its description, or else the cause and the remedy."""

    usable: bool
    detail: str
    cure: str = ""

    def format_message(self) -> str:
        return f"{self.detail}. To fix it: {self.cure}"


def summarize_error(error: Exception) -> str:
    """The start of another library's error message, on one line."""
    return " ".join(str(error).split())[:_MAX_SUMMARY_LENGTH] or type(error).__name__


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning that is attributed to the innermost caller outside this package."""
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("xkmeans."):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, category, stacklevel=stack_level)


class BackendUnavailableError(RuntimeError):
    """The backend or kernel set that was requested cannot run. The message gives the cause and the remedy.

    Examples
    --------
    >>> from scipy.sparse import eye_array
    >>> from xkmeans import BackendUnavailableError, kmeans
    >>> try:
    ...     kmeans(eye_array(3), 2, backend="torch")
    ... except BackendUnavailableError as error:
    ...     print(error)
    backend='torch' ...
    """


class FallbackWarning(RuntimeWarning):
    """The work ran on a slower path than this installation should offer."""


class FewDistinctRowsWarning(UserWarning):
    """The data has fewer distinct rows than clusters, so some clusters are empty."""
