"""The objects that a command works on, from its flags."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from webhook.cli.options import Manifests
from webhook.cli.setting import Setting
from webhook.manifests.findings import Finding
from webhook.manifests.reader import Document, NotChecked, Unreadable, from_objects, read_paths

if TYPE_CHECKING:
    from webhook.cluster.client import Client

T = TypeVar("T")

NO_PATHS = "name the manifests with -f FILE, -f FOLDER or -f -"


def read_manifests(manifests: Manifests) -> Iterator[Document | Unreadable | NotChecked]:
    return read_paths(manifests.named, recursive=manifests.recursive, exclude=manifests.exclude or ())


def read_live(setting: Setting, *, all_namespaces: bool) -> Iterator[Document]:
    from webhook.cluster.workloads import live_objects

    assert setting.client
    objects = live_objects(setting.client, None if all_namespaces else setting.namespace)
    return from_objects(objects, "<cluster>")


def read_scheduling(client: "Client", *, autoscaled: bool) -> Iterator[Document]:
    from webhook.cluster.workloads import scheduling_objects

    return from_objects(scheduling_objects(client, autoscaled=autoscaled), "<cluster>")


def counted(items: Iterable[T], show: Callable[[str, int, int], None]) -> Iterator[T]:
    for done, item in enumerate(items):
        show("Reading objects", done, 0)
        yield item


def nothing_read(manifests: Manifests, findings: list[Finding]) -> str:
    return "no manifests were read" + ("" if manifests.recursive or findings else "; -R reads subfolders")
