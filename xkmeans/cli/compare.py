"""xkmeans compare"""

import time
from typing import Any

from ..analysis import agreement
from ..api.fit import kmeans
from ..api.result import Clustering
from ..arrays import to_host
from ..errors import BackendUnavailableError
from ..pipeline.inputs import TableInput
from . import inputs, terminal
from .backends import BackendStatus, list_backends
from .commands import CompareCommand

_COLUMN_FORMATS = {
    "Backend": "{backend}",
    "Kernels": "{kernels}",
    "Best (s)": "{seconds:.4f}",
    "First (s)": "{first_seconds:.4f}",
    "Speed": "{speed:.2f}x",
    "Inertia": "{inertia:.8g}",
    "Same labels": "{same_labels:.2%}",
    "ARI": "{ari:.4f}",
}


def run_command(command: CompareCommand) -> None:
    k = command.k
    params = command.fit
    statuses = _select_backends(command.backend)
    dataset = inputs.read_dataset(inputs.find_input_files(command.input.data), command.input, params.metric)
    options = params.get_kmeans_options()
    if params.has_given_centers:
        options["init"] = inputs.read_initial_centers(params.init, k, TableInput(dataset))
    rows = dataset.sample(params.sample, params.random_state) if params.sample else dataset
    runs: list[dict[str, Any]] = []
    skipped: list[dict[str, Any]] = []
    reference_labels = None
    # The portable kernels are the reference, so they run first.
    for status in sorted(statuses, key=lambda status: status.kernels != "portable"):
        selection = {"backend": status.backend, "kernels": status.kernels}
        if not status.usable:
            skipped.append(selection | {"reason": status.format_detail()})
        if not status.usable or status.kernels is None:
            continue
        try:
            with terminal.show_spinner(f"Fitting on {status.backend} with the {status.kernels} kernels"):
                model, durations = _time_fits(rows, k, command.repeat + 1, options | selection)
        except (ValueError, BackendUnavailableError) as error:
            if reference_labels is None:
                raise
            skipped.append(selection | {"reason": str(error)})
            continue
        labels = to_host(model.labels)
        if reference_labels is None:
            reference_labels = labels
        measurements = {
            "seconds": min(durations[1:]),
            "first_seconds": durations[0],
            "inertia": float(model.inertia),
            "n_iter": int(model.n_iter),
            "same_labels": float((labels == reference_labels).mean()),
            "ari": agreement(labels, reference_labels).ari,
        }
        runs.append(selection | measurements)

    if command.json:
        terminal.print_json({"k": k, "rows": rows.matrix.shape[0], "runs": runs, "skipped": skipped})
    else:
        _print_comparison(runs, skipped)


def _select_backends(names_text: str | None) -> list[BackendStatus]:
    """The entries of the named backends, which must be usable, or of all backends."""
    statuses = list_backends()
    if names_text is None:
        return statuses
    backends = {status.backend: status for status in statuses if status.kernels is None}
    names = [name.strip() for name in names_text.split(",")]
    for name in names:
        if name not in backends:
            raise ValueError(f"--backend takes any of {', '.join(backends)}; got {name!r}.")
        if not backends[name].usable:
            raise ValueError(f"--backend {name} is not usable: {backends[name].format_detail()}")
    return [status for status in statuses if status.backend in names]


def _time_fits(rows: object, k: int, count: int, options: dict[str, Any]) -> tuple[Clustering, list[float]]:
    durations = []
    for _ in range(count):
        start_time = time.perf_counter()
        model = kmeans(rows, k, **options)
        durations.append(time.perf_counter() - start_time)
    return model, durations


def _print_comparison(runs: list[dict[str, Any]], skipped: list[dict[str, Any]]) -> None:
    rows = []
    for run in runs:
        speed = runs[0]["seconds"] / run["seconds"]
        rows.append([template.format(**run, speed=speed) for template in _COLUMN_FORMATS.values()])
    terminal.print_table(list(_COLUMN_FORMATS), rows, numeric_columns=range(2, len(_COLUMN_FORMATS)))
    terminal.print_line("")
    terminal.print_line(
        "Speed and agreement are relative to the first row. The first fit includes compilation."
    )
    for entry in skipped:
        name = " ".join(filter(None, (entry["backend"], entry["kernels"])))
        terminal.print_line(f"Not run on {name}: {entry['reason']}")
