"""Cut a file into documents where kubectl does, holding one YAML document at a time."""

import codecs
import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

from webhook.core.text import quoted
from webhook.manifests import json_list, json_text, yaml_list
from webhook.manifests.errors import ParseError
from webhook.manifests.json_text import JsonText, without_lone_surrogates
from webhook.manifests.yaml_text import YamlText

# `kubectl get -A -o json` prints one document, of some 20 KB a pod.
MAX_DOCUMENT_CHARS = 1 << 30
# A larger List is parsed item by item: whole, it would take ten times its size.
LARGE_LIST_CHARS = 1 << 18
_BLOCK = 1 << 16
_JSON_START = re.compile(r'\s*\{\s*["}]')
_NOT_SPACE = re.compile(r"[^ \t\n]")


class Parsed(NamedTuple):
    value: Any
    source: YamlText | JsonText
    base: tuple[str | int, ...] = ()  # from the source to the value
    within: dict[str, Any] | None = None  # the List that it is an item of


class Broken(NamedTuple):
    error: ParseError
    text: str = ""
    first_line: int = 1


def documents(stream: IO[bytes]) -> Iterator[Parsed | Broken]:
    """Yield each document that is not empty, and go on after a broken one where its end is known."""
    blocks = _blocks(stream)
    first = next(blocks, "")
    try:
        if _JSON_START.match(first):
            yield from _json_documents(chain([first], blocks))
        else:
            yield from _yaml_documents(chain([first], blocks), 1)
    except ParseError as error:
        yield Broken(error)


def _blocks(stream: IO[bytes]) -> Iterator[str]:
    data = stream.read(_BLOCK)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
    decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
    while data:
        yield decode(data)
        data = stream.read(_BLOCK)
    yield decode(b"", final=True)


def _check_size(chars: int, line: int) -> None:
    if chars > MAX_DOCUMENT_CHARS:
        raise ParseError(line, f"a document is larger than {MAX_DOCUMENT_CHARS >> 20} MiB; split it")


def _json_documents(blocks: Iterable[str]) -> Iterator[Parsed | Broken]:
    data = bytearray()  # as text, one character past Latin-1 would double its size
    for block in blocks:
        data += block.encode()
        _check_size(len(data), 1)
    if not (len(data) > LARGE_LIST_CHARS and (yield from _json_items(data))):
        text = data.decode()
        del data
        yield from _json_values(without_lone_surrogates(text))


def _json_items(data: bytearray) -> Generator[Parsed | Broken, None, bool]:
    """Yield a large List's items. Returns False, having yielded nothing, if it is none."""
    if not (parts := json_list.cut(data)):
        return False
    rest, items = parts
    try:
        within = json_text.load(rest.lstrip(), 0, 1)[0]
    except (ParseError, ValueError):
        return False
    if not _is_list(within):
        return False
    for item in items:
        try:
            yield Parsed(json_text.load(item.text, 0, item.first_line)[0], item, (), within)
        except ParseError as error:
            yield Broken(error)
    return True


def _json_values(text: str) -> Iterator[Parsed | Broken]:
    counted, end, line, values = 0, 0, 1, 0
    while token := _NOT_SPACE.search(text, end):
        start = token.start()
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = json_text.load(text, start, line)
        except json.JSONDecodeError as error:
            fault = ParseError(error.lineno, f"invalid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}")
            if values > 1:
                raise fault from error
            # Up to the second value kubectl tries YAML next, which takes comments and `---` between objects.
            for document in _yaml_documents([text[start:]], line):
                was_json = isinstance(document, Broken) and document.first_line == line and text[start] == "{"
                yield Broken(fault, text[start:], line) if was_json else document
            return
        values += 1
        if value is not None:
            yield Parsed(value, JsonText(text[start:end], line))


def _is_list(value: Any) -> bool:
    """Anything else is left to be parsed whole, and its faults to be found at their lines."""
    return (
        isinstance(value, dict)
        and all(value.get(key) and isinstance(value[key], str) for key in ("apiVersion", "kind"))
        and value["kind"].endswith("List")
        and value.get("items") == []
    )


def _yaml_items(source: YamlText) -> Generator[Parsed, None, bool]:
    """Yield a large List's items. Returns False, having yielded nothing, if it is none."""
    if len(source.text) <= LARGE_LIST_CHARS or not (parts := yaml_list.cut(source)):
        return False
    rest, items = parts
    if not _is_list(within := _load_part(rest)):
        return False
    for index, item in enumerate(items):
        if not isinstance(value := _load_part(item), dict):
            # Only the whole can tell a fault from a bad cut.
            for later, value in enumerate(source.load()["items"][index:], index):
                yield Parsed(value, source, ("items", later), within)
            break
        yield Parsed(value, item, (), within)
    return True


def _load_part(part: YamlText) -> Any:
    try:
        return part.load()
    except ParseError:
        return None


def _yaml_documents(blocks: Iterable[str], line: int) -> Iterator[Parsed | Broken]:
    for text, first_line, after_dashes in _split(blocks, line):
        source = YamlText(text, first_line)
        try:
            if after_dashes and not after_dashes.startswith("#"):
                raise ParseError(first_line - 1, f"only a comment may follow '---', not {quoted(after_dashes)}")
            value = None if (yield from _yaml_items(source)) else source.load()
        except ParseError as error:
            yield Broken(error, text, first_line)
        else:
            if value is not None:
                yield Parsed(value, source)


def _split(blocks: Iterable[str], line: int) -> Iterator[tuple[str, int, str]]:
    """Yield each document's text, its first line and the rest of the `---` line before it."""
    # `pending` starts with the line break before the document, so that one literal finds every separator.
    pending, searched, after_dashes = "\n", 0, ""
    for block in chain(filter(None, blocks), [None]):
        if block is None:
            block = "---\n" if pending.endswith("\n") else "\n---\n"
        pending += block
        start, found = 0, []
        while (dashes := pending.find("\n---", searched)) >= 0 and (end := pending.find("\n", dashes + 1)) >= 0:
            text = pending[start + 1 : dashes + 1]
            found.append((text, line, after_dashes))
            line += text.count("\n") + 1
            after_dashes = pending[dashes + 4 : end].strip()
            start = searched = end
        searched = (dashes if dashes >= 0 else max(searched, len(pending) - 3)) - start
        pending = pending[start:]
        yield from found  # only now, so that a large document is not held twice
        _check_size(len(pending), line)
