"""fit --from: the model and the options of an earlier run, applied to new rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import inputs
from .params import FitParams, InputParams, ReadParams, StreamingParams
from .predict import load_model

if TYPE_CHECKING:
    from ..api.result import Clustering
    from ..pipeline.inputs import PipelineInput


@dataclass(frozen=True)
class PreviousRun:
    model: "Clustering"
    summary: dict[str, Any]  # empty if --from names only a model file


def load_previous_run(path: Path, params: InputParams, fit_params: FitParams, ks: object) -> PreviousRun:
    """Open the run of --from, and refuse the flags that it overrides."""
    from ..report.naming import read_summary

    flags = [*params.table.get_changed_flags(), *params.tagging.get_changed_flags()]
    flags = [flag for flag in flags if flag not in ("--weight", "--vector")]
    flags += ["--init"] * (fit_params.init != "auto")
    if flags:
        raise ValueError(
            f"--from keeps the run's features and centres, so it cannot be combined with {flags[0]}."
        )
    model = load_model(path, fit_params.metric)
    if ks not in ("auto", len(model.centers)):
        raise ValueError(f"--from keeps the run's {len(model.centers)} clusters. Remove -k.")
    return PreviousRun(model, read_summary(path) if (path / "summary.json").is_file() else {})


def inherit_read_options(params: InputParams, previous: PreviousRun) -> InputParams:
    """Return `params` with the run's reading options where it has none of its own."""
    options = previous.summary.get("read_options", {}) | params.reading.get_changed_values()
    return replace(params, reading=ReadParams(**options))


def open_refit_input(
    params: InputParams, streaming: StreamingParams, previous: PreviousRun, checkpoint_directory: Path | None
) -> "PipelineInput":
    """Read the new rows as the run's model does. Its label and row names apply if the rows have them."""
    from ..api.result import remove_clipping
    from ..pipeline.inputs import TableInput
    from ..pipeline.shards import ShardInput

    paths = inputs.find_input_files(params.data)
    model = remove_clipping(previous.model)
    data = inputs.open_predict_input(
        paths, model, params.table.vector, params.reading, streaming, checkpoint_directory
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
        return ShardInput(
            data.shards, data.config if data.is_streamed else None, label, params.exact_names, name
        )

    table = data.dataset.raw_table
    dataset = data.dataset if weight is None else data.dataset.with_weights(weight)
    dataset = dataset.with_label(
        label and table.find_column(label), params.exact_names, params.reading.missing or ()
    )
    left_out = {
        column: "not in the model"
        for column in columns
        if column not in getattr(dataset, "feature_columns", columns)
    }
    dataset = replace(dataset, name_column=name and table.find_column(name), left_out=left_out)
    return TableInput(dataset, model.feature_names)
