"""What kubectl makes of a YAML scalar: go-yaml v2's types, after a round trip through JSON."""

import base64
import math
import re
import struct
from decimal import Decimal
from functools import lru_cache

from webhook.core.text import quoted

Scalar = str | int | float | bool | None

WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
}
_INTEGER = re.compile(r"[-+]?(?:(?P<octal>0[0-7]+)|0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}


def plain(text: str) -> Scalar:
    """Type a scalar that has neither quotes nor a tag."""
    if text in WORDS:
        return WORDS[text]
    return _number(text) if text[0] in "+-.0123456789" else text


@lru_cache(maxsize=4096)
def _number(text: str) -> Scalar:
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits):
        # After a leading dot Go keeps the underscores, and like Python takes them only between digits.
        try:
            value = float(text if text[0] == "." else digits)
        except ValueError:
            return text
        if math.isfinite(value):
            return value
    return text


def tagged(tag: str, text: str) -> Scalar:
    """Type a scalar by its tag. Tags that go-yaml does not know leave a string."""
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError(f"{quoted(text)} is not a valid !!binary") from None
    if name not in _TAGGED_TYPES:
        return text
    value = plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"{quoted(text)} is not a valid !!{name}")
    return value


def as_number(value: int | float) -> int | float:
    """Give a number as Go's JSON writes it: an int64 or else a float64, and `1.0` as `1`."""
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    if not abs(value) <= 1.7976931348623157e308:
        raise ValueError("JSON has no infinite or NaN numbers; quote the value if it is text")
    value = float(value)
    return int(Decimal(repr(value))) if value.is_integer() and abs(value) < 2**63 else value


def as_key(value: object) -> str:
    """Spell a key that is not a string, since JSON has no others."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return _float_key(value)
    if value is None:
        raise ValueError("a key is empty or null; quote it if it is text")
    raise ValueError("a key is a mapping or a list; quote it if it is text")


def _float_key(value: float) -> str:
    """Go's shortest `%g` of a float32."""
    if math.isnan(value):
        return ".nan"
    if abs(value) > 3.4028235e38:
        return ".inf" if value > 0 else "-.inf"
    (single,) = struct.unpack("f", struct.pack("f", value))
    spellings = (f"{single:.{places}e}" for places in range(9))
    text = next(text for text in spellings if struct.unpack("f", struct.pack("f", float(text))) == (single,))
    return f"{Decimal(text):f}" if -4 <= int(text.partition("e")[2]) < 6 else text
