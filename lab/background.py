"""Work that goes on beside a test or a benchmark."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def repeating(step: Callable[[int], object], seconds: float) -> Iterator[None]:
    """Calls `step` with 0, 1, 2 and so on, that many seconds apart, until the block ends. An error is raised then."""
    stopped = threading.Event()

    def run() -> None:
        due = time.monotonic() + seconds
        for turn in itertools.count():
            if stopped.wait(due - time.monotonic()):
                return
            due = max(due + seconds, time.monotonic())
            step(turn)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            stopped.set()
            running.result()
