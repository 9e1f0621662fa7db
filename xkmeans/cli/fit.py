"""xkmeans fit: open the input, fit, label, summarize, write."""

import re
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..io.output_directory import open_output_directory
from ..utils.progress import can_show_progress
from . import inputs, refit, terminal
from .params import (
    BackendParams,
    FitParams,
    InputParams,
    JsonFlag,
    OverwriteFlag,
    SizeParams,
    StreamingParams,
)

if TYPE_CHECKING:
    from ..pipeline.inputs import PipelineInput
    from ..report import Run

# Values × clusters above which a fit lasts long enough to need a progress bar.
_PROGRESS_BAR_MIN_WORK = 20_000_000
_SWEEP_CLUSTER_COUNT = 200  # about the sum of k over the default sweep


def run_fit(
    *,
    input_params: InputParams,
    k: Annotated[
        str, typer.Option("-k", metavar="K", help="A number of clusters, a range such as 1..9, or auto.")
    ] = "auto",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the labels, centres, model and report here.")
    ] = None,
    overwrite: OverwriteFlag = False,
    report: Annotated[bool, typer.Option(help="With --out, draw the pictures and report.html.")] = True,
    labels: Annotated[
        bool, typer.Option(help="--no-labels finds the centres only, and skips the last pass over the rows.")
    ] = True,
    sums: Annotated[
        str | None,
        typer.Option(
            "--sum", metavar="A,B", help="Total these columns in each cluster. Default: skewed amounts."
        ),
    ] = None,
    previous_path: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="RUN", help="Refit this run: keep its features, cluster numbers and names."
        ),
    ] = None,
    steps: Annotated[
        bool, typer.Option("--steps", help="Print the centres at each step of plain Lloyd.")
    ] = False,
    json: JsonFlag = False,
    fit_params: FitParams,
    size_params: SizeParams,
    backend_params: BackendParams,
    streaming_params: StreamingParams,
) -> None:
    """Cluster the rows of a table, tagged items, vectors or an array."""
    start_time = time.perf_counter()
    ks = parse_k(k)
    previous = None
    if previous_path is not None:
        previous = refit.load_previous_run(previous_path, input_params, fit_params, ks)
        input_params = refit.inherit_read_options(input_params, previous)
        fit_params = replace(fit_params, metric=previous.model.metric)  # type: ignore[arg-type]
        ks = len(previous.model.centers)
    has_one_k = isinstance(ks, int) or fit_params.has_given_centers
    is_plain_lloyd = fit_params.algorithm == "lloyd" or fit_params.has_given_centers
    if steps and not (has_one_k and (is_plain_lloyd or previous)):
        raise ValueError(
            "--steps needs plain Lloyd: give the centres to --init, or one -k with --algorithm lloyd."
        )
    size_params.check_combination(has_one_k, fit_params.sample)
    if streaming_params.resume and out is None:
        raise ValueError("--resume needs the --out of the interrupted run.")
    checkpoint_directory = None if out is None else out / "checkpoint"
    options = fit_params.get_kmeans_options() | asdict(backend_params)
    options["memory_limit"] = streaming_params.memory
    if not labels:
        _check_unlabeled_fit(has_one_k, input_params.label, sums)
        options["compute_labels"] = False
        report = False

    from ..analysis.features import restore_units
    from ..report.writer import check_outputs, write_run

    with ExitStack() as stack:
        directory = None if out is None else stack.enter_context(open_output_directory(out, "fit", overwrite))
        stack.enter_context(inputs.suggest_resume_on_failure(checkpoint_directory))
        if previous is None:
            data = inputs.open_fit_input(
                input_params, streaming_params, fit_params.metric, checkpoint_directory, sums
            )
        else:
            data = refit.open_refit_input(input_params, streaming_params, previous, checkpoint_directory)
            options["init"] = previous.model.centers
            sums = sums or previous.summary.get("sum_option")
        stack.enter_context(data)
        if sums:
            _check_summed_columns(data, sums)
        if fit_params.has_given_centers:
            options["init"] = inputs.read_initial_centers(fit_params.init, ks, data)
            ks = len(options["init"])
        if size_params.get_changed_flags() and isinstance(ks, int):
            options |= size_params.get_kmeans_options(data.count_limited_rows(fit_params.metric), ks)
        # A history holds the centers of every step, which could exceed the memory limit of a streamed fit.
        record_history = (steps or (is_plain_lloyd and report and out is not None)) and not data.is_streamed
        if steps and (data.is_streamed or data.is_sparse):
            raise ValueError("--steps prints every centre, so it takes neither streamed nor sparse input.")
        if directory is not None:
            directory.protect_inputs([Path(fit_params.init)] if fit_params.has_given_centers else [])
            check_outputs(data, directory, report, not isinstance(ks, int), record_history, labels)

        run = _fit_run(data, ks, fit_params.sample, options, record_history)
        extras: dict[str, Any] = {
            "read_options": input_params.reading.get_changed_values(),
            "sum_option": sums,
        }
        if steps and run.history is not None:
            extras["steps"] = restore_units(run.history.get_centers(run.model), run.model).tolist()
        run = replace(
            run, sums=sums, extras=run.extras | {key: value for key, value in extras.items() if value}
        )
        if previous is not None:
            run = replace(
                run, model=replace(run.model, names=previous.model.names), previous_model=previous.model
            )
        if directory is None:
            with terminal.show_spinner("Describing the clusters"):
                summary = run.summary | {"seconds": time.perf_counter() - start_time}
        else:
            with terminal.show_spinner(f"Writing to {out}"):
                summary = write_run(run, directory, report, start_time)

    if json:
        terminal.print_json(summary)
    else:
        terminal.print_summary(summary, out)


