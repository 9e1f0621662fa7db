"""Console output: results on standard output; progress, warnings and errors on standard error."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..utils.progress import can_show_progress
from ..utils.text import format_count

if TYPE_CHECKING:
    from ..report.formatting import Field
    from ..report.summary import Summary
    from ..report.tables import TextTable

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MIN_REDIRECTED_WIDTH = 160  # a file or pipe has no width, so tables need not wrap at Rich's default of 80

# These keep the summary to about one screen; the report and summary.json have the rest.
_MAX_CLUSTER_ROWS = 25
_MAX_SWEEP_ROWS = 12
_MAX_LIFT_ROWS = 5
_MAX_LISTED_NAMES = 14

# Widths in characters.
_MIN_WIDTH_FOR_LABEL_COLUMN = 110
_MIN_WIDTH_FOR_TYPICAL_COLUMN = 140
_COLUMN_PADDING = 2


def _make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _MIN_REDIRECTED_WIDTH)
    return console


def _sanitize_text(text: str, style: str = "") -> Text:
    """Literal text, without the control characters that a terminal would interpret."""
    return Text(_CONTROL_CHARACTERS.sub(" ", text), style)


def print_line(text: str, style: str = "") -> None:
    _make_console().print(_sanitize_text(text, style), soft_wrap=True)


def print_diagnostic(severity: str, message: str) -> None:
    style = {"Error": "bold red", "Warning": "yellow"}.get(severity, "bold")
    text = Text.assemble((f"{severity}: ", style), _sanitize_text(message))
    _make_console(stderr=True).print(text, soft_wrap=True)


@contextmanager
def show_spinner(description: str) -> Iterator[None]:
    if can_show_progress():
        with _make_console(stderr=True).status(_sanitize_text(description)):
            yield
    else:
        yield


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], numeric_columns: Sequence[int] = ()
) -> None:
    """Print a table. The columns whose indices are in `numeric_columns` are right-aligned."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for index, header in enumerate(headers):
        is_numeric = index in numeric_columns
        justify: Literal["left", "right"] = "right" if is_numeric else "left"
        table.add_column(_sanitize_text(header), justify=justify, overflow="fold", no_wrap=is_numeric)
    for row in rows:
        table.add_row(*map(_sanitize_text, row))
    console = _make_console()
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def print_summary(summary: "Summary", output_directory: Path | None) -> None:
    """Print the features, then the clusters, then how far to trust them, then the method."""
    from ..report import formatting, tables

    print_line(formatting.format_headline(summary), "bold")
    _print_fields(formatting.format_input_fields(summary, _MAX_LISTED_NAMES))
    if summary["clusters"]:
        _print_clusters(summary)
    if "steps" in summary:
        table = tables.build_step_table(summary)
        _print_text_table(table, len(table.rows))
    _print_fields(formatting.format_finding_fields(summary, _MAX_LISTED_NAMES))
    if summary.get("findings"):
        _print_text_table(tables.build_lift_table(summary["findings"], summary["label"]), _MAX_LIFT_ROWS)
    if "sweep" in summary and len(summary["sweep"]["k"]) <= _MAX_SWEEP_ROWS:
        _print_text_table(tables.build_sweep_table(summary), _MAX_SWEEP_ROWS)
    _print_fields(formatting.format_method_fields(summary, _MAX_LISTED_NAMES))

    print_line("")
    if output_directory is None:
        outputs = "the labels, the model and a report" if summary["clusters"] else "the centres and the model"
        print_line(f"Add --out DIR to save {outputs}.")
    else:
        files = summary["files"]
        hint = f" Open {output_directory / 'report.html'}" if "report.html" in files else ""
        print_line(f"Wrote {files[0]} and {len(files) - 1} more files to {output_directory}.{hint}")


def print_names(summary: "Summary", output_directory: Path) -> None:
    from ..report import tables

    print_line(
        f"{len(summary['names'])} of {summary['k']:,} clusters have names in {output_directory}", "bold"
    )
    if summary["clusters"]:
        table = tables.build_cluster_table(summary, _MAX_CLUSTER_ROWS, show_label=False, show_typical=False)
        _print_text_table(table, _MAX_CLUSTER_ROWS)


def print_prediction(summary: "Summary", output_path: str) -> None:
    from ..report import formatting, tables

    rows = format_count(summary["rows"], "row")
    print_line(f"Labelled {summary['clustered_rows']:,} of {rows}, and wrote {output_path}", "bold")
    if summary["clustered_rows"]:
        _print_text_table(tables.build_prediction_table(summary, _MAX_CLUSTER_ROWS), _MAX_CLUSTER_ROWS)
        qualifier = " of no greater size" if summary["drift"] is None else " with no greater change"
        _print_omitted_cluster_count(summary["k"], qualifier)
    _print_fields(formatting.format_prediction_fields(summary))


def _print_clusters(summary: "Summary") -> None:
    from ..report import tables

    width = _make_console().width
    table = tables.build_cluster_table(
        summary,
        _MAX_CLUSTER_ROWS,
        show_label=width >= _MIN_WIDTH_FOR_LABEL_COLUMN,
        show_typical=width >= _MIN_WIDTH_FOR_TYPICAL_COLUMN,
    )
    _print_text_table(table, _MAX_CLUSTER_ROWS)
    _print_omitted_cluster_count(summary["k"])
    medians = tables.build_median_table(summary) if summary.get("described_columns") else None
    for details in (medians, tables.build_total_table(summary), tables.build_refit_table(summary)):
        if details is not None and summary["k"] <= _MAX_CLUSTER_ROWS:
            _print_text_table(_select_fitting_columns(details, width), len(details.rows))


def _print_omitted_cluster_count(k: int, qualifier: str = "") -> None:
    if k > _MAX_CLUSTER_ROWS:
        print_line(f"and {format_count(k - _MAX_CLUSTER_ROWS, 'more cluster')}{qualifier}")


def _select_fitting_columns(table: "TextTable", max_width: int) -> "TextTable":
    """The leading columns that fit in `max_width` without wrapping, and at least two."""
    columns = zip(table.headers, *table.rows, strict=True)
    right_edges = accumulate(max(map(cell_len, column)) + _COLUMN_PADDING for column in columns)
    count = max(2, sum(edge <= max_width + _COLUMN_PADDING for edge in right_edges))
    return replace(table, headers=table.headers[:count], rows=[row[:count] for row in table.rows])


def _print_fields(fields: Sequence["Field"]) -> None:
    if fields:
        print_line("")
        previous_headings = ["", *(heading for heading, _ in fields)]
        rows = [
            ("" if heading == previous else heading, text)
            for (heading, text), previous in zip(fields, previous_headings, strict=False)
        ]
        print_table(["", ""], rows)


def _print_text_table(table: "TextTable", max_rows: int) -> None:
    print_line("")
    print_table(table.headers, table.rows[:max_rows], table.numeric_columns)
