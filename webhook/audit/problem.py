"""What a rule reports. Its line is looked up later, and only once, because that is the slow part."""

from msgspec import Struct

from webhook.core.resources import FieldPath


class Problem(Struct, gc=False):
    rule: str
    path: FieldPath  # from the object down
    message: str
    container: str = ""


def annotation_path(template: FieldPath, key: str) -> FieldPath:
    return (*template, "metadata", "annotations", key)
