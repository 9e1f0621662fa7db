"""JAX's Array API namespace, with a compiled `vecdot`. JAX's own is traced again in each call."""

from types import ModuleType

import jax

xp = ModuleType(jax.numpy.__name__)  # the name is how a namespace is recognized
vars(xp).update(vars(jax.numpy), vecdot=jax.jit(jax.numpy.vecdot, static_argnames="axis"))
