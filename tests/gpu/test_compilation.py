"""Every kernel, as the host code launches it, compiles for Ampere and Hopper. No GPU is needed."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from xkmeans.kernels.center_groups import CenterGroups
from xkmeans.kernels.reductions import FARTHEST_PER_CLUSTER

from ..reference import make_blobs
from .blocks import BlockComparison

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SCAN_KERNELS = {"assign_labels_kernel", "find_candidates_kernel"}
TENSOR_CORE_OPCODES = {80: "HMMA", 90: "HGMMA"}
MIN_SHARED_BYTES = 99 * 1024  # of any supported GPU


def launch_every_kernel(cuda, context, d, dtype, metric):
    X = make_blobs(80, d, 5).astype(dtype)
    comparison = BlockComparison(cuda.CudaBlock, context, X, metric)
    centers = context.asarray(comparison.check_iterations(X[None, :5].astype(float), 2))
    block = comparison.actual
    block.argsort_rows(FARTHEST_PER_CLUSTER.compute(comparison.assign_rows(centers)[0]).costs)
    block.find_nearest_routed(centers, CenterGroups(centers, context.arange(5, np.int32)[None]), 1)
    block.compute_costs(centers, slice(0, 3), np.float64)
    block.compute_potential_reduction(centers, block.squared_norms)
    block.argsort_rows(context.full((1, 1030), 0.0))
    block.select_rows(context.arange(3), None, block.config).find_merge_partners(context.full((1, 3), 1.0))


def compile_variants(launches, capabilities):
    requests = [
        [kernel.__module__, kernel.__name__, variant, capability]
        for kernel, variant in dict.fromkeys(launches)
        for capability in capabilities
    ]
    process = subprocess.run(
        [sys.executable, "-m", "tests.gpu.compile_report"],
        input=pickle.dumps(requests),
        capture_output=True,
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    assert process.returncode == 0, process.stderr.decode()
    return json.loads(process.stdout)


def check_launch_requirements(binary):
    # The launcher passes a 64-bit word for each argument, and null for Triton's scratch pointers.
    assert set(binary["parameter_types"]) == {"u64"}
    assert len(binary["parameter_types"]) >= binary["argument_count"]
    assert binary["scratch_bytes"] == 0
    assert binary["shared_bytes"] <= MIN_SHARED_BYTES
    if binary["kernel"] == "add_rows_kernel":
        assert binary["spill_bytes"] == 0
    if binary["kernel"] in SCAN_KERNELS:
        assert {TENSOR_CORE_OPCODES[binary["capability"]], "LDGSTS"} <= set(binary["loop_opcodes"])


@pytest.mark.usefixtures("bounds_at_any_size")
def test_hopper_scans_have_no_spills_and_few_instructions_per_score(cuda, context, launches):
    launch_every_kernel(cuda, context, 128, np.float16, "euclidean")
    binaries = compile_variants(launches, [90])
    for binary in binaries:
        check_launch_requirements(binary)
    scans = [binary for binary in binaries if binary["kernel"] in SCAN_KERNELS]
    assert len(scans) == 3
    for scan in scans:
        scores_per_thread = scan["constants"]["BLOCK_N"] * scan["constants"]["BLOCK_K"] / scan["thread_count"]
        stores_bounds = "STG" in scan["loop_opcodes"]
        assert not {"STL", "LDL"} & set(scan["loop_opcodes"])
        assert len(scan["loop_opcodes"]) / scores_per_thread <= (7 if stores_bounds else 6)


@pytest.mark.usefixtures("bounds_at_any_size")
def test_wide_rows_compile_for_ampere(cuda, context, launches):
    launch_every_kernel(cuda, context, 130, np.float64, "cosine")
    for binary in compile_variants(launches, [80]):
        check_launch_requirements(binary)
