"""The enforcer's Prometheus metrics. They are open to the cluster's network, so none names a pod."""

from collections.abc import Callable
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from webhook.enforcer.cgroups import Cgroups
from webhook.enforcer.enforcer import Pass
from webhook.enforcer.report import NAMES, Trouble, is_missed, node_problems

_STATES = ("pending", "contested", "unsupported", "yielded", "observing")
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, cgroups: Cgroups, watch_age: Callable[[], float]) -> None:
        self._cgroups = cgroups
        self._registry = registry = CollectorRegistry()
        self._breaches_seen: dict[str, int] = {}
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"podqos_enforcer_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"podqos_enforcer_{name}", text, labels, registry=registry)

        self._repaired = counter("drift_repaired", "Values that others overwrote and podqos put right.", "setting")
        self._writes = counter("writes", "Values written.")
        self._breaches = counter("reservation_breaches", "Times the kernel reclaimed below memory.low.")
        self._managed = gauge("managed_pods", "Pods that get their figures.")
        self._missed = gauge("missed_pods", "Pods that carry no decision and are left alone.")
        self._containers = gauge("containers", "Containers with a setting that is not as wanted.", "state")
        self._swap_used = gauge("swap_used_bytes", "Swap that the node's containers use.")
        self._reserved = gauge("reserved_bytes", "The sum of the containers' reservations.")
        self._protected = gauge("protected_bytes", "As much of that as the cap allows.")
        self._exclusive = gauge("exclusive_cpus", "CPUs that each belong to one container.")
        self._nri = gauge("nri", "1 while new containers get their values through NRI.")
        self._problems = gauge("problems", "Faults of the node as a whole; the log names them.")
        self.failing = gauge("failing", "1 while passes end in an error, so that nothing is enforced.")
        self._policy = gauge("policy_info", "The policy and enforcement in use.", "hash", "enforcement")
        gauge("watch_age_seconds", "Time since the API server was last heard.").set_function(watch_age)
        self.seconds = Histogram("podqos_enforcer_pass_seconds", "Time of a pass.", registry=registry, buckets=_BUCKETS)
        for setting in NAMES.values():
            self._repaired.labels(setting)

    def update(self, done: Pass, troubles: dict[str, list[Trouble]]) -> None:
        pods = done.node.pods.values()
        for knob, count in done.result.repaired.items():
            self._repaired.labels(NAMES[knob]).inc(count)
        self._writes.inc(done.result.writes)
        self._managed.set(sum(pod.managed for pod in pods))
        self._missed.set(sum(map(is_missed, pods)))
        troubled = {(each.state, uid, each.container) for uid, found in troubles.items() for each in found}
        for state in _STATES:
            self._containers.labels(state).set(sum(each[0] == state for each in troubled))
        self._reserved.set(done.wanted.reserved_bytes)
        self._protected.set(done.wanted.protected_bytes)
        self._exclusive.set(len(done.wanted.exclusive))
        self._nri.set(done.nri)
        self._problems.set(len(node_problems(done)))
        self._policy.clear()
        self._policy.labels(done.policy_hash, done.mode).set(1)

    def scrape(self, done: Pass | None) -> bytes:
        """Use is read here rather than in each pass, which has no need of it."""
        used, earlier, self._breaches_seen = 0, self._breaches_seen, {}
        for pod in done.node.pods.values() if done else ():
            for cgroup in pod.cgroups.values():
                with suppress(OSError):
                    self._breaches_seen[cgroup] = count = self._cgroups.breaches(cgroup)
                    self._breaches.inc(max(count - earlier.get(cgroup, 0), 0))
                    used += self._cgroups.swap_used(cgroup)
        self._swap_used.set(used)
        return generate_latest(self._registry)
