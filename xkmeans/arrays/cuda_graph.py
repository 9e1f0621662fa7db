"""Capturing a function of device arrays as a CUDA graph, which replays all its launches at once."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Generic, TypeVar
from weakref import WeakValueDictionary

from .nested import iterate_arrays, map_arrays

if TYPE_CHECKING:
    from cupy.cuda import MemoryPointer

State = TypeVar("State")  # an array, or nested tuples of arrays


@dataclass
class Lease:
    """`buffer` is in use while this object exists."""

    buffer: "MemoryPointer"


class BufferPool:
    """Keeps every buffer that it allocates, and reuses one of the same size once its lease is deleted.

    CuPy's own pool would give a graph's temporaries to other arrays, which each replay would overwrite.
    """

    def __init__(self, allocate_buffer: Callable[[int], "MemoryPointer"]) -> None:
        self._allocate_buffer = allocate_buffer
        self._buffers: defaultdict[int, list[MemoryPointer]] = defaultdict(list)  # by size
        self._leases: WeakValueDictionary[int, Lease] = WeakValueDictionary()  # by the buffer's id

    def lease_buffer(self, size: int) -> Lease:
        buffer = next((buffer for buffer in self._buffers[size] if id(buffer) not in self._leases), None)
        if buffer is None:
            buffer = self._allocate_buffer(size)
            self._buffers[size].append(buffer)
        lease = Lease(buffer)
        self._leases[id(buffer)] = lease
        return lease


class CudaGraph(Generic[State]):
    """`step` maps a state to one of the same shapes. Capturing it executes nothing on the device."""

    def __init__(self, step: Callable[[State], State], state: State) -> None:
        cuda = import_module("cupy").cuda
        self._stream = cuda.get_current_stream()
        self._pool = BufferPool(cuda.get_allocator())

        def allocate_memory(size: int) -> "MemoryPointer":
            with self._stream:  # CuPy keeps each stream's memory apart
                lease = self._pool.lease_buffer(size)
            memory = cuda.UnownedMemory(lease.buffer.ptr, size, lease, lease.buffer.device_id)
            return cuda.MemoryPointer(memory, 0)

        inputs = map_arrays(lambda array: array.copy(), state)
        self._input_arrays = list(iterate_arrays(inputs))
        capture_stream = cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        with cuda.using_allocator(allocate_memory), capture_stream:
            capture_stream.begin_capture()
            try:
                self._outputs = self._copy_moved_inputs(step(inputs))
                self._set_inputs(self._outputs)
            except BaseException:
                with suppress(cuda.runtime.CUDARuntimeError):
                    capture_stream.end_capture()
                raise
            self._graph = capture_stream.end_capture()
        self._latest_state = state

    def replay_step(self, state: State) -> State:
        """The next state, in the same arrays on every call."""
        if state is not self._latest_state:
            self._set_inputs(state)
        self._graph.launch(self._stream)
        self._latest_state = self._outputs
        return self._outputs

    def _copy_moved_inputs(self, outputs: State) -> State:
        """An input that the step returns in another position would be overwritten by `_set_inputs`."""
        pairs = zip(self._input_arrays, iterate_arrays(outputs), strict=True)
        overwritten_ids = {id(array) for array, output in pairs if output is not array}
        return map_arrays(lambda output: output.copy() if id(output) in overwritten_ids else output, outputs)

    def _set_inputs(self, state: State) -> None:
        for array, value in zip(self._input_arrays, iterate_arrays(state), strict=True):
            if value is not array:
                array[...] = value
