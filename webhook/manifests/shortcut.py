"""Load everyday YAML five times faster than yaml_events does, or decline.

ryaml is libyaml in Rust with PyYAML's types, which differ from kubectl's at the edges. This module decides nothing
about those edges: on any sign of one, and on any error, it leaves the document to yaml_events.
"""

import re
from typing import Any

import ryaml

from webhook.manifests.errors import MAX_DEPTH

# libyaml takes quadratic time in the depth of brackets, and only yaml_events can stop it midway.
_MAX_BRACKETS = 4000
# Anything longer is a List, whose items need their lines anyway.
_MAX_CHARS = 1 << 20

# What leaves no trace in the result. Each starts with a literal, which `re` finds far faster than a choice.
_IN_TEXT = (
    re.compile(r"&(?<![^\s\[{,:?\ufeff]&)[\w-]"),  # an anchor
    re.compile(r"!(?<![^\s\[{,:?\ufeff]!)(?!=\s)"),  # a tag; ryaml refuses a script's != where it is one
    re.compile(r"<<(?![\w'\"])"),  # a merge key
    re.compile(r":(?<=[0-9_]:)[0-5]?[0-9](?![\w\"'/-])"),  # 1:30, a number only to PyYAML
    re.compile(r"\.(?<!\w\.)[0-9]+_"),  # .5_, likewise
)
# Strings to PyYAML that, unless they were quoted, are booleans or numbers to kubectl: y, 1e3, 08, 0o7, -.5.
_AMBIGUOUS = re.compile(
    r"[yYnN]|[-+]?[0-9_.]+[eE][-+0-9_]+|(?:[-+]_*)?0(?:[0-9_]+|_*[oOxXbB]\w+)|[-+][_.][\w.]*|\.[0-9_]+"
).fullmatch


def load(text: str) -> dict[str, Any] | None:
    """Give the mapping that yaml_events would, or None."""
    if len(text) > _MAX_CHARS or text.count("[") + text.count("{") > _MAX_BRACKETS:
        return None
    if any(sign.search(text) for sign in _IN_TEXT):
        return None
    try:
        value = ryaml.loads(text)
    except Exception:
        return None
    return value if type(value) is dict and _is_plain(value) else None


def _is_plain(root: dict[Any, Any]) -> bool:
    keys: set[Any] = set()
    level: list[Any] = [root]
    for _ in range(MAX_DEPTH):
        below = []
        for parent in level:
            if type(parent) is dict:
                keys.update(parent)
                parent = parent.values()
            for value in parent:
                kind = type(value)
                if kind is str:
                    # Signs, dots and digits sort before the colon. Comparing is far cheaper than matching.
                    if (value < ":" or len(value) == 1) and _AMBIGUOUS(value):
                        return False
                elif kind is dict or kind is list:
                    below.append(value)
                elif kind is int:
                    if not -(2**63) <= value < 2**63:
                        return False
                elif kind is float:
                    # kubectl sends 1.0 as 1, and refuses infinities and NaN.
                    if not value % 1 > 0:
                        return False
                elif kind is not bool and value is not None:
                    return False
        if not (level := below):
            break
    for key in keys:
        if type(key) is not str or ((key < ":" or len(key) == 1) and _AMBIGUOUS(key)):
            return False
    return not level
