"""Progress on standard error: a bar in a terminal, and occasional lines in a log."""

import multiprocessing
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.markup import escape

Step = TypeVar("Step")

SECONDS_BETWEEN_LINES = 10


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(steps: Iterable[Step], label: str | None, total: int | None = None) -> Iterator[Step]:
    """Yield `steps`, showing how far they have come. Without a label it shows nothing."""
    total = len(steps) if isinstance(steps, Sized) else total
    if label is None:
        yield from steps
    elif sys.stderr.isatty() and multiprocessing.parent_process() is None:
        # Not in a worker process, whose bar would overwrite the others'.
        console = Console(stderr=True)
        yield from rich.progress.track(steps, escape(label), total, console=console, transient=True)
    else:
        last_line = time.monotonic()
        for done, step in enumerate(steps, start=1):
            yield step
            if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                announce(f"  {label}: {done}/{total}")
                last_line = time.monotonic()
