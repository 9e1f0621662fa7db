"""Running a Triton kernel on CuPy arrays, or on NumPy arrays under Triton's interpreter.

Triton only compiles. CuPy loads the binary and launches it, so a launch follows CuPy's current device
and stream, can be captured in a CUDA graph, and needs neither PyTorch nor a C compiler.
"""

import re
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import JITFunction

from ...arrays import Array
from ...arrays.nested import iterate_arrays, map_arrays

ArgumentType: TypeAlias = Any  # a name such as "*fp16", None, or a named tuple of those
ArgumentValues = tuple[np.int64, ...]  # a 64-bit word for each argument that is not compiled in

_INTEGER_TYPES = (int, np.integer)
_WARP_SIZE = 32
_ALIGNMENT = 16
_ALIGNED_SUFFIX = ":aligned"
# Strides: the compiler is told when they are multiples of `_ALIGNMENT`, so that it vectorizes loads.
_ALIGNED_INTEGERS = ("d", "padded_k")
_TYPE_PREFIXES = {"f": "fp", "i": "i", "u": "u", "b": "u", "V": "bf"}  # by NumPy's kind; "V" is bfloat16
_INTERPRETER_LOCK = threading.Lock()  # it keeps the program index in a global


class Variant(NamedTuple):
    """All that a binary depends on. Counts, such as n and k, are no part of it."""

    types: tuple[ArgumentType, ...]
    constants: tuple[tuple[str, object], ...]
    num_warps: int
    num_stages: int


def launch_kernel(
    kernel: JITFunction,
    grid_size: int,
    *arguments: Array,
    num_warps: int = 4,
    num_stages: int = 1,
    **constants: Any,
) -> None:
    """Start `grid_size` programs of `kernel`, whose `tl.constexpr` parameters are the `constants`.

    An argument is a C-contiguous array, an integer, None, or a named tuple of those. The first
    is an array, or begins with one.
    """
    words: list[np.int64] = []
    types = tuple(
        _describe_argument(name, value, words)
        for name, value in zip(kernel.arg_names, arguments, strict=False)
    )
    first_array = next(iterate_arrays(arguments))
    device_id = None if isinstance(first_array, np.ndarray) else first_array.device.id
    variant = Variant(types, tuple(constants.items()), num_warps, num_stages)
    _load_kernel(kernel, variant, device_id)(grid_size, tuple(words))


def _describe_argument(name: str, value: Array, words: list[np.int64]) -> ArgumentType:
    """The type of `value`. The words that pass it are appended to `words`."""
    if value is None:
        return None
    if isinstance(value, _INTEGER_TYPES):
        type_name = "i64"
        is_aligned = name in _ALIGNED_INTEGERS and value % _ALIGNMENT == 0
    elif hasattr(value, "_fields"):
        return value._make(
            _describe_argument(*field, words) for field in zip(value._fields, value, strict=True)
        )
    else:
        type_name = _get_pointer_type(value.dtype)
        value = _get_address(value)
        is_aligned = value % _ALIGNMENT == 0
    words.append(np.int64(value))
    return type_name + _ALIGNED_SUFFIX if is_aligned else type_name


def _get_address(array: Array) -> int:
    if not array.flags.c_contiguous:
        raise ValueError(f"A kernel's arrays must be C-contiguous; got strides {array.strides}.")
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@cache
def _get_pointer_type(dtype: np.dtype) -> str:
    return f"*{_TYPE_PREFIXES[dtype.kind]}{8 * dtype.itemsize}"


def compile_kernel(kernel: JITFunction, variant: Variant, compute_capability: int) -> CompiledKernel:
    """The binary for a capability such as 90, from Triton's cache on disk if it is there. Needs no GPU."""
    constants: dict[tuple[int, ...], object] = {
        (kernel.arg_names.index(name),): value for name, value in variant.constants
    }
    attributes = {}

    def convert_type(path: tuple[int, ...], argument_type: ArgumentType) -> ArgumentType:
        if argument_type is None:
            constants[path] = None
            return "constexpr"
        if not isinstance(argument_type, str):
            return argument_type._make(
                convert_type((*path, index), field) for index, field in enumerate(argument_type)
            )
        if argument_type.endswith(_ALIGNED_SUFFIX):
            attributes[path] = [["tt.divisibility", _ALIGNMENT]]
        return argument_type.removesuffix(_ALIGNED_SUFFIX)

    types = dict.fromkeys(kernel.arg_names, "constexpr")
    for index, argument_type in enumerate(variant.types):
        types[kernel.arg_names[index]] = convert_type((index,), argument_type)
    # Fusing a product into a sum would round a scaled row differently from the other kernel sets.
    options = {"num_warps": variant.num_warps, "num_stages": variant.num_stages, "enable_fp_fusion": False}
    target = GPUTarget("cuda", compute_capability, _WARP_SIZE)
    return triton.compile(ASTSource(kernel, types, constants, attributes), target, options)


def get_cubin_path(binary: CompiledKernel) -> str:
    (path,) = (path for name, path in binary.metadata_group.items() if name.endswith(".cubin"))
    return path


def get_parameter_types(binary: CompiledKernel) -> list[str]:
    """What the entry point takes: the arguments, and then Triton's own pointers to scratch memory."""
    entry = binary.asm["ptx"].partition(".entry")[2].partition(")")[0]
    return re.findall(r"\.param\s+\.(\w+)", entry)


@cache
def _load_kernel(
    kernel: JITFunction, variant: Variant, device_id: int | None
) -> Callable[[int, ArgumentValues], None]:
    if device_id is None:
        return partial(_interpret_kernel, kernel, variant)
    cupy = import_module("cupy")
    binary = compile_kernel(kernel, variant, int(cupy.cuda.Device(device_id).compute_capability))
    if binary.metadata.global_scratch_size:
        raise RuntimeError(f"This version of Triton requires scratch memory for {binary.name}.")
    function = cupy.RawModule(path=get_cubin_path(binary)).get_function(binary.name)
    shared_bytes = binary.metadata.shared
    function.max_dynamic_shared_size_bytes = shared_bytes
    thread_count = binary.metadata.num_warps * _WARP_SIZE
    argument_count = len(list(iterate_arrays(variant.types)))
    null_pointers = (np.int64(0),) * (len(get_parameter_types(binary)) - argument_count)

    def start_programs(grid_size: int, values: ArgumentValues) -> None:
        function((grid_size,), (thread_count,), values + null_pointers, shared_mem=shared_bytes)

    return start_programs


def _interpret_kernel(kernel: JITFunction, variant: Variant, grid_size: int, values: ArgumentValues) -> None:
    """Run the kernel's source on the host, with the values and the types that a GPU would get."""
    make_handle = import_module("triton.runtime.interpreter").TensorHandle
    remaining_values = iter(values)

    def make_tensor(type_name: str) -> tl.tensor:
        word = np.array([next(remaining_values)], np.uint64 if type_name.startswith("*") else np.int64)
        dtype = tl.str_to_ty(type_name.removesuffix(_ALIGNED_SUFFIX), None)
        return tl.tensor(make_handle(word, dtype), dtype)

    with _INTERPRETER_LOCK, np.errstate(all="ignore"):
        kernel[(grid_size,)](*map_arrays(make_tensor, variant.types), **dict(variant.constants))
