"""xkmeans name: give names to the clusters of a run."""

import re
from pathlib import Path
from typing import Annotated

import typer

from . import terminal
from .params import JsonFlag, OverwriteFlag, ReadParams


def run_name(
    *,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The output directory of a fit.")],
    pairs: Annotated[
        list[str], typer.Argument(metavar="NUMBER=NAME...", help="""Such as 0=Lapsed "3=Key accounts".""")
    ],
    overwrite: OverwriteFlag = False,
    json: JsonFlag = False,
    read_params: ReadParams,
) -> None:
    """Name clusters in a run's model, labels, summary and report."""
    from ..report.naming import name_clusters

    names: dict[int, str] = {}
    for pair in pairs:
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*=(.*)", pair, re.DOTALL)
        if match is None:
            raise ValueError(
                f'A name is given as NUMBER=NAME, such as 0=VIP or "1=New buyers"; got {pair!r}.'
            )
        if int(match[1]) in names:
            raise ValueError(f"Cluster {match[1]} is named twice.")
        names[int(match[1])] = match[2]
    summary = name_clusters(run, names, read_params.get_changed_values(), overwrite)
    if json:
        terminal.print_json(summary)
    else:
        terminal.print_names(summary, run)
