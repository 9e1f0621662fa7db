"""A summary as plain-text fields, shared by the terminal and the HTML page."""

from collections import defaultdict
from itertools import pairwise
from math import floor, log10
from statistics import median
from typing import TypeAlias

import numpy as np

from ..analysis.stability import MAX_STABILITY_K, STABLE_THRESHOLD, UNSTABLE_THRESHOLD
from ..io.columns import is_id_name, make_column_names
from ..utils.text import format_count, format_list
from .summary import Summary
from .tables import format_share

Field: TypeAlias = tuple[str, str]  # a heading and its text

_MAX_HEADLINE_INPUTS = 2
_MAX_PREDICTION_NAMES = 14
_MIN_K_FOR_SIZE_RANGE = 26  # with fewer clusters, the terminal lists every size
_MAX_LISTED_CLUSTERS = 8


def format_headline(summary: Summary) -> str:
    rows = format_count(summary["clustered_rows"] or summary["rows"], "item" if "tags" in summary else "row")
    inputs = summary["inputs"]
    source = " and ".join(inputs)
    if len(inputs) > _MAX_HEADLINE_INPUTS:
        source = format_count(len(inputs), "shard" if summary["streamed"] else "file")
    return f"{format_count(summary['k'], 'cluster')} of {rows} from {source}"


