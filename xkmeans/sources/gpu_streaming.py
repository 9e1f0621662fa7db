"""Rows streamed through a GPU. The upload of each block overlaps the kernels of the previous one."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from ..arrays import Array
from ..arrays.gpu import upload_array
from ..io.shards.base import Chunks
from ..kernels.assignment import Assignment
from ..kernels.block import Block
from .fused_pass import BlockOutput, FusedPass
from .streaming import StreamingSource

if TYPE_CHECKING:
    from cupy.cuda import Stream


class GpuStreamingSource(StreamingSource):
    def _fetch_chunk(self, chunks: Chunks) -> Array:
        """Runs in the reading thread, which waits for the copy while the main thread launches kernels."""
        with self.context.device, _get_copy_stream(self.context.device.id):
            return upload_array(next(chunks))

    def _compute_block(
        self, fused: FusedPass, block: Block, assignment: Assignment, rows: slice
    ) -> BlockOutput:
        try:
            return super()._compute_block(fused, block, assignment, rows)
        finally:
            # The block's memory is about to return to the pool of the copy stream.
            import_module("cupy").cuda.get_current_stream().synchronize()


@cache
def _get_copy_stream(device_id: int) -> "Stream":
    """One for each device, since CuPy keeps a separate memory pool for each stream."""
    return import_module("cupy").cuda.Stream(non_blocking=True)
