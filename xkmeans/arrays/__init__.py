"""The array context, and the few operations that the Array API standard leaves out."""

from .context import HOST, Array, ArrayContext, DType, Namespace, get_array_context, is_sparse
from .dtypes import count_bytes, get_bfloat16_dtype, get_center_dtype, is_bfloat16, is_real_dtype
from .fusion import fuse_elementwise
from .indexing import (
    argmax_by_label,
    assign_in_rows,
    assign_masked,
    find_top_indices,
    generate_slices,
    take_rows,
)
from .transfer import may_be_true, move_array, to_host

__all__ = [
    "HOST",
    "Array",
    "ArrayContext",
    "DType",
    "Namespace",
    "argmax_by_label",
    "assign_in_rows",
    "assign_masked",
    "count_bytes",
    "find_top_indices",
    "fuse_elementwise",
    "generate_slices",
    "get_array_context",
    "get_bfloat16_dtype",
    "get_center_dtype",
    "is_bfloat16",
    "is_real_dtype",
    "is_sparse",
    "may_be_true",
    "move_array",
    "take_rows",
    "to_host",
]
