"""A finished clustering as a summary, and as a directory of tables, figures and one web page."""

from .summary import Run
from .writer import write_folder

__all__ = ["Run", "write_folder"]
