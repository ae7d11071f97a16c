"""The objects that a command works on, from its flags."""

from collections.abc import Sequence

from webhook.cli.setting import Setting
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import read_paths

NO_PATHS = "name the manifests with -f FILE, -f FOLDER or -f -"


def read_manifests(paths: Sequence[str], setting: Setting, *, recursive: bool, exclude: Sequence[str]) -> Inventory:
    return Inventory(read_paths(paths, recursive=recursive, exclude=exclude), setting.namespace)


def read_live(setting: Setting, *, all_namespaces: bool) -> Inventory:
    from webhook.cluster.workloads import live_objects
    from webhook.manifests.reader import from_objects

    assert setting.client
    objects = live_objects(setting.client, None if all_namespaces else setting.namespace)
    return Inventory(from_objects(objects, "<cluster>"), setting.namespace)


def nothing_read(inventory: Inventory, *, recursive: bool) -> str:
    return "no manifests were read" + ("" if recursive or inventory.findings else "; -R reads subfolders")
