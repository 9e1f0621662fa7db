"""One implementation in a process of its own: `python -m benchmarks.gpu.worker NAME [--warm-up]`.

It reads a list of cases as JSON on standard input, and prints a line of JSON as soon as each is measured.
A later line for the same case replaces the earlier one.
"""

import json
import sys
import time
import traceback
from statistics import median

import torch

from .cases import Case
from .data import check_result, make_rows, perturb_rows
from .implementations import IMPLEMENTATIONS

_MAX_REPEATS = 7
_SECONDS_OF_REPEATS = 0.3
_MIN_SECONDS_FOR_ONE_RUN = 1.5  # then the first call counts, since loading cached kernels adds little to it
_TOP_KERNEL_COUNT = 8


def prepare_case(prepare, case):
    rows = make_rows(case)
    if case.iteration_count is None:
        return rows, prepare(rows, case.k, None, None)
    init = rows[:, : case.k].clone()  # the rows are in random order
    if case.warm_start_iterations:
        init = prepare(rows, case.k, init, case.warm_start_iterations)().centers
        rows = perturb_rows(rows)
    return rows, prepare(rows, case.k, init, case.iteration_count)


def time_call(call):
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    return time.perf_counter() - start_time, result


def profile_call(call):
    """The seconds for which the device was busy, and the kernels that took longest."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        time_call(call)
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    kernels = [
        [event.key[:48], event.count, event.device_time_total / 1e6]
        for event in events
        if event.device_time_total
    ]
    return {
        "device_seconds": sum(seconds for *_, seconds in kernels),
        "launch_count": sum(count for _, count, _ in kernels),
        "top_kernels": kernels[:_TOP_KERNEL_COUNT],
    }


def measure_case(name, case):
    rows, call = prepare_case(IMPLEMENTATIONS[name], case)
    first_seconds, fit = time_call(call)
    times = [first_seconds] if first_seconds > _MIN_SECONDS_FOR_ONE_RUN and rows.shape[1] > 10**6 else []
    while len(times) < _MAX_REPEATS and sum(times) < _SECONDS_OF_REPEATS:
        times.append(time_call(call)[0])
    centers, labels = (torch.as_tensor(values, device="cuda") for values in fit[:2])
    objective, wrong_fraction = check_result(rows, centers, labels)
    return {
        "seconds": median(times),
        "times": times,
        "first_call_seconds": first_seconds,
        "iteration_count": None
        if fit.iteration_count is None
        else int(torch.as_tensor(fit.iteration_count).max()),
        "objective": objective,
        "wrong_label_fraction": wrong_fraction,
        "notes": fit.notes,
    }


def profile_case(name, case):
    _, call = prepare_case(IMPLEMENTATIONS[name], case)
    return profile_call(call)


def warm_up_case(name, case):
    _, call = prepare_case(IMPLEMENTATIONS[name], case)
    call()


def run_cases(run_case, name, cases):
    """Each case with the result of `run_case`, or with the cause of its failure."""
    for case in cases:
        try:
            result = run_case(name, case)
        except Exception as error:  # one case that a library cannot run must not hide the others
            traceback.print_exc()
            result = {"failure": f"{type(error).__name__}: {error}"[:300]}
        yield case, result


def main():
    name = sys.argv[1]
    cases = [Case(**fields) for fields in json.load(sys.stdin)]
    if "--warm-up" in sys.argv:
        list(run_cases(warm_up_case, name, cases))
        return
    measurements = {}
    for case, measurement in run_cases(measure_case, name, cases):
        measurements[case.name] = measurement
        print(json.dumps({case.name: measurement}), flush=True)
    # Profiles come last, because the profiler's callbacks stay attached and slow every later launch.
    for case, profile in run_cases(profile_case, name, cases if name == "xkmeans" else []):
        if "failure" not in profile:
            print(json.dumps({case.name: measurements[case.name] | profile}), flush=True)


if __name__ == "__main__":
    main()
