"""Benchmark xkmeans against other libraries: python -m benchmarks [SUITE ...] [FILE.npy ... -k K]"""

import argparse
import os
from statistics import geometric_mean

import numpy as np

from .measurement import compute_objective, measure_in_subprocess, set_openblas_core_type
from .suites import SUITES, generate_same_job_cases, generate_same_work_cases
from .workloads import DATA_DIRECTORY, MixtureSpec, load_workload

AVX2_ENVIRONMENT = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
BEST_KNOWN_TOLERANCE = 3e-5  # the relative rounding error of the published objectives
NEAR_BEST_TOLERANCE = 1e-3


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Suites: {', '.join(SUITES)}")
    parser.add_argument("targets", nargs="*", default=["same-work"], help="suites, or .npy files")
    parser.add_argument("-k", type=int, default=256, help="the number of clusters, for files")
    parser.add_argument("--data", default=DATA_DIRECTORY, help="a directory of additional workloads")
    parser.add_argument("--avx2", action="store_true", help="restrict xkmeans and OpenBLAS to AVX2")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(AVX2_ENVIRONMENT)
    else:
        set_openblas_core_type()
    for target in arguments.targets:
        if target in SUITES:
            run_suite(target, SUITES[target](), arguments.data)
        elif os.path.isfile(target):
            run_suite("same-work", generate_same_work_cases([(target, arguments.k)]), arguments.data)
            run_suite("same-job", generate_same_job_cases([(target, arguments.k)]), arguments.data)
        else:
            parser.error(f"{target} is neither a suite nor a file")


def run_suite(name, cases, data_directory):
    print(f"\n== {name}: median seconds (first call) and median objective, relative to the first row")
    speedups = [speedup for case in cases if (speedup := run_case(case, data_directory))]
    if speedups:
        mean_speedup = geometric_mean(speedups)
        print(
            f"-- against the fastest peer: {mean_speedup:.2f}x geometric mean, {min(speedups):.2f}x minimum"
        )


def run_case(case, data_directory):
    """Print the results of `case`, and return the speedup of xkmeans over the fastest peer, if any ran."""
    X = load_workload(case.workload, data_directory)
    if X is None:
        print(f"{case.workload}: skipped, as it is not in {data_directory}")
        return None
    shape = " × ".join(map(str, X.shape))
    print(f"{get_workload_name(case.workload)} {shape} {X.dtype}, k={case.k} {case.note}", flush=True)
    durations = []
    baseline_objective = case.best_known_objective
    for name, prepare_call in case.implementations.items():
        try:
            measurement = measure_in_subprocess(
                prepare_call, X, case.k, case.max_repeats, case.measure_memory
            )
        except ImportError as error:
            print(f"  {name:18} not installed ({error.name})")
            continue
        durations.append(measurement.median_seconds)
        time_ratio = durations[-1] / durations[0]
        line = f"  {name:18}{durations[-1]:10.6f} ({measurement.cold_seconds:5.2f}) {time_ratio:6.2f}x"
        if objectives := compute_objectives(X, measurement.centers, case.metric):
            baseline_objective = baseline_objective or float(np.median(objectives))
            line += f"  objective {np.median(objectives) / baseline_objective:.4f}"
        if case.best_known_objective:
            line += format_success_counts(objectives, case.best_known_objective)
        if case.measure_memory:
            line += f"  peak {measurement.peak_bytes / 1e6:.0f} MB"
        print(line, flush=True)
    return min(durations[1:]) / durations[0] if len(durations) > 1 else None


def get_workload_name(workload):
    if not isinstance(workload, MixtureSpec):
        return workload
    return "clustered" if workload.cluster_count else "noise"


def compute_objectives(X, all_centers, metric):
    """Return the objective of each call that returned centers, evaluating identical centers once."""
    all_centers = [centers for centers in all_centers if centers is not None]
    distinct_centers = {centers.tobytes(): centers for centers in all_centers}
    objectives = {key: compute_objective(X, centers, metric) for key, centers in distinct_centers.items()}
    return [objectives[centers.tobytes()] for centers in all_centers]


def format_success_counts(objectives, best_known_objective):
    excess = np.array(objectives) / best_known_objective - 1
    return (
        f" of the best known; of {len(excess)} seeds, {(excess < BEST_KNOWN_TOLERANCE).sum()} reach it, "
        f"{(excess <= NEAR_BEST_TOLERANCE).sum()} within {NEAR_BEST_TOLERANCE:.1%}, worst {excess.max():+.2%}"
    )


if __name__ == "__main__":
    main()
