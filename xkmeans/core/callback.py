"""Reporting the progress of a fit to a callback."""

from collections.abc import Callable
from dataclasses import dataclass

from ..arrays import Array


@dataclass(frozen=True)
class Step:
    """What a callback receives. If it returns a true value, the fit labels the rows and ends."""

    phase: str  # "seeding", "search", "minibatch" or "lloyd"
    run: int  # which of the `n_init` runs, from 0
    iteration: int  # within the phase, from 1; 0 for the seeding
    centers: Array  # (k, d), or (b, k, d) for a batch; not yet in their final order


class CallbackDispatcher:
    def __init__(self, callback: Callable[[Step], object] | None = None) -> None:
        self.callback = callback
        self.run = 0
        self.stopped = False

    def report_step(self, phase: str, iteration: int, centers: Array) -> None:
        if self.callback is not None and not self.stopped:
            self.stopped = bool(self.callback(Step(phase, self.run, iteration, centers)))


NO_CALLBACK = CallbackDispatcher()
