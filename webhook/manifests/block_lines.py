"""Find a value's line by indentation alone, several times faster than parsing again, or decline.

It is only for documents that the shortcut loaded: valid, and free of anchors, tags, merges and keys that are not text.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\n]++|'')*+'"""
# A quote opens a string only where a value starts.
_IN_FLOW = rf"""[^\[\]{{}}"'#\n]++|(?:(?<=[\[{{,])|(?<=[\[{{,:] ))(?:{_QUOTED})"""
_FLOW = rf"[\[{{](?:{_IN_FLOW})*+[\]}}]"
for _ in range(3):
    _FLOW = rf"[\[{{](?:{_IN_FLOW}|{_FLOW})*+[\]}}]"
_KEY = r"\w[\w./-]*+:(?=[ \n])"
# Indentation misleads only where quotes or brackets span lines, or a key is spelled in another way.
_ENTRY = rf"""{_KEY} *+(?:(?!["'\[{{\t])|{_QUOTED}|{_FLOW}).*+"""
_TEXT = r"""(?!["'\[{?:\t]|-\t)(?:[^:\n]++|:(?![ \t\n]))*+"""
_REGULAR = rf"(?: *+(?:- ++)*+(?:{_ENTRY}|#.*+|{_TEXT}|(?:{_QUOTED}|{_FLOW}) *+)\n)*+"
_NEXT_TOKEN = re.compile(r"(?: *+(?:#.*+)?\n)*+ *+")
_IS_KEY = re.compile(_KEY).match
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029\ufeff]")


def is_regular(text: str) -> bool:
    # The pattern takes milliseconds to compile, which a run without findings is spared.
    return bool(re.fullmatch(_REGULAR, text)) and (text.isascii() or not _OTHER_BREAKS.search(text))


@lru_cache(maxsize=256)
def _next_entry(column: int, *, past_items: bool) -> re.Pattern[str]:
    """The next line that is indented no further. A key's list may have its dashes in the key's column."""
    items = rf"(?! {{{column}}}-[ \n])" if past_items else ""
    return re.compile(rf"\n{items} {{0,{column}}}+[^ \n#]")


def _token(text: str, offset: int) -> int:
    match = _NEXT_TOKEN.match(text, offset)
    return match.end() if match else offset


def offset_of(text: str, path: Sequence[str | int]) -> int | None:
    """In a regular text, an offset on the line of the value at `path`, or of its nearest ancestor that exists."""
    found = start = _token(text, 0)
    if not _IS_KEY(text, start):
        return None
    end = len(text)
    for step in path:
        column = start - text.rfind("\n", 0, start) - 1
        is_list = text.startswith(("- ", "-\n"), start)
        if not is_list and not _IS_KEY(text, start):
            return found if text.find("\n", found, start) < 0 else None
        if is_list != isinstance(step, int):
            return found
        following = _next_entry(column, past_items=not is_list).search
        if isinstance(step, int):
            for _ in range(step):
                if not (match := following(text, start, end)):
                    return found
                start = match.end() - 1
            after = start + 1
        else:
            if (start := _key(text, step, column, start, end)) < 0:
                return found
            after = start + len(step) + 1
        if match := following(text, after, end):
            end = match.start() + 1
        found, start = start, _token(text, after)
        if start >= end:
            return found
        nested = text.startswith(("- ", "-\n"), start) or _IS_KEY(text, start)
        if text.find("\n", found, start) >= 0 and (is_list or not nested):
            return None
    return found


def _key(text: str, key: str, column: int, start: int, end: int) -> int:
    """The last of a repeated key counts."""
    if not _IS_KEY(f"{key}: "):
        return -1
    at = max(text.rfind(f"\n{' ' * column}{key}:{after}", start, end) for after in " \n")
    if at >= 0:
        return at + 1 + column
    return start if text.startswith((f"{key}: ", f"{key}:\n"), start) else -1
