"""Rows that stay on disk: files and stored arrays, read one row range at a time."""

from .base import Shards
from .opening import is_stored, read_shards

__all__ = ["Shards", "is_stored", "read_shards"]