def _check_unlabeled_fit(has_fixed_k: bool, label_column: str | None, sums: str | None) -> None:
    if not has_fixed_k:
        raise ValueError("--no-labels needs one -k, such as -k 1000: choosing k compares labels.")
    if flag := (label_column and "--label") or (sums and "--sum"):
        raise ValueError(f"{flag} needs each row's cluster, so it cannot be used with --no-labels.")


def _check_summed_columns(data: "PipelineInput", sums: str) -> None:
    """Raise the errors of --sum before the fit."""
    from ..analysis.totals import read_columns
    from ..pipeline.inputs import TableInput

    if not isinstance(data, TableInput):
        raise ValueError("--sum needs a table that is read whole, but the input is read as shards.")
    read_columns(data.dataset, sums)


def parse_k(text: str) -> int | range | str:
    if text == "auto":
        return text
    match = re.fullmatch(r"([0-9]{1,18})(?:(?:\.\.|-|:)([0-9]{1,18}))?", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ValueError(
            f"-k must be an integer >= 1, an ascending range such as 1..9, or auto; got {text!r}."
        )
    if not match[2]:
        return int(match[1])
    from ..analysis.sweep import validate_ks

    ks = range(int(match[1]), int(match[2]) + 1)
    validate_ks(ks)  # before any data is read
    return ks


def _fit_run(
    data: "PipelineInput",
    ks: int | range | str,
    sample_size: int | None,
    options: dict[str, Any],
    record_history: bool,
) -> "Run":
    from ..analysis import choose_k
    from ..report import Run

    work = data.count_values(sample_size) * (ks if isinstance(ks, int) else _SWEEP_CLUSTER_COUNT)
    is_long_fit = data.is_streamed or work > _PROGRESS_BAR_MIN_WORK
    options = options | {"verbose": is_long_fit and can_show_progress()}
    history = None
    if record_history:
        from ..plots import History

        history = History()
        options["callback"] = history

    start_time = time.perf_counter()
    sweep = None
    if not isinstance(ks, int):
        sweep = choose_k(data.get_sweep_rows(sample_size, options), ks, **options)
        ks = sweep.best
    if sweep is None or data.is_streamed:  # the sweep of streamed input saw only a sample
        model, assignment = data.fit_model(ks, sample_size, options)
    else:
        model = data.attach_columns(sweep.model)
        assignment = None
    extras = {"seed": options["random_state"], "fit_seconds": time.perf_counter() - start_time}
    extras |= {name: options[name] for name in ("size_min", "size_max") if name in options}
    return Run(
        data, model, sweep, history, extras, assignment, has_labels=options.get("compute_labels", True)
    )
