"""A summary as plain-text tables, shared by the terminal and the HTML page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, log10
from typing import Any, Self

import numpy as np

from ..analysis.features import format_column_name, format_percentage
from ..analysis.sweep import SCORE_NAMES
from ..io.columns import is_id_name
from ..utils.text import truncate_end
from .summary import Summary

_FIXED_POINT_RANGE = (1e3, 1e9)  # magnitudes that four significant digits would round or show as exponents
_MAX_CELL_LENGTH = 40  # characters of a user's text in a cell that does not wrap
_MAX_ROW_TAGS = 3
_MAX_DECIMALS = 5


@dataclass(frozen=True)
class TextTable:
    headers: list[str]
    rows: list[list[str]]
    numeric_columns: range  # the indices of the right-aligned columns

    @classmethod
    def from_columns(
        cls, headers: Iterable[str], columns: Iterable[list[str]], numeric_columns: range
    ) -> Self:
        return cls(list(headers), [list(row) for row in zip(*columns, strict=True)], numeric_columns)


def format_number(value: float | None) -> str:
    if value is None or np.isnan(value):
        return ""
    return f"{value:,.0f}" if _FIXED_POINT_RANGE[0] <= abs(value) < _FIXED_POINT_RANGE[1] else f"{value:.4g}"


def format_number_column(values: Sequence[float | None]) -> list[str]:
    """`values` with a common number of decimals, so that they line up. Missing ones are blank."""
    numbers = np.array(values, np.float64)
    present = numbers[~np.isnan(numbers)]
    magnitudes = np.abs(present[present != 0])
    if not len(magnitudes) or magnitudes.max() >= _FIXED_POINT_RANGE[1]:
        return list(map(format_number, values))
    # Three significant digits of the largest value. A column of amounts also keeps two of its smallest.
    decimals = 2 - floor(log10(magnitudes.max()))
    if present.min() >= 0:
        decimals = max(decimals, 1 - floor(log10(magnitudes.min())))
    if decimals > _MAX_DECIMALS:
        return list(map(format_number, values))
    if spread := np.ptp(present):  # values that are close together, such as coordinates, must still differ
        decimals = max(decimals, min(1 - floor(log10(spread)), _MAX_DECIMALS))
    decimals = 0 if (present == present.round()).all() else max(decimals, 0)
    return ["" if np.isnan(number) else f"{number:z,.{decimals}f}" for number in numbers]


def format_share(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def format_top_category(cluster: Summary) -> str:
    if "commonest" not in cluster:
        return ""
    category = truncate_end(str(cluster["commonest"]), _MAX_CELL_LENGTH)
    return f"{category} ({format_percentage(cluster['commonest_share'])})"


def format_title(summary: Summary, cluster: int) -> str:
    """Return the cluster's number and name, and a warning if a refit changed its meaning."""
    name = truncate_end(summary["names"].get(str(cluster), ""), _MAX_CELL_LENGTH)
    is_changed = "refit" in summary and cluster in summary["refit"]["changed_clusters"]
    return f"{cluster} {name}".rstrip() + " (changed)" * is_changed


def build_cluster_table(summary: Summary, max_rows: int, show_label: bool, show_typical: bool) -> TextTable:
    """One line for each cluster. Typical rows also stand in for a missing description."""
    clusters = summary["clusters"][:max_rows]
    columns = {
        "Cluster": [format_title(summary, cluster["cluster"]) for cluster in clusters],
        "Size": [f"{cluster['size']:,}" for cluster in clusters],
        "Share": [format_share(cluster["share"]) for cluster in clusters],
    }
    if "range" in clusters[0]:
        for index, heading in enumerate(["From", "To"]):
            columns[heading] = [
                f"{cluster['range'][index]:,.15g}" if cluster["range"] else "" for cluster in clusters
            ]
    if summary["stability"] is not None:
        columns["Stability"] = [
            "?" if value is None else f"{value:.2f}" for value in summary["stability"][:max_rows]
        ]
    has_descriptions = any(cluster["description"] for cluster in clusters if cluster["size"])
    if not has_descriptions:
        columns["Spread"] = [format_number(cluster["spread"]) for cluster in clusters]
    numeric_columns = range(1, len(columns))
    if "tags" in summary:
        columns["Tags that set it apart"] = [
            ", ".join(
                f"{tag['tag']} ({format_percentage(tag['share'])})" for tag in cluster["tags"][:_MAX_ROW_TAGS]
            )
            for cluster in clusters
        ]
    elif has_descriptions:
        columns["Description"] = [cluster["description"] for cluster in clusters]
    has_readable_names = summary["name"] is not None and not is_id_name(summary["name"])
    if not has_descriptions or (show_typical and has_readable_names):
        columns["Most central"] = [
            truncate_end("".join(cluster["typical"][:1]), _MAX_CELL_LENGTH) for cluster in clusters
        ]
    if show_label and "label" in summary:
        columns[f"Commonest {summary['label']}"] = list(map(format_top_category, clusters))
    return TextTable.from_columns(columns, columns.values(), numeric_columns)


