"""The operations that touch every row, in several sets that give the same labels."""

from collections.abc import Callable
from dataclasses import dataclass

from .block import Block


@dataclass(frozen=True)
class KernelSet:
    """The block classes of a kernel set, and why it was selected."""

    name: str
    dense: type[Block]
    sparse: Callable[..., Block]
    reason: str
    degraded: bool = False  # a faster set is installed, but cannot run
    has_graphs: bool = False  # repeated steps can be replayed as CUDA graphs
