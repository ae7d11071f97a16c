"""YAML in kubectl's dialect.

kubectl's parser is a port of libyaml, so libyaml's events give its syntax. Types, merges and limits are applied here.
"""

import re
import sys
from bisect import bisect_left
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, StreamEndEvent

from webhook.core.text import printable, quoted
from webhook.manifests import scalars
from webhook.manifests.errors import MAX_DEPTH, TOO_DEEP, ParseError

# The API server takes no object over 3 MiB.
MAX_ALIAS_CHARS = 8 << 20

# libyaml also counts these as line breaks. Editors do not.
_BREAKS = re.compile("[\n\x85\u2028\u2029]")

# By the id of a mapping or list, then by key or index. None gives the line of the first key.
Lines = dict[int, dict[str | int | None, int]]


def load(text: str, first_line: int) -> tuple[Any, Lines]:
    """Build one document that starts at `first_line` of its file."""
    builder = _Builder(text, first_line)
    return builder.document(), builder.lines


class _Anchor(NamedTuple):
    value: Any
    chars: int
    height: int


class _Builder:
    """Aliases share their anchor's value, so a bomb is measured and never expanded."""

    def __init__(self, text: str, first_line: int) -> None:
        self._text = text
        self._first_line = first_line
        self.lines: Lines = {}
        self._next: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, _Anchor | None] = {}
        self._alias_chars = 0
        self._deepest = 0
        self._end: Any = None
        self._kept: list[object] = []
        breaks = [] if text.isascii() else _BREAKS.findall(text)
        self._false_breaks = [line for line, char in enumerate(breaks) if char != "\n"]

    def document(self) -> Any:
        try:
            self._next()
            if type(self._next()) is StreamEndEvent:
                return None
            event = self._next()
            value = self._value(event, 1)
            self.lines.setdefault(id(value), {}).setdefault(None, self._line(event.start_mark))
            self._next()
            if type(event := self._next()) is not StreamEndEvent:
                raise self._error(event, "a second document starts without a '---' line")
            return value
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from error
        except yaml.reader.ReaderError as error:
            line = self._first_line + self._text.encode().count(b"\n", 0, error.position)
            raise ParseError(line, f"invalid YAML: {error.reason} (U+{error.character:04X})") from error
        except UnicodeDecodeError as error:
            # libyaml lets overlong forms and surrogates through, and PyYAML then fails with no position.
            escapes = "%" + error.object[error.start : error.start + 2].hex("%")
            line = self._first_line + self._text.lower().partition(escapes)[0].count("\n")
            raise ParseError(line, "invalid YAML: the % escapes in a tag are not UTF-8") from error

    def _syntax_error(self, error: Any) -> ParseError:
        line = min(self._line(error.problem_mark), self._first_line + self._text.count("\n", 0, -1))
        message = f"invalid YAML: {error.problem}"
        start = self._line(error.context_mark) if error.context_mark else line
        if error.context == "while scanning a simple key":
            # libyaml notices the missing colon only at the next token.
            line = start
        elif start < line:
            message += f" {error.context} from line {start}"
        index = error.problem_mark.index
        if self._text.startswith("\t", index):
            message += "; indent with spaces, not tabs"
        elif "cannot start any token" in error.problem:
            message += f": {quoted(self._text[index : index + 1])}"
        elif (space := max(self._text.rfind(sign, 0, index + 2) for sign in (":\xa0", "-\xa0", "\n\xa0"))) >= 0:
            at = self._first_line + self._text.count("\n", 0, space + 1)
            message += f"; line {at} has a no-break space (U+00A0)"
        return ParseError(line, printable(message))

    def _line(self, mark: Any) -> int:
        line: int = mark.line
        return self._first_line + line - (bisect_left(self._false_breaks, line) if self._false_breaks else 0)

    def _error(self, event: Any, message: str) -> ParseError:
        return ParseError(self._line(event.start_mark), message)

    def _value(self, event: Any, depth: int) -> Any:
        value = self._node(event, depth)
        if type(value) in (int, float):
            try:
                return scalars.as_number(value)
            except ValueError as error:
                raise self._error(event, str(error)) from error
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._content(event, depth)
        if type(event) is AliasEvent:
            return self._alias(event, depth)
        self._anchors[event.anchor] = None
        deepest, alias_chars, self._deepest = self._deepest, self._alias_chars, depth - 1
        self._end = event
        value = self._content(event, depth)
        chars = self._end.end_mark.index - event.start_mark.index + self._alias_chars - alias_chars
        self._anchors[event.anchor] = self._anchors[event.anchor] or _Anchor(value, chars, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"no anchor {quoted(event.anchor)} earlier in this document")
        anchor = self._anchors[event.anchor]
        if anchor is None:
            raise self._error(event, f"anchor {quoted(event.anchor)} contains itself")
        self._alias_chars += anchor.chars
        if self._alias_chars > MAX_ALIAS_CHARS:
            raise self._error(event, f"aliases expand to more than {MAX_ALIAS_CHARS >> 20} MiB")
        self._reach(event, depth + anchor.height)
        return anchor.value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _content(self, event: Any, depth: int) -> Any:
        if type(event) is ScalarEvent:
            if event.tag is None:
                return event.value if event.style else scalars.plain(event.value)
            try:
                return scalars.tagged(event.tag, event.value)
            except ValueError as error:
                raise self._error(event, str(error)) from error
        if depth > self._deepest:
            self._reach(event, depth)
        return self._mapping(depth + 1) if type(event) is MappingStartEvent else self._sequence(depth + 1)

    def _lines_for(self, value: object) -> dict[str | int | None, int]:
        # A value that a later key replaces would be freed, and its id given to another.
        self._kept.append(value)
        return self.lines.setdefault(id(value), {})

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self._lines_for(items)
        while type(event := self._next()) is not SequenceEndEvent:
            lines[len(items)] = self._line(event.start_mark)
            items.append(self._value(event, depth))
        self._end = event
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines = self._lines_for(mapping)
        while type(key_event := self._next()) is not MappingEndEvent:
            key = self._node(key_event, depth)
            if type(key) is not str:
                try:
                    key = scalars.as_key(key)
                except ValueError as error:
                    raise self._error(key_event, str(error)) from error
            event = self._next()
            value = self._value(event, depth)
            if not lines:
                lines[None] = self._line(key_event.start_mark)
            if key == "<<" and _is_merge(key_event):
                self._merge(mapping, value, event)
                continue
            key = sys.intern(key)
            mapping[key] = value
            # People look for a mapping or a list at the key that names it.
            lines[key] = self._line((event if type(event) is ScalarEvent else key_event).start_mark)
        self._end = key_event
        return mapping

    def _merge(self, mapping: dict[str, Any], value: Any, event: Any) -> None:
        """Merge as go-yaml v2 does, which against the YAML spec overwrites keys written before the `<<`."""
        for source in reversed(value) if type(value) is list and type(event) is not AliasEvent else [value]:
            if type(source) is not dict:
                raise self._error(event, "'<<' takes a mapping or a list of mappings")
            mapping.update(source)
            self.lines[id(mapping)].update({key: self.lines[id(source)][key] for key in source})


def _is_merge(event: Any) -> bool:
    return type(event) is ScalarEvent and (event.implicit[0] or event.tag == "tag:yaml.org,2002:merge")
