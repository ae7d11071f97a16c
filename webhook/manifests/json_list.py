"""Cut a large JSON List into its items, so that they can be parsed one at a time."""

import json
import re
from collections.abc import Iterator

import msgspec

from webhook.manifests.json_text import JsonText

_ITEMS = re.compile(rb'"items"[ \t\n]*:[ \t\n]*\[[ \t\n]*(?=\{)')
_AFTER_ITEM = re.compile(rb"[ \t\n]*(?:,[ \t\n]*(?=\{)|(\]))")


class _List(msgspec.Struct):
    items: list[msgspec.Raw]


def cut(data: bytearray) -> tuple[str, Iterator[JsonText]] | None:
    """For a List that fills the data: its text without the items, and each item."""
    if not (opening := _ITEMS.search(data)):
        return None
    head = data[: opening.start()] + b'"items": []'
    try:
        json.loads(head + b"}")  # which proves that these items are the List's own
        # msgspec checks the syntax, surrogate pairs included, and measures the items without building them.
        sizes = list(map(len, msgspec.json.decode(data, type=_List).items))
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None
    starts, after = [opening.end()], None
    for size in sizes:
        if not (after := _AFTER_ITEM.match(data, starts[-1] + size)):
            return None
        starts.append(after.end())
    tail = data[starts.pop() :]
    if not after or not after[1] or b'"items"' in tail:
        return None
    return (head + tail).decode(), _items(data, starts, sizes)


def _items(data: bytearray, starts: list[int], sizes: list[int]) -> Iterator[JsonText]:
    line, counted = 1, 0
    for start, size in zip(starts, sizes, strict=True):
        line += data.count(b"\n", counted, start)
        counted = start
        yield JsonText(data[start : start + size].decode(), line)
