"""The objects that a command works on, from its flags."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from webhook.cli.options import Manifests
from webhook.cli.setting import Setting
from webhook.manifests.files import STDIN
from webhook.manifests.findings import Finding
from webhook.manifests.reader import Document, NotChecked, Unreadable, from_objects, read_paths

if TYPE_CHECKING:
    from webhook.cluster.client import Client

T = TypeVar("T")

CLUSTER = "<cluster>"
NO_PATHS = "name the manifests with -f FILE, -f FOLDER or -f -"


def read_manifests(manifests: Manifests) -> Iterator[Document | Unreadable | NotChecked]:
    return read_paths(manifests.named, recursive=manifests.recursive, exclude=manifests.exclude or ())


def read_live(setting: Setting, *, all_namespaces: bool) -> Iterator[Document]:
    from webhook.cluster.workloads import live_objects

    assert setting.client
    objects = live_objects(setting.client, None if all_namespaces else setting.namespace)
    return from_objects(objects, CLUSTER)


def read_scheduling(client: "Client", *, autoscaled: bool) -> Iterator[Document]:
    from webhook.cluster.workloads import scheduling_objects

    return from_objects(scheduling_objects(client, autoscaled=autoscaled), CLUSTER)


def counted(items: Iterable[T], show: Callable[[str, int, int], None]) -> Iterator[T]:
    for done, item in enumerate(items):
        show("Reading objects", done, 0)
        yield item


def nothing_read(manifests: Manifests, findings: list[Finding]) -> str:
    message, named = "no manifests were read", manifests.named
    if any(path.startswith(("http://", "https://")) for path in named):
        return f"{message}; a URL is not fetched, so pipe it to -f -"
    if findings:  # they say why
        return message
    first = "standard input" if named[0] == STDIN else named[0]
    message += f" from {first}" + (f" and {len(named) - 1} more" if named[1:] else "")
    if not manifests.recursive and any(map(_has_subfolders, named)):
        message += "; -R reads subfolders"
    return message + ("; check --exclude" if manifests.exclude else "")


def _has_subfolders(path: str) -> bool:
    _, folders, _ = next(os.walk(path), (path, [], []))
    return bool(folders)
