"""What the planner is given and what it answers.

    webhook.planner.scale_up.scale_up(problem: Problem, progress: Progress | None = None) -> Plan
    webhook.planner.scale_down.scale_down(problem: Problem, progress: Progress | None = None) -> ScaleDown

Both are pure: they change nothing that they are given, and the same problem gets the same answer.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct

from webhook.core.labels import Labels
from webhook.core.nodes import Shape
from webhook.core.objects import LabelSelector, PodSpec, Taint

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

# In the scheduler's units: "cpu" in millicores, all else whole (bytes, "pods", devices). An absent name is zero.
Resources = Mapping[str, int]
Progress = Callable[[str, int, int], None]  # what is under way, how much is done, and out of how much (0: unknown)


class NodeType(Struct, frozen=True):
    """A kind of node that can be bought. A planned node also gets the hostname, instance-type and zone labels."""

    name: str
    price: float  # an hour
    allocatable: Resources  # with "pods"
    shape: Shape  # capacity. Its CPUs less the allocatable ones, rounded up and at least one, are never exclusive.
    labels: Labels = {}
    taints: frozenset[Taint] = frozenset()
    zones: tuple[str, ...] = ()  # with none, its nodes have only the zone that `labels` may give
    reserved_cpus: int = 0  # the size of the policy's reservedCpus, where it has one


class PodGroup(Struct, frozen=True):
    """Identical pods: a workload's replicas, or some that run on one node."""

    key: str  # "namespace/name", unique among Problem.pods and Problem.daemon_sets
    namespace: str
    spec: PodSpec  # only its scheduling constraints are read. Groups that share one object are compiled once.
    requests: Resources  # effective, for one pod, without "pods"
    count: int = 1
    labels: Labels = {}
    exclusive_cpus: int = 0  # also counted in requests["cpu"]
    swap: int = 0  # bytes that it asked for and was granted (1 for unlimited): its node must have that much swap
    spike: int = 0  # bytes past its memory request that a soft limit lets it take
    # These are for running pods only.
    blocks_drain: str | None = None  # why it may not be evicted: "has local storage", "has no controller"
    node_bound: bool = False  # a DaemonSet's or a mirror pod, which goes with its node and needs no new place
    terminating: bool = False  # it still holds its resources and ports, and no longer counts towards a spread
    starting: bool = False  # it is still Pending, so evicting it takes nothing from a budget


class ExistingNode(Struct, frozen=True):
    name: str
    allocatable: Resources  # with "pods"
    shape: Shape
    labels: Labels = {}
    taints: frozenset[Taint] = frozenset()
    pods: tuple[PodGroup, ...] = ()  # all that hold resources, DaemonSets' pods included
    unschedulable: bool = False  # cordoned or not ready: it takes no pods
    price: float | None = None  # where the catalog knows its type
    blocks_removal: str | None = None  # why it must stay whatever it runs: "is a control-plane node"
    reserved_cpus: int = 0


class DisruptionBudget(Struct, frozen=True):
    key: str  # "namespace/name"
    namespace: str
    selector: LabelSelector | None  # None selects no pod, and an empty one every pod of the namespace
    allowed: int  # status.disruptionsAllowed


class Problem(Struct, frozen=True):
    pods: tuple[PodGroup, ...] = ()  # to be placed; scale-down ignores them
    types: tuple[NodeType, ...] = ()
    daemon_sets: tuple[PodGroup, ...] = ()  # one pod on each new node that it selects and tolerates
    nodes: tuple[ExistingNode, ...] = ()
    budgets: tuple[DisruptionBudget, ...] = ()
    utilization_threshold: float = 0.5  # scale-down leaves alone a node with this share of CPU or memory requested


class Spikes(Struct, frozen=True):
    """Of a node's pods with soft limits, how many can reach them at once, largest first, in free memory and swap."""

    survived: int
    pods: int


class PlannedNode(Struct, frozen=True):
    name: str  # also its hostname label
    type: NodeType
    zone: str | None
    labels: Labels  # all of them
    pods: Mapping[str, int]  # by PodGroup.key, without DaemonSets
    daemon_sets: tuple[str, ...]
    used: Resources  # DaemonSets and "pods" included; to be set against type.allocatable
    fallbacks: tuple[str, ...] = ()  # other types that hold the same pods in the same zone, cheapest first
    exclusive_cpus: int = 0
    spikes: Spikes | None = None  # None where no pod has a soft limit


class ReusedNode(Struct, frozen=True):
    """An existing node whose free room the plan uses."""

    name: str
    pods: Mapping[str, int]  # only those that the plan adds
    used: Resources  # by all its pods
    allocatable: Resources
    exclusive_cpus: int = 0
    spikes: Spikes | None = None


class Unplaced(Struct, frozen=True):
    key: str
    count: int
    reason: str  # names the constraint that failed


class NotModelled(Struct, frozen=True):
    """A constraint that the answer does not take into account."""

    key: str
    constraint: str


class Plan(Struct, frozen=True):
    nodes: tuple[PlannedNode, ...]
    existing: tuple[ReusedNode, ...]
    cost: float  # of the new nodes, an hour
    lower_bound: float  # no valid plan that places the same pods costs less
    first_fit_cost: float  # of first-fit-decreasing under the same constraints
    unplaced: tuple[Unplaced, ...] = ()
    not_modelled: tuple[NotModelled, ...] = ()
    # (PodGroup.key, node name, count). Pod affinity and spread depend on order: kube-scheduler accepts this one.
    order: tuple[tuple[str, str, int], ...] = ()


class Move(Struct, frozen=True):
    key: str
    count: int
    to: str  # a node that stays


class Removal(Struct, frozen=True):
    node: str
    moves: tuple[Move, ...]
    price: float | None = None


class Kept(Struct, frozen=True):
    node: str
    reason: str


class ScaleDown(Struct, frozen=True):
    removals: tuple[Removal, ...]  # in the order in which to drain them; all of them can go together
    kept: tuple[Kept, ...]  # every other node, by name
    savings: float  # an hour, over the removed nodes that have a price
    not_modelled: tuple[NotModelled, ...] = ()
