"""NumPy's Array API namespace, without the Python wrappers that take a fifth of a small fit."""

from functools import partial
from types import ModuleType

import array_api_compat.numpy as standard
import numpy as np


def astype(array: np.ndarray | np.generic, dtype: np.dtype, copy: bool = True) -> np.ndarray | np.generic:
    return array.astype(dtype, copy=copy)


def reshape(array: np.ndarray | np.generic, shape: tuple[int, ...]) -> np.ndarray | np.generic:
    return array.reshape(shape)


xp = ModuleType(standard.__name__)  # the name is how a namespace is recognised
vars(xp).update(
    vars(standard),
    all=partial(np.logical_and.reduce, axis=None),
    any=partial(np.logical_or.reduce, axis=None),
    max=partial(np.maximum.reduce, axis=None),
    min=partial(np.minimum.reduce, axis=None),
    sum=partial(np.add.reduce, axis=None),
    arange=np.arange,
    astype=astype,
    full=np.full,
    nonzero=np.ndarray.nonzero,
    reshape=reshape,
    take=np.ndarray.take,
)
