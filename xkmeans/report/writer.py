"""The files of a run."""

from __future__ import annotations

import csv
import io
import json
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from ..api.model_input import takes_raw_numbers
from ..arrays import generate_slices
from ..io.columns import make_unique_name
from ..io.output_directory import OutputDirectory, open_output_directory
from ..io.paths import PathLike
from ..io.shards.labels import escape_formula
from ..pipeline.inputs import PipelineInput
from ..utils.keywords import suggest_keywords
from .figures import draw_figures, list_figure_names
from .summary import Run, Summary

if TYPE_CHECKING:
    import pandas as pd

_VALUES_PER_WRITE = 2**16  # bounds the memory of the centers as Python floats
_ROUNDED_FORMAT = "%.12g"  # hides the rounding error of a ratio or an inverse transform
_ROUND_TRIP_FORMATS = {"float32": "%.9g", "float64": "%.17g"}


@suggest_keywords
def write_folder(
    run: Run, folder: PathLike, *, report: bool = True, overwrite: bool = False, started: float | None = None
) -> Summary:
    """Write the labels, centres, model, summary and report of a run.

    The files replace all those of the previous run in `folder`, or none.

    Parameters
    ----------
    run : Run
        The model and its data.
    folder : path
        The output directory. It is created if necessary.
    report : bool, default=True
        Whether to write the pictures and `report.html`.
    overwrite : bool, default=False
        Whether to replace files that no run wrote, or that were edited since.
    started : float, default=None
        A value of `time.perf_counter`, from which the summary counts its `seconds`.

    Returns
    -------
    dict
        The contents of `summary.json`.

    Examples
    --------
    >>> from xkmeans import kmeans, read_table
    >>> from xkmeans.report import Run, write_folder
    >>> melons = read_table("examples/watermelon.csv")
    >>> write_folder(Run(melons, kmeans(melons, 3)), "run", report=False)["files"]
    ['labels.csv', 'model.npz', 'centers.csv', 'summary.json']
    """
    with open_output_directory(folder, "fit", overwrite) as directory:
        report = report and run.has_labels
        check_outputs(
            run.input, directory, report, run.sweep is not None, run.history is not None, run.has_labels
        )
        return write_run(run, directory, report, started)


def check_outputs(
    data: PipelineInput,
    directory: OutputDirectory,
    report: bool,
    has_sweep: bool,
    has_history: bool,
    has_labels: bool = True,
) -> None:
    """Raise ValueError if `write_run` could not write its files. Call this before the fit."""
    directory.protect_inputs(data.paths)
    directory.check_names(_list_output_names(data, report, has_sweep, has_history, has_labels))
    if has_labels:
        data.check_label_paths([directory.path / name for name in data.get_label_names()])


def _list_output_names(
    data: PipelineInput, report: bool, has_sweep: bool, has_history: bool, has_labels: bool
) -> list[str]:
    """The files that `write_run` may write."""
    names = [*(data.get_label_names() if has_labels else []), "model.npz", "centers.csv"]
    if takes_raw_numbers(data.preparation):
        names.append("centers.npy")
    if data.label is not None:
        names.append("profile.csv")
    if report:
        names += [*list_figure_names(has_sweep, data.label is not None, has_history), "report.html"]
    return [*names, "summary.json"]


def write_run(run: Run, directory: OutputDirectory, report: bool, start_time: float | None) -> Summary:
    summary = dict(run.summary)
    with directory.stage_files() as staging_directory, ThreadPoolExecutor(1) as pool:
        # Arrow releases the GIL, so it writes the labels while Matplotlib draws.
        label_paths = [staging_directory / name for name in run.input.get_label_names()]
        labels_written = (
            pool.submit(run.input.write_labels, run.assignment, label_paths, run.model)
            if run.has_labels
            else None
        )
        run.build_saved_model().save(staging_directory / "model.npz")
        _write_centers(run, staging_directory / "centers.csv")
        if takes_raw_numbers(run.input.preparation):
            np.save(staging_directory / "centers.npy", run.get_centers())
        if run.profile is not None:
            _write_frame(run.profile, staging_directory / "profile.csv")
        if report:
            from .html import write_page

            write_page(
                summary, run.profile, draw_figures(run, staging_directory), staging_directory / "report.html"
            )
        if labels_written is not None:
            labels_written.result()

        names = _list_output_names(
            run.input, report, run.sweep is not None, run.history is not None, run.has_labels
        )
        summary["files"] = [name for name in names[:-1] if (staging_directory / name).exists()] + names[-1:]
        if start_time is not None:
            summary["seconds"] = time.perf_counter() - start_time
        write_summary(summary, staging_directory / "summary.json")
    return summary


def write_summary(summary: Summary, path: Path) -> None:
    path.write_text(json.dumps(summary, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _write_centers(run: Run, path: Path) -> None:
    centers = run.get_centers()
    k, dimension = centers.shape
    is_inverse_transformed = getattr(run.model.preparation, "kind", None) == "table"
    value_format = _ROUNDED_FORMAT if is_inverse_transformed else _ROUND_TRIP_FORMATS[centers.dtype.name]
    line_format = ",".join(["%d", *[value_format] * dimension]) + "\n"
    columns = run.input.columns
    with path.open("w", encoding="utf-8", newline="") as file:
        _write_csv_rows(file, [[make_unique_name("cluster", columns), *columns]])
        for rows in generate_slices(k, max(_VALUES_PER_WRITE // dimension, 1)):
            numbered_centers = enumerate(centers[rows].tolist(), rows.start)
            file.writelines(line_format % (index, *center) for index, center in numbered_centers)


def _write_frame(frame: pd.DataFrame, path: Path) -> None:
    columns = [frame[name].tolist() for name in frame.columns]
    with path.open("w", encoding="utf-8", newline="") as file:
        _write_csv_rows(file, [list(frame.columns), *zip(*columns, strict=True)])


def _write_csv_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    for row in rows:
        # Older versions of csv quote a lone carriage return only if the line terminator contains one.
        line = io.StringIO()
        csv.writer(line, lineterminator="\r\n").writerow(map(_format_cell, row))
        file.write(line.getvalue().removesuffix("\r\n") + "\n")


def _format_cell(value: object) -> object:
    if isinstance(value, float | np.floating):
        return _ROUNDED_FORMAT % value
    return escape_formula(value) if isinstance(value, str) else value
