"""The flags that commands share, as typed groups. A field's name is its flag and its library keyword."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from .signature import format_flag, make_argument, make_option

SEEDING_METHODS = ("auto", "k-means++", "random")
DATA_HELP = (
    "CSV, TSV, text, Excel, Parquet, Arrow, ARFF, Stata, JSON Lines, .npy, .npz, .safetensors or .fvecs. "
    "Several files are stacked."
)
VECTOR_HELP = "The column of vectors, or the HDF5 or Zarr array."

MetricName = Literal["euclidean", "cosine", "manhattan"]


@dataclass(frozen=True)
class ParameterGroup:
    """The `panel` of a subclass is the heading of its flags in --help."""

    def get_changed_values(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as keyword arguments."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in vars(self).items() if value not in (defaults[name], [])}

    def get_changed_flags(self) -> list[str]:
        changes = self.get_changed_values().items()
        return [format_flag(f"no_{name}" if value is False else name) for name, value in changes]


@dataclass(frozen=True)
class ReadParams(ParameterGroup):
    panel = "Reading the file"

    encoding: str | None = make_option("Such as gbk, cp1252 or utf-16. Default: UTF-8.")
    delimiter: str | None = make_option("One character, tab or space. Default: detected.", "CHAR")
    decimal: Literal[".", ","] | None = make_option("The decimal separator. Default: detected.")
    header: int | None = make_option("The header's row; 0 for none. Default: detected.", "ROW", min=0)
    sheet: str | None = make_option("The sheet of a workbook.", "NAME")
    missing: list[str] | None = make_option("Treat this value, such as -999, as missing. Repeatable.", "TEXT")
    not_missing: list[str] | None = make_option(
        "Treat this value, such as -9999, as a measurement; a dash as 0.", "TEXT"
    )


@dataclass(frozen=True)
class StreamingParams:
    panel = "Vectors and large data"

    ids: str | None = make_option(
        "The Parquet columns to write with the labels. Default: ids.", "A,B", flag="--id"
    )
    memory: str | None = make_option("Such as 8GB. Default: three quarters of the free memory.", "SIZE")
    resume: bool = make_option("Continue from the checkpoint of the same command.", default=False)
    scheduler: str | None = make_option("Read the shards on this Dask scheduler's workers.", "ADDRESS")


@dataclass(frozen=True)
class TableParams(ParameterGroup):
    panel = "Tables"

    columns: str | None = make_option("The features, by name or position from 1. Default: detected.", "A,B")
    exclude: str | None = make_option("Columns to leave out.", "A,B")
    scale: Literal["auto", "standard", "none"] = make_option(
        "auto scales a table's columns, except under cosine, and never vectors.", default="auto"
    )
    log: str | None = make_option("Take the logarithm of these features. Default: detected.", "A,B")
    categorical: str | None = make_option(
        "One-hot encode these columns. auto: yes/no, and text with few levels.", "A,B"
    )
    coordinates: str | None = make_option("Cluster by great-circle distance. Default: detected.", "LAT,LON")
    weight: str | None = make_option("The column of sample weights.", "COL")
    vector: str | None = make_option(VECTOR_HELP, "COL", rich_help_panel=StreamingParams.panel)


@dataclass(frozen=True)
class TagParams(ParameterGroup):
    panel = "Tagged items"

    tags: str | None = make_option("Cluster by the tags in this column.", "COL")
    separator: str | None = make_option("The separator of the tags in a cell. Default: detected.")
    idf: bool = make_option("Give rare tags more weight.", default=True)
    min_items: int = make_option("Drop tags that fewer items have.", "N", default=1, min=1)
    min_tags: int = make_option("Leave out items with fewer tags.", "N", default=1, min=1)


@dataclass(frozen=True, kw_only=True)
class InputParams:
    """The files of a fit, and how to get features from them."""

    data: list[Path] = make_argument(DATA_HELP, "DATA")
    table: TableParams
    tagging: TagParams
    reading: ReadParams
    label: str | None = make_option("A column of known categories to compare the clusters with.", "COL")
    name: str | None = make_option("The column that names a row, such as a title. Default: detected.", "COL")
    exact_names: bool = make_option(
        "Keep tags or categories such as Soup and soup apart.",
        default=False,
        rich_help_panel=ReadParams.panel,
    )


@dataclass(frozen=True)
class BackendParams:
    panel = "Backend"

    backend: str = make_option("auto, or one that `xkmeans backends` lists.", default="auto")
    kernels: str = make_option("auto, portable, cpu or cuda.", default="auto")


@dataclass(frozen=True)
class FitParams:
    panel = "The fit"

    metric: MetricName | None = make_option("Default: cosine for tags, else euclidean.")
    init: str = make_option(
        "auto, k-means++, random, row numbers such as 6,12,24, or a file of centres.", default="auto"
    )
    algorithm: str = make_option(
        "auto searches for the best objective; lloyd is plain Lloyd, with its steps drawn.", default="auto"
    )
    n_init: int | None = make_option("The number of runs, of which the best is kept.", "N", min=1)
    max_iter: int = make_option("The maximum number of iterations of one run.", "N", default=300, min=1)
    tol: float | None = make_option("Stop when the centres move less; 0 runs until no label changes.", min=0)
    sample: int | None = make_option("Fit on this many rows, then label all.", "N", min=1)
    random_state: int = make_option("The same seed gives the same result.", "N", 0, flag="--seed", min=0)
    n_threads: int | None = make_option(
        "Default: every core.", "N", flag="--threads", min=1, rich_help_panel=BackendParams.panel
    )

    @property
    def has_given_centers(self) -> bool:
        """Whether --init gives row numbers or a file, and not a seeding method."""
        return self.init not in SEEDING_METHODS

    @property
    def is_plain_lloyd(self) -> bool:
        return self.algorithm == "lloyd" or self.has_given_centers

    def get_kmeans_options(self) -> dict[str, Any]:
        """The keyword arguments of `kmeans`. The caller replaces an `init` that gives centers."""
        return {name: value for name, value in vars(self).items() if value is not None and name != "sample"}


@dataclass(frozen=True)
class SizeParams(ParameterGroup):
    panel = "Size limits"

    size_min: str | None = make_option("The fewest rows in a cluster: one number, or one for each.", "N[,N]")
    size_max: str | None = make_option("The most rows in a cluster: one number, or one for each.", "N[,N]")
    balanced: bool = make_option("Keep the sizes within one row of each other.", default=False)

    def check_combination(self, has_one_k: bool, sample_size: int | None) -> None:
        flags = self.get_changed_flags()
        if self.balanced and len(flags) > 1:
            raise ValueError(f"--balanced sets both limits, so it cannot be combined with {flags[0]}.")
        if flags and not has_one_k:
            raise ValueError(f"{flags[0]} needs one number of clusters, such as -k 8.")
        if flags and sample_size is not None:
            raise ValueError(f"{flags[0]} applies to all the rows, so it cannot be combined with --sample.")
        for flag, text in (("--size-min", self.size_min), ("--size-max", self.size_max)):
            if text is not None and not re.fullmatch(r"[0-9]{1,18}(, ?[0-9]{1,18})*", text):
                raise ValueError(f"{flag} must be a number of rows, or one for each cluster; got {text!r}.")

    def get_kmeans_options(self, row_count: int, k: int) -> dict[str, Any]:
        if self.balanced:
            return {"size_min": row_count // k, "size_max": -(-row_count // k)}
        return {
            name: [int(item) for item in text.split(",")] if "," in text else int(text)
            for name, text in self.get_changed_values().items()
        }
