"""What there is to say about the input, and where."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]


class Finding(Struct, rename="camel", omit_defaults=True, gc=False):
    file: str
    line: int
    rule: str
    severity: Severity
    message: str
    kind: str = ""
    namespace: str = ""
    name: str = ""
    container: str = ""
    template: str = ""  # which of an object's several pod templates
