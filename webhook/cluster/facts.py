"""What decisions need to know of a cluster: its version, nodes and LimitRanges."""

from collections.abc import Callable, Iterable
from typing import Any

import structlog

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError
from webhook.cluster.watch import IDLE_TIMEOUT, Watch
from webhook.core.decide import Cluster
from webhook.core.defaulting import parse_version
from webhook.core.limitrange import Bounds, read_bounds
from webhook.core.nodes import NodeIndex, NodeInfo, read_node
from webhook.core.objects import LimitRange, Node
from webhook.core.quantity import RawQuantity, parse_milli

_NODES = "/api/v1/nodes"
_LIMIT_RANGES = "/api/v1/limitranges"


def _is_readable(quantity: RawQuantity) -> bool:
    """The API server stores figures such as 1e9999. One object with such a figure must not stop a whole watch."""
    try:
        parse_milli(quantity)
    except ValueError:
        return False
    return True


def _node(node: Node) -> NodeInfo | None:
    return read_node(node) if all(_is_readable(node.status.capacity.get(name)) for name in ("cpu", "memory")) else None


def _bounds(limit_range: LimitRange) -> list[Bounds]:
    """Only the unreadable figures are dropped: the bounds beside them still hold."""
    for item in limit_range.spec.limits or ():
        for amounts in filter(
            None, (item.min, item.max, item.default, item.default_request, item.max_limit_request_ratio)
        ):
            for name in [name for name, quantity in amounts.items() if not _is_readable(quantity)]:
                del amounts[name]
    return read_bounds(limit_range)


def _index(nodes: Iterable[Node]) -> NodeIndex:
    return NodeIndex(filter(None, map(_node, nodes)))


def _by_namespace(limit_ranges: Iterable[LimitRange]) -> dict[str, list[Bounds]]:
    found: dict[str, list[Bounds]] = {}
    for limit_range in limit_ranges:
        found.setdefault(limit_range.metadata.namespace or "", []).extend(_bounds(limit_range))
    return found


def read_cluster(client: Client) -> Cluster:
    nodes, limit_ranges = client.list(_NODES, Node), client.list(_LIMIT_RANGES, LimitRange)
    return Cluster(parse_version(client.version()), _index(nodes), _by_namespace(limit_ranges))


class LiveFacts:
    """Keeps a `Cluster` current. Its nodes change only through `call`, so that readers need no lock."""

    def __init__(self, client: Client, cluster: Cluster, call: Callable[..., object], *, fixed_version: bool) -> None:
        self._client = client
        self._cluster = cluster
        self._call = call
        self._fixed_version = fixed_version
        self._ranges: dict[str, list[Bounds]] = {}
        cluster.limit_ranges = None
        self.watches: dict[str, Watch[Any]] = {
            "nodes": Watch(client, _NODES, Node, on_list=self._on_nodes, on_event=self._on_node),
            "limitranges": Watch(client, _LIMIT_RANGES, LimitRange, on_list=self._on_ranges, on_event=self._on_range),
        }

    def start(self) -> None:
        for watch in self.watches.values():
            watch.start()

    def stop(self) -> None:
        for watch in self.watches.values():
            watch.stop()

    def check_age(self) -> None:
        """A limit raised past a LimitRange that we missed would get its pod rejected, so stale ones count as none."""
        watch = self.watches["limitranges"]
        if watch.synced:
            self._cluster.limit_ranges = self._ranges if watch.age() < 2 * IDLE_TIMEOUT else None

    def read_version(self) -> None:
        if not self._fixed_version:
            self._cluster.version = parse_version(self._client.version())

    def refresh_version(self) -> None:
        try:
            self.read_version()
        except (ClusterError, ValueError) as error:
            structlog.get_logger().warning("cannot refresh the Kubernetes version", error=str(error))

    def _on_nodes(self, nodes: list[Node]) -> None:
        self.read_version()  # here, so that being synced means that the version is known too
        self._call(setattr, self._cluster, "nodes", _index(nodes))

    def _on_node(self, node: Node, deleted: bool) -> None:
        if info := None if deleted else _node(node):
            self._call(lambda: self._cluster.nodes.put(info))
        else:
            self._call(lambda: self._cluster.nodes.remove(node.metadata.name or ""))

    def _on_ranges(self, limit_ranges: list[LimitRange]) -> None:
        self._cluster.limit_ranges = self._ranges = _by_namespace(limit_ranges)

    def _on_range(self, limit_range: LimitRange, deleted: bool) -> None:
        namespace = limit_range.metadata.namespace or ""
        kept = [bounds for bounds in self._ranges.get(namespace, ()) if bounds.name != limit_range.metadata.name]
        if kept := kept + ([] if deleted else _bounds(limit_range)):
            self._ranges[namespace] = kept
        else:
            self._ranges.pop(namespace, None)
