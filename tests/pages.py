"""Reads the commands and samples out of the docs' pages."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
WALKS_FOLDER = ROOT / "examples" / "walk-throughs"


def text_of(page):
    return (ROOT / page).read_text()


def section(page, title):
    """The one whose heading starts with these words."""
    [found] = [each for each in text_of(page).split("\n## ")[1:] if each.startswith(title)]
    return found


def tokens(text):
    for token in MarkdownIt().enable("table").parse(text):
        yield token
        yield from token.children or ()


def _blocks(text, languages):
    return [each for each in tokens(text) if each.type in ("fence", "code_block") and each.info in languages]


def blocks(text, *languages):
    """An indented block has the language ""."""
    return [each.content for each in _blocks(text, languages)]


def spans(text):
    return [each.content for each in tokens(text) if each.type == "code_inline"]


def shell_lines(text):
    """Each line of a shell sample, in the page's order, with its output where the page shows it."""
    for block in _blocks(text, ("sh", "", "console")):
        if block.info == "console":
            yield tuple(block.content.removeprefix("$ ").split("\n", 1))
        else:
            yield from ((line, None) for line in block.content.replace("\\\n", "").splitlines())


def exit_code(line):
    said = re.search(r"# exits with (\d)", line)
    return int(said[1]) if said else 0


def arguments(program, line):
    """What a line gives the program, or None if it does not run it."""
    found = re.search(rf"(?:^|&& |\| |until ){program} ([^;]*?)(?= &&| \||;|$)", line)
    return shlex.split(found[1], comments=True) if found else None


def uses(program, text):
    return [(args, line, shown) for line, shown in shell_lines(text) if (args := arguments(program, line))]
