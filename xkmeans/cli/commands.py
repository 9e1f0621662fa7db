"""The parameters of each command. Its docstring is its help, and the module of its name runs it."""

from dataclasses import MISSING, dataclass
from pathlib import Path

from .params import (
    DATA_HELP,
    VECTOR_HELP,
    BackendParams,
    FitParams,
    InputParams,
    MetricName,
    ReadParams,
    SizeParams,
    StreamingParams,
)
from .signature import make_argument, make_option

_JSON_HELP = "Print the result as JSON, and nothing else."
_OVERWRITE_HELP = "Also replace files in the output directory that others wrote."


@dataclass(frozen=True, kw_only=True)
class FitCommand:
    """Cluster the rows of a table, tagged items, vectors or an array."""

    input: InputParams
    k: str = make_option("A number of clusters, a range such as 1..9, or auto.", "K", "auto", flag="-k")
    out: Path | None = make_option("Save the labels, centres, model and report here.", "DIR")
    overwrite: bool = make_option(_OVERWRITE_HELP, default=False)
    report: bool = make_option("With --out, draw the pictures and report.html.", default=True)
    labels: bool = make_option(
        "--no-labels finds the centres only, and skips the last pass over the rows.", default=True
    )
    sums: str | None = make_option(
        "Total these columns in each cluster. Default: skewed amounts.", "A,B", flag="--sum"
    )
    previous_path: Path | None = make_option(
        "Refit this run: keep its features, cluster numbers and names.", "RUN", flag="--from"
    )
    steps: bool = make_option("Print the centres at each step of plain Lloyd.", default=False)
    json: bool = make_option(_JSON_HELP, default=False)
    fit: FitParams
    sizes: SizeParams
    resources: BackendParams
    streaming: StreamingParams


@dataclass(frozen=True, kw_only=True)
class PredictCommand:
    """Label new rows with a saved model."""

    model_path: Path = make_argument(
        "A model.npz, the directory that holds it, or centres in a .npy.", "MODEL"
    )
    data: list[Path] = make_argument(DATA_HELP, "DATA")
    # A Path would drop the trailing slash that marks a directory.
    out: str = make_option(
        "The labelled copy of DATA, a .npy, or a directory for such files.", "PATH", MISSING
    )
    top: int = make_option("Write the M nearest centres of each row, nearest first.", "M", default=1, min=1)
    metric: MetricName | None = make_option("For centres in a .npy. Default: euclidean.")
    overwrite: bool = make_option(_OVERWRITE_HELP, default=False)
    json: bool = make_option(_JSON_HELP, default=False)
    vector: str | None = make_option(VECTOR_HELP, "COL", rich_help_panel=StreamingParams.panel)
    sizes: SizeParams
    streaming: StreamingParams
    reading: ReadParams


@dataclass(frozen=True, kw_only=True)
class NameCommand:
    """Name clusters in a run's model, labels, summary and report."""

    run: Path = make_argument("The output directory of a fit.", "RUN")
    pairs: list[str] = make_argument('Such as 0=Lapsed "3=Key accounts".', "NUMBER=NAME...")
    overwrite: bool = make_option(_OVERWRITE_HELP, default=False)
    json: bool = make_option(_JSON_HELP, default=False)
    reading: ReadParams


@dataclass(frozen=True, kw_only=True)
class CompareCommand:
    """Run the same fit on each backend and kernel set: time, inertia and agreement."""

    input: InputParams
    k: int = make_option("The number of clusters.", "K", default=MISSING, flag="-k", min=1)
    repeat: int = make_option("Timed fits, after one to warm up.", "N", default=3, min=1)
    backend: str | None = make_option("The backends to compare, such as numpy,cupy. Default: all.", "A,B")
    json: bool = make_option(_JSON_HELP, default=False)
    fit: FitParams


@dataclass(frozen=True)
class BackendsCommand:
    """Show which backends and kernels work on this machine, and how to fix those that do not."""

    json: bool = make_option(_JSON_HELP, default=False)


@dataclass(frozen=True)
class CompileCommand:
    """Compile the CPU kernels now, as for a container image, so that the first fit uses them."""

    input_types: list[str] | None = make_argument(
        "Dtypes such as float16. By default: float32 float64 sparse-float32 sparse-float64.",
        "[TYPE]...",
        None,
    )
