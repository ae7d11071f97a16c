"""A value that is loaded from files, follows them, and keeps the last good load."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog

T = TypeVar("T")
Stamp = tuple[int, int, int]

POLL_SECONDS = 0.5

_log = structlog.get_logger()


def file_stamp(path: Path) -> Stamp:
    """It changes whenever the file is written or replaced."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


class Reloading(Generic[T]):
    """Polls, since that sees through the symlink swaps by which the kubelet updates a volume."""

    def __init__(self, name: str, load: Callable[[], T], *paths: Path) -> None:
        self.name = name
        self.error: str | None = None
        self._load = load
        self._paths = paths
        self._seen = self._tried = self._stamp()
        self.value = load()

    def poll(self) -> bool:
        """Whether the value changed. Files must hold still from one poll to the next, or they may be half written."""
        earlier, self._seen = self._seen, self._stamp()
        if self._seen != earlier or self._seen == self._tried:
            return False
        self._tried = self._seen
        try:
            self.value = self._load()
        except Exception as error:  # no file may end a process that has a good value
            if isinstance(error, OSError):
                self._tried = []  # the cause, such as a lack of descriptors, may pass with no change to the files
            earlier_error, self.error = self.error, str(error) or type(error).__name__
            if self.error != earlier_error:
                _log.error(f"{self.name} refused; the last good one stays", error=self.error)
            return False
        self.error = None
        _log.info(f"{self.name} reloaded")
        return True

    def _stamp(self) -> list[Stamp] | None:
        try:
            return [file_stamp(path) for path in self._paths]
        except OSError:
            return None
