"""Speedups, targets and the printed table, from the measurements of each case and implementation."""

import math
from statistics import geometric_mean

from .cases import SUITES, TARGETS


def compute_speedup(case, measurements):
    """Over the fastest peer that ran, or None."""
    tested, *peers = (measurements[case.name].get(name, {}).get("seconds") for name in SUITES[case.suite])
    peers = [seconds for seconds in peers if seconds is not None]
    return min(peers) / tested if tested and peers else None


def list_missed_targets(cases, measurements):
    missed = []
    for suite, (mean_target, min_target) in TARGETS.items():
        speedups = [compute_speedup(case, measurements) for case in cases if case.suite == suite]
        if None in speedups:
            missed.append(f"{suite}: {speedups.count(None)} cases were not compared")
        elif speedups and (geometric_mean(speedups) < mean_target or min(speedups) < min_target):
            missed.append(
                f"{suite}: the targets are {mean_target}x in geometric mean and {min_target}x at least"
            )
    for case in cases:
        actual = measurements[case.name].get("xkmeans", {})
        if actual.get("wrong_label_fraction"):
            missed.append(f"{case.name}: the labels are not exact")
        if actual.get("objective", 0) > measurements[case.name].get("e-means", {}).get("objective", math.inf):
            missed.append(f"{case.name}: the objective is above e-means's")
    return missed


def find_gpu_work(cases, measurements):
    """The least n × d × k from which host rows always gained from the GPU: the value for `GPU_WORK`."""
    work = None
    for case in reversed([case for case in cases if case.suite == "host rows"]):
        if (compute_speedup(case, measurements) or 0) <= 1:
            break
        work = math.prod(case.shape) * case.k
    return work


def format_measurement(measurement):
    if "failure" in measurement:
        return measurement["failure"]
    text = (
        f"{1000 * measurement['seconds']:9.2f} ms, objective {measurement['objective']:.5g}, "
        f"{measurement['wrong_label_fraction']:.2%} not nearest, {measurement['iteration_count']} iterations"
    )
    if "top_kernels" not in measurement:
        return text
    kernels = ", ".join(
        f"{name[:22]} {1000 * seconds:.1f} ({count})" for name, count, seconds in measurement["top_kernels"]
    )
    busy = f"busy {1000 * measurement['device_seconds']:.1f} ms in {measurement['launch_count']} launches"
    return f"{text}\n    {busy}: {kernels}"


def format_table(cases, measurements):
    lines = []
    speedups = {}
    for case in cases:
        speedup = compute_speedup(case, measurements)
        lines.append(case.name + (f": {speedup:.2f}x" if speedup else ""))
        lines += [
            f"  {name:22}{format_measurement(values)}" for name, values in measurements[case.name].items()
        ]
        if speedup:
            speedups.setdefault(case.suite, []).append(speedup)
    for suite, values in speedups.items():
        lines.append(f"{suite}: {geometric_mean(values):.2f}x in geometric mean, {min(values):.2f}x at least")
    return "\n".join(lines)
