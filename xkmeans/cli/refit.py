"""fit --from: the model and the options of an earlier run, applied to new rows."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..api.result import Clustering, remove_clipping
from ..pipeline.inputs import PipelineInput, TableInput
from ..pipeline.shards import ShardInput
from ..report.naming import read_summary
from ..report.summary import Summary
from . import inputs
from .commands import FitCommand
from .params import ReadParams


class PreviousRun(NamedTuple):
    model: Clustering
    summary: Summary  # empty if --from names only a model file


def load_previous_run(path: Path, command: FitCommand, ks: object) -> PreviousRun:
    """Open the run of --from, and refuse the flags that it overrides."""
    params = command.input
    flags = [*params.table.get_changed_flags(), *params.tagging.get_changed_flags()]
    flags = [flag for flag in flags if flag not in ("--weight", "--vector")]
    flags += ["--init"] * (command.fit.init != "auto")
    if flags:
        raise ValueError(
            f"--from keeps the run's features and centres, so it cannot be combined with {flags[0]}."
        )
    model = inputs.load_model(path, command.fit.metric)
    if ks not in ("auto", len(model.centers)):
        raise ValueError(f"--from keeps the run's {len(model.centers)} clusters. Remove -k.")
    return PreviousRun(model, read_summary(path) if (path / "summary.json").is_file() else {})


def inherit_options(command: FitCommand, previous: PreviousRun) -> FitCommand:
    """Return `command` with the run's metric, and with its reading options and --sum where it has none."""
    read_options = previous.summary.get("read_options", {}) | command.input.reading.get_changed_values()
    return replace(
        command,
        input=replace(command.input, reading=ReadParams(**read_options)),
        fit=replace(command.fit, metric=previous.model.metric),  # type: ignore[arg-type]
        sums=command.sums or previous.summary.get("sum_option"),
    )


def open_refit_input(
    command: FitCommand, previous: PreviousRun, checkpoint_directory: Path | None
) -> PipelineInput:
    """Read the new rows as the run's model does. Its label and row names apply if the rows have them."""
    params = command.input
    paths = inputs.find_input_files(params.data)
    model = remove_clipping(previous.model)
    data = inputs.open_predict_input(
        paths, model, params.table.vector, params.reading, command.streaming, checkpoint_directory
    )
    assert isinstance(data, TableInput | ShardInput)
    columns = (
        data.dataset.raw_table.columns if isinstance(data, TableInput) else data.shards.parts[0].column_names
    )
    inherited = {key: name for key in ("label", "name") if (name := previous.summary.get(key)) in columns}
    label = params.label or inherited.get("label")
    name = params.name or inherited.get("name")
    weight = params.table.weight or model.weight_column or previous.summary.get("weight")
    if isinstance(data, ShardInput):
        if weight is not None:
            raise ValueError(f"The weight column {weight!r} cannot be applied to shards.")
        data.select_columns(label, name, params.exact_names)
        return data

    table = data.dataset.raw_table
    dataset = data.dataset if weight is None else data.dataset.with_weights(weight)
    label = label and table.find_column(label)
    dataset = dataset.with_label(label, params.exact_names, params.reading.missing or ())
    feature_columns = getattr(dataset, "feature_columns", columns)
    left_out = {column: "not in the model" for column in columns if column not in feature_columns}
    dataset = replace(dataset, name_column=name and table.find_column(name), left_out=left_out)
    return TableInput(dataset, model.feature_names)
