"""One JSON value of a file as data, and the lines of its values."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from webhook.manifests import scalars
from webhook.manifests.errors import MAX_DEPTH, TOO_DEEP, ParseError

_SEPARATORS = re.compile(r"[ \t\n:,]*")
_ITEMS = re.compile(r'"items"[ \t\n]*:[ \t\n]*\[[ \t\n]*(?=\{)')
_AFTER_ITEM = re.compile(r"[ \t\n]*(?:,[ \t\n]*(?=\{)|(\]))")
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


class JsonText:
    """The value at an offset of a file's text."""

    __slots__ = ("_root", "_text")

    def __init__(self, text: str, offset: int, first_line: int) -> None:
        self._text = text
        self._root = _Place(offset, first_line)

    def load(self) -> tuple[Any, int]:
        """The value and where it ends. Raises JSONDecodeError on bad syntax."""
        offset, line = self._root
        try:
            value, end = _decode(self._text, offset)
        except RecursionError:
            raise ParseError(line, TOO_DEEP) from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise ParseError(line, str(error)) from error
        if self._text.count("[", offset, end) + self._text.count("{", offset, end) > MAX_DEPTH and _too_deep(value):
            raise ParseError(line, TOO_DEEP)
        return value, end

    def cut(self) -> tuple[Any, Iterator[tuple[Any, "JsonText"]]] | None:
        """For a List that fills the rest of the text: its value without the items, and those one at a time."""
        text, place = self._text, self._root
        if not (opening := _ITEMS.search(text, place.offset)):
            return None
        items, offset = [], opening.end()
        try:
            # Parsing the head alone proves that these items are the List's own.
            head = text[place.offset : opening.start()] + '"items": []'
            json.loads(head + "}")
            while True:
                place = self._skip(place, offset)
                end = JsonText(text, *place).load()[1]
                if not (after := _AFTER_ITEM.match(text, end)):
                    return None
                # Indentation is two thirds of what kubectl prints, and lines are found without it.
                items.append(JsonText("\n".join(map(str.lstrip, text[place.offset : end].split("\n"))), 0, place.line))
                offset = after.end()
                if after[1]:
                    break
            rest = head + text[offset:].rstrip()
            value, end = JsonText(rest, 0, 1).load()
        except (ValueError, ParseError, RecursionError):
            return None
        if end < len(rest) or '"items"' in text[offset:]:
            return None
        return value, ((item.load()[0], item) for item in items)

    def line_of(self, path: Sequence[str | int], base: Sequence[str | int] = ()) -> int:
        """Find the line of a value, by a path from the object at `base`."""
        place = self._root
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
        match = _SEPARATORS.match(self._text, offset)
        end = match.end() if match else offset
        return _Place(end, place.line + self._text.count("\n", place.offset, end))

    def _inside(self, parent: _Place) -> dict[str | int, _Place]:
        text = self._text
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
