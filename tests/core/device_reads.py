"""Counting the reads from array-api-strict's `device1` that are made outside `xkmeans.kernels`."""

import sys
from dataclasses import dataclass, field

import array_api_strict
import numpy as np

from xkmeans.arrays import count_bytes

DEVICE = array_api_strict.Device("device1")
_ARRAY_TYPE = type(array_api_strict.asarray(0))
_COPYING_METHODS = ("__dlpack__", "__bool__", "__float__", "__int__", "__index__")


def move_to_device(values):
    return array_api_strict.asarray(np.asarray(values), device=DEVICE)


@dataclass
class ReadLog:
    callers: list = field(default_factory=list)
    byte_count: int = 0

    def record_read(self, array, byte_count):
        if array.device != DEVICE:
            return
        frame = sys._getframe()
        modules = []
        while frame is not None:
            modules.append(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
        callers = [name for name in modules if name.startswith("xkmeans.") and ".arrays" not in name]
        if callers and not callers[0].startswith("xkmeans.kernels"):
            self.callers.append(callers[0])
            self.byte_count += byte_count


def start_read_log(monkeypatch):
    """Log copies to the host, and the operations whose output shape depends on the values."""
    log = ReadLog()

    def wrap_function(owner, name, list_reads):
        function = getattr(owner, name)

        def call_function(*args, **kwargs):
            for array, byte_count in list_reads(*args):
                log.record_read(array, byte_count)
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, call_function)

    def list_mask_reads(array, key, *_):
        is_mask = isinstance(key, _ARRAY_TYPE) and key.dtype == array_api_strict.bool
        return [(key, 8)] if is_mask else []

    for name in _COPYING_METHODS:
        wrap_function(_ARRAY_TYPE, name, lambda array: [(array, count_bytes(array))])
    for name in ("__getitem__", "__setitem__"):
        wrap_function(_ARRAY_TYPE, name, list_mask_reads)
    for name in ("nonzero", "unique_values", "unique_counts", "unique_inverse", "unique_all"):
        wrap_function(array_api_strict, name, lambda array: [(array, 8)])
    return log
