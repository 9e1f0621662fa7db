"""A vector type for Numba, and a decorator that defines an operation on it in a few lines of LLVM."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from .target import LANES

I32 = ir.IntType(32)

Vectors = list[ir.Value]  # a value of `VectorType` during code generation: one LLVM vector per tile row
Operand: TypeAlias = Vectors | ir.Value  # vectors, or a scalar
Intrinsic = Callable[..., Any]  # callable from compiled code only


class VectorType(types.Type):
    """`count` vectors of `LANES` numbers. An operand with one vector, or a scalar, is broadcast."""

    def __init__(self, dtype: types.Type, count: int = 1) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        llvm_type = ir.ArrayType(ir.VectorType(element_type, LANES), vector_type.count)
        super().__init__(manager, vector_type, llvm_type)


def define_intrinsic(
    infer_type: Callable[..., types.Type | None], python_operator: Intrinsic | None = None
) -> Callable[[Intrinsic], Intrinsic]:
    """Make `emit(emitter, *operands)` callable from kernels, by its name or as `python_operator`.

    `infer_type` maps the argument types to the result type. `emit` takes and returns vectors as lists.
    """

    def register_intrinsic(emit: Intrinsic) -> Intrinsic:
        function = python_operator or emit

        class Template(AbstractTemplate):
            key = function

            def generic(self, args: Sequence[types.Type], kwargs: object) -> Signature | None:
                result_type = infer_type(*args)
                return None if result_type is None else signature(result_type, *args)

        def lower_call(
            context: BaseContext, builder: ir.IRBuilder, call: Signature, args: Sequence[ir.Value]
        ) -> ir.Value:
            operands = [
                cgutils.unpack_tuple(builder, arg) if isinstance(arg_type, VectorType) else arg
                for arg_type, arg in zip(call.args, args, strict=True)
            ]
            result = emit(Emitter(context, builder, call), *operands)
            if isinstance(result, list):
                return cgutils.pack_array(builder, result)
            return context.get_dummy_value() if result is None else result

        infer_global(function, types.Function(Template))
        if python_operator is None:
            lower_builtin(function, types.VarArg(types.Any))(lower_call)
        else:
            lower_builtin(function, VectorType, types.Any)(lower_call)
            lower_builtin(function, types.Number, VectorType)(lower_call)
        return emit

    return register_intrinsic


class Emitter:
    """The LLVM builder and the Numba types of one call, with the steps that intrinsics share."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, call: Signature) -> None:
        self.context = context
        self.builder = builder
        self.arg_types = call.args
        self.return_type = call.return_type

    def get_vector_type(self, dtype: types.Type) -> ir.VectorType:
        return ir.VectorType(self.context.get_value_type(dtype), LANES)

    def cast_scalar(self, scalar: ir.Value, source_type: types.Type, result_type: types.Type) -> ir.Value:
        return self.context.cast(self.builder, scalar, source_type, result_type)

    def broadcast_scalar(self, scalar: ir.Value, width: int = LANES) -> ir.Value:
        zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
        return self.shuffle_lanes([0] * width, self.builder.insert_element(zeros, scalar, I32(0)))

    def broadcast_operands(
        self, vector_type: VectorType, *operands: Operand
    ) -> Iterable[tuple[ir.Value, ...]]:
        """The call's last arguments, `operands`, as one tuple of vectors per row of `vector_type`."""
        columns = []
        for arg_type, operand in zip(self.arg_types[-len(operands) :], operands, strict=True):
            if not isinstance(operand, list):
                operand = [self.broadcast_scalar(self.cast_scalar(operand, arg_type, vector_type.dtype))]
            columns.append(operand * (vector_type.count // len(operand)))
        return zip(*columns, strict=True)

    def shuffle_lanes(self, lanes: Sequence[int], first: ir.Value, second: ir.Value = None) -> ir.Value:
        indices = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, indices)

    def split_vector(self, vector: ir.Value, width: int) -> Vectors:
        starts = range(0, vector.type.count, width)
        return [self.shuffle_lanes(range(start, start + width), vector) for start in starts]

    def concatenate_vectors(self, parts: Vectors) -> ir.Value:
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle_lanes(lanes, low, high) for low, high in pairs]
        return parts[0]

    def call_function(self, name: str, return_type: ir.Type, *args: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(return_type, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, args)

    def insert_barrier(self) -> None:
        """An empty assembly statement: LLVM neither combines accesses across it nor unrolls its loop."""
        binding.initialize_native_asmparser()
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    def call_elementwise(self, name: str, *args: ir.Value) -> ir.Value:
        vector_type = args[0].type
        return self.call_function(f"llvm.{name}.{get_type_suffix(vector_type)}", vector_type, *args)

    def get_address(self, source: ir.Value, offset: ir.Value, pointee_type: ir.Type = None) -> ir.Value:
        """The address of `source[offset]`, the call's first two arguments, as a pointer to `pointee_type`.

        `source` is a contiguous array or a pointer.
        """
        source_type, offset_type = self.arg_types[:2]
        if isinstance(source_type, types.Array):
            source = self.context.make_array(source_type)(self.context, self.builder, source).data
        address = self.builder.gep(source, [self.cast_scalar(offset, offset_type, types.intp)])
        return address if pointee_type is None else self.builder.bitcast(address, pointee_type.as_pointer())

    def compare_lanes(self, comparison: str, left: ir.Value, right: ir.Value) -> ir.Value:
        compare = self.builder.fcmp_ordered if is_float(left) else self.builder.icmp_signed
        return compare(comparison, left, right)

    def select_minimum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.compare_lanes("<", left, right), left, right)

    def select_maximum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.compare_lanes(">", left, right), left, right)

    def add_lanes(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.fadd(left, right) if is_float(left) else self.builder.add(left, right)


def is_float(vector: ir.Value) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def get_type_suffix(vector_type: ir.VectorType) -> str:
    """The type as it is spelled in the name of an overloaded LLVM intrinsic, such as `v16f32`."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"
