"""xkmeans backends"""

from dataclasses import asdict, dataclass

from . import terminal
from .params import JsonFlag


@dataclass(frozen=True)
class BackendStatus:
    """The availability of a backend, or of one of its kernel sets. The fields are the keys of --json."""

    backend: str
    kernels: str | None
    usable: bool
    detail: str
    cure: str

    def format_detail(self) -> str:
        return f"{self.detail.rstrip('.')}. To fix it: {self.cure}" if self.cure else self.detail


def run_backends(json: JsonFlag = False) -> None:
    """Show which backends and kernels work on this machine, and how to fix those that do not."""
    statuses = list_backends()
    if json:
        terminal.print_json([asdict(status) for status in statuses])
        return
    rows = [
        [status.backend, status.kernels or "", "yes" if status.usable else "no", status.format_detail()]
        for status in statuses
    ]
    terminal.print_table(["Backend", "Kernels", "Works", "Detail"], rows)


def list_backends() -> list[BackendStatus]:
    """Each backend, followed by its kernel sets if it is usable."""
    from ..runtime.backends import available_backends
    from ..runtime.kernel_selection import list_kernel_sets

    statuses = []
    for backend, availability in available_backends().items():
        statuses.append(BackendStatus(backend, None, *availability))
        if availability.usable:
            for kernels, kernel_availability in list_kernel_sets(backend).items():
                statuses.append(BackendStatus(backend, kernels, *kernel_availability))
    return statuses
