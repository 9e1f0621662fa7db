"""The progress bar of `verbose=True`."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.progress import Progress


class _Display(NamedTuple):
    progress: "Progress"
    pass_numbers: Iterator[int]


_active_display: ContextVar[_Display | None] = ContextVar("active_display", default=None)


def can_show_progress() -> bool:
    """Whether standard error is a terminal. In a file or pipe, a progress bar would remain as text."""
    from rich.console import Console

    return Console(stderr=True).is_terminal


@contextmanager
def show_progress_bar(description: str, is_enabled: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the description of a bar on standard error. Passes appear below it."""
    if not is_enabled:
        yield lambda text: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = [
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[throughput]}"),
    ]
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(description, total=None, throughput="")
        token = _active_display.set(_Display(progress, itertools.count(1)))

        try:
            yield lambda text: progress.update(task, description=text)
        finally:
            _active_display.reset(token)
        progress.update(task, total=1, completed=1)


@contextmanager
def track_pass_progress(
    row_count: int, first_row: int = 0, name: str = ""
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of completed rows, and updates the progress bar if any."""
    display = _active_display.get()
    if display is None:
        yield lambda completed_rows: None
        return
    progress = display.progress
    start_time = perf_counter()
    for previous_task in progress.task_ids[1:]:
        progress.remove_task(previous_task)
    description = name or f"Pass {next(display.pass_numbers)}"
    task = progress.add_task(description, total=row_count, completed=first_row, throughput="")

    def update_progress(completed_rows: int) -> None:
        rows_per_second = max(completed_rows - first_row, 1) / (perf_counter() - start_time)
        remaining_time = timedelta(seconds=round((row_count - completed_rows) / rows_per_second))
        throughput = f"{rows_per_second:,.0f} rows/s, {remaining_time} left"
        progress.update(task, completed=completed_rows, throughput=throughput)

    yield update_progress
