"""What a pass found, container by container: for `podqos status`, Events and metrics."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from webhook.core.cpuset import CpuSet, format_cpus
from webhook.core.policy import UNLIMITED
from webhook.core.status import ContainerReport, NodeReport, PodReport, Setting, State
from webhook.enforcer.cgroups import Cgroups, Knob, as_number
from webhook.enforcer.enforcer import Pass
from webhook.enforcer.tree import ancestors, container_id
from webhook.enforcer.wanted import Placed, memory_values

NAMES: dict[Knob, str] = {
    "swap": "swap",
    "swappiness": "swappiness",
    "low": "reservation",
    "min": "reservation",
    "soft": "reservation",
    "cpus": "cpus",
}
MISSED = "the pod carries no podqos decision: it is older than podqos, or the webhook did not answer"


class Trouble(Struct, frozen=True, gc=False):
    """Why a container's setting is not as its pod is due."""

    container: str
    setting: str
    state: State
    detail: str


def is_missed(pod: Placed) -> bool:
    return not (pod.managed or pod.due.decision.skipped or pod.due.is_static)


def troubles(done: Pass, uid: str) -> Iterator[Trouble]:
    """Reads nothing, so it is cheap enough for every pass."""
    node, pod, differences = done.node, done.node.pods[uid], done.result.differences
    if not pod.managed or done.mode == "restore":
        return
    for name, container in pod.due.containers.items():
        cgroup = pod.cgroups.get(name)
        if cgroup is None:
            if (status := pod.due.pod.statuses.get(name)) and status.id in done.strays:
                cause = "its cgroup is not under its pod's: the kubelet's and the runtime's cgroup drivers may differ"
                yield Trouble(name, "swap", "unsupported", cause)
            continue
        for each in (cgroup, node.tree.inner.get(cgroup, "")) if differences else ():
            for knob, setting in NAMES.items():
                if difference := differences.get((each, knob)):
                    yield Trouble(name, setting, difference.state, difference.detail)
        if cgroup in node.unlimited and container.swap.most not in (None, 0, UNLIMITED):
            yield Trouble(
                name, "swap", "unsupported", "cgroup v1 cannot bound swap without a memory limit, so it has none"
            )
        if cgroup in node.foreign_reservations and container.reservation.size is not None:
            yield Trouble(name, "reservation", "yielded", "the kubelet or another agent has set its own reservation")
        elif container.reservation.size and differences:
            yield from _broken_chain(done, name, cgroup)
        if container.cpus.pin:
            if node.cpu_manager is None:
                yield Trouble(name, "cpus", "pending", "the kubelet's CPU policy is not known")
            elif node.cpu_manager.static and not own_cpus(done, uid, name, cgroup):
                cause = "the kubelet's static policy assigns CPUs here, and only to Guaranteed pods"
                yield Trouble(name, "cpus", "unsupported", cause)
            elif node.is_pinned_by_others(cgroup):
                yield Trouble(name, "cpus", "yielded", "another agent has set its CPUs")
            elif refusal := done.wanted.refusals.get(f"{uid}/{name}"):
                yield Trouble(name, "cpus", "pending", f"it stays on shared CPUs: {refusal}")


def _broken_chain(done: Pass, name: str, cgroup: str) -> Iterator[Trouble]:
    for parent in ancestors(cgroup):
        difference = done.result.differences.get((parent, done.node.protection))
        if difference and difference.state != "observing":
            yield Trouble(name, "reservation", difference.state, f"ineffective at {parent}: {difference.detail}")
            return


def node_problems(done: Pass) -> list[str]:
    """With those of cgroups that are no container's."""
    containers = {cgroup for pod in done.node.pods.values() for cgroup in pod.cgroups.values()}
    containers |= set(done.node.tree.inner.values()) if done.mode != "restore" else set()
    return done.problems + [
        f"{NAMES[knob]} of {cgroup} is {difference.state}: {difference.detail}"
        for (cgroup, knob), difference in done.result.differences.items()
        if difference.state != "observing" and (cgroup not in containers or done.mode == "restore")
    ]


