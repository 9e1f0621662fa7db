"""Matching a job to its checkpoint: the settings and data that must be unchanged for a run to resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import __version__
from ..arrays import Array
from ..io.shards import Shards, read_shards
from ..sources.checkpoint import Checkpoint, compute_digest
from .job import Job
from .options import Options, convert_limit, draw_seed
from .validation import InputData, as_matrix, reshape_flat_array


@contextmanager
def attach_checkpoint(job: Job, options: Options) -> Iterator[tuple[Job, int]]:
    """Yield the job of a fit, with its checkpoint if any, and its seed. Success removes the checkpoint."""
    if options.checkpoint is None:
        if options.resume:
            raise ValueError("resume=True needs checkpoint=, the directory that the first run was given.")
        yield job, draw_seed(options.random_state)
        return
    if not job.metric.additive:
        raise ValueError(f"A fit with metric={job.metric.name!r} runs in memory, and has no checkpoints.")
    if callable(options.init):
        raise ValueError("A checkpoint cannot record a function as init. Pass the centres instead.")
    checkpoint = Checkpoint(options.checkpoint, options.resume)
    matrix = job.matrix
    if isinstance(matrix.data, np.ndarray) and not matrix.batched:
        matrix = replace(matrix, data=read_shards(matrix.data[0]))
    seed = checkpoint.seed if options.random_state is None else None
    if seed is None:
        seed = draw_seed(options.random_state)
    checkpoint.begin_job(_collect_settings(job, options) | {"seed": seed}, _collect_fingerprints(matrix))
    yield replace(job, matrix=matrix, checkpoint=checkpoint), seed
    checkpoint.remove_files()


@contextmanager
def attach_labeling_checkpoint(job: Job, centers: Array, directory: Path, resume: bool) -> Iterator[Job]:
    """Yield a job that labels rows with `centers`, with a checkpoint. Success removes the checkpoint."""
    checkpoint = Checkpoint(directory, resume)
    model_digest = compute_digest(centers, job.metric.name)
    settings = {"the model": model_digest, "the memory limit": job.resources.memory_bytes}
    checkpoint.begin_job(settings, _collect_fingerprints(job.matrix))
    yield replace(job, checkpoint=checkpoint)
    checkpoint.remove_files()


def _collect_fingerprints(matrix: InputData) -> list[tuple[str, object]]:
    """The name of each part of the data, and JSON values that change when its content does."""
    if isinstance(matrix.data, Shards):
        return [(part.name, part.compute_fingerprint()) for part in matrix.data.parts]
    if matrix.lazy is None:
        raise ValueError("A checkpoint needs dense rows: files, a Dask array, or one array on the host.")
    return [("the Dask array", matrix.lazy.name)]  # a hash of its task graph


def _collect_settings(job: Job, options: Options) -> dict[str, object]:
    """The settings that a resumed fit must repeat. The keys appear in the error message for a mismatch."""
    return {
        "k": job.k,
        "metric": job.metric.name,
        "init": _describe_centers(options.init),
        "start": _describe_centers(options.start),
        "n_init": options.run_count,
        "max_iter": options.max_iter,
        "tol": float(options.tol),
        "algorithm": options.algorithm,
        "compute_labels": options.compute_labels,
        "size_min": convert_limit(options.size_min),
        "size_max": convert_limit(options.size_max),
        "the memory limit": job.resources.memory_bytes,
        "backend": job.resources.backend,
        "kernels": job.resources.kernels,
        "sample_weight": None if job.weights is None else compute_digest(job.weights),
        "the version of xkmeans": __version__,
    }


def _describe_centers(centers: Array | str | None) -> str | None:
    if centers is None or isinstance(centers, str):
        return centers
    return f"the centres {compute_digest(as_matrix(reshape_flat_array(centers)).to_dense())}"