def build_median_table(summary: Summary) -> TextTable:
    """Each segment's medians and commonest levels, then those of all rows. The features come first."""
    columns = summary["described_columns"]
    segments = [*summary["clusters"], summary["overall"]]
    cells = [[*_format_titles(summary), "all rows"]]
    for name in columns:
        level_count = len(summary["overall"]["level_shares"].get(name, ()))
        if name in summary["overall"]["medians"] and level_count != 2:  # a flag is shown by its share
            cells.append(format_number_column([segment["medians"][name] for segment in segments]))
        else:
            cells.append([_format_top_level(segment["level_shares"][name]) for segment in segments])
    headers = [truncate_end(format_column_name(name), _MAX_CELL_LENGTH) for name in columns]
    return TextTable.from_columns(["Medians", *headers], cells, range(1, len(cells)))


def _format_titles(summary: Summary) -> list[str]:
    return [format_title(summary, cluster["cluster"]) for cluster in summary["clusters"]]


def build_total_table(summary: Summary) -> TextTable | None:
    """Each cluster's total of each summed column with its share, then the totals of all rows."""
    if "sums" not in summary:
        return None
    headers = ["Totals", "Rows", "Share"]
    clusters = summary["clusters"]
    columns = [
        [*_format_titles(summary), "all rows"],
        [*(f"{cluster['size']:,}" for cluster in clusters), f"{summary['clustered_rows']:,}"],
        [*(format_share(cluster["share"]) for cluster in clusters), ""],
    ]
    for name, overall_total in summary["sums"].items():
        sums = [cluster["sums"][name] for cluster in clusters]
        headers += [truncate_end(format_column_name(name), _MAX_CELL_LENGTH), "Share"]
        columns.append(format_number_column([*(entry["total"] for entry in sums), overall_total]))
        columns.append([*(format_share(entry["share"]) for entry in sums), ""])
    return TextTable.from_columns(headers, columns, range(1, len(columns)))


def build_refit_table(summary: Summary) -> TextTable | None:
    """How far each center moved in a refit, and how much its rows under the two models overlap."""
    if "refit" not in summary:
        return None
    refit = summary["refit"]
    clusters = summary["clusters"]
    headers = ["Refit", "Overlap", "Moved by"]
    columns = [
        _format_titles(summary),
        list(map(format_percentage, refit["overlaps"][: len(clusters)])),
        [f"{shift:.3g}" for shift in refit["shifts"][: len(clusters)]],
    ]
    if "center" in clusters[0]:
        previous = _format_center_columns(summary, [cluster["previous_center"] for cluster in clusters])
        current = _format_center_columns(summary, [cluster["center"] for cluster in clusters])
        headers += map(format_column_name, summary["columns"])
        columns += [list(map("{} → {}".format, *pair)) for pair in zip(previous, current, strict=True)]
    return TextTable.from_columns(headers, columns, range(1, len(columns)))


def build_step_table(summary: Summary) -> TextTable:
    """The centers at each step of Lloyd's iteration, in the original units."""
    steps = summary["steps"]
    columns = [
        [str(step) if cluster == 0 else "" for step in range(len(steps)) for cluster in range(summary["k"])],
        [str(cluster) for _ in steps for cluster in range(summary["k"])],
        *_format_center_columns(summary, [center for centers in steps for center in centers]),
    ]
    headers = ["Step", "Cluster", *map(format_column_name, summary["columns"])]
    return TextTable.from_columns(headers, columns, range(len(columns)))


