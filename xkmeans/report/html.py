"""The report: one HTML page with embedded styles and figures."""

import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from ..analysis.features import format_percentage
from ..analysis.stability import MAX_STABILITY_K, STABLE_THRESHOLD, UNSTABLE_THRESHOLD
from ..io.columns import is_id_name
from . import formatting, tables
from .descriptions import ClusterKind, uses_topic_map
from .summary import Summary

if TYPE_CHECKING:
    import pandas as pd

# These keep the page readable and its size bounded; summary.json and profile.csv have the rest.
_MAX_LISTED_NAMES = 60
_MAX_UNFOLDED_CLUSTERS = 60
_UNFOLDED_CLUSTERS_OF_MANY = 12
_MAX_FEW_CLUSTERS = 10  # their cards fit on one screen, and their heatmaps on a phone's
_MAX_LIFT_TABLES = 100
_MAX_LIFT_ROWS = 30  # in each table

# In a user's text, a bidirectional override would reverse the text that follows it on the page.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_page(
    summary: Summary, profile: "pd.DataFrame | None", figure_paths: Sequence[Path], path: Path
) -> None:
    """Write the page from the other outputs of a run alone, so that `xkmeans name` needs no input file."""
    from matplotlib.colors import to_hex

    from ..plots.style import get_cluster_colors

    k = summary["k"]
    kind: ClusterKind = "tags" if "tags" in summary else "segments" if "overall" in summary else "topics"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "number": tables.format_number,
        "percentage": format_percentage,
        "share": tables.format_share,
        "top_category": tables.format_top_category,
        "stability_class": formatting.classify_stability,
    }
    has_topic_map = uses_topic_map(kind, k, summary["dimensions"])
    page = environment.get_template("page.html").render(
        summary=summary,
        kind=kind,
        has_id_names=is_id_name(summary["name"] or ""),
        has_few_clusters=k <= _MAX_FEW_CLUSTERS,
        headline=formatting.format_headline(summary),
        input_fields=formatting.format_input_fields(summary, _MAX_LISTED_NAMES),
        finding_fields=formatting.format_finding_fields(summary, _MAX_LISTED_NAMES // 3),
        method_fields=formatting.format_method_fields(summary, _MAX_LISTED_NAMES),
        unfolded_count=k if k <= _MAX_UNFOLDED_CLUSTERS else _UNFOLDED_CLUSTERS_OF_MANY,
        colors=None
        if has_topic_map
        else list(map(to_hex, get_cluster_colors(k)[: len(summary["clusters"])])),
        medians=tables.build_median_table(summary) if summary.get("described_columns") else None,
        centers=tables.build_center_table(summary),
        typical_rows=tables.build_example_table(summary),
        totals=tables.build_total_table(summary),
        refit=tables.build_refit_table(summary),
        sweep=tables.build_sweep_table(summary) if "sweep" in summary else None,
        figures={figure_path.name: _encode_data_url(figure_path) for figure_path in figure_paths},
        has_topic_map=has_topic_map,
        sample_row_count=summary.get("sampled_rows", summary["clustered_rows"]),
        max_stability_k=MAX_STABILITY_K,
        stable_threshold=STABLE_THRESHOLD,
        unstable_threshold=UNSTABLE_THRESHOLD,
        **_build_lift_tables(summary, profile),
    )
    path.write_text(_CONTROL_CHARACTERS.sub(" ", page), encoding="utf-8")


def _encode_data_url(path: Path) -> str:
    return f"data:image/{path.suffix[1:]};base64,{b64encode(path.read_bytes()).decode()}"


def _build_lift_tables(summary: Summary, profile: "pd.DataFrame | None") -> dict[str, Any]:
    if profile is None:
        return {"findings": None}
    label = summary["label"]
    shown = profile[profile.cluster < _MAX_LIFT_TABLES].groupby("cluster").head(_MAX_LIFT_ROWS)
    return {
        "findings": tables.build_lift_table(summary["findings"], label),
        "lifts": {
            cluster: tables.build_lift_table(rows.to_dict("records"), label)
            for cluster, rows in shown.groupby("cluster")
        },
        "lifts_are_truncated": len(shown) < len(profile),
    }
