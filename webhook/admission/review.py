"""AdmissionReview on the wire."""

from typing import Any, Generic, Literal, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from webhook.core.objects import Model
from webhook.core.text import printable

T = TypeVar("T")

API_VERSION = "admission.k8s.io/v1"
# The API server cuts warnings to these sizes, the first only once the second is passed.
_LONGEST_WARNING = 256
_ALL_WARNINGS = 4096 - 100
_NULL = Raw(b"null")

Outcome = Literal["allowed", "patched", "denied", "errored"]


class Kind(Model):
    group: str = ""
    kind: str = ""


class Request(Model, Generic[T], kw_only=True):
    uid: str
    kind: Kind
    operation: str
    namespace: str = ""
    name: str = ""
    sub_resource: str = ""
    dry_run: bool | None = None
    object: T = cast(Any, _NULL)
    old_object: Raw = _NULL


class Review(Model, Generic[T]):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Request[T]


class Operation(Struct, omit_defaults=True, gc=False):
    op: Literal["add", "remove"]  # add also replaces, and cannot fail on a missing member
    path: str
    value: object = None


class Status(Struct):
    message: str
    code: int = 403
    reason: str = "Forbidden"


class Response(Struct, rename="camel", omit_defaults=True, gc=False):
    uid: str
    allowed: bool
    warnings: list[str] = []
    patch: bytes | None = None
    patch_type: str | None = None
    status: Status | None = None


def respond(uid: str, warnings: list[str], patch: list[Operation] | None = None, denial: str | None = None) -> bytes:
    response = Response(uid, denial is None, _fit(warnings) if warnings else [])
    if patch:
        response.patch, response.patch_type = msgspec.json.encode(patch), "JSONPatch"
    if denial is not None:
        response.status = Status(printable(denial[:_ALL_WARNINGS]))
    return msgspec.json.encode({"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response})


def _fit(warnings: list[str]) -> list[str]:
    fitted: list[str] = []
    room = _ALL_WARNINGS
    for warning in warnings:
        text = printable(warning[:_LONGEST_WARNING])[:_LONGEST_WARNING]
        if (room := room - len(text)) < 0:
            return [*fitted, f"podqos: {len(warnings) - len(fitted)} more; `podqos preview` shows all"]
        fitted.append(text)
    return fitted
