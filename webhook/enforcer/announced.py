"""Containers that NRI has told us of. They count from before their cgroup exists, so CPUs and sums are ready for it."""

import time
from collections.abc import Mapping

from webhook.enforcer.journal import Entry, Journal, Stored
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.tree import Tree
from webhook.enforcer.wanted import Wanted

COMING_SECONDS = 60  # from a container's creation to its start
_COMING = "/coming-"


def expect(
    stored: Mapping[str, Stored], new: Mapping[str, Stored], tree: Tree, names: dict[str, ContainerName]
) -> None:
    """Name these containers, and give those that are yet to start a cgroup that no file system holds."""
    now = time.monotonic()
    for key, each in {**stored, **new}.items():
        if (pod := tree.pods.get(each.uid)) is None:
            continue
        waited_for = not each.adopted and key not in names and now - each.at < COMING_SECONDS
        if key not in pod.containers and (
            key in new or (waited_for and each.name not in map(names.get, pod.containers))
        ):
            pod.containers[key] = f"{pod.path}{_COMING}{key}"
            tree.children[pod.path].append(pod.containers[key])
        names.setdefault(key, each.name)


def adopt(journal: Journal, tree: Tree, wanted: Wanted) -> None:
    """Hand what NRI has set to the loop, which would otherwise take those values for the originals."""
    ended = []
    for key, stored in journal.record.stored.items():
        pod = tree.pods.get(stored.uid)
        cgroup = pod.containers.get(key) if pod else None
        if pod is None or (cgroup is None and stored.adopted):
            ended.append(key)
        elif cgroup and _COMING not in cgroup:
            for path in {cgroup, tree.inner.get(cgroup, cgroup)}:
                first = path not in stored.adopted
                for knob in stored.values.keys() - journal.record.values.get(path, {}).keys():
                    if first or knob in wanted.values.get(path, ()):  # an update can add a value later
                        entry = stored.values[knob]
                        entries = journal.record.values.setdefault(path, {})
                        entries[knob], journal.dirty = Entry(entry.original, [entry.original, *entry.ours]), True
                if first:
                    stored.adopted.append(path)
                    journal.dirty = True
    journal.drop_stored(ended)
