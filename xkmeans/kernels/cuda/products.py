"""Dot products of packed points, on the tensor cores."""

import triton
import triton.language as tl

MAX_RESIDENT_WIDTH = tl.constexpr(128)  # rows up to this wide stay on chip while the centers are streamed
STREAMED_COLUMNS = tl.constexpr(64)  # of wider rows, in each product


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
    points_ptr: tl.tensor, indices: tl.tensor, WIDTH: tl.constexpr, IS_RIGHT: tl.constexpr
) -> tl.tuple:
    """Narrow points as two tiles, since a tile's width is a power of two. Wide ones stay pointers.

    The right operand of a product is loaded transposed, which keeps that step out of the caller's loop.
    """
    HEAD: tl.constexpr = 128 if WIDTH >= 128 else 64 if WIDTH >= 64 else 32 if WIDTH >= 32 else 16
    point_ptrs = points_ptr + indices * WIDTH
    if WIDTH > MAX_RESIDENT_WIDTH:
        head = point_ptrs
        tail = point_ptrs
    else:
        head = _load_tile(point_ptrs, 0, HEAD, IS_RIGHT)
        tail = head if WIDTH == HEAD else _load_tile(point_ptrs, HEAD, WIDTH - HEAD, IS_RIGHT)
    return head, tail


@triton.jit
def multiply_operands(left: tl.tuple, right: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    """The float32 products (left points, right points) of two results of `load_operand`."""
    if WIDTH > MAX_RESIDENT_WIDTH:
        products = tl.full((left[0].shape[0], right[0].shape[0]), 0, tl.float32)
        for first_column in range(0, WIDTH, STREAMED_COLUMNS):
            left_tile = _load_tile(left[0], first_column, STREAMED_COLUMNS, False)
            products = tl.dot(left_tile, _load_tile(right[0], first_column, STREAMED_COLUMNS, True), products)
    else:
        products = tl.dot(left[0], right[0])
        if left[0].shape[1] < WIDTH:
            products = tl.dot(left[1], right[1], products)
    return products
