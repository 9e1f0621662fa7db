"""The exceptions and warnings that callers can catch."""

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


class BackendUnavailableError(RuntimeError):
    """The backend or kernel set that was requested cannot run. The message gives the cause and the remedy."""


class FallbackWarning(RuntimeWarning):
    """The work ran on a slower path than this installation should offer."""


class FewDistinctRowsWarning(UserWarning):
    """The data has fewer distinct rows than clusters, so some clusters are empty."""
