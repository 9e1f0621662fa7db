"""Repeating a step on a block through a CUDA graph, once the block's launches have stopped changing."""

from collections.abc import Callable
from typing import Generic

from ..arrays.cuda_graph import CudaGraph, State
from ..arrays.gpu import is_out_of_memory
from ..errors import summarize_error
from .block import Block

_MIN_REPLAYS = 3  # capturing takes about as long as two plain calls


class ReplayedStep(Generic[State]):
    """Calls `step` directly at first, which compiles its kernels and allocates the block's buffers."""

    def __init__(self, block: Block, step: Callable[[State], State], max_calls: int) -> None:
        self.block = block
        self.step = step
        self.max_capture_call = max_calls - _MIN_REPLAYS
        self.call_count = 0
        self.graph: CudaGraph[State] | None = None

    def __call__(self, state: State) -> State:
        may_capture = self.graph is None and 0 < self.call_count <= self.max_capture_call
        if may_capture and self.block.is_replayable:
            self._capture_graph(state)
        self.call_count += 1
        if self.graph is None:
            return self.step(state)
        return self.graph.replay_step(state)

    def _capture_graph(self, state: State) -> None:
        try:
            self.graph = CudaGraph(self.step, state)
        except Exception as error:  # CuPy's failures share no narrower base class
            self.max_capture_call = 0
            cause = "too little memory" if is_out_of_memory(error) else summarize_error(error)
            self.block.config.notes.add(f"plain launches in place of a CUDA graph: {cause}")
