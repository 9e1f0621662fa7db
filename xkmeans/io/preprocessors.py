"""The type of a model's `preparation`. The classes import Arrow or SciPy, so only annotations use this."""

from typing import TypeAlias

from .tables import TablePreprocessor, VectorPreprocessor
from .tags import TagPreprocessor

Preprocessor: TypeAlias = TablePreprocessor | VectorPreprocessor | TagPreprocessor
