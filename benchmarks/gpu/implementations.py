"""Each library's fit. A function does the untimed set-up, and returns the call to time."""

from functools import partial
from importlib import import_module
from typing import NamedTuple

import torch


class Fit(NamedTuple):
    centers: object
    labels: object
    iteration_count: object = None
    notes: tuple = ()


def prepare_xkmeans(rows, k, init, iteration_count, backend="auto"):
    from xkmeans import kmeans

    options = {"init": init, "max_iter": iteration_count, "tol": 0}
    if init is None:
        options = {"random_state": 0}

    def run_fit():
        result = kmeans(rows, k, backend=backend, **options)
        assert result.kernels == ("cpu" if backend == "numpy" else "cuda"), result.notes
        return Fit(result.centers, result.labels, result.n_iter, result.notes)

    return run_fit


def prepare_xkmeans_on_host(backend, rows, k, init, iteration_count):
    return prepare_xkmeans(rows.cpu().numpy(), k, init.cpu().numpy(), iteration_count, backend)


def prepare_flash(module_name, function_name, rows, k, init, iteration_count):
    """Both libraries' labels are those of the centers before the last update."""
    run_batch = getattr(import_module(module_name), function_name)
    init = init.to(rows.dtype)

    def run_fit():
        labels, centers, count = run_batch(
            rows, k, max_iters=iteration_count, tol=0.0, init_centroids=init.clone()
        )
        return Fit(centers, labels, count)

    return run_fit


def prepare_emeans(rows, k, init, iteration_count):
    from faiss.contrib.e_means import Emeans

    def run_fit():
        model = Emeans(rows.shape[2], k, assignment_backend="triton")
        model.train(rows[0])
        _, labels = model.assign(rows[0])
        return Fit(torch.as_tensor(model.centroids)[None], torch.as_tensor(labels)[None])

    return run_fit


IMPLEMENTATIONS = {
    "xkmeans": prepare_xkmeans,
    # This entry point selects flashlib's CuTe kernels where they are installed and faster.
    "flashlib": partial(prepare_flash, "flashlib.primitives.kmeans", "flash_kmeans"),
    # The package's own name for it silently becomes plain PyTorch if this module does not load.
    "flash-kmeans": partial(prepare_flash, "flash_kmeans.kmeans_triton_impl", "batch_kmeans_Euclid"),
    "e-means": prepare_emeans,
    "xkmeans from the host": partial(prepare_xkmeans_on_host, "cupy"),
    "xkmeans on the CPU": partial(prepare_xkmeans_on_host, "numpy"),
}
