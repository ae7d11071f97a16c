"""The podqos.io/decision annotation. It is stored in users' pods: fields may be added, never changed."""

import msgspec
from msgspec import Struct

from webhook.core.policy import Size

VERSION = 1


class ContainerRecord(Struct, rename="camel", omit_defaults=True, gc=False):
    name: str
    swap_bytes: Size | None
    memory_reservation_bytes: int | None
    exclusive_cpus: int
    swap_range_bytes: tuple[Size, Size] | None = None
    memory_limit_bytes: int | None = None
    declared_memory_limit_bytes: int | None = None


class Record(Struct, omit_defaults=True, gc=False):
    version: int
    policy: str
    containers: list[ContainerRecord]
    skipped: str | None = None


_decoder = msgspec.json.Decoder(Record)


def read_record(annotation: str | None) -> Record | None:
    """None for one that is absent or unreadable. Tenants can write it, so it is never authority."""
    try:
        record = _decoder.decode(annotation) if annotation else None
    except (ValueError, RecursionError):
        return None
    return record if record and record.version == VERSION else None
