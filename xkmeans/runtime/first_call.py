"""The first calls with an empty kernel cache: `portable` runs them while another process fills the cache."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..arrays import Array, is_sparse
from .job import Job
from .options import check_choice

# Work is in units of one multiplication of a matrix product, about 20 ps.
_COMPILATION_WORK = 4e11  # the kernels of one fit
_WORK_PER_SCORE = 64  # in addition to its d multiplications
_WORK_PER_ARRAY_VALUE = 128  # of an elementwise step, or of a sparse product
_PASSES_PER_FIT = 30
_PASSES_PER_ONE_COLUMN_FIT = 300  # the dynamic program has no matrix product
_TIMEOUT_SECONDS = 900

_BACKGROUND_SCRIPT = f"""
import faulthandler, os, sys
faulthandler.dump_traceback_later({_TIMEOUT_SECONDS}, exit=True)
if hasattr(os, "nice"):
    os.nice(19)
from xkmeans.api.compilation import compile_kernels
compile_kernels(sys.argv[1])
"""

# All three are keyed by input type.
_compiled_types: set[str] = set()
_requested_types: set[str] = set()
_portable_work: Counter[str] = Counter()


def get_input_type(data: Array) -> str:
    """The name of the kernels for these rows, such as "float32" or "sparse-float64"."""
    return "sparse-" * is_sparse(data) + data.dtype.name


def get_marker_path(input_type: str) -> Path | None:
    """The file that says that the cache has every kernel for `input_type`; None without a cache directory."""
    from ..kernels.cpu.kernel_cache import find_cache_directory  # loads Numba

    directory = find_cache_directory()
    return directory and directory / f"{input_type}.compiled"


def request_kernels(input_type: str) -> bool:
    """Whether "auto" may use the compiled kernels without a long wait. If not, start compiling them."""
    if input_type in _compiled_types:
        return True
    mode = os.environ.get("XKMEANS_COMPILE") or "background"
    check_choice("XKMEANS_COMPILE", mode, ("background", "foreground"))
    marker_path = get_marker_path(input_type)
    if mode == "foreground" or (marker_path is not None and os.path.exists(marker_path)):
        _compiled_types.add(input_type)
        return True
    # In a frozen or embedding program, `sys.executable` is that program.
    is_interpreter = Path(sys.executable or "").name.lower().startswith("python")
    if marker_path is not None and is_interpreter and input_type not in _requested_types:
        with suppress(OSError):  # another process has the lock, the cache is read-only, or none can start
            _start_background_process(marker_path.with_name("compile.lock"), input_type)
            _requested_types.add(input_type)
    return False


def should_run_portable(job: Job, data: Array) -> bool:
    """Whether `portable` finishes this job and the process's earlier ones sooner than the compiler."""
    input_type = get_input_type(data)
    # A checkpoint is valid only for the rounding of the kernel set that wrote it.
    if job.checkpoint is not None or request_kernels(input_type):
        return False
    _portable_work[input_type] += _estimate_portable_work(job)
    return _portable_work[input_type] < _COMPILATION_WORK


def _estimate_portable_work(job: Job) -> int:
    batch_size, n, d = job.matrix.shape
    if not job.metric.squared:
        score_work = _WORK_PER_ARRAY_VALUE * d
    elif is_sparse(job.matrix.data):
        d = job.matrix.data.nnz // n
        score_work = _WORK_PER_SCORE * d
    else:
        score_work = d
    pass_work = batch_size * n * (job.k * (score_work + _WORK_PER_SCORE) + _WORK_PER_ARRAY_VALUE * d)
    if not job.is_iterative:
        return pass_work
    return pass_work * (_PASSES_PER_ONE_COLUMN_FIT if job.matrix.shape[2] == 1 else _PASSES_PER_FIT)


def _start_background_process(lock_path: Path, input_type: str) -> None:
    """The lock file becomes the process's standard input, so the lock lasts exactly as long as it does."""
    options: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    flags = os.O_RDWR | os.O_CREAT
    if sys.platform == "win32":
        flags |= os.O_EXCL | os.O_TEMPORARY
        options["creationflags"] = subprocess.IDLE_PRIORITY_CLASS | subprocess.CREATE_NO_WINDOW
    else:
        options["process_group"] = 0  # the terminal's signals are for the parent
    import_paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, import_paths)),
        "NUMBA_CACHE_DIR": str(lock_path.parents[1]),
    }
    with open(os.open(lock_path, flags, 0o666), "rb") as lock_file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        command = [sys.executable, "-P", "-c", _BACKGROUND_SCRIPT, input_type]
        process = subprocess.Popen(command, stdin=lock_file, env=environment, cwd=lock_path.parent, **options)
    process.returncode = 0  # it is never waited for, which `Popen` would otherwise warn of
