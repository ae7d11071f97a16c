"""Users' text, made safe to put in a message."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_LONGEST = 70


def quoted(value: object) -> str:
    """Quote a value on one short line, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST else text[:_LONGEST] + "...")


def printable(text: str) -> str:
    """Escape what a terminal, a log or an HTTP header would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(word: str, known: Iterable[str], *, before: str = "", after: str = "") -> str:
    """A clause that names the nearest known word, or nothing."""
    near = get_close_matches(word[:_LONGEST], [each[:_LONGEST] for each in islice(known, 50)], n=1)
    return f"; did you mean {before}{near[0]}{after}?" if near else ""
