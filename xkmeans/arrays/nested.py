"""Arrays in nested tuples, which may be named. None stands for an absent array."""

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from .context import Array, ArrayContext
from .transfer import move_array

Nested = TypeVar("Nested")


def iterate_arrays(value: object) -> Iterator[Array]:
    if isinstance(value, tuple):
        for item in value:
            yield from iterate_arrays(item)
    elif value is not None:
        yield value


def map_arrays(function: Callable[[Array], Array], value: Nested) -> Nested:
    if not isinstance(value, tuple):
        return value if value is None else function(value)
    make_tuple = getattr(value, "_make", tuple)
    return cast(Nested, make_tuple(map_arrays(function, item) for item in value))


def move_nested(value: Nested, context: ArrayContext) -> Nested:
    return map_arrays(lambda array: move_array(array, context), value)
