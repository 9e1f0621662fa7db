"""Reporting the progress of a fit to a callback."""

from collections.abc import Callable
from dataclasses import dataclass

from ..arrays import Array


@dataclass(frozen=True)
class Step:
    """The state of a fit, as its `callback` receives it. If the callback returns a true value, the fit ends.

    Attributes
    ----------
    phase : {"seeding", "search", "minibatch", "lloyd"}
        The part of the algorithm that made this step.
    run : int
        The index of the run, from 0 to `n_init` − 1.
    iteration : int
        The step within the phase, from 1. It is 0 for the seeding.
    centers : array (k, d) or (b, k, d)
        A copy of the centres, which are not yet in their final order.

    Examples
    --------
    >>> from xkmeans import kmeans
    >>> steps = []
    >>> result = kmeans([[0, 0], [2, 0], [9, 0]], 2, init=[[0, 0], [9, 0]], callback=steps.append)
    >>> steps[1].phase, steps[1].centers.tolist()
    ('lloyd', [[1.0, 0.0], [9.0, 0.0]])
    """

    phase: str
    run: int
    iteration: int
    centers: Array


class CallbackDispatcher:
    def __init__(self, callback: Callable[[Step], object] | None = None) -> None:
        self.callback = callback
        self.run = 0
        self.stopped = False

    def report_step(self, phase: str, iteration: int, centers: Array) -> None:
        if self.callback is not None and not self.stopped:
            self.stopped = bool(self.callback(Step(phase, self.run, iteration, centers)))


NO_CALLBACK = CallbackDispatcher()
