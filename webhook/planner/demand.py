"""What one pod of each template needs of a node, as `decide` has it."""

from msgspec.structs import replace

from webhook.core.decide import Cluster, Decision
from webhook.core.nodes import NodeIndex, NodeInfo, Shape
from webhook.core.objects import PodSpec
from webhook.core.policy import Policy
from webhook.core.quantity import ceil_units
from webhook.core.resources import aggregate
from webhook.planner.census import Census, RuntimeClass
from webhook.planner.existing import in_scheduler_units
from webhook.planner.model import PodGroup

# A share of this node's swap is nothing, so any swap that is decided on it was asked for and granted.
_ANY_NODE = NodeInfo("", Shape(memory=1 << 80, swap=1), described=True)


def read_demands(census: Census, policy: Policy, cluster: Cluster) -> dict[int, PodGroup]:
    """A nameless group of one for each valid template, by the template's id."""
    inventory = census.inventory
    for template in inventory.workloads:
        runtime_class = census.runtime_classes.get(template.pod.spec.runtime_class_name or "")
        if runtime_class and not template.admitted:
            template.pod.spec = _in_runtime_class(template.pod.spec, runtime_class)
    demands = {}
    for template, decision in inventory.decisions(policy, replace(cluster, nodes=NodeIndex([_ANY_NODE]))):
        spec = template.pod.spec
        if spec.runtime_class_name and (template.admitted or spec.runtime_class_name in census.runtime_classes):
            spec = replace(spec, runtime_class_name=None)  # a class that is left is reported as not modelled
        demands[id(template)] = _demand(template.source.namespace, spec, decision)
    # Whether an ask is past the pod's share depends on a real node.
    inventory.findings = [each for each in inventory.findings if not each.message.endswith("(swap.max)")]
    return demands


def _in_runtime_class(spec: PodSpec, runtime_class: RuntimeClass) -> PodSpec:
    """As the API server's RuntimeClass admission leaves it."""
    if runtime_class.overhead:
        spec = replace(spec, overhead=runtime_class.overhead.pod_fixed)
    if scheduling := runtime_class.scheduling:
        selector = (scheduling.node_selector or {}) | (spec.node_selector or {})
        tolerations = [*(spec.tolerations or ()), *(scheduling.tolerations or ())]
        spec = replace(spec, node_selector=selector, tolerations=tolerations)
    return spec


def _demand(namespace: str, spec: PodSpec, decision: Decision) -> PodGroup:
    pod = decision.resources
    names = {*pod.requests, *pod.overhead, *(name for each in pod.containers for name in each.requests)} - {"swap"}
    cpus, swap, spike = [], [], []
    for each in decision.containers:
        role, request = each.resources.role, ceil_units(each.resources.requests.get("memory", 0))
        cpus.append((role, each.cpus.count))
        asked = each.swap.reason.startswith("asked for")
        swap.append((role, each.swap.most if isinstance(each.swap.most, int) else int(asked and bool(each.swap.most))))
        spike.append((role, max((each.limit.size or 0) - request, 0) if each.limit.declared else 0))
    return PodGroup(
        "",
        namespace,
        spec,
        in_scheduler_units({name: pod.effective_request(name) for name in sorted(names)}),
        exclusive_cpus=aggregate(cpus),
        swap=aggregate(swap),
        spike=aggregate(spike),
    )
