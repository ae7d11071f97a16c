"""Users' text, made safe to put in a message."""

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
