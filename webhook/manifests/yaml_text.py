"""One YAML document as data, and the lines of its values."""

import re
from collections.abc import Sequence
from typing import Any

from webhook.manifests import shortcut, yaml_events

_BEFORE_FIRST_KEY = re.compile(r"""(?: *+(?:#.*+)?\n)*+ *+(?=[\w"'])""")


class YamlText:
    """A document that starts at `first_line` of its file. The shortcut gives no lines, so those come on demand."""

    def __init__(self, text: str, first_line: int) -> None:
        self.text = text
        self.first_line = first_line
        self._located: tuple[Any, yaml_events.Lines] | None = None

    def load(self) -> Any:
        return shortcut.load(self.text) or self._locate()[0]

    def _locate(self) -> tuple[Any, yaml_events.Lines]:
        if self._located is None:
            self._located = yaml_events.load(self.text, self.first_line)
        return self._located

    def line_of(self, path: Sequence[str | int], base: Sequence[str | int] = ()) -> int:
        """Find the line of a value, by a path from the object at `base`."""
        if not path and not base and (before := _BEFORE_FIRST_KEY.match(self.text)):
            return self.first_line + before[0].count("\n")
        value, lines = self._locate()
        for step in base:
            value = value[step]
        line = lines.get(id(value), {}).get(None, self.first_line)
        for step in path:
            if step not in lines.get(id(value), ()):
                break
            line, value = lines[id(value)][step], value[step]
        return line
