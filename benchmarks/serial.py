"""The serial fraction of a fit, for Amdahl's law: python -m benchmarks.serial [DATA_DIRECTORY]"""

import sys
from statistics import median

from xkmeans.kernels.cpu import base

from .implementations import prepare_xkmeans_lloyd
from .measurement import time_call
from .suites import DENSE_WORKLOADS
from .workloads import DATA_DIRECTORY, load_workload

REPEAT_COUNT = 5
PROJECTED_CORE_COUNT = 16


def instrument_parallel_calls():
    """Return a list to which the duration of every multithreaded kernel call is appended from now on."""
    durations = []
    run_in_threads = base.run_in_threads

    def run_and_record(worker, thread_count):
        result, seconds = time_call(run_in_threads, worker, thread_count)
        if thread_count > 1:
            durations.append(seconds)
        return result

    base.run_in_threads = run_and_record
    return durations


def measure_serial_seconds(fit_centers, parallel_durations):
    parallel_durations.clear()
    _, seconds = time_call(fit_centers, 0)
    return seconds - sum(parallel_durations)


def main(data_directory=DATA_DIRECTORY):
    parallel_durations = instrument_parallel_calls()
    for name, k in DENSE_WORKLOADS:
        X = load_workload(name, data_directory)
        if X is None:
            continue
        fit_with_one_thread = prepare_xkmeans_lloyd(X, k, n_threads=1)
        fit_with_two_threads = prepare_xkmeans_lloyd(X, k, n_threads=2)
        total_seconds = median(time_call(fit_with_one_thread, 0)[1] for _ in range(REPEAT_COUNT))
        serial_seconds = median(
            measure_serial_seconds(fit_with_two_threads, parallel_durations) for _ in range(REPEAT_COUNT)
        )
        serial_fraction = serial_seconds / total_seconds
        max_speedup = 1 / (serial_fraction + (1 - serial_fraction) / PROJECTED_CORE_COUNT)
        print(
            f"{name}, k={k}: {serial_fraction:.1%} of {total_seconds:.3f} s is serial; "
            f"{PROJECTED_CORE_COUNT} cores give at most {max_speedup:.1f}x"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
