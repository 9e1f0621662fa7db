"""Dot products of packed points, on the tensor cores."""

import triton
import triton.language as tl

MAX_RESIDENT_WIDTH = tl.constexpr(128)  # rows up to this wide stay on chip while the centers are streamed


@triton.jit
def _load_tile(
    point_ptrs: tl.tensor, first_column: tl.tensor, BLOCK_D: tl.constexpr, IS_RIGHT: tl.constexpr
) -> tl.tensor:
    columns = first_column + tl.arange(0, BLOCK_D)
    return tl.load(
        point_ptrs[None, :] + columns[:, None] if IS_RIGHT else point_ptrs[:, None] + columns[None, :]
    )


@triton.jit
def load_operand(
    point_ptrs: tl.tensor, WIDTH: tl.constexpr, BLOCK_D: tl.constexpr, IS_RIGHT: tl.constexpr
) -> tl.tuple:
    """Narrow points as two tiles, since a tile's width is a power of two. Wide ones stay pointers.

    The right operand of a product is loaded transposed, which keeps that step out of the caller's loop.
    """
    if WIDTH > MAX_RESIDENT_WIDTH:
        head = point_ptrs
        tail = point_ptrs
    else:
        head = _load_tile(point_ptrs, 0, BLOCK_D, IS_RIGHT)
        tail = head if WIDTH == BLOCK_D else _load_tile(point_ptrs, BLOCK_D, WIDTH - BLOCK_D, IS_RIGHT)
    return head, tail


@triton.jit
def multiply_operands(
    left: tl.tuple, right: tl.tuple, WIDTH: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    """The float32 products (left points, right points) of two results of `load_operand`."""
    if WIDTH > MAX_RESIDENT_WIDTH:
        products = tl.full((left[0].shape[0], right[0].shape[0]), 0, tl.float32)
        for first_column in range(0, WIDTH, BLOCK_D):
            left_tile = _load_tile(left[0], first_column, BLOCK_D, False)
            products = tl.dot(left_tile, _load_tile(right[0], first_column, BLOCK_D, True), products)
    else:
        products = tl.dot(left[0], right[0])
        if WIDTH > BLOCK_D:
            products = tl.dot(left[1], right[1], products)
    return products
