"""Where the pods' cgroups are, under either driver and any runtime."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from webhook.enforcer.cgroups import Cgroups, subgroups

# Holds the processes that v1 leaves in the root cpuset, which cannot be narrowed.
HOST_CPUSET = "podqos-host"

_KUBEPODS = re.compile(r"(.+-)?kubepods(\.slice)?")
_POD = re.compile(r"(?:.+-)?pod([0-9a-f][-_0-9a-f]{31,35})(?:\.slice)?")
# Not CRI-O's crio-conmon-ID, which is the container's monitor.
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")
_ID = re.compile("[0-9a-f]{64}")
_SEARCH_DEPTH = 3


class PodCgroup(Struct, gc=False):
    path: str
    containers: dict[str, str]  # by container id; the pause container is among them


class Tree(Struct):
    root: str = ""  # kubepods; empty until the kubelet has made it
    children: dict[str, list[str]] = {}  # from the root down to the containers
    pods: dict[str, PodCgroup] = {}  # by UID
    inner: dict[str, str] = {}  # crun puts a container's limits on a child cgroup
    host: list[str] = []  # the cgroups that hold everything else, parents first


def ancestors(cgroup: str) -> Iterator[str]:
    """Nearest first."""
    while cgroup := cgroup.rpartition("/")[0]:
        yield cgroup


def container_id(cgroup: str) -> str:
    """The last in the path, since the node itself may be a container. Empty if there is none."""
    return ids[-1] if (ids := _ID.findall(cgroup)) else ""


def is_container(cgroup: str) -> bool:
    """Say whether a cgroup is named for a container, as the container's own and its monitor's are."""
    return bool(_ID.search(os.path.basename(cgroup)))


def scan(cgroups: Cgroups) -> Tree:
    tree = Tree(_find_root(cgroups.memory))
    if tree.root:
        _descend(cgroups, tree, tree.root)
        tree.host = list(_host(cgroups, tree.root))
    return tree


def with_a_cgroup(cgroups: Cgroups, ids: set[str]) -> set[str]:
    """The containers that have one anywhere. It walks the whole hierarchy, unless there is none to look for."""
    return ids and ids & {container_id(name) for _, folders, _ in os.walk(cgroups.memory) for name in folders}


def _find_root(mount: str) -> str:
    """The shallowest, since a deeper one belongs to a cluster in a container, such as kind's."""
    level = [""]
    for _ in range(_SEARCH_DEPTH):
        level = [f"{parent}/{name}".lstrip("/") for parent in level for name in subgroups(f"{mount}/{parent}")]
        found = sorted(path for path in level if _KUBEPODS.fullmatch(os.path.basename(path)))
        if len(found) > 1:  # a change of driver leaves the old tree behind
            found.sort(key=lambda path: -sum(1 for _ in os.walk(f"{mount}/{path}")))
        if found:
            return found[0]
    return ""


def _descend(cgroups: Cgroups, tree: Tree, tier: str) -> None:
    tree.children[tier] = []
    for name in subgroups(f"{cgroups.memory}/{tier}"):
        path = f"{tier}/{name}"
        tree.children[tier].append(path)
        if not (match := _POD.fullmatch(name)):
            _descend(cgroups, tree, path)
            continue
        pod = tree.pods[match[1].replace("_", "-")] = PodCgroup(path, {})
        tree.children[path] = []
        for child in subgroups(f"{cgroups.memory}/{path}"):
            tree.children[path].append(cgroup := f"{path}/{child}")
            if container := _CONTAINER.fullmatch(child):
                pod.containers[container[1]] = cgroup
                if os.access(f"{cgroups.memory}/{cgroup}/container", os.F_OK):
                    tree.inner[cgroup] = f"{cgroup}/container"


def _host(cgroups: Cgroups, root: str) -> Iterator[str]:
    to_pods = [root, *ancestors(root)]
    for parent in ("", *to_pods[1:]):
        for name in sorted(subgroups(f"{cgroups.cpuset}/{parent}")):
            path = f"{parent}/{name}".lstrip("/")
            if path in to_pods or path == HOST_CPUSET:
                continue
            if cgroups.version == 2:
                yield path
            else:  # nothing is inherited
                yield from (os.path.relpath(each, cgroups.cpuset) for each, _, _ in os.walk(f"{cgroups.cpuset}/{path}"))
