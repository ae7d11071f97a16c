"""Files, folders and stdin as Kubernetes objects with their lines."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from webhook.core.text import printable
from webhook.manifests.files import STDIN, find_files
from webhook.manifests.kustomize import Patches
from webhook.manifests.shelf import Shelf, Shelved, Text
from webhook.manifests.stream import Broken, documents

__all__ = ["Document", "NotChecked", "ReadError", "Unreadable", "from_objects", "read_mapping", "read_paths"]

_STDIN_NAME = "<stdin>"
_PATCH = "kustomize patch: audit the output of `kustomize build`"
_BUFFER = 4096  # naming a size saves asking each file whether it is a terminal
_TEMPLATE = ("{{", "{%")


class Document(Struct, frozen=True, gc=False):
    """One object. Copy a part of `body` before changing it: aliases share their values, and lines are found by them."""

    file: str
    body: dict[str, Any]
    _source: Text | Shelved | None
    _base: tuple[str | int, ...] = ()
    live: bool = False  # it comes from a cluster

    @property
    def line(self) -> int:
        """The line of the object's first key."""
        return self.line_of(())

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of the value at a path, or of its nearest ancestor that exists."""
        return self._source.line_of(path, self._base) if self._source else 1

    def without_body(self, shelf: Shelf) -> "Document":
        """Keep only the lines: bodies would take many times the memory."""
        source = self._source
        if isinstance(source, Text) and not self._base:  # the items of a List that was parsed whole share its text
            source = shelf.keep(source)
        return Document(self.file, {}, source, self._base, self.live)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Input that may hold objects and could not be read."""

    file: str
    line: int
    message: str


@dataclass(frozen=True, slots=True)
class NotChecked:
    """Input that is no manifest, or not one yet."""

    file: str
    line: int
    reason: str


class ReadError(ValueError):
    def __init__(self, file: str, line: int, message: str) -> None:
        super().__init__(file, line, message)
        self.file = file
        self.line = line
        self.message = message

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.line}: {self.message}"


def read_paths(
    paths: Sequence[str], *, recursive: bool, exclude: Sequence[str] = ()
) -> Iterator[Document | Unreadable | NotChecked]:
    """Read files, folders and `-` lazily. A fault is yielded in its place, and the rest is still read."""
    patches = Patches()
    for path, error in find_files(paths, recursive=recursive, exclude=exclude):
        if error:
            yield _out_of_reach(path, error)
        elif path != STDIN and path in patches:
            for item in _read_file(path):
                yield NotChecked(path, item.line, _PATCH) if isinstance(item, Document) else item
        else:
            yield from _read_file(path)


def from_objects(objects: Iterable[dict[str, Any]], file: str, *, live: bool = True) -> Iterator[Document]:
    """Objects from a cluster, or made by a program. Every value is at line 1."""
    return (Document(file, body, None, live=live) for body in objects)


def read_mapping(data: bytes, file: str) -> Document:
    """Read exactly one mapping, of any kind or none."""
    found = None
    for document in documents(io.BytesIO(data)):
        if isinstance(document, Broken):
            raise ReadError(file, document.error.line, document.error.message)
        if found:
            raise ReadError(file, document.source.line_of(()), "expected one document, found a second")
        if not isinstance(document.value, dict):
            raise ReadError(file, document.source.line_of(()), "expected a mapping of keys to values")
        found = Document(file, document.value, document.source)
    if not found:
        raise ReadError(file, 1, "expected one document, found none")
    return found


def _out_of_reach(file: str, error: OSError) -> Unreadable:
    return Unreadable(file, 1, f"cannot read: {printable(error.strerror or str(error))}")


def _read_file(path: str) -> Iterator[Document | Unreadable | NotChecked]:
    file = _STDIN_NAME if path == STDIN else path
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb", buffering=_BUFFER) as stream:
            for document in documents(stream):
                if isinstance(document, Broken):
                    yield _broken(file, document)
                elif document.within:
                    yield from _item(Document(file, document.value, document.source, document.base), document.within)
                elif isinstance(document.value, dict):
                    yield from _objects(Document(file, document.value, document.source))
                else:
                    yield NotChecked(file, document.source.line_of(()), "not a manifest: not a mapping")
    except OSError as error:
        yield _out_of_reach(file, error)


def _broken(file: str, document: Broken) -> Unreadable | NotChecked:
    if _is_template(document):
        return NotChecked(file, document.error.line, "unrendered template: render it first, as with `helm template`")
    return Unreadable(file, document.error.line, document.error.message)


def _is_template(document: Broken) -> bool:
    """Braces must be the likely cause, since a broken manifest may well hold an alert rule's `{{ $value }}`."""
    if not any(opening in document.text for opening in _TEMPLATE):
        return False
    lines = document.text.split("\n")
    at = min(max(document.error.line - document.first_line, 0), len(lines) - 1)
    before = next((line for line in reversed(lines[:at]) if line.strip()), "")
    return (
        any(opening in lines[at] for opening in _TEMPLATE)
        or before.lstrip().startswith(_TEMPLATE)
        or any(line.startswith(_TEMPLATE) for line in lines)
    )


def _objects(document: Document, *, listed: bool = False) -> Iterator[Document | Unreadable | NotChecked]:
    body, file = document.body, document.file
    kind, version = body.get("kind"), body.get("apiVersion")
    if not (kind and isinstance(kind, str) and version and isinstance(version, str)):
        yield _incomplete(document, listed)
    elif "$patch" in body:
        yield NotChecked(file, document.line, _PATCH)
    elif not (isinstance(body.get("items"), list) or (kind.endswith("List") and "items" in body)):
        yield document
    elif not isinstance(body["items"], list | None):
        yield Unreadable(file, document.line_of(["items"]), "'items' of a List must be a list")
    else:
        for index, item in enumerate(body["items"] or ()):
            yield from _item(Document(file, item, document._source, (*document._base, "items", index)), body)


def _item(item: Document, within: dict[str, Any]) -> Iterator[Document | Unreadable | NotChecked]:
    body: Any = item.body
    if not isinstance(body, dict):
        line = Document(item.file, {}, item._source).line_of(item._base)
        yield Unreadable(item.file, line, "an item of a List must be a mapping")
        return
    # The API server leaves the type off the items of a PodList and the like.
    if not body.get("kind") and not body.get("apiVersion") and within["kind"] != "List":
        body = {**body, "apiVersion": within["apiVersion"], "kind": within["kind"].removesuffix("List")}
        item = Document(item.file, body, item._source, item._base)
    yield from _objects(item, listed=True)


def _incomplete(document: Document, listed: bool) -> Unreadable | NotChecked:
    """Tell a manifest with a slip, which must not pass, from a Chart.yaml or a values.yaml."""
    body = document.body
    missing = " and ".join(key for key in ("apiVersion", "kind") if not (body.get(key) and isinstance(body[key], str)))
    if listed or (("apiVersion" in body or "kind" in body) and ("metadata" in body or "items" in body)):
        return Unreadable(document.file, document.line, f"{missing} must be set, as text")
    return NotChecked(document.file, document.line, f"not a manifest: no {missing}")
