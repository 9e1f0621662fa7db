"""The report: one HTML page with embedded styles and figures."""

import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..analysis.features import format_column_name, get_column_values
from ..analysis.stability import MAX_STABILITY_K, STABLE_THRESHOLD, UNSTABLE_THRESHOLD
from ..io.columns import is_id_name
from ..pipeline.inputs import TableInput
from . import formatting, tables
from .figures import uses_topic_map
from .summary import Run

# These keep the page readable and its size bounded; summary.json and profile.csv have the rest.
_MAX_LISTED_NAMES = 60
_MAX_UNFOLDED_CLUSTERS = 60
_UNFOLDED_CLUSTERS_OF_MANY = 12
_MAX_FEW_CLUSTERS = 10  # their cards fit on one screen, and their heatmaps on a phone's
_MAX_LIFT_ROWS = 3000
_MAX_LIFT_TABLES = 100
_MIN_LIFT_ROWS_PER_CLUSTER = 5
_TYPICAL_ROWS_PER_SEGMENT = 3

# In a user's text, a bidirectional override would reverse the text that follows it on the page.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_page(run: Run, figure_paths: Sequence[Path], path: Path) -> None:
    from matplotlib.colors import to_hex

    from ..plots.style import get_cluster_colors

    summary = run.summary
    describer = run.describer
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "number": tables.format_number,
        "share": tables.format_share,
        "top_category": tables.format_top_category,
        "stability_class": formatting.classify_stability,
    }
    has_topic_map = uses_topic_map(run)
    is_sampled = summary["streamed"] and not has_topic_map
    page = environment.get_template("page.html").render(
        summary=summary,
        kind=describer.kind,
        has_id_names=is_id_name(summary["name"] or ""),
        has_few_clusters=run.k <= _MAX_FEW_CLUSTERS,
        headline=formatting.format_headline(summary),
        input_fields=formatting.format_input_fields(summary, _MAX_LISTED_NAMES),
        finding_fields=formatting.format_finding_fields(summary, _MAX_LISTED_NAMES // 3),
        method_fields=formatting.format_method_fields(summary, _MAX_LISTED_NAMES),
        unfolded_count=run.k if run.k <= _MAX_UNFOLDED_CLUSTERS else _UNFOLDED_CLUSTERS_OF_MANY,
        colors=None
        if has_topic_map
        else list(map(to_hex, get_cluster_colors(run.k)[: describer.described_count])),
        medians=tables.build_median_table(summary) if summary.get("described_columns") else None,
        centers=tables.build_center_table(summary),
        typical_rows=_build_typical_row_table(run),
        sweep=tables.build_sweep_table(summary) if run.sweep else None,
        figures={figure_path.name: _encode_data_url(figure_path) for figure_path in figure_paths},
        has_topic_map=has_topic_map,
        sample_row_count=describer.loaded_row_count if is_sampled else summary["clustered_rows"],
        max_stability_k=MAX_STABILITY_K,
        stable_threshold=STABLE_THRESHOLD,
        unstable_threshold=UNSTABLE_THRESHOLD,
        **_build_lift_tables(run),
    )
    path.write_text(_CONTROL_CHARACTERS.sub(" ", page), encoding="utf-8")


def _encode_data_url(path: Path) -> str:
    return f"data:image/{path.suffix[1:]};base64,{b64encode(path.read_bytes()).decode()}"


def _build_typical_row_table(run: Run) -> tables.TextTable | None:
    """The values of the rows nearest each center, for a table that was read whole."""
    segments = run.describer.segments
    if segments is None or not segments.columns or not isinstance(run.input, TableInput):
        return None
    clusters = []
    indices = []
    for segment in segments.segments[: run.describer.described_count]:
        rows = segment.typical_rows[:_TYPICAL_ROWS_PER_SEGMENT]
        clusters += [str(segment.cluster)] * len(rows)
        indices += rows
    dataset = run.input.dataset
    values = get_column_values(dataset, run.model, np.array(indices))
    names = [name for name in values if name in segments.columns]
    columns = [clusters, dataset.get_item_names(np.array(indices))]
    for name in names:
        column = values[name]
        if isinstance(column, np.ndarray):
            columns.append(tables.format_number_column(column.tolist()))
        else:
            columns.append(column.astype(object).fillna("").tolist())
    headers = ["Cluster", dataset.name_column or "Row", *map(format_column_name, names)]
    return tables.TextTable(headers, [list(row) for row in zip(*columns, strict=True)], range(len(headers)))


def _build_lift_tables(run: Run) -> dict[str, Any]:
    if run.profile is None:
        return {"findings": None}
    label = run.summary["label"]
    shown = run.profile[run.profile.cluster < _MAX_LIFT_TABLES]
    shown = shown.groupby("cluster").head(max(_MIN_LIFT_ROWS_PER_CLUSTER, _MAX_LIFT_ROWS // run.k))
    return {
        "findings": tables.build_lift_table(run.summary["findings"], label),
        "lifts": {
            cluster: tables.build_lift_table(rows.to_dict("records"), label)
            for cluster, rows in shown.groupby("cluster")
        },
        "lifts_are_truncated": len(shown) < len(run.profile),
    }
