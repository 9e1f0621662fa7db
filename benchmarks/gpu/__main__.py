"""On a machine with a GPU, run the tests and time xkmeans beside its peers: python -m benchmarks.gpu"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from importlib.metadata import distributions
from pathlib import Path

from xkmeans.runtime.backends import probe_backend

from .cases import MILLION, SUITES, list_cases
from .report import find_gpu_work, format_table, list_missed_targets

ROOT = Path(__file__).resolve().parents[2]
PACKAGE_PREFIXES = ("cupy", "triton", "torch", "numpy", "numba", "flash", "faiss")
SANITIZED_CODE = (
    "from xkmeans.runtime.kernel_selection import *; assert list_kernel_sets('cupy')['cuda'].usable"
)
WARM_UP_PROCESSES = 2  # for each implementation


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"), help="the results file")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each process")
    parser.add_argument(
        "--suites", nargs="*", choices=list(SUITES), default=list(SUITES), help="what to time"
    )
    parser.add_argument(
        "--tests", nargs="*", default=["tests"], help="pytest's arguments; none skips the tests"
    )
    parser.add_argument("--sanitize", action="store_true", help="run the self-test under compute-sanitizer")
    return parser.parse_args()


def run_process(command, timeout, input_text=""):
    """The exit status, or None after a timeout, and the output until then."""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        process = subprocess.run(
            command,
            input=input_text.encode(),
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=environment,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        return None, (error.stdout or b"").decode()
    return process.returncode, process.stdout.decode()


def run_worker(name, cases, timeout, *flags):
    command = [sys.executable, "-m", "benchmarks.gpu.worker", name, *flags]
    _, output = run_process(command, timeout, json.dumps(list(map(asdict, cases))))
    lines = (line for line in output.splitlines() if line.startswith('{"'))
    return {case_name: values for line in lines for case_name, values in json.loads(line).items()}


def list_warm_up_cases(cases):
    """One smaller case for each shape, which compiles the same kernels."""
    distinct = {(case.shape, case.k, case.dtype, case.iteration_count is None): case for case in cases}
    return [
        replace(
            case, shape=(case.shape[0], min(case.shape[1], MILLION), case.shape[2]), warm_start_iterations=0
        )
        for case in distinct.values()
    ]


def run_untimed_work(arguments, cases_by_implementation):
    """Run the checks while the implementations fill their kernel caches. Returns each check's status."""
    commands = {}
    if arguments.tests:
        workers = str(max(os.cpu_count() // 2, 1))
        options = ["-q", "--tb=short", "-m", "not exhaustive", "-n", workers]
        commands["tests"] = [sys.executable, "-m", "pytest", *options, *arguments.tests]
    if arguments.sanitize:
        commands["sanitizer"] = [
            "compute-sanitizer",
            "--error-exitcode=1",
            sys.executable,
            "-c",
            SANITIZED_CODE,
        ]
    with ThreadPoolExecutor(64) as pool:
        checks = {
            name: pool.submit(run_process, command, arguments.timeout) for name, command in commands.items()
        }
        for name, cases in cases_by_implementation.items():
            for first in range(WARM_UP_PROCESSES):
                part = list_warm_up_cases(cases)[first::WARM_UP_PROCESSES]
                pool.submit(run_worker, name, part, arguments.timeout, "--warm-up")
    return {
        name: dict(zip(("status", "output"), check.result(), strict=True)) for name, check in checks.items()
    }


def describe_machine():
    versions = {package.name.lower(): package.version for package in distributions() if package.name}
    return {
        "backend": probe_backend("cupy").detail,
        "cpu_count": os.cpu_count(),
        "python": platform.python_version(),
        "versions": {name: versions[name] for name in sorted(versions) if name.startswith(PACKAGE_PREFIXES)},
    }


def main():
    arguments = parse_arguments()
    if not (status := probe_backend("cupy")).usable:
        sys.exit(f"This needs a GPU. {status.format_message()}")
    start_time = time.monotonic()
    cases = [case for case in list_cases() if case.suite in arguments.suites]
    names = dict.fromkeys(name for case in cases for name in SUITES[case.suite])
    cases_by_implementation = {name: [case for case in cases if name in SUITES[case.suite]] for name in names}
    measurements = {case.name: {} for case in cases}
    results = describe_machine() | {
        "checks": run_untimed_work(arguments, cases_by_implementation),
        "measurements": measurements,
    }

    for name, implementation_cases in cases_by_implementation.items():
        arguments.out.write_text(json.dumps(results, indent=1), "utf-8")
        print(f"{time.monotonic() - start_time:.0f} s: timing {name}", flush=True)
        for case_name, values in run_worker(name, implementation_cases, arguments.timeout).items():
            measurements[case_name][name] = values
        for case in (
            implementation_cases
        ):  # where xkmeans converges early, its peers run no more iterations than it did
            if name == "xkmeans" and case.iteration_count:
                xkmeans_values = measurements[case.name].get(name, {})
                case.iteration_count = xkmeans_values.get("iteration_count", case.iteration_count)

    failures = [
        f"the {name} failed or timed out" for name, check in results["checks"].items() if check["status"] != 0
    ]
    failures += list_missed_targets(cases, measurements)
    results |= {"gpu_work": find_gpu_work(cases, measurements), "failures": failures}
    arguments.out.write_text(json.dumps(results, indent=1), "utf-8")
    print(
        *(check["output"] for check in results["checks"].values()),
        format_table(cases, measurements),
        sep="\n",
    )
    print(f"Host rows gain from the GPU from n × d × k = {results['gpu_work']}")
    print(*(failures or ["All passed."]), f"The results are in {arguments.out}.", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
