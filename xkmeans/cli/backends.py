"""xkmeans backends"""

from typing import NamedTuple

from ..runtime.backends import available_backends
from ..runtime.kernel_selection import list_kernel_sets
from . import terminal
from .commands import BackendsCommand


class BackendStatus(NamedTuple):
    """The availability of a backend, or of one of its kernel sets. The fields are the keys of --json."""

    backend: str
    kernels: str | None
    usable: bool
    detail: str
    cure: str

    def format_detail(self) -> str:
        return f"{self.detail.rstrip('.')}. To fix it: {self.cure}" if self.cure else self.detail


def run_command(command: BackendsCommand) -> None:
    statuses = list_backends()
    if command.json:
        terminal.print_json([status._asdict() for status in statuses])
        return
    rows = [
        [status.backend, status.kernels or "", "yes" if status.usable else "no", status.format_detail()]
        for status in statuses
    ]
    terminal.print_table(["Backend", "Kernels", "Works", "Detail"], rows)


def list_backends() -> list[BackendStatus]:
    """Each backend, followed by its kernel sets if it is usable."""
    statuses = []
    for backend, availability in available_backends().items():
        statuses.append(BackendStatus(backend, None, *availability))
        if availability.usable:
            for kernels, kernel_availability in list_kernel_sets(backend).items():
                statuses.append(BackendStatus(backend, kernels, *kernel_availability))
    return statuses
