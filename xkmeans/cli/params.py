"""The flags that commands share, as typed groups. A field's name is its flag and its library keyword."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

_READING = "Reading the file"
_TABLES = "Tables"
_TAGS = "Tagged items"
_LARGE_DATA = "Vectors and large data"
_FIT = "The fit"
_SIZES = "Size limits"
_BACKEND = "Backend"

SEEDING_METHODS = ("auto", "k-means++", "random")


def _make_option(panel: str | None, help_text: str, *flags: str, **settings: Any) -> object:
    return typer.Option(*flags, help=help_text, rich_help_panel=panel, **settings)


DataPatterns = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA",
        help="CSV, TSV, text, Excel, Parquet, Arrow, ARFF, Stata, JSON Lines, .npy, .npz, .safetensors or "
        ".fvecs. Several files are stacked.",
    ),
]
JsonFlag = Annotated[bool, _make_option(None, "Print the result as JSON, and nothing else.", "--json")]
OverwriteFlag = Annotated[
    bool,
    _make_option(None, "Also replace files in the output directory that others wrote.", "--overwrite"),
]
VectorColumn = Annotated[
    str | None,
    _make_option(_LARGE_DATA, "The column of vectors, or the HDF5 or Zarr array.", metavar="COL"),
]


@dataclass(frozen=True)
class ParameterGroup:
    def get_changed_values(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as keyword arguments."""
        values = asdict(self)
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in values.items() if value not in (defaults[name], [])}

    def get_changed_flags(self) -> list[str]:
        return [
            f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
            for name, value in self.get_changed_values().items()
        ]


@dataclass(frozen=True)
class ReadParams(ParameterGroup):
    encoding: Annotated[
        str | None, _make_option(_READING, "Such as gbk, cp1252 or utf-16. Default: UTF-8.")
    ] = None
    delimiter: Annotated[
        str | None, _make_option(_READING, "One character, tab or space. Default: detected.", metavar="CHAR")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, _make_option(_READING, "The decimal separator. Default: detected.")
    ] = None
    header: Annotated[
        int | None,
        _make_option(_READING, "The header's row; 0 for none. Default: detected.", metavar="ROW", min=0),
    ] = None
    sheet: Annotated[str | None, _make_option(_READING, "The sheet of a workbook.", metavar="NAME")] = None
    missing: Annotated[
        list[str] | None,
        _make_option(_READING, "Treat this value, such as -999, as missing. Repeatable.", metavar="TEXT"),
    ] = None
    not_missing: Annotated[
        list[str] | None,
        _make_option(
            _READING, "Treat this value, such as -9999, as a measurement; a dash as 0.", metavar="TEXT"
        ),
    ] = None


@dataclass(frozen=True)
class TableParams(ParameterGroup):
    columns: Annotated[
        str | None,
        _make_option(_TABLES, "The features, by name or position from 1. Default: detected.", metavar="A,B"),
    ] = None
    exclude: Annotated[str | None, _make_option(_TABLES, "Columns to leave out.", metavar="A,B")] = None
    scale: Annotated[
        Literal["auto", "standard", "none"],
        _make_option(_TABLES, "auto scales a table's columns, except under cosine, and never vectors."),
    ] = "auto"
    log: Annotated[
        str | None,
        _make_option(_TABLES, "Take the logarithm of these features. Default: detected.", metavar="A,B"),
    ] = None
    categorical: Annotated[
        str | None,
        _make_option(
            _TABLES, "One-hot encode these columns. auto: yes/no, and text with few levels.", metavar="A,B"
        ),
    ] = None
    coordinates: Annotated[
        str | None,
        _make_option(_TABLES, "Cluster by great-circle distance. Default: detected.", metavar="LAT,LON"),
    ] = None
    weight: Annotated[str | None, _make_option(_TABLES, "The column of sample weights.", metavar="COL")] = (
        None
    )
    vector: VectorColumn = None


@dataclass(frozen=True)
class TagParams(ParameterGroup):
    tags: Annotated[str | None, _make_option(_TAGS, "Cluster by the tags in this column.", metavar="COL")] = (
        None
    )
    separator: Annotated[
        str | None, _make_option(_TAGS, "The separator of the tags in a cell. Default: detected.")
    ] = None
    idf: Annotated[bool, _make_option(_TAGS, "Give rare tags more weight.")] = True
    min_items: Annotated[int, _make_option(_TAGS, "Drop tags that fewer items have.", metavar="N", min=1)] = 1
    min_tags: Annotated[int, _make_option(_TAGS, "Leave out items with fewer tags.", metavar="N", min=1)] = 1


