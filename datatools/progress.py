"""Messages and progress bars. Both go to standard error."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

log = logging.getLogger("skyloop")

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that advances a bar. Off a terminal, it logs a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(escape(title), total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, logged_at, lock = 0.0, time.monotonic(), threading.Lock()

    def advance(amount: float) -> None:
        nonlocal done, logged_at
        with lock:
            done += amount
            if time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
                logged_at = time.monotonic()
                log.info("%s: %s", title, f"{min(done / total, 1):.0%}" if total else f"{done:,.0f}")

    yield advance


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Iterate with a progress bar."""
    with progress(title, total) as advance:
        for item in items:
            yield item
            advance(1)
