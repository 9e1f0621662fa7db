"""Compiles kernels for GPUs that need not be present: `python -m tests.gpu.compile_report < requests.pickle`.

This is a process of its own, because one that has imported Triton to interpret cannot compile.
"""

import json
import pickle
import re
import subprocess
import sys
from importlib import import_module

import triton

from xkmeans.arrays.nested import iterate_arrays
from xkmeans.kernels.cuda.launch import compile_kernel, get_cubin_path, get_parameter_types

INSTRUCTION = re.compile(
    r"/\*(?P<address>[0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?(?P<opcode>\w+)(?P<operands>.*?);"
)


def run_cuobjdump(option, path):
    return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, option, path], text=True)


def list_product_loop_opcodes(path):
    """The opcodes of the innermost loop that has a tensor-core instruction."""
    instructions = list(INSTRUCTION.finditer(run_cuobjdump("-sass", path)))
    index_of_address = {
        int(instruction["address"], 16): index for index, instruction in enumerate(instructions)
    }
    opcodes = [instruction["opcode"] for instruction in instructions]
    loops = []
    for index, instruction in enumerate(instructions):
        if instruction["opcode"] == "BRA":
            target = int(instruction["operands"].rpartition("0x")[2], 16)
            body = opcodes[index_of_address[target] : index + 1]
            if "HGMMA" in body or "HMMA" in body:
                loops.append(body)
    return min(loops, key=len, default=[])


def describe_binary(module, name, variant, capability):
    kernel = getattr(import_module(module), name)
    binary = compile_kernel(kernel, variant, capability)
    path = get_cubin_path(binary)
    usage = dict(re.findall(r"(REG|STACK):(\d+)", run_cuobjdump("-res-usage", path)))
    return {
        "kernel": name,
        "capability": capability,
        "constants": dict(variant.constants),
        "argument_count": len(list(iterate_arrays(variant.types))),
        "parameter_types": get_parameter_types(binary),
        "thread_count": 32 * variant.num_warps,
        "shared_bytes": binary.metadata.shared,
        "scratch_bytes": binary.metadata.global_scratch_size,
        "register_count": int(usage["REG"]),
        "spill_bytes": int(usage["STACK"]),
        "loop_opcodes": list_product_loop_opcodes(path),
        "path": path,
    }


if __name__ == "__main__":
    print(json.dumps([describe_binary(*request) for request in pickle.load(sys.stdin.buffer)]))
