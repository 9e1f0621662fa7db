"""xkmeans fit: open the input, fit, label, summarize, write."""

import re
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.features import restore_units
from ..analysis.sweep import choose_k, validate_ks
from ..analysis.totals import read_columns
from ..io.output_directory import open_output_directory
from ..pipeline.inputs import PipelineInput, TableInput
from ..report import Run
from ..report.writer import check_outputs, write_run
from ..utils.progress import can_show_progress
from . import inputs, refit, terminal
from .commands import FitCommand

# Values × clusters above which a fit lasts long enough to need a progress bar.
_PROGRESS_BAR_MIN_WORK = 20_000_000
_SWEEP_CLUSTER_COUNT = 200  # about the sum of k over the default sweep


def run_command(command: FitCommand) -> None:
    start_time = time.perf_counter()
    ks = parse_k(command.k)
    previous = None
    if command.previous_path is not None:
        previous = refit.load_previous_run(command.previous_path, command, ks)
        ks = len(previous.model.centers)
    _check_flags(command, has_one_k=isinstance(ks, int) or command.fit.has_given_centers)
    out = command.out
    checkpoint_directory = None if out is None else out / "checkpoint"
    report = command.report and command.labels and out is not None
    options: dict[str, Any] = {}

    with ExitStack() as stack:
        directory = None
        if out is not None:
            directory = stack.enter_context(open_output_directory(out, "fit", command.overwrite))
        stack.enter_context(inputs.suggest_resume_on_failure(checkpoint_directory))
        if previous is None:
            data = inputs.open_fit_input(command, checkpoint_directory)
        else:
            command = refit.inherit_options(command, previous)
            data = refit.open_refit_input(command, previous, checkpoint_directory)
            options["init"] = previous.model.centers
        stack.enter_context(data)
        _check_input(command, data)
        params = command.fit
        if params.has_given_centers:
            options["init"] = inputs.read_initial_centers(params.init, ks, data)
            ks = len(options["init"])
        if command.sizes.get_changed_flags() and isinstance(ks, int):
            options |= command.sizes.get_kmeans_options(data.count_limited_rows(params.metric), ks)
        # A history holds the centers of every step, which could exceed the memory limit of a streamed fit.
        record_history = (command.steps or (params.is_plain_lloyd and report)) and not data.is_streamed
        if directory is not None:
            directory.protect_inputs([Path(params.init)] if params.has_given_centers else [])
            check_outputs(data, directory, report, not isinstance(ks, int), record_history, command.labels)

        run = _fit_run(command, data, ks, options, record_history)
        if previous is not None:
            model = replace(run.model, names=previous.model.names)
            run = replace(run, model=model, previous_model=previous.model)
        if directory is None:
            with terminal.show_spinner("Describing the clusters"):
                summary = run.summary | {"seconds": time.perf_counter() - start_time}
        else:
            with terminal.show_spinner(f"Writing to {out}"):
                summary = write_run(run, directory, report, start_time)

    if command.json:
        terminal.print_json(summary)
    else:
        terminal.print_summary(summary, out)


def _check_flags(command: FitCommand, has_one_k: bool) -> None:
    if command.steps and not (has_one_k and (command.fit.is_plain_lloyd or command.previous_path)):
        raise ValueError(
            "--steps needs plain Lloyd: give the centres to --init, or one -k with --algorithm lloyd."
        )
    command.sizes.check_combination(has_one_k, command.fit.sample)
    if command.streaming.resume and command.out is None:
        raise ValueError("--resume needs the --out of the interrupted run.")
    if not command.labels:
        if not has_one_k:
            raise ValueError("--no-labels needs one -k, such as -k 1000: choosing k compares labels.")
        if flag := (command.input.label and "--label") or (command.sums and "--sum"):
            raise ValueError(f"{flag} needs each row's cluster, so it cannot be used with --no-labels.")


def _check_input(command: FitCommand, data: PipelineInput) -> None:
    """Raise the errors of --sum and --steps before the fit."""
    if command.sums:
        if not isinstance(data, TableInput):
            raise ValueError("--sum needs a table that is read whole, but the input is read as shards.")
        read_columns(data.dataset, command.sums)
    if command.steps and (data.is_streamed or data.is_sparse):
        raise ValueError("--steps prints every centre, so it takes neither streamed nor sparse input.")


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
    ks = range(int(match[1]), int(match[2]) + 1)
    validate_ks(ks)  # before any data is read
    return ks


def _fit_run(
    command: FitCommand,
    data: PipelineInput,
    ks: int | range | str,
    options: dict[str, Any],
    record_history: bool,
) -> Run:
    """`options` are the keywords of `kmeans` that depend on the input: the centers and the size limits."""
    sample_size = command.fit.sample
    work = data.count_values(sample_size) * (ks if isinstance(ks, int) else _SWEEP_CLUSTER_COUNT)
    is_long_fit = data.is_streamed or work > _PROGRESS_BAR_MIN_WORK
    options = command.fit.get_kmeans_options() | vars(command.resources) | options
    options |= {"memory_limit": command.streaming.memory, "verbose": is_long_fit and can_show_progress()}
    if not command.labels:
        options["compute_labels"] = False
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
    if read_options := command.input.reading.get_changed_values():
        extras["read_options"] = read_options
    if command.sums:
        extras["sum_option"] = command.sums
    if command.steps and history is not None:
        extras["steps"] = restore_units(history.get_centers(model), model).tolist()
    return Run(data, model, sweep, history, extras, assignment, command.labels, command.sums)
