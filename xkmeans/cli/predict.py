"""xkmeans predict: open the input, label, summarize, write."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..io.output_directory import open_output_directory
from ..io.paths import check_no_input_overwrite
from ..report.summary import summarize_prediction
from . import inputs, terminal
from .commands import PredictCommand

_SIZE_LIMIT_NOTE = (
    "The model's size limits do not apply: each row gets its nearest centre. "
    "The shares in the fit are counted in the same way."
)


def run_command(command: PredictCommand) -> None:
    model_path = inputs.get_model_path(command.model_path)
    model = inputs.load_model(model_path, command.metric)
    top = model.validate_top(command.top)
    command.sizes.check_combination(has_one_k=True, sample_size=None)
    limit_flags = command.sizes.get_changed_flags()
    if limit_flags and top > 1:
        raise ValueError(f"{limit_flags[0]} gives each row one cluster, so it cannot be combined with --top.")
    notes = [_SIZE_LIMIT_NOTE] if model.has_size_limits and not limit_flags else []
    model = replace(model, size_min=None, size_max=None)  # even the fitted rows get their nearest center
    output_path = Path(command.out)
    paths = inputs.find_input_files(command.data)
    has_directory_name = not output_path.suffix or command.out.endswith(("/", os.sep))
    is_directory = len(paths) > 1 or has_directory_name or output_path.is_dir()
    checkpoint_directory = output_path / "checkpoint" if is_directory else Path(f"{command.out}.checkpoint")

    with ExitStack() as stack:
        directory = None
        if is_directory:
            directory = stack.enter_context(open_output_directory(output_path, "predict", command.overwrite))
        stack.enter_context(inputs.suggest_resume_on_failure(checkpoint_directory))
        rows = inputs.open_predict_input(
            paths, model, command.vector, command.reading, command.streaming, checkpoint_directory
        )
        stack.enter_context(rows)
        if directory is None:
            label_paths = [output_path]
            check_no_input_overwrite([*rows.paths, model_path], label_paths)
        else:
            names = rows.get_label_names()
            label_paths = [output_path / name for name in names]
            directory.protect_inputs([*rows.paths, model_path])
            directory.check_names(names)
        rows.check_label_paths(label_paths)

        limits = {}
        if limit_flags:
            row_count = rows.count_limited_rows(model.metric)
            limits = command.sizes.get_kmeans_options(row_count, len(model.centers))
        assignment = rows.assign_clusters(model, top, **limits)
        summary = summarize_prediction(rows, model, assignment) | {"files": list(map(str, label_paths))}
        summary["notes"] += notes
        if directory is None:
            output_path.parent.mkdir(parents=True, exist_ok=True)
            rows.write_labels(assignment, label_paths, model)
        else:
            with directory.stage_files() as staging_directory:
                rows.write_labels(assignment, [staging_directory / path.name for path in label_paths], model)

    if command.json:
        terminal.print_json(summary)
    else:
        terminal.print_prediction(summary, command.out)
