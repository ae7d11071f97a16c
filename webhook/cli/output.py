"""Data to stdout, the rest to stderr."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import typer

from webhook.core.text import printable

_COLOURS = {"Guaranteed": "green", "Burstable": "yellow", "BestEffort": "red", "error": "red", "warning": "yellow"}


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that shows how many of how many are done, on a terminal only."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield lambda done, total: show(f"{label}: {done} of {total}")
    finally:
        show("")


def print_data(data: object, format: str) -> None:
    encoded = msgspec.yaml.encode(data) if format == "yaml" else msgspec.json.format(msgspec.json.encode(data)) + b"\n"
    sys.stdout.buffer.write(encoded)


def paint(word: str, *, bold: bool = False) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return word
    return typer.style(word, fg=_COLOURS.get(word.strip()), bold=bold or None)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns as kubectl prints them: they survive grep, and take no time for thousands of rows."""
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    # One long name should not push every other row's figures off the screen.
    widths = [min(max(map(len, column)), 60) for column in zip(*table, strict=True)]
    widths[-1] = 0
    for row in table:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        line = "   ".join(paint(cell) if cell.strip() in _COLOURS else cell for cell in cells).rstrip()
        print(paint(line, bold=True) if row is table[0] else line)
