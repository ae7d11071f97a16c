"""A pod's constraints on other pods, read as kube-scheduler reads them, and the names of those not modelled."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from webhook.core.labels import Labels
from webhook.core.objects import Affinity, LabelSelector, PodAffinity, PodAffinityTerm, PodSpec
from webhook.planner.model import HOSTNAME, ZONE

_ANY_ADDRESS = "0.0.0.0"
_MODELLED_KEYS = (HOSTNAME, ZONE)


class Selector(Struct, frozen=True):
    namespaces: tuple[str, ...] | None  # None for all
    requirements: tuple[tuple[str, str, tuple[str, ...]], ...]  # key, operator and values


class Term(Struct, frozen=True):
    selector: Selector
    zonal: bool  # otherwise by hostname


class Spread(Term, frozen=True):
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


class Port(Struct, frozen=True, order=True):
    number: int
    protocol: str
    address: str

    def clashes(self, other: "Port") -> bool:
        overlap = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return overlap and (self.number, self.protocol) == (other.number, other.protocol)


class Constraints(Struct, frozen=True):
    ports: tuple[Port, ...]
    anti_affinity: tuple[Term, ...]
    affinity: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()
    not_modelled: tuple[str, ...] = ()


def read_constraints(spec: PodSpec, namespace: str, labels: Labels, *, settled: bool) -> Constraints:
    """A settled pod is not scheduled here, so only what it forbids to other pods counts."""
    affinity = spec.affinity or Affinity()
    skipped: list[str] = []
    anti = _terms(affinity.pod_anti_affinity, "pod anti-affinity", namespace, labels, skipped)
    if settled:
        return Constraints(host_ports(spec), anti, not_modelled=tuple(skipped))
    together = _terms(affinity.pod_affinity, "pod affinity", namespace, labels, skipped)
    spreads = tuple(_spreads(spec, namespace, labels, skipped))
    kinds = affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity
    if any(rules and rules.preferred for rules in kinds):
        skipped.append("preferred affinity and anti-affinity")
    return Constraints(host_ports(spec), anti, together, spreads, (*skipped, *outside_needs(spec)))


def host_ports(spec: PodSpec) -> tuple[Port, ...]:
    containers = spec.containers or []
    if spec.init_containers:
        containers = containers + [each for each in spec.init_containers if each.restart_policy == "Always"]
    ports: tuple[Port, ...] = ()
    for container in containers:
        for port in container.ports or ():
            # On the host's network the API server defaults hostPort to containerPort.
            if number := port.host_port or (spec.host_network and port.container_port):
                ports += (Port(number, port.protocol or "TCP", port.host_ip or _ANY_ADDRESS),)
    return ports


def outside_needs(spec: PodSpec) -> list[str]:
    """What the pod's placement depends on beyond nodes and pods."""
    needs = []
    if spec.volumes and any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes):
        needs.append("persistent volumes (their zones and attach limits)")
    if spec.resource_claims:
        needs.append("resourceClaims (dynamic resource allocation)")
    if spec.scheduling_gates:
        needs.append("schedulingGates")
    if spec.scheduler_name and spec.scheduler_name != "default-scheduler":
        needs.append(f"schedulerName {spec.scheduler_name}")
    if spec.runtime_class_name and not spec.overhead:
        needs.append(f"the overhead and scheduling of RuntimeClass {spec.runtime_class_name}")
    return needs


def label_keys(spec: PodSpec) -> Iterator[str]:
    """The keys of all pod labels that this pod's constraints read."""
    for rules in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ():
        for term in (rules and rules.required) or ():
            yield from selector_keys(term.label_selector)
            yield from (*(term.match_label_keys or ()), *(term.mismatch_label_keys or ()))
    for spread in spec.topology_spread_constraints or ():
        yield from selector_keys(spread.label_selector)
        yield from spread.match_label_keys or ()


def selector_keys(selector: LabelSelector | None) -> list[str]:
    return [key for key, _, _ in read_selector(selector, None).requirements]


def read_selector(
    selector: LabelSelector | None,
    namespaces: tuple[str, ...] | None,
    own: Labels | None = None,
    match: Sequence[str] | None = None,
    mismatch: Sequence[str] | None = None,
) -> Selector:
    if selector is None:
        return Selector((), ())
    found: list[tuple[str, str, tuple[str, ...]]] = [
        (key, "In", (value or "",)) for key, value in (selector.match_labels or {}).items()
    ]
    found += [(each.key, each.operator, tuple(each.values or ())) for each in selector.match_expressions or ()]
    for keys, operator in ((match, "In"), (mismatch, "NotIn")):
        found += [(key, operator, (own[key] or "",)) for key in keys or () if own and key in own]
    return Selector(namespaces, tuple(sorted(found)))


def _terms(
    rules: PodAffinity | None, what: str, namespace: str, labels: Labels, skipped: list[str]
) -> tuple[Term, ...]:
    terms = []
    for term in (rules and rules.required) or ():
        if term.topology_key not in _MODELLED_KEYS:
            skipped.append(f"{what} over topologyKey {term.topology_key}")
        elif selector_keys(term.namespace_selector):
            skipped.append(f"{what} with a namespaceSelector")
        else:
            keys = term.match_label_keys, term.mismatch_label_keys
            selector = read_selector(term.label_selector, _namespaces(term, namespace), labels, *keys)
            terms.append(Term(selector, term.topology_key == ZONE))
    return tuple(terms)


def _namespaces(term: PodAffinityTerm, own: str) -> tuple[str, ...] | None:
    return None if term.namespace_selector else tuple(term.namespaces or (own,))


def _spreads(spec: PodSpec, namespace: str, labels: Labels, skipped: list[str]) -> Iterator[Spread]:
    for spread in spec.topology_spread_constraints or ():
        if spread.when_unsatisfiable == "ScheduleAnyway":
            skipped.append("preferred topology spread (ScheduleAnyway)")
            continue
        if spread.topology_key not in _MODELLED_KEYS:
            skipped.append(f"topology spread over topologyKey {spread.topology_key}")
            continue
        selector = read_selector(spread.label_selector, (namespace,), labels, spread.match_label_keys)
        yield Spread(
            selector if selector.requirements else Selector((), ()),  # here an empty selector counts no pod
            spread.topology_key == ZONE,
            max(spread.max_skew or 1, 1),
            spread.min_domains or 1,
            spread.node_affinity_policy != "Ignore",
            spread.node_taints_policy == "Honor",
        )
