"""Data to stdout, the rest to stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import typer

from webhook.core.text import printable

_COLOURS = {"Guaranteed": "green", "Burstable": "yellow", "BestEffort": "red", "error": "red", "warning": "yellow"}


def _is_inert(text: str) -> bool:
    return text.isprintable() and "##" not in text and "::" not in text


def inert(text: str) -> str:
    """Also escape what a CI runner would take for a command in its log."""
    text = printable(text).replace("##[", "##\\x5b").replace("##vso[", "##vso\\x5b")
    return text.replace(":", "\\x3a", 1) if text.lstrip().startswith("::") else text


def say(message: str) -> None:
    print(inert(message), file=sys.stderr)


@contextmanager
def stages(quiet: float = 0.5) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function that shows what is under way and how far it is: on a terminal only, after `quiet` seconds."""
    due = time.monotonic() + quiet

    def write(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)

    def show(label: str, done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + quiet / 5
            write(f"{label}: {done} of {total}" if total else f"{label}: {done}" if done else label)

    try:
        yield show
    finally:
        write("")


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    with stages(quiet=0) as show:
        yield lambda done, total: show(label, done, total)


@contextmanager
def to_file(path: Path) -> Iterator[None]:
    """Send stdout to a file, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("w", encoding="utf-8", newline="\n") as file, redirect_stdout(file):
            yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def print_data(data: object, format: str) -> None:
    sys.stdout.buffer.write(encoded(data, format))


def print_lists(lists: Mapping[str, Iterable[object]], format: str) -> None:
    """As print_data, a few items at a time: a whole document would take more memory than the rest of the run."""
    write, is_json = sys.stdout.buffer.write, format == "json"
    for index, (key, values) in enumerate(lists.items()):
        write((f'{"," if index else "{"}\n  "{key}": [' if is_json else f"{key}:").encode())
        items, empty = iter(values), True
        while batch := list(islice(items, 200)):
            text = encoded(batch, format)
            if is_json:
                write((b"" if empty else b",") + text[1:-3].replace(b"\n", b"\n  "))
            else:
                write(b"\n" + text if empty else text)
            empty = False
        if is_json:
            write(b"]" if empty else b"\n  ]")
        elif empty:
            write(b" []\n")
    if is_json:
        write(b"\n}\n")


def encoded(data: object, format: str) -> bytes:
    def encode(data: object) -> bytes:
        return _as_yaml(data) if format == "yaml" else msgspec.json.format(msgspec.json.encode(data)) + b"\n"

    try:
        return encode(data)
    except UnicodeEncodeError:  # a lone surrogate, as from a file name that is not UTF-8
        return encode(_encodable(msgspec.to_builtins(data)))


def _as_yaml(data: object) -> bytes:
    """ryaml's dumper writes what PyYAML's does, many times faster."""
    import ryaml
    import yaml

    dumper: Any = ryaml.RSafeDumper
    return yaml.dump(msgspec.to_builtins(data), Dumper=dumper, allow_unicode=True, sort_keys=False).encode()


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _in_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def paint(word: str, *, bold: bool = False) -> str:
    return typer.style(word, fg=_COLOURS.get(word.strip()), bold=bold or None) if _in_colour() else word


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns as kubectl prints them: they survive grep, and take no time for thousands of rows."""
    table = [row if _is_inert("".join(row)) else [inert(cell) for cell in row] for row in (header, *rows)]
    # One long name should not push every other row's figures off the screen.
    widths = [min(max(map(len, column)), 60) for column in zip(*table, strict=True)]
    widths[-1] = 0
    padded: Iterable[Iterable[str]] = (map(str.ljust, row, widths) for row in table)
    if _in_colour():
        padded = ([paint(cell) if cell.strip() in _COLOURS else cell for cell in row] for row in padded)
    lines = ["   ".join(row).rstrip() for row in padded]
    lines[0] = paint(lines[0], bold=True)
    print("\n".join(lines))
