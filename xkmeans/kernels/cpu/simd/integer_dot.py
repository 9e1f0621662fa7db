"""Dot products of the int8 or int16 values that are packed in each 32-bit lane."""

from collections.abc import Callable

from llvmlite import binding, ir

from .emitter import Emitter, Intrinsic, Vectors, define_intrinsic
from .target import HAS_NARROW_INT8_DOT, HAS_VNNI, REGISTER_LANES

_FIRST_LLVM_WITH_PACKED_VNNI = (22,)  # earlier versions declare the operands as vectors of int32


def _bitcast_registers(emitter: Emitter, bit_width: int, *registers: ir.Value) -> Vectors:
    packed_type = ir.VectorType(ir.IntType(bit_width), REGISTER_LANES * 32 // bit_width)
    return [emitter.builder.bitcast(register, packed_type) for register in registers]


def _emit_vnni(emitter: Emitter, name: str, bit_width: int, sums: ir.Value, *factors: ir.Value) -> ir.Value:
    if binding.llvm_version_info >= _FIRST_LLVM_WITH_PACKED_VNNI:
        factors = tuple(_bitcast_registers(emitter, bit_width, *factors))
    return emitter.call_function(f"llvm.x86.avx512.{name}.{32 * REGISTER_LANES}", sums.type, sums, *factors)


def _emit_int8_dot(emitter: Emitter, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    if HAS_VNNI:
        return _emit_vnni(emitter, "vpdpbusd", 8, sums, left, right)
    if HAS_NARROW_INT8_DOT:
        name = "llvm.x86.avx512.pmaddubs.w.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        (narrow_sums,) = _bitcast_registers(emitter, 16, sums)
        products = emitter.call_function(name, narrow_sums.type, *_bitcast_registers(emitter, 8, left, right))
        return emitter.builder.bitcast(emitter.builder.add(narrow_sums, products), sums.type)
    # LLVM aborts on its `sdot` intrinsic unless it has detected the feature itself, so this is assembly.
    binding.initialize_native_asmparser()
    function_type = ir.FunctionType(sums.type, [sums.type] * 3)
    assembly = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"
    return emitter.builder.asm(function_type, assembly, "=w,0,w,w", [sums, left, right], side_effect=False)


def _emit_int16_dot(emitter: Emitter, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    if HAS_VNNI:
        return _emit_vnni(emitter, "vpdpwssd", 16, sums, left, right)
    name = "llvm.x86.avx512.pmaddw.d.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    products = emitter.call_function(name, sums.type, *_bitcast_registers(emitter, 16, left, right))
    return emitter.builder.add(sums, products)


def _define_dot(emit_register: Callable[..., ir.Value]) -> Intrinsic:
    """An intrinsic that returns `sums` plus the dot product of `left` and `right` in each 32-bit lane."""

    @define_intrinsic(lambda sums, left, right: sums)
    def emit_dot(emitter: Emitter, sums: Vectors, left: Vectors, right: Vectors) -> Vectors:
        results = []
        for operands in emitter.broadcast_operands(emitter.return_type, sums, left, right):
            registers = [emitter.split_vector(operand, REGISTER_LANES) for operand in operands]
            parts = [emit_register(emitter, *arguments) for arguments in zip(*registers, strict=True)]
            results.append(emitter.concatenate_vectors(parts))
        return results

    return emit_dot


# On x86 the bytes of `left` are unsigned. With `HAS_NARROW_INT8_DOT`, each lane of `sums` holds two int16
# sums, which wrap around: one of its first two bytes, and one of its last two.
accumulate_int8_dot = _define_dot(_emit_int8_dot)
accumulate_int16_dot = _define_dot(_emit_int16_dot)
