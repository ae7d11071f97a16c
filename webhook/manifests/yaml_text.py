"""One YAML document as data, and the lines of its values."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from webhook.manifests import block_lines, shortcut, yaml_events

_BEFORE_FIRST_KEY = re.compile(r"""(?: *+(?:#.*+)?\n)*+ *+(?=[\w"'])""")


class YamlText:
    """A document that starts at `first_line` of its file. The shortcut gives no lines, so those come on demand."""

    __slots__ = ("_plain", "_regular", "first_line", "text")

    def __init__(self, text: str, first_line: int) -> None:
        self.text = text
        self.first_line = first_line
        self._plain = False
        self._regular: bool | None = None

    def load(self) -> Any:
        value = shortcut.load(self.text)
        self._plain = bool(value)
        return value or _locate(self)[0]

    def line_of(self, path: Sequence[str | int], base: Sequence[str | int] = ()) -> int:
        """Find the line of a value, by a path from the object at `base`."""
        if not path and not base and (before := _BEFORE_FIRST_KEY.match(self.text)):
            return self.first_line + before[0].count("\n")
        if self._plain and not base:
            if self._regular is None:
                self._regular = block_lines.is_regular(self.text)
            if self._regular and (offset := block_lines.offset_of(self.text, path)) is not None:
                return self.first_line + self.text.count("\n", 0, offset)
        value, lines = _locate(self)
        for step in base:
            value = value[step]
        line = lines.get(id(value), {}).get(None, self.first_line)
        for step in path:
            if step not in lines.get(id(value), ()):
                break
            line, value = lines[id(value)][step], value[step]
        return line


# Look-ups come document by document, and keeping every parse would take many times the memory.
@lru_cache(maxsize=2)
def _locate(source: YamlText) -> tuple[Any, yaml_events.Lines]:
    return yaml_events.load(source.text, source.first_line)
