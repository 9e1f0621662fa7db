"""A cached property that is safe across a fork."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """`functools.cached_property` as in Python 3.12, with no lock.

        In Python 3.11 all instances share one lock, which a forked child inherits locked if another thread
        was computing the property.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
