"""Kubernetes quantities, held exactly as whole thousandths: the precision that the API server stores."""

import re
from functools import lru_cache

from webhook.core.text import quoted

RawQuantity = str | int | float | None

MAX_LENGTH = 128
MAX_EXPONENT = 1000
MAX_UNITS = 2**63 - 1

_BINARY = {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40, "Pi": 1 << 50, "Ei": 1 << 60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# Go trims the raw JSON, in which tabs and line breaks are escapes and so stay.
_SPACES = " \x85\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_GRAMMAR = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))")
_NEAR_MISS = re.compile(r"([0-9.]+) ?([kmgtp])?(i)?b?", re.IGNORECASE)


class QuantityError(ValueError):
    """The text is no quantity."""


def parse_milli(raw: RawQuantity) -> int:
    """Parse a quantity as the API server does, rounding away from zero to a thousandth."""
    if isinstance(raw, str):
        digits = raw.rstrip("mMGKi")
        unit = _USUAL_UNITS.get(raw.removeprefix(digits))
        if unit and len(digits) < 10 and digits.isdigit() and digits.isascii():
            return int(digits) * unit
    # str() of a float is its shortest form, which is also what kubectl sends.
    return 0 if raw is None else _parse(str(raw))


def parse_nano(raw: RawQuantity) -> int:
    """A quantity as the API server holds it between parsing and defaulting."""
    return 0 if raw is None else _parse(str(raw), 9)


@lru_cache(maxsize=4096)
def _parse(text: str, places: int = 3) -> int:
    text = text.strip(_SPACES)
    match = _GRAMMAR.fullmatch(text) if 0 < len(text) <= MAX_LENGTH else None
    if match is None:
        raise QuantityError(f"{quoted(text)} is not a quantity{_hint(text)}")
    sign, whole, fraction, binary, exponent, decimal = match.groups("")
    power = int(exponent) if exponent else _DECIMAL[decimal]
    if abs(power) > MAX_EXPONENT:
        raise QuantityError(f"{quoted(text)} has an exponent beyond {MAX_EXPONENT}")
    digits = whole + fraction
    # Go's scanner reads no digits as zero, except where the suffix sends it down its big-number path.
    if not digits and (power < -9 or binary in ("Pi", "Ei")):
        raise QuantityError(f"{quoted(text)} is not a quantity")
    value: int = int(digits or "0") * (_BINARY[binary] if binary else 1)
    power += places - len(fraction)
    value = value * 10**power if power >= 0 else -(-value // 10**-power)
    if binary:
        value = min(value, int(MAX_UNITS * 10**places))
    return -value if sign == "-" else value


# Nearly every quantity is a few digits and one of these, which need no grammar, rounding or cap.
_USUAL_UNITS = {suffix: _parse("1" + suffix) for suffix in ("", "m", "M", "G", "Ki", "Mi", "Gi")}


def _hint(text: str) -> str:
    match = _NEAR_MISS.fullmatch(text[:MAX_LENGTH])
    if match is None or not match[2]:
        return ""
    return f"; did you mean {match[1]}{match[2].upper()}i?"


def ceil_units(milli: int) -> int:
    """Whole bytes or CPUs, rounded up as Kubernetes' Value() does."""
    return -(-milli // 1000)


def parse_bytes(raw: RawQuantity) -> int:
    """Parse a size in one of podqos's own settings, where Kubernetes' oddities are more likely slips."""
    milli = parse_milli(raw)
    text = str(raw).strip()
    if milli < 0 or not text.lstrip("+.")[:1].isdigit():
        raise QuantityError(f"{quoted(text)} is not a size")
    if milli > MAX_UNITS * 1000:
        raise QuantityError(f"{quoted(text)} is more than 8Ei")
    if text.endswith("m") and 0 < milli < _BINARY["Mi"] * 1000:
        raise QuantityError(f"{quoted(text)} is in thousandths of a byte; did you mean {text[:-1]}Mi?")
    return ceil_units(milli)


def format_milli(milli: int) -> str:
    """An exact quantity, as CPUs are written."""
    return f"{milli}m" if milli % 1000 else str(milli // 1000)


def format_bytes(size: int) -> str:
    """The shortest exact quantity."""
    forms = [f"{size // unit}{suffix}" for suffix, unit in reversed(_BINARY.items()) if size % unit == 0]
    forms += [f"{size // 10**power}{suffix}" for suffix, power in _DECIMAL.items() if power >= 0 == size % 10**power]
    return min(forms, key=len) if size else "0"


def approximate_bytes(size: int) -> str:
    """A size for people: exact where that is short, otherwise to one decimal."""
    exact = format_bytes(size)
    if len(exact) <= 6 or size < 0:
        return exact
    suffix, unit = next((suffix, unit) for suffix, unit in reversed(_BINARY.items()) if size >= unit)
    tenths = (size * 10 + unit // 2) // unit
    return f"{tenths // 10}.{tenths % 10}{suffix}"


def format_resource(name: str, milli: int) -> str:
    """An exact quantity in the style that suits the resource."""
    return format_milli(milli) if name == "cpu" or milli % 1000 else format_bytes(milli // 1000)
