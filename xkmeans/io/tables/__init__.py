"""From a file or a data frame to a matrix of features, and back to a labelled file."""

from .coordinates import CoordinatePreprocessor
from .dataset import Dataset
from .preprocessor import TablePreprocessor
from .reader import read_table
from .table import Table
from .vector_preprocessor import VectorPreprocessor

__all__ = [
    "CoordinatePreprocessor",
    "Dataset",
    "Table",
    "TablePreprocessor",
    "VectorPreprocessor",
    "read_table",
]
