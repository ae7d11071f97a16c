"""The objects that a command works on, from its flags."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from webhook.cli.setting import Setting
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import Document, from_objects, read_paths

if TYPE_CHECKING:
    from webhook.cluster.client import Client
    from webhook.planner.inputs import Loaded

T = TypeVar("T")

NO_PATHS = "name the manifests with -f FILE, -f FOLDER or -f -"


def read_manifests(paths: Sequence[str], setting: Setting, *, recursive: bool, exclude: Sequence[str]) -> Inventory:
    return Inventory(read_paths(paths, recursive=recursive, exclude=exclude), setting.namespace)


def read_live(setting: Setting, *, all_namespaces: bool) -> Inventory:
    from webhook.cluster.workloads import live_objects

    assert setting.client
    objects = live_objects(setting.client, None if all_namespaces else setting.namespace)
    return Inventory(from_objects(objects, "<cluster>"), setting.namespace)


def read_scheduling(client: "Client", *, autoscaled: bool) -> Iterator[Document]:
    from webhook.cluster.workloads import scheduling_objects

    return from_objects(scheduling_objects(client, autoscaled=autoscaled), "<cluster>")


def counted(items: Iterable[T], show: Callable[[str, int, int], None]) -> Iterator[T]:
    for done, item in enumerate(items):
        show("Reading objects", done, 0)
        yield item


def nothing_read(inventory: "Inventory | Loaded", *, recursive: bool) -> str:
    return "no manifests were read" + ("" if recursive or inventory.findings else "; -R reads subfolders")
