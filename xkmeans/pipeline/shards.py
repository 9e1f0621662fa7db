"""Shards as the input of the pipeline: fitted in memory if they are small, else streamed with checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..api.fit import Fit
from ..api.model_input import get_preparation
from ..api.predictor import map_source_rows
from ..api.result import Clustering
from ..api.size_limits import select_assignment
from ..errors import FewDistinctRowsWarning
from ..io.columns import make_column_names
from ..io.shards import Shards
from ..io.shards.labels import (
    LABEL_SUFFIXES,
    AssignmentBatch,
    get_label_names,
    iterate_assignment,
    write_labels,
)
from ..kernels.row_operations import ASSIGNMENT, make_assignment_operation
from ..metrics import METRICS
from ..runtime.executor import execute_job
from ..runtime.job import Job, plan_budget
from ..runtime.resume import attach_labeling_checkpoint
from ..runtime.validation import as_source
from ..sources.budget import FIT_BYTES_PER_ROW, FIT_COPIES, MemoryBudget
from ..utils.caching import cached_property
from ..utils.progress import can_show_progress, show_progress_bar
from ..utils.sampling import draw_row_indices
from ..utils.text import format_count
from .inputs import Assignment, LabeledBatch, PipelineInput

if TYPE_CHECKING:
    import pyarrow as pa

    from ..io.tables.raw_table import RawTable

_MAX_SWEEP_ROWS = 50_000  # a sweep fits dozens of models, and its scores are stable at this size
_ANALYSIS_SAMPLE_COPIES = 4  # the sweep and the figures copy their sample, partly in float64
_LABEL_CHECK_BATCH_ROWS = 4096  # small, because the check usually ends with the first batch


@dataclass(frozen=True)
class StreamingConfig:
    memory_limit: int | str | None = None
    checkpoint_directory: Path | None = None
    resume: bool = False
    scheduler: str | None = None  # the address of a Dask scheduler whose workers read the shards


class ShardInput(PipelineInput):
    """Arrays or Parquet columns. Without `config`, the rows are loaded for the fit and the figures."""

    def __init__(self, shards: Shards, config: StreamingConfig | None) -> None:
        super().__init__()
        self.shards = shards
        self.config = config or StreamingConfig()
        self.is_streamed = config is not None
        self.names = [part.name for part in shards.parts]
        self.paths = [part.path for part in shards.parts if part.path is not None]
        self.row_count = sum(part.file_row_count for part in shards.parts)
        self.columns = list(shards.feature_names or make_column_names(shards.shape[1]))
        self.preparation = get_preparation(shards)
        self.feature_names = shards.feature_names
        self._roles: dict[str | None, str] = {}  # of the columns that the user named

    def select_columns(self, label: str | None, name_column: str | None, exact_names: bool) -> None:
        """Set the columns that hold each row's category and name."""
        self.merges_spellings = not exact_names
        if label is not None:
            self.label = self._validate_label(label)
        if name_column is not None:
            self.name_column = self._find_column(name_column)
        self._roles = {self.name_column: "the name", self.label: "the label"}

    def fit_model(
        self, k: int, sample_size: int | None, options: dict[str, Any]
    ) -> tuple[Clustering, Assignment | None]:
        if sample_size or not self.is_streamed:
            return super().fit_model(k, sample_size, options)
        if METRICS[options.get("metric", "euclidean")].additive:  # other metrics load the rows
            options = options | {"checkpoint": self.config.checkpoint_directory, "resume": self.config.resume}
        fit = Fit(self.shards, k, None, options)
        fit.job = self._distribute_job(replace(fit.job, matrix=replace(fit.job.matrix, usable=None)))
        self.enter_context(fit)
        job_result = execute_job(fit.job, fit.solve, [ASSIGNMENT])
        # The labels may exceed the memory limit, so the model file omits them.
        model = replace(fit.build_model(job_result, FewDistinctRowsWarning), labels=None)
        if not fit.options.compute_labels:
            return model, None
        return model, _persist_assignment(fit.job.matrix.convert_output(job_result.value.row_outputs[0]))

    def count_limited_rows(self, metric: str | None) -> int:
        if metric == "cosine":  # a row of zeros is written with no cluster, which would break the limits
            ranges = self.shards.split_into_blocks(self._plan_budget().block_rows)
            blocks = self.shards.read_ranges(ranges) if self.is_streamed else [self._loaded_rows]
            if zero_count := sum(int(np.count_nonzero(~rows.any(axis=1))) for rows in blocks):
                raise ValueError(
                    f"The input has {format_count(zero_count, 'vector')} of zeros. Under cosine such a row "
                    "has no cluster, so size limits cannot count it. Remove it, or set the vector to null."
                )
        return self.shards.shape[0]

    def get_fit_rows(self, k: int, sample_size: int | None, options: dict[str, Any]) -> np.ndarray:
        if self.is_streamed:
            assert sample_size is not None
            budget = plan_budget(Fit(self.shards, k, None, options).job)
            row_bytes = self.shards.nbytes // self.shards.shape[0]
            max_rows = budget.available_bytes // (FIT_COPIES * row_bytes + FIT_BYTES_PER_ROW)
            if min(sample_size, self.shards.shape[0]) > max_rows:
                raise ValueError(
                    f"--sample {sample_size} is too many rows: {max_rows:,} fit {budget.description}."
                )
        return self._sample_rows(sample_size, options["random_state"], options.get("metric"))

    def get_sweep_rows(self, sample_size: int | None, options: dict[str, Any]) -> np.ndarray:
        if self.is_streamed:
            sample_size = self._limit_sample_size(min(sample_size or _MAX_SWEEP_ROWS, _MAX_SWEEP_ROWS))
        return self._sample_rows(sample_size, options["random_state"], options.get("metric"))

    def take_numbered_rows(self, numbers: list[int]) -> np.ndarray:
        indices, inverse = np.unique_inverse(self._find_matrix_rows(numbers, self.shards.get_usable_mask()))
        return self.shards.take_rows(indices, self._plan_budget().block_rows)[inverse]

    def load_analysis_rows(self, metric: str, max_streamed_rows: int) -> np.ndarray:
        sample_size = self._limit_sample_size(max_streamed_rows) if self.is_streamed else None
        return self._sample_rows(sample_size, 0, metric)

    def assign_clusters(self, model: Clustering, top: int = 1, **limits: Any) -> Assignment:
        is_loaded = "_loaded_rows" in vars(self)
        matrix = as_source(np.asarray(self._loaded_rows) if is_loaded else self.shards, None)
        resources = replace(model.resources, memory_limit=self.config.memory_limit)
        job = Job(matrix, None, model.centers.shape[0], METRICS[model.metric], resources, is_iterative=False)
        job = self._distribute_job(job)
        operations = [make_assignment_operation(top)]
        assign_rows = select_assignment(model, job, **limits) if top == 1 else None
        if (directory := self.config.checkpoint_directory) is not None:
            job = self.enter_context(
                attach_labeling_checkpoint(job, model.centers, directory, self.config.resume)
            )
        with show_progress_bar("Labelling", self.is_streamed and can_show_progress()):
            (assignment,) = execute_job(job, map_source_rows, operations, model.centers, assign_rows).value
        return _persist_assignment(job.matrix.convert_output(assignment))

    def iterate_labeled_batches(self, assignment: Assignment) -> Iterator[LabeledBatch]:
        columns = [name for name in dict.fromkeys([self.label, self.name_column]) if name is not None]
        for batch in iterate_assignment(self.shards, assignment, columns):
            rows = np.flatnonzero(batch.labels >= 0)
            categories = None
            if self.label is not None:
                categories = _get_text(batch.columns, self.label, rows).to_pandas()
            get_names = partial(self._get_row_names, batch, rows)
            yield LabeledBatch(batch.labels[rows], batch.distances[rows], get_names, categories)

    def detect_name_column(self, excluded: Sequence[str]) -> None:
        """Set `name_column` by the table reader's rule, from the columns that every shard has."""
        first_part = next(part for part in self.shards.parts if part.row_count)
        if not first_part.column_names:
            return
        from ..io.tables.row_names import NAME_SAMPLE_ROWS, detect_name_column

        candidates = set(first_part.text_and_id_columns)
        candidates.intersection_update(*(part.column_names for part in self.shards.parts))
        candidates -= {self.label, self.shards.vector_column, *(self.feature_names or ())}
        candidates -= set(map(self._find_column, excluded))
        columns = [name for name in first_part.column_names if name in candidates]
        if columns:
            batch = next(first_part.iterate_columns(columns, NAME_SAMPLE_ROWS))
            table = _build_raw_table(batch)
            name = detect_name_column(table, ())
            self.name_column = None if name is None else batch.schema.names[list(table.columns).index(name)]

    def describe_features(self) -> dict[str, Any]:
        vector_column = self.shards.vector_column
        used_columns = self.columns if vector_column is None else [vector_column]
        entries: dict[str, Any] = {"columns": used_columns, "scale": "none"}
        if vector_column is not None:
            entries["vector"] = vector_column
        if file_columns := self.shards.parts[0].column_names:
            reason = "not in --columns" if vector_column is None else "not the vectors"
            unused_columns = [name for name in file_columns if name not in used_columns]
            entries["left_out"] = {name: self._roles.get(name, reason) for name in unused_columns}
            entries["filled"] = {}
        return entries

    def get_label_names(self) -> list[str]:
        return get_label_names(self.shards)

    def check_label_paths(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if path.suffix.lower() not in LABEL_SUFFIXES:
                raise ValueError(f"The labels of a shard go to .parquet, .npy or .csv, not to {path.name}.")

    def write_labels(self, assignment: Assignment, paths: Sequence[Path], model: Clustering) -> None:
        write_labels(self.shards, assignment, paths, model.names)

    @cached_property
    def _loaded_rows(self) -> np.ndarray:
        return self.shards.load_rows()

    def _distribute_job(self, job: Job) -> Job:
        """Connect to the Dask scheduler, if there is one, and return `job` for its workers."""
        if self.config.scheduler is None:
            return job
        try:
            from distributed import Client
        except ModuleNotFoundError:
            raise ValueError(
                "--scheduler needs Dask: install the dask extra, as in: pip install '.[dask]'"
            ) from None
        from ..sources.dask_array import convert_shards_to_dask

        self.enter_context(Client(self.config.scheduler))
        array = convert_shards_to_dask(self.shards, plan_budget(job).block_rows)
        return replace(job, matrix=as_source(array, None))

    def _plan_budget(self) -> MemoryBudget:
        """The budget of a fit with one cluster: what the limit leaves for samples that no fit holds."""
        return plan_budget(Fit(self.shards, 1, None, {"memory_limit": self.config.memory_limit}).job)

    def _limit_sample_size(self, sample_size: int) -> int:
        if self.config.memory_limit is None:
            return sample_size
        return min(sample_size, self._plan_budget().sample_rows // _ANALYSIS_SAMPLE_COPIES)

    def _sample_rows(self, sample_size: int | None, seed: int, metric: str | None) -> np.ndarray:
        """At most `sample_size` rows. Under cosine, rows of zeros are dropped, as the table reader does."""
        if self.is_streamed:
            indices = draw_row_indices(self.shards.shape[0], sample_size or self.shards.shape[0], seed)
            rows = self.shards.take_rows(indices, self._plan_budget().block_rows)
            self.shards.check_finite(rows, indices)
        else:
            rows = self._loaded_rows
        if metric == "cosine" and not (is_nonzero := rows.any(axis=1)).all():
            rows = rows[is_nonzero]
            if not len(rows):
                raise ValueError(
                    f"Every row read from {self.names[0]} is zero, which cosine cannot normalise."
                )
        if sample_size is not None and sample_size < len(rows):
            rows = rows[draw_row_indices(len(rows), sample_size, seed)]
        return rows

    def _get_row_names(
        self, batch: AssignmentBatch, labeled_rows: np.ndarray, indices: np.ndarray, use_locations: bool
    ) -> list[str]:
        rows = labeled_rows[indices]
        names = [None] * len(rows)
        if self.name_column is not None:
            names = _get_text(batch.columns, self.name_column, rows).to_pylist()
        if not use_locations:
            return [name or "" for name in names]
        suffix = f" of {batch.shard_name}" if len(self.names) > 1 else ""
        file_rows = (rows + batch.first_file_row).tolist()
        return [name or f"row {row}{suffix}" for name, row in zip(names, file_rows, strict=True)]

    def _find_column(self, name: str) -> str:
        """The column's exact name in the first shard. It must exist in every shard."""
        from ..io.columns import find_column

        names = [find_column(name, part.column_names, part.name) for part in self.shards.parts]
        return names[0]

    def _validate_label(self, label: str) -> str:
        """The column's exact name. It must have a value, and not be a feature."""
        name = self._find_column(label)
        if name in (self.shards.vector_column, *(self.feature_names or ())):
            raise ValueError(f"The label {name!r} cannot also be a feature.")
        parts = self.shards.parts
        batches = (batch for part in parts for batch in part.iterate_columns([name], _LABEL_CHECK_BATCH_ROWS))
        if all(_get_text(batch, name).null_count == len(batch) for batch in batches):
            raise ValueError(f"The label {name!r} is blank in every row of {self.names[0]}.")
        return name


def _build_raw_table(batch: "pa.RecordBatch") -> "RawTable":
    import pyarrow as pa

    from ..io.tables.raw_table import RawTable, build_columns

    return RawTable(build_columns(batch.schema.names, pa.table(batch).columns), ())


def _get_text(batch: "pa.RecordBatch", column: str, rows: np.ndarray | None = None) -> "pa.ChunkedArray":
    """The cells of `column` at `rows` as text, by the table reader's rules."""
    from ..io.columns import find_column

    name = find_column(column, batch.schema.names, "a shard")
    return _build_raw_table(batch.select([name]).rename_columns(["text"])).get_text("text", rows)


def _persist_assignment(assignment: Assignment) -> Assignment:
    """Have Dask's workers label all their chunks in parallel, since the writer fetches them one by one."""
    return assignment.persist() if hasattr(assignment, "persist") else assignment
