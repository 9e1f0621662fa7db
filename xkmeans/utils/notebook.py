"""Compact HTML tables, for the display of results in notebooks."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

MAX_DISPLAYED_ROWS = 20


def format_html_table(
    caption: str, headers: Sequence[str], rows: Iterable[Sequence[object]], row_count: int
) -> str:
    """Return a table of the first of `rows`, which number `row_count`. Every cell is escaped."""

    def format_row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(format_row("td", row) for row in islice(rows, MAX_DISPLAYED_ROWS))
    footer = f"<p>and {row_count - MAX_DISPLAYED_ROWS:,} more</p>" if row_count > MAX_DISPLAYED_ROWS else ""
    # Jupyter would typeset the text between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>'
        f"<table><thead>{format_row('th', headers)}</thead><tbody>{body}</tbody></table>{footer}</div>"
    )
