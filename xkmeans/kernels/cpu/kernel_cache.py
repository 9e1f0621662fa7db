"""The directory of compiled kernels, with one file for each kernel and signature.

Numba's own cache is not used. It misses an edit to a function that a kernel calls from another file, ignores
a directory that is read-only, and can mix up two signatures when two processes write to it at once.
"""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import config, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from ...utils.atomic import replace_atomically
from .simd.target import FEATURES

_SOURCE_DIRECTORY = Path(__file__).parent


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _compute_build_digest() -> str:
    """A digest of all that determines the machine code: the sources, the compiler and the CPU."""
    source_paths = sorted(_SOURCE_DIRECTORY.rglob("*.py"))
    source_paths += [_SOURCE_DIRECTORY.parent / name for name in ("partition.py", "ties.py")]
    source_digest = hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()
    compiler = (sys.implementation.cache_tag, numba.__version__, binding.llvm_version_info)
    cpu_name = vars(config)["CPU_NAME"] or binding.get_host_cpu_name()
    return _compute_digest(source_digest, compiler, binding.get_process_triple(), cpu_name, sorted(FEATURES))


@cache
def find_cache_directory() -> Path | None:
    """The first of Numba's three cache locations that is writable, or was filled for some input type."""
    name = f"xkmeans-{_compute_build_digest()}"
    parents = [vars(config)["CACHE_DIR"], _SOURCE_DIRECTORY / "__pycache__", user_cache_dir("numba", False)]
    for parent in filter(None, parents):
        directory = Path(parent, name).absolute()
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK) or any(directory.glob("*.compiled")):
                return directory
    return None


@cache
def _print_compilation_notice() -> None:
    """Explain the delay, once in a process."""
    frequency = "once"
    if find_cache_directory() is None:
        frequency = "in every run, until NUMBA_CACHE_DIR names a writable directory"
    notice = f"compiling the CPU kernels for this machine ({frequency}; a few seconds)"
    print(f"xkmeans: {notice}", file=sys.stderr)


class KernelCache(NullCache):
    """The cache of one kernel's dispatcher. After an I/O error, such as a full disk, it acts as empty."""

    save_error: OSError | None = None  # the latest of any kernel in this process

    def __init__(self, kernel_name: str) -> None:
        self._kernel_name = kernel_name

    def load_overload(self, signature: object, target_context: BaseContext) -> CompileResult | None:
        try:
            payload = pickle.loads(self._get_path(signature).read_bytes())
        except OSError:
            _print_compilation_notice()
            return None
        return CompileResult._rebuild(target_context, *payload)

    def save_overload(self, signature: object, result: CompileResult) -> None:
        try:
            with replace_atomically(self._get_path(signature)) as temporary_path:
                temporary_path.write_bytes(serialize.dumps(result._reduce()))
        except OSError as error:
            KernelCache.save_error = error.with_traceback(None)

    def _get_path(self, signature: object) -> Path:
        directory = find_cache_directory()
        if directory is None:
            raise FileNotFoundError("No cache directory is writable.")
        return directory / f"{self._kernel_name}-{_compute_digest(signature)}.pickle"