def node_report(done: Pass, cgroups: Cgroups) -> NodeReport:
    """Observed values are read now, not remembered."""
    node, wanted = done.node, done.wanted
    return NodeReport(
        node=done.node_name,
        enforcement=done.mode,
        policy_hash=done.policy_hash,
        cgroup_version=node.cgroup_version,
        cgroup_driver="systemd" if node.tree.root.endswith(".slice") else "cgroupfs",
        cpu_policy=None if node.cpu_manager is None else "static" if node.cpu_manager.static else "none",
        protection=node.protection,
        path="nri" if done.nri else "loop",
        reserved_bytes=wanted.reserved_bytes,
        protected_bytes=wanted.protected_bytes,
        exclusive_cpus=format_cpus(wanted.exclusive),
        journal_entries=done.journal_entries,
        problems=node_problems(done),
        notes=list(done.notes.values()),
        pods=sorted((_pod_report(done, cgroups, uid) for uid in node.pods), key=lambda pod: (pod.namespace, pod.name)),
    )


def _pod_report(done: Pass, cgroups: Cgroups, uid: str) -> PodReport:
    pod = done.node.pods[uid]
    due, found = pod.due, {(each.container, each.setting): each for each in troubles(done, uid)}
    default: tuple[State, str] | None = None
    if is_missed(pod):
        default = "missed", MISSED
    elif not pod.managed or done.mode == "restore":
        default = (
            "unmanaged",
            due.decision.skipped or ("enforcement is restore" if pod.managed else "it is a static pod"),
        )
    containers = []
    for name in due.containers:
        report = ContainerReport(name)
        with suppress(OSError):
            if cgroup := pod.cgroups.get(name):
                report.settings = list(_settings(done, cgroups, uid, name, cgroup))
                report.swap_used_bytes = cgroups.swap_used(cgroup)
        if not report.settings and (name, "swap") in found:
            report.settings = [Setting("swap", None, None, "unsupported", "")]
        for setting in report.settings:
            if trouble := found.get((name, setting.name)):
                setting.state, setting.reason = trouble.state, trouble.detail
            elif default:
                setting.state, setting.reason = default
        containers += [report] if report.settings else []
    notices = [str(notice) for notice in due.decision.notices if notice.violation]
    notices += [differs_message(name) for name in due.differs]
    meta = due.pod.meta
    return PodReport(meta.namespace or "", meta.name or "", due.decision.qos_class, containers, notices)


def differs_message(container: str) -> str:
    return (
        f"{container}: its figures on this node differ from the podqos.io/decision annotation, which is not authority"
    )


def _settings(done: Pass, cgroups: Cgroups, uid: str, name: str, cgroup: str) -> Iterator[Setting]:
    node = done.node
    container = node.pods[uid].due.containers[name]
    values = memory_values(node, container, cgroup)
    reasons: dict[Knob, str] = {"swap": container.swap.reason, node.protection: container.reservation.reason}
    if "swap" in values and not container.swap.chosen and values["swap"].value == str(node.foreign_swap.get(cgroup)):
        reasons["swap"] = "what the kubelet gave it, which is no less than podqos's figure"
    for knob, reason in reasons.items():
        observed = None
        with suppress(OSError):
            observed = _size(cgroups.read(node.tree.inner.get(cgroup, cgroup), knob))
        yield _setting(NAMES[knob], _size(values[knob].value) if knob in values else None, observed, reason)
    cpus = own_cpus(done, uid, name, cgroup)
    setting = _setting(
        "cpus", format_cpus(cpus) if cpus else None, cgroups.effective_cpus(cgroup), container.cpus.reason
    )
    setting.state = "ok" if setting.state == "unmanaged" else setting.state
    yield setting


def own_cpus(done: Pass, uid: str, name: str, cgroup: str) -> CpuSet | None:
    """A container's exclusive CPUs, whoever assigned them."""
    node = done.node
    if node.cpu_manager and node.cpu_manager.static:
        return node.cpu_manager.cpus(uid, name, container_id(cgroup))
    return done.wanted.pins.get(f"{uid}/{name}")


def _setting(name: str, wanted: int | str | None, observed: int | str | None, reason: str) -> Setting:
    if wanted is None or wanted == observed:
        return Setting(name, wanted, observed, "unmanaged" if wanted is None else "ok", reason)
    return Setting(name, wanted, observed, "pending", "it has changed since the last pass")


def _size(value: str) -> int | str:
    return UNLIMITED if value == "max" else as_number(value)
