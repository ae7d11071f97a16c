"""One JSON value of a file as data, and the lines of its values."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from webhook.manifests import scalars
from webhook.manifests.errors import MAX_DEPTH, TOO_DEEP, ParseError

_SEPARATORS = re.compile(r"[ \t\n:,]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2})|.)")


def _float(text: str) -> int | float:
    return scalars.as_number(float(text))


def _integer(text: str) -> int | float:
    return scalars.as_number(int(text)) if len(text) <= 20 else _float(text)


# NaN and Infinity are not JSON, so kubectl reads them as YAML, where they are strings.
_decode = json.JSONDecoder(parse_int=_integer, parse_float=_float, parse_constant=str).raw_decode


def without_lone_surrogates(text: str) -> str:
    """Replace half a surrogate pair as Go does. Python would keep it, and fail when it is printed."""
    if not _SURROGATE.search(text):
        return text
    return _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text)


class _Place(NamedTuple):
    offset: int
    line: int


def load(text: str, offset: int, line: int) -> tuple[Any, int]:
    """The value at an offset, which is on `line`, and where it ends. Raises JSONDecodeError on bad syntax."""
    try:
        value, end = _decode(text, offset)
    except RecursionError:
        raise ParseError(line, TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise ParseError(line, str(error)) from error
    if text.count("[", offset, end) + text.count("{", offset, end) > MAX_DEPTH and _too_deep(value):
        raise ParseError(line, TOO_DEEP)
    return value, end


class JsonText:
    """A value that starts at `first_line` of its file."""

    __slots__ = ("first_line", "text")

    def __init__(self, text: str, first_line: int) -> None:
        self.text = text
        self.first_line = first_line

    def line_of(self, path: Sequence[str | int], base: Sequence[str | int] = ()) -> int:
        """Find the line of a value, by a path from the object at `base`."""
        place = _Place(0, self.first_line)
        for step in base:
            place = self._inside(place)[step]
        line = self._skip(place, place.offset + 1).line
        for step in path:
            if step not in (children := self._inside(place)):
                break
            place = children[step]
            line = place.line
        return line

    def _skip(self, place: _Place, offset: int) -> _Place:
        """Move to the first token at or after `offset`."""
        match = _SEPARATORS.match(self.text, offset)
        end = match.end() if match else offset
        return _Place(end, place.line + self.text.count("\n", place.offset, end))

    def _inside(self, parent: _Place) -> dict[str | int, _Place]:
        text = self.text
        if text[parent.offset] not in "[{":
            return {}
        known = _children(self)
        if parent.offset not in known:
            children: dict[str | int, _Place] = {}
            place = self._skip(parent, parent.offset + 1)
            while text[place.offset] not in "]}":
                key = len(children)
                if text[parent.offset] == "{":
                    key, end = _decode(text, place.offset)
                    place = self._skip(place, end)
                children[key] = place
                place = self._skip(place, _decode(text, place.offset)[1])
            known[parent.offset] = children
        return known[parent.offset]


@lru_cache(maxsize=2)
def _children(source: JsonText) -> dict[int, dict[str | int, _Place]]:
    """Room for the places found in a value, kept only while it is the one being looked into."""
    return {}


def _too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