def format_finding_fields(summary: Summary, max_names: int) -> list[Field]:
    """What a reader needs in order to trust a fit's clusters. Each field lists at most `max_names` names."""
    notes = [("Note", note) for note in summary["notes"]]
    fields = [("Breaks", _format_breaks(summary["breaks"], max_names))] if summary.get("breaks") else []
    sizes = summary["sizes"]
    if sizes is None:
        return fields + notes
    if "refit" in summary:
        fields.append(("Refit", _format_refit(summary)))
    if summary["k"] >= _MIN_K_FOR_SIZE_RANGE and min(sizes) < max(sizes):
        text = f"From {min(sizes):,} to {max(sizes):,} rows; the median is {median(sizes):,.0f}."
        fields.append(("Sizes", text))
    if 1 < summary["k"] <= MAX_STABILITY_K:
        fields.append(("Stability", _format_stability(summary)))
    if sweep := summary.get("sweep"):
        prefix = f"On {sweep['rows']:,} of the rows: " if sweep["rows"] < summary["fitted_rows"] else ""
        fields.append(("Choice of k", prefix + sweep["reason"]))
    if "label" in summary:
        fields += _format_label_fields(summary, max_names // 2)  # each name comes with a share
    return fields + notes


def format_input_fields(summary: Summary, max_names: int) -> list[Field]:
    """Return the features and the left-out columns. Each field lists at most `max_names` of them."""
    return _format_tag_fields(summary) if "tags" in summary else _format_feature_fields(summary, max_names)


def _format_breaks(breaks: list[float], max_count: int) -> str:
    """Each boundary to a thousandth of the least distance between two of them, or to six digits."""
    gaps = [upper - lower for lower, upper in pairwise(breaks) if upper > lower]
    resolution = min(gaps, default=abs(breaks[0]) / 1000 or 1) / 1000
    texts = [f"{round(value, -floor(log10(resolution))):z,.15g}" for value in breaks]
    omitted = f"; and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return "; ".join(texts[:max_count]) + omitted


def format_method_fields(summary: Summary, max_names: int) -> list[Field]:
    """Return how the clusters were computed. Each field lists at most `max_names` columns."""
    fields = []
    if "log" in summary:
        text = f"Taken of {format_list(summary['log'], max_names)}; results are in the original units."
        fields.append(("Logarithm", text))
    if "weight" in summary:
        fields.append(("Weights", f"From the column {summary['weight']}. Shares and medians are weighted."))
    if "tags" not in summary:
        fields += _format_missing_value_fields(summary, max_names)
    name_column = summary["name"]
    is_name_given = "the name" in summary.get("left_out", {}).values()
    if name_column is not None and summary["clusters"] and not (is_name_given or is_id_name(name_column)):
        column = f"column {name_column}" if name_column.isdecimal() else f"the column {name_column}"
        fields.append(("Names", f"Rows are named by {column}; --name chooses another."))
    if summary["fitted_rows"] != summary["clustered_rows"]:
        unfitted_rows = summary["clustered_rows"] - summary["fitted_rows"]
        text = f"Fitted on {summary['fitted_rows']:,} rows; the other {unfitted_rows:,} were only labelled."
        fields.append(("Sample", text))
    if "size_min" in summary:
        fields.append(("Size limits", _format_size_limits(summary)))
    fields.append(("Fit", _format_fit(summary)))
    if summary["streamed"]:
        fields += [("Ran on", note) for note in summary["fit_notes"]]
    return fields


def format_prediction_fields(summary: Summary) -> list[Field]:
    fields = []
    if drift := summary["drift"]:
        notes = drift["notes"] or [
            f"None detected. {drift['far_share']:.1%} of the rows are unusually far from their centre, "
            f"against {drift['far_share_then']:.1%} in the fit."
        ]
        fields += [("Drift", note) for note in notes]
    fields += [("Note", note) for note in summary["notes"]]
    return fields + _format_missing_value_fields(summary, _MAX_PREDICTION_NAMES)


def classify_stability(value: float | None) -> str:
    if value is None:
        return "undetermined"
    value = round(value, 2)  # as it is shown
    if value >= STABLE_THRESHOLD:
        return "stable"
    return "unstable" if value < UNSTABLE_THRESHOLD else "uncertain"


def _format_refit(summary: Summary) -> str:
    refit = summary["refit"]
    share = format_share(refit["relabeled_rows"] / summary["clustered_rows"])
    rows = "about " * summary["streamed"] + format_count(refit["relabeled_rows"], "row")
    titles = [
        f"{cluster} {summary['names'].get(str(cluster), '')}".rstrip()
        for cluster in refit["changed_clusters"]
    ]
    verdict = "Every cluster has kept its meaning."
    if titles:
        verdict = f"Changed in meaning, because the rows or the centre differ much: {format_list(titles)}."
    return f"The old model would have put {rows} ({share}) in another cluster. {verdict}"


def _format_stability(summary: Summary) -> str:
    stability = summary["stability"]
    if stability is None:
        return "Not computed, because the sample has fewer rows than there are clusters."
    clusters = defaultdict(list)
    for cluster, value in enumerate(stability):
        if summary["sizes"][cluster] and cluster not in summary.get("outlier_clusters", ()):
            clusters[classify_stability(value)].append(cluster)
    if list(clusters) == ["stable"]:
        lowest = min(stability[cluster] for cluster in clusters["stable"])
        noun = "segment" if summary.get("outlier_clusters") else "cluster"
        text = f"Every {noun} comes back when the rows are resampled (lowest {lowest:.2f})."
        if "sweep" in summary and not summary["sweep"]["clear"]:
            text += " The split is repeatable, which does not mean that there are gaps between the clusters."
        return text
    if list(clusters) == ["unstable"]:
        return "No cluster comes back reliably when the rows are resampled: other rows would split otherwise."
    sentences = []
    for category in ("stable", "uncertain", "unstable", "undetermined"):
        members = clusters[category]
        if len(members) > _MAX_LISTED_CLUSTERS:
            sentences.append(f"{len(members)} of the clusters are {category}")
        elif members:
            subject = f"Clusters {format_list(members)} are" if members[1:] else f"Cluster {members[0]} is"
            sentences.append(f"{subject} {category}")
    return ". ".join(sentences) + (": a reliable figure would take too many refits." if members else ".")


def _format_size_limits(summary: Summary) -> str:
    limits = [
        f"{word} {format_list([f'{value:,}' for value in np.ravel(summary[key])])}"
        for word, key in (("at least", "size_min"), ("at most", "size_max"))
        if summary[key] is not None
    ]
    if summary["size_min"] == summary["size_max"] and np.ndim(summary["size_min"]) == 0:
        limits = [f"{summary['size_min']:,}"]
    return f"Each cluster has {' and '.join(limits)} rows. predict gives the nearest centre, without limits."


def _format_fit(summary: Summary) -> str:
    inertia = "centres only" if summary["inertia"] is None else f"inertia {summary['inertia']:.7g}"
    if summary["n_iter"] is None:
        return f"{summary['metric'].capitalize()}, {inertia}; the centres were given."
    outcome = "converged after" if summary["converged"] else "stopped before converging, after"
    duration = f" in {summary['fit_seconds']:.3f} s" if "fit_seconds" in summary else ""
    return (
        f"{summary['metric'].capitalize()}, {inertia}, {outcome} "
        f"{format_count(summary['n_iter'], 'iteration')}; on {summary['backend']} with the "
        f"{summary['kernels']} kernels{duration}."
    )


def _format_label_fields(summary: Summary, max_categories: int) -> list[Field]:
    scores = "Purity {purity:.3f}, NMI {nmi:.3f}, ARI {ari:.3f} against {label}".format(**summary)
    if missing_count := summary["rows_without_label"]:
        scores += f", which is blank in {format_count(missing_count, 'row')}"
    shares = [f"{name} {share:.1%}" for name, share in summary["overall_shares"].items()]
    overall = ", ".join(shares[:max_categories])
    if (omitted_count := summary["categories"] - max_categories) > 0:
        overall += f" and {omitted_count:,} more"
    fields = [("Label", f"{scores}."), ("Overall", overall)]
    if "findings" not in summary:
        fields.append(("Note", "The label has too many categories to list each against each cluster."))
    return fields


def _format_feature_fields(summary: Summary, max_names: int) -> list[Field]:
    level_prefixes = tuple(f"{name}=" for name in summary.get("categorical", ()))
    columns = [name for name in summary["columns"] if not name.startswith(level_prefixes)]
    if "vector" in summary:
        features = f"{summary['vector']}, vectors of {format_count(summary['dimensions'], 'value')}"
    elif "left_out" not in summary and columns == make_column_names(len(columns)):
        features = format_count(len(columns), "column")
    else:
        features = format_list(columns, max_names)
    scaling = "standardised" if summary["scale"] == "standard" else "not scaled"
    if "coordinates" in summary:
        scaling = "coordinates; distances are in km"
    text = f"{features} ({scaling})" if features else ""
    if "categorical" in summary:
        categories = f"{format_list(summary['categorical'], max_names)} (categories)"
        text = f"{text}; {categories}" if text else categories
    fields = [("Features", text)]
    names_by_reason = defaultdict(list)
    for name, reason in summary.get("left_out", {}).items():
        names_by_reason[reason].append(f"column {name}" if name.isdecimal() else name)
    if names_by_reason:
        groups = [f"{format_list(names, max_names)} ({reason})" for reason, names in names_by_reason.items()]
        fields.append(("Left out", "; ".join(groups)))
    return fields


def _format_missing_value_fields(summary: Summary, max_names: int) -> list[Field]:
    fields = []
    if filled := [f"{count:,} in {name}" for name, count in summary.get("filled", {}).items()]:
        fields.append(("Blanks", f"Filled with the column's median: {format_list(filled, max_names)}."))
    if unclustered_rows := _count_unclustered_rows(summary):
        text = f"{format_count(unclustered_rows, 'row')} of {summary['rows']:,} had no usable value."
        fields.append(("No cluster", text))
    return fields


def _count_unclustered_rows(summary: Summary) -> int:
    return 0 if summary["clustered_rows"] is None else summary["rows"] - summary["clustered_rows"]


def _format_tag_fields(summary: Summary) -> list[Field]:
    tags = summary["tags"]
    weighting = "weighted by rarity (IDF)" if tags["idf"] else "not weighted"
    text = f"{format_count(tags['used'], 'tag')} from the column {summary['columns'][0]}, {weighting}."
    fields = [("Tags", text)]
    if tags["rare_dropped"]:
        fields.append(("Dropped", f"{format_count(tags['rare_dropped'], 'rare tag')}."))
    if unclustered_rows := _count_unclustered_rows(summary):
        reason = f"fewer than {tags['min_tags']} tags" if tags["min_tags"] > 1 else "no tag"
        text = f"{format_count(unclustered_rows, 'item')} of {summary['rows']:,} had {reason}."
        fields.append(("No cluster", text))
    return fields
