"""xkmeans name: give names to the clusters of a run."""

import re

from ..report.naming import name_clusters
from . import terminal
from .commands import NameCommand


def run_command(command: NameCommand) -> None:
    names: dict[int, str] = {}
    for pair in command.pairs:
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*=(.*)", pair, re.DOTALL)
        if match is None:
            raise ValueError(
                f'A name is given as NUMBER=NAME, such as 0=VIP or "1=New buyers"; got {pair!r}.'
            )
        if int(match[1]) in names:
            raise ValueError(f"Cluster {match[1]} is named twice.")
        names[int(match[1])] = match[2]
    summary = name_clusters(command.run, names, command.reading.get_changed_values(), command.overwrite)
    if command.json:
        terminal.print_json(summary)
    else:
        terminal.print_names(summary, command.run)
