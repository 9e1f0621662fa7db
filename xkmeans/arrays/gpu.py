"""A GPU's memory: how much there is, when it has run out, and uploading to it. CuPy is imported on use."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from traceback import extract_tb
from types import SimpleNamespace

import numpy as np

from .context import Array
from .indexing import generate_slices

_STAGING_BYTES = 2**23
_USABLE_FRACTION = 0.8  # of the GPU's memory; CUDA itself and each step's temporaries take the rest
_BYTES_PER_ROW = 64  # norms, labels, costs and weights
_MIN_TORCH_ALLOCATION_BYTES = 2**20  # CuPy's pool is several times faster, and small arrays add up to little
_OUT_OF_MEMORY_MESSAGE = re.compile(
    "ALLOC_FAILED|INSUFFICIENT_RESOURCES|RESOURCE_EXHAUSTED|out.of.memory", re.IGNORECASE
)
_GPU_PACKAGES = ("cupy", "cupy_backends", "cupyx", "nvmath", "torch", "jax", "jaxlib")
_allocates_from_torch = ContextVar("allocates_from_torch", default=False)


class DeviceCapacityError(MemoryError):
    """The rows would not fit on the GPU, even if it held nothing else."""


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pool raises a `MemoryError`; the other libraries and the driver say so in the message."""
    if type(error).__module__.partition(".")[0] in _GPU_PACKAGES:
        return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_MESSAGE.search(str(error)))
    if type(error) is MemoryError:  # CuPy's sorts raise it too, and only the traceback shows that
        return any(frame.filename.endswith("thrust.pyx") for frame in extract_tb(error.__traceback__))
    return isinstance(error, DeviceCapacityError)


def get_free_bytes() -> int:
    """What CuPy could still allocate on the current device."""
    cupy = import_module("cupy")
    pool = cupy.get_default_memory_pool()
    free_bytes, total_bytes = cupy.cuda.runtime.memGetInfo()
    if _allocates_from_torch.get():  # a training loop leaves most of the GPU in PyTorch's cache
        torch_cuda = import_module("torch").cuda
        device_id = cupy.cuda.Device().id
        free_bytes += torch_cuda.memory_reserved(device_id) - torch_cuda.memory_allocated(device_id)
    return min(free_bytes + pool.free_bytes(), (pool.get_limit() or total_bytes) - pool.used_bytes())


def check_capacity(rows: np.ndarray) -> None:
    """Reject rows (b, n, d) by the GPU's size or CuPy's limit, which are the same on every run."""
    cupy = import_module("cupy")
    capacity = cupy.get_default_memory_pool().get_limit() or cupy.cuda.runtime.memGetInfo()[1]
    required_bytes = rows.nbytes + _BYTES_PER_ROW * (rows.size // rows.shape[-1])
    if required_bytes > _USABLE_FRACTION * capacity:
        raise DeviceCapacityError(
            f"the rows need {required_bytes / 2**20:,.0f} MiB of its {capacity / 2**20:,.0f} MiB"
        )


def upload_array(values: np.ndarray) -> Array:
    """A copy on the current device, complete on return. `cupy.asarray` would pin a whole second copy.

    The copy is double-buffered through pinned memory.
    """
    cupy = import_module("cupy")
    stream = cupy.cuda.get_current_stream()
    copy = cupy.empty(values.shape, values.dtype)
    source = values.reshape(-1)
    destination = copy.reshape(-1)
    buffer_size = min(_STAGING_BYTES // values.itemsize, values.size)
    pending: deque[tuple[np.ndarray, Array]] = deque()  # each buffer, and the event that ends its copy
    try:
        for chunk in generate_slices(values.size, buffer_size):
            if len(pending) < 2:
                buffer = import_module("cupyx").empty_pinned(buffer_size, values.dtype)
            else:
                buffer, event = pending.popleft()
                event.synchronize()
            staged = buffer[: chunk.stop - chunk.start]
            staged[...] = source[chunk]
            destination[chunk].set(staged, stream)
            pending.append((buffer, stream.record()))
    finally:
        stream.synchronize()  # before the buffers return to their pool
    return copy


@contextmanager
def use_torch_resources(device_id: int) -> Iterator[None]:
    """Run CuPy on PyTorch's stream and allocator. Memory in CuPy's pool would be lost to PyTorch."""
    cupy = import_module("cupy")
    torch = import_module("torch")
    device = torch.device("cuda", device_id)
    allocate_small = cupy.cuda.get_allocator()

    def allocate_memory(size: int) -> object:
        if size < _MIN_TORCH_ALLOCATION_BYTES:
            return allocate_small(size)
        tensor = torch.empty(size, dtype=torch.uint8, device=device)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(tensor.data_ptr(), size, tensor, device_id), 0)

    with ExitStack() as stack:
        stack.enter_context(cupy.cuda.Device(device_id))
        outer_stream = cupy.cuda.get_current_stream()
        stream = cupy.cuda.Stream.null
        if handle := torch.cuda.current_stream(device).cuda_stream:
            # Older PyTorch streams lack `__cuda_stream__`.
            stream = cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        stack.enter_context(stream)
        stack.enter_context(cupy.cuda.using_allocator(allocate_memory))
        stack.callback(_allocates_from_torch.reset, _allocates_from_torch.set(True))
        yield
        if outer_stream != stream:  # the caller reads the results on `outer_stream`
            outer_stream.wait_event(stream.record())
