"""The progress display of long jobs, on standard error: a bar in a terminal, and lines in a log."""

import sys
from collections.abc import Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY_SECONDS = 1.0
_LOG_INTERVAL_SECONDS = 30.0


class ProgressDisplay:
    """A context manager that counts finished items. A short job displays nothing.

    Args:
        total: the expected item count. It grows if it is exceeded.
        unit: the plural noun for the items, such as "pages".
        is_enabled: False displays nothing, for a command that prints its results to the same terminal.
    """

    def __init__(self, total: int, unit: str, is_enabled: bool = True) -> None:
        self._total, self._unit, self._is_enabled = total, unit, is_enabled
        self._count, self._start_time, self._next_update_time = 0, monotonic(), 0.0
        self._is_terminal = sys.stderr.isatty()
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self) -> None:
        """Counts one item."""
        self._count, now = self._count + 1, monotonic()
        if self._count == 1 and not self._is_terminal:  # the first item includes one-time costs
            self._start_time, self._next_update_time = now, now + _LOG_INTERVAL_SECONDS
        if not self._is_enabled or now < max(self._next_update_time, self._start_time + _BAR_DELAY_SECONDS):
            return
        total = max(self._total, self._count)
        if self._is_terminal:
            self._bar = self._bar or self._start_bar()
            self._bar.update(self._bar.task_ids[0], completed=self._count, total=total)
            return
        seconds = (now - self._start_time) / (self._count - 1) * (total - self._count)
        remaining_time = timedelta(seconds=round(seconds))
        print(f"{self._count:,} of {total:,} {self._unit}, {remaining_time} remaining", file=sys.stderr)
        self._next_update_time = now + _LOG_INTERVAL_SECONDS

    def _start_bar(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            self._unit,
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("")
        bar.start()
        return bar


def track_progress[T](items: Iterable[T], total: int, unit: str = "images") -> Iterator[T]:
    """Yields `items`, and counts them in a `ProgressDisplay`."""
    with ProgressDisplay(total, unit) as display:
        for item in items:
            display.advance()
            yield item
