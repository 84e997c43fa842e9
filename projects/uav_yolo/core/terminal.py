"""The consoles and the progress bar that all commands share."""

import os
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Discard further output, so that a closed pipe, as from `head`, does not abort the command."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Markup is off because class and file names come from users.
console = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
error_console = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def create_progress_bar(counter: ProgressColumn | None = None) -> Progress:
    """Create a transient bar with the remaining time. It is disabled if stderr is not a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        counter or MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
    )


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a progress bar."""
    with create_progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
