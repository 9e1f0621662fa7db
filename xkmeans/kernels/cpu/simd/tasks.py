"""Dynamic scheduling inside a kernel: threads take task indices from a shared atomic counter."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import RefType, _IternextResult, iternext_impl
from numba.core.typing.templates import Signature
from numba.extending import lower_builtin, models, register_model

from .emitter import Emitter, define_intrinsic


class _TaskIterator(types.SimpleIteratorType):
    pass


@register_model(_TaskIterator)
class _TaskIteratorModel(models.StructModel):
    def __init__(self, manager: DataModelManager, iterator_type: _TaskIterator) -> None:
        members = [("task_counter", types.CPointer(types.int64)), ("task_count", types.int64)]
        super().__init__(manager, iterator_type, members)


@define_intrinsic(lambda task_counter, task_count: _TaskIterator("task_iterator", types.int64))
def claim_tasks(emitter: Emitter, task_counter: ir.Value, task_count: ir.Value) -> ir.Value:
    """Iterate over the indices in `range(task_count)` that no other thread has claimed."""
    iterator = emitter.context.make_helper(emitter.builder, emitter.return_type)
    iterator.task_counter = emitter.get_address(task_counter, task_count.type(0))
    iterator.task_count = task_count
    return iterator._getvalue()


@lower_builtin("iternext", _TaskIterator)
@iternext_impl(RefType.UNTRACKED)
def _claim_next_task(
    context: BaseContext,
    builder: ir.IRBuilder,
    call: Signature,
    args: Sequence[ir.Value],
    result: _IternextResult,
) -> None:
    iterator = context.make_helper(builder, call.args[0], args[0])
    task = builder.atomic_rmw("add", iterator.task_counter, iterator.task_count.type(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, iterator.task_count))
    result.yield_(task)
