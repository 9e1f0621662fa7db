"""Running several elementwise operations as one kernel, since launching or compiling dominates small ones."""

from collections.abc import Callable, Hashable
from functools import partial, wraps
from importlib import import_module

from .context import Array, ArrayContext


def fuse_elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Decorates `function(context, *arguments, **constants)`. It changes nothing except on CuPy and JAX.

    The arguments are arrays, numbers or None, and the function must not index or reshape them. It returns one
    `sum`, `min`, `max`, `any` or `all`, or else new arrays in the shape to which all arguments broadcast.
    """
    kernels: dict[Hashable, Callable[..., Array]] = {}

    @wraps(function)
    def call_function(context: ArrayContext, *arguments: Array, **constants: Hashable) -> Array:
        if not (context.is_cupy or context.is_jax):
            return function(context, *arguments, **constants)
        key = (context.xp, context.accumulator_dtype, *constants.items())
        if key not in kernels:
            traced = partial(function, context, **constants)
            if context.is_jax:
                kernels[key] = import_module("jax").jit(traced)
            else:
                kernels[key] = import_module("cupy").fuse(kernel_name=function.__name__.lstrip("_"))(traced)
        return kernels[key](*arguments)

    return call_function
