"""Where workloads' texts wait, in case a finding needs a line: a LimitRange at the very end may still cause one."""

import pickle
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import IO

from msgspec import Struct

from webhook.manifests.json_text import JsonText
from webhook.manifests.yaml_text import YamlText

IN_MEMORY_CHARS = 8 << 20
Text = YamlText | JsonText


class Shelved(Struct, eq=False, gc=False):
    shelf: "Shelf"
    offset: int
    size: int
    line: int  # of the first key, which most reports give for every workload

    def line_of(self, path: Sequence[str | int], base: Sequence[str | int] = ()) -> int:
        return _fetch(self).line_of(path, base) if path or base else self.line


class Shelf:
    """The first texts stay in memory, and the rest go to a temporary file that has no name."""

    def __init__(self) -> None:
        self._room = IN_MEMORY_CHARS
        self._file: IO[bytes] | None = None
        self._end = 0
        self._failed = False

    def keep(self, text: Text) -> Text | Shelved:
        self._room -= len(text.text)
        if self._room >= 0 or self._failed:
            return text
        data = pickle.dumps(text)
        try:
            self._failed = self._at(self._end).write(data) < len(data)
        except OSError:  # a read-only or full disk costs only memory
            self._failed = True
        if self._failed:
            return text
        self._end += len(data)
        return Shelved(self, self._end - len(data), len(data), text.line_of(()))

    def read(self, offset: int, size: int) -> bytes:
        return self._at(offset).read(size)

    def _at(self, offset: int) -> IO[bytes]:
        if self._file is None:
            from tempfile import TemporaryFile

            self._file = TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(offset)
        return self._file


@lru_cache(maxsize=1)  # look-ups come document by document
def _fetch(shelved: Shelved) -> Text:
    text: Text = pickle.loads(shelved.shelf.read(shelved.offset, shelved.size))
    return text