@dataclass(frozen=True)
class InputParams:
    """The files of a fit, and how to get features from them."""

    data: DataPatterns
    table: TableParams
    tagging: TagParams
    reading: ReadParams
    label: Annotated[
        str | None,
        _make_option(None, "A column of known categories to compare the clusters with.", metavar="COL"),
    ] = None
    name: Annotated[
        str | None,
        _make_option(None, "The column that names a row, such as a title. Default: detected.", metavar="COL"),
    ] = None
    exact_names: Annotated[
        bool, _make_option(_READING, "Keep tags or categories such as Soup and soup apart.", "--exact-names")
    ] = False


@dataclass(frozen=True)
class StreamingParams:
    ids: Annotated[
        str | None,
        _make_option(
            _LARGE_DATA, "The Parquet columns to write with the labels. Default: ids.", "--id", metavar="A,B"
        ),
    ] = None
    memory: Annotated[
        str | None,
        _make_option(_LARGE_DATA, "Such as 8GB. Default: three quarters of the free memory.", metavar="SIZE"),
    ] = None
    resume: Annotated[
        bool, _make_option(_LARGE_DATA, "Continue from the checkpoint of the same command.", "--resume")
    ] = False
    scheduler: Annotated[
        str | None,
        _make_option(_LARGE_DATA, "Read the shards on this Dask scheduler's workers.", metavar="ADDRESS"),
    ] = None


@dataclass(frozen=True)
class FitParams:
    metric: Annotated[
        Literal["euclidean", "cosine", "manhattan"] | None,
        _make_option(_FIT, "Default: cosine for tags, else euclidean."),
    ] = None
    init: Annotated[
        str, _make_option(_FIT, "auto, k-means++, random, row numbers such as 6,12,24, or a file of centres.")
    ] = "auto"
    algorithm: Annotated[
        str,
        _make_option(
            _FIT, "auto searches for the best objective; lloyd is plain Lloyd, with its steps drawn."
        ),
    ] = "auto"
    n_init: Annotated[
        int | None, _make_option(_FIT, "The number of runs, of which the best is kept.", metavar="N", min=1)
    ] = None
    max_iter: Annotated[
        int, _make_option(_FIT, "The maximum number of iterations of one run.", metavar="N", min=1)
    ] = 300
    tol: Annotated[
        float | None,
        _make_option(_FIT, "Stop when the centres move less; 0 runs until no label changes.", min=0),
    ] = None
    sample: Annotated[
        int | None, _make_option(_FIT, "Fit on this many rows, then label all.", metavar="N", min=1)
    ] = None
    seed: Annotated[int, _make_option(_FIT, "The same seed gives the same result.", metavar="N", min=0)] = 0
    threads: Annotated[int | None, _make_option(_BACKEND, "Default: every core.", metavar="N", min=1)] = None

    @property
    def has_given_centers(self) -> bool:
        """Whether --init gives row numbers or a file, and not a seeding method."""
        return self.init not in SEEDING_METHODS

    def get_kmeans_options(self) -> dict[str, Any]:
        """The keyword arguments of `kmeans`. The caller replaces an `init` that gives centers."""
        options = asdict(self)
        options["random_state"] = options.pop("seed")
        options["n_threads"] = options.pop("threads")
        del options["sample"]
        return {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True)
class SizeParams(ParameterGroup):
    size_min: Annotated[
        str | None,
        _make_option(_SIZES, "The fewest rows in a cluster: one number, or one for each.", metavar="N[,N]"),
    ] = None
    size_max: Annotated[
        str | None,
        _make_option(_SIZES, "The most rows in a cluster: one number, or one for each.", metavar="N[,N]"),
    ] = None
    balanced: Annotated[
        bool, _make_option(_SIZES, "Keep the sizes within one row of each other.", "--balanced")
    ] = False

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


@dataclass(frozen=True)
class BackendParams:
    backend: Annotated[str, _make_option(_BACKEND, "auto, or one that `xkmeans backends` lists.")] = "auto"
    kernels: Annotated[str, _make_option(_BACKEND, "auto, portable, cpu or cuda.")] = "auto"
