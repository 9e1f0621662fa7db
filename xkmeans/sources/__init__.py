"""Where the data lives. The core sees only `DataSource`, so it is the same for arrays, files and clusters."""

from .base import DataSource
from .in_memory import InMemorySource

__all__ = ["DataSource", "InMemorySource"]