def build_example_table(summary: Summary) -> TextTable | None:
    """The values of the rows nearest each center of a table."""
    examples = [(cluster, row) for cluster in summary["clusters"] for row in cluster.get("examples", ())]
    if not examples or "described_columns" not in summary:
        return None
    names = summary["described_columns"]
    columns = [
        [format_title(summary, cluster["cluster"]) for cluster, _ in examples],
        [row["name"] for _, row in examples],
    ]
    for index, name in enumerate(names):
        values = [row["values"][index] for _, row in examples]
        is_numeric = name in summary["overall"]["medians"]
        columns.append(format_number_column(values) if is_numeric else [value or "" for value in values])
    headers = ["Cluster", summary["name"] or "Row", *map(format_column_name, names)]
    return TextTable.from_columns(headers, columns, range(2, len(columns)))


def _format_top_level(shares: dict[str, float]) -> str:
    if not shares:
        return ""
    level = max(shares, key=shares.__getitem__)
    verb = "are " * level[:1].isdigit()
    return f"{format_percentage(shares[level])} {verb}{truncate_end(level, _MAX_CELL_LENGTH)}"


def build_center_table(summary: Summary) -> TextTable | None:
    """The centers in the original units, with levels as shares. None if the summary has no centers."""
    if "center" not in summary["clusters"][0]:
        return None
    columns = _format_center_columns(summary, [cluster["center"] for cluster in summary["clusters"]])
    headers = ["Cluster", *map(format_column_name, summary["columns"])]
    return TextTable.from_columns(headers, [_format_titles(summary), *columns], range(1, len(headers)))


def _format_center_columns(summary: Summary, centers: list[list[float]]) -> list[list[str]]:
    level_prefixes = tuple(f"{name}=" for name in summary.get("categorical", ()))
    return [
        list(map(format_percentage, values))
        if name.startswith(level_prefixes)
        else format_number_column(values)
        for name, values in zip(summary["columns"], zip(*centers, strict=True), strict=True)
    ]


def build_prediction_table(summary: Summary, max_rows: int) -> TextTable:
    """Each cluster's share of the new rows, beside that in the fit. Of too many, the most changed."""
    sizes = np.array(summary["sizes"])
    shares = sizes / summary["clustered_rows"]
    drift = summary["drift"]
    priorities = shares if drift is None else np.abs(shares - drift["shares_then"])
    clusters = np.sort(np.argsort(-priorities, kind="stable")[:max_rows]).tolist()
    columns = {
        "Cluster": [format_title(summary, cluster) for cluster in clusters],
        "Size": [f"{sizes[cluster]:,}" for cluster in clusters],
        "Share": [format_share(shares[cluster]) for cluster in clusters],
    }
    if drift is not None:
        columns["In the fit"] = [format_share(drift["shares_then"][cluster]) for cluster in clusters]
    numeric_columns = range(1, len(columns))
    if drift is not None and drift["clusters"]:
        columns[""] = ["changed" * (cluster in drift["clusters"]) for cluster in clusters]
    descriptions = dict(enumerate(summary["descriptions"]))
    if any(description not in ("", "empty") for description in descriptions.values()):
        columns["Description"] = [descriptions.get(cluster, "") for cluster in clusters]
    return TextTable.from_columns(columns, columns.values(), numeric_columns)


def build_sweep_table(summary: Summary) -> TextTable:
    sweep = summary["sweep"]
    annotations = {sweep["elbow"]: "elbow"}
    annotations[sweep["best"]] = "chosen, elbow" if sweep["best"] == sweep["elbow"] else "chosen"
    rows = [
        [str(k), *(format_number(sweep[name][index]) for name in SCORE_NAMES), annotations.get(k, "")]
        for index, k in enumerate(sweep["k"])
    ]
    numeric_headers = ["k", "Inertia", "Silhouette", "Calinski–Harabasz", "Davies–Bouldin", "BIC"]
    return TextTable([*numeric_headers, ""], rows, range(len(numeric_headers)))


def build_lift_table(records: list[dict[str, Any]], label: str) -> TextTable:
    """`records` are rows of a profile."""
    rows = [
        [
            str(record["cluster"]),
            str(record["category"]),
            f"{record['count']:,}",
            f"{record['share']:.1%}",
            f"{record['overall_share']:.1%}",
            f"{record['lift']:+,.2f}",
            "could be chance" if record.get("could_be_chance") else "",
        ]
        for record in records
    ]
    return TextTable(["Cluster", label, "Count", "Share", "Overall", "Lift", ""], rows, range(2, 6))
