"""xkmeans predict: open the input, label, summarize, write."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..io.output_directory import open_output_directory
from ..io.paths import check_no_input_overwrite
from . import inputs, terminal
from .params import (
    DataPatterns,
    JsonFlag,
    OverwriteFlag,
    ReadParams,
    SizeParams,
    StreamingParams,
    VectorColumn,
)

if TYPE_CHECKING:
    from ..api.result import Clustering

_SIZE_LIMIT_NOTE = (
    "The model's size limits do not apply: each row gets its nearest centre. "
    "The shares in the fit are counted in the same way."
)


def run_predict(
    *,
    model_path: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A model.npz, the directory that holds it, or centres in a .npy."
        ),
    ],
    data: DataPatterns,
    out: Annotated[
        str,  # a Path would drop the trailing slash that marks a directory
        typer.Option(
            metavar="PATH", help="The labelled copy of DATA, a .npy, or a directory for such files."
        ),
    ],
    top: Annotated[
        int, typer.Option(metavar="M", min=1, help="Write the M nearest centres of each row, nearest first.")
    ] = 1,
    metric: Annotated[
        Literal["euclidean", "cosine", "manhattan"] | None,
        typer.Option(help="For centres in a .npy. Default: euclidean."),
    ] = None,
    overwrite: OverwriteFlag = False,
    json: JsonFlag = False,
    vector: VectorColumn = None,
    size_params: SizeParams,
    streaming_params: StreamingParams,
    read_params: ReadParams,
) -> None:
    """Label new rows with a saved model."""
    from ..report.summary import summarize_prediction

    model = load_model(model_path, metric)
    model_path = _get_model_path(model_path)
    model.validate_top(top)
    size_params.check_combination(has_one_k=True, sample_size=None)
    limit_flags = size_params.get_changed_flags()
    if limit_flags and top > 1:
        raise ValueError(f"{limit_flags[0]} gives each row one cluster, so it cannot be combined with --top.")
    notes = [_SIZE_LIMIT_NOTE] if model.has_size_limits and not limit_flags else []
    model = replace(model, size_min=None, size_max=None)  # even the fitted rows get their nearest center
    output_path = Path(out)
    paths = inputs.find_input_files(data)
    is_directory = len(paths) > 1 or _is_directory_path(out)
    checkpoint_directory = output_path / "checkpoint" if is_directory else Path(f"{out}.checkpoint")

    with ExitStack() as stack:
        directory = None
        if is_directory:
            directory = stack.enter_context(open_output_directory(output_path, "predict", overwrite))
        stack.enter_context(inputs.suggest_resume_on_failure(checkpoint_directory))
        rows = inputs.open_predict_input(
            paths, model, vector, read_params, streaming_params, checkpoint_directory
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
            limits = size_params.get_kmeans_options(rows.count_limited_rows(model.metric), len(model.centers))
        assignment = rows.assign_clusters(model, top, **limits)
        summary = summarize_prediction(rows, model, assignment) | {"files": list(map(str, label_paths))}
        summary["notes"] += notes
        if directory is None:
            output_path.parent.mkdir(parents=True, exist_ok=True)
            rows.write_labels(assignment, label_paths, model)
        else:
            with directory.stage_files() as staging_directory:
                rows.write_labels(assignment, [staging_directory / path.name for path in label_paths], model)

    if json:
        terminal.print_json(summary)
    else:
        terminal.print_prediction(summary, out)


def _get_model_path(path: Path) -> Path:
    return path / "model.npz" if path.is_dir() else path


def load_model(path: Path, metric: str | None) -> "Clustering":
    """Open one model: a model file, the directory that holds it, or centers in a `.npy` file."""
    from ..api.model_file import load, load_centers
    from ..api.result import Clustering

    path = _get_model_path(path)
    model = load_centers(path, metric or "euclidean") if path.suffix.lower() == ".npy" else load(path)
    if not isinstance(model, Clustering):
        raise ValueError(f"{path} holds a quantiser; use xkmeans.load in Python.")
    if model.centers.ndim != 2:
        raise ValueError(f"{path} holds a batch of models; use xkmeans.load in Python.")
    if metric not in (None, model.metric):
        raise ValueError(f"{path} was fitted with metric={model.metric!r}; got --metric {metric}.")
    return model


def _is_directory_path(text: str) -> bool:
    path = Path(text)
    return path.is_dir() or not path.suffix or text.endswith(("/", os.sep))
