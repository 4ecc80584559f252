"""Progress on standard error: bars on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("flowsift")
_LINE_EVERY_S = 10


@contextmanager
def bar(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields `advance(note="")`. Silent unless flowsift's logger is at INFO, as in the command."""
    if not (log.isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        done, told = 0, time.monotonic()

        def advance(note: str = "") -> None:
            nonlocal done, told
            done += 1
            if time.monotonic() - told >= _LINE_EVERY_S:
                log.info("%s: %d of %d %s", title, done, total, note)
                told = time.monotonic()

        log.info("%s", title)
        yield advance
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    note = TextColumn("{task.fields[note]}", markup=False)
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), note
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, note="")
        yield lambda note="": progress.update(task, advance=1, note=note)
