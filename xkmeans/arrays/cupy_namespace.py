"""CuPy's Array API namespace, with a faster `vecdot`."""

from types import ModuleType

import array_api_compat.cupy as standard
import cupy

from .context import Array


@cupy.fuse()
def vecdot(first: Array, second: Array) -> Array:
    """array-api-compat's is a batch of matrix products, one for each number of the result."""
    return cupy.sum(first * second, axis=-1)


xp = ModuleType(standard.__name__)  # the name is how a namespace is recognised
vars(xp).update(vars(standard), vecdot=vecdot)
