"""Vector operations for Numba. This package holds all of the LLVM code."""

from typing import Any, TypeAlias

# These values exist only inside compiled code, so no Python class describes them.
Pointer: TypeAlias = Any  # a typed address, indexed like a C pointer
Vector: TypeAlias = Any  # `LANES` numbers, or `LANES` booleans as a mask
Tile: TypeAlias = Any  # one `Vector` for each of several rows
