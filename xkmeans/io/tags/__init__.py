"""From tagged items to a sparse matrix."""

from .tagset import TagPreprocessor, TagSet, read_tags

__all__ = ["TagPreprocessor", "TagSet", "read_tags"]
