"""Cut a large YAML List into its items, so that they can be parsed one at a time."""

import re
from itertools import pairwise

from webhook.manifests.yaml_text import YamlText

_ITEMS = re.compile(r"^items: *\n(?: *(?:#.*)?\n)*+( *)- ", re.MULTILINE)
# An alias may reach into another item, and its limit holds for the whole document.
_ALIAS = re.compile(r"\*(?<![^\s\[{,]\*)([\w-]+)")
_ANCHOR = re.compile(r"&([\w-]+)")


def cut(source: YamlText) -> tuple[YamlText, list[YamlText]] | None:
    """The List without its items, and each item. A cut that falls inside quotes leaves a part that does not parse."""
    text = source.text
    first = _ITEMS.search(text)
    if not first or set(_ALIAS.findall(text)) & set(_ANCHOR.findall(text)):
        return None
    column, start = len(first[1]), first.start(1)
    after = re.compile(rf"\n(?! {{{column}}}- ) {{0,{column}}}+[^ \n#]").search(text, start)
    end = after.start() + 1 if after else len(text)
    if text.startswith(("-", " ", "\t"), end) or re.search(r"""(?m)^["']?items\b""", text[end:]):
        return None
    starts = [match.start() + 1 for match in re.compile(rf"\n {{{column}}}- ").finditer(text, start - 1, end)]
    items, line = [], source.first_line + text.count("\n", 0, start)
    for begin, stop in pairwise([*starts, end]):
        items.append(YamlText(text[begin:stop].replace("-", " ", 1), line))
        line += text.count("\n", begin, stop)
    return YamlText(f"{text[: first.start()]}items: []\n{text[end:]}", source.first_line), items
