"""The enforcer's loop. It is level-triggered: whatever woke it, a pass looks at everything."""

import gc
import signal
import time
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST

from webhook.cluster.client import Client
from webhook.cluster.watch import Watch
from webhook.core.objects import Node
from webhook.core.status import NodeReport
from webhook.core.text import printable
from webhook.enforcer.changes import Changes
from webhook.enforcer.endpoints import Reply, serve_http
from webhook.enforcer.enforcer import Enforcer, Pass
from webhook.enforcer.events import Recorder, problem_event, standing_events
from webhook.enforcer.intruders import find_intruders
from webhook.enforcer.metrics import Metrics
from webhook.enforcer.nri.plugin import Plugin
from webhook.enforcer.nri.replies import Replies
from webhook.enforcer.pods import NodePod
from webhook.enforcer.reader import Inputs
from webhook.enforcer.report import node_report, troubles
from webhook.manifests.policy_file import load_policy
from webhook.service.reloading import POLL_SECONDS, Reloading

RESYNC_SECONDS = 30
RETRY_SECONDS = 5  # while the node has a problem
STUCK_SECONDS = 300

_log = structlog.get_logger()


class Settings(Struct, frozen=True, kw_only=True):
    node_name: str
    policy: Path | None
    own_namespace: str | None
    observe: bool
    nri: bool = True
    metrics_host: str
    metrics_port: int
    status_port: int


def _selectors(name: str) -> tuple[dict[str, str], dict[str, str]]:
    return {"fieldSelector": f"metadata.name={name}"}, {"fieldSelector": f"spec.nodeName={name}"}


def _by_key(pods: list[NodePod]) -> dict[str, NodePod]:
    return {pod.key: pod.slimmed() for pod in pods}


def run_once(enforcer: Enforcer, client: Client, settings: Settings) -> NodeReport:
    policy = load_policy(settings.policy)
    nodes, pods = _selectors(settings.node_name)
    node = next(client.list("/api/v1/nodes", Node, query=nodes), None)
    if node is None:
        raise ValueError(_no_node(settings.node_name))
    found = _by_key(list(client.list("/api/v1/pods", NodePod, query=pods)))
    return node_report(enforcer.run_pass(Inputs(policy, node, found, settings.own_namespace)), enforcer.cgroups)


def run_restore(enforcer: Enforcer) -> tuple[int, list[str]]:
    """How many values were put back, and why any others were not."""
    result, problems = enforcer.restore()
    problems += [f"{knob} of {cgroup}: {each.detail}" for (cgroup, knob), each in result.differences.items()]
    if enforcer.journal.record.stored and enforcer.paths.nri:
        try:
            Plugin(enforcer.paths.nri, Replies(enforcer, lambda: None)).converse(once=True)
            problems += enforcer.restore()[1]  # with the runtime's values gone, the last entries end
        except (OSError, ValueError) as error:
            problems.append(f"the runtime holds values from NRI, and would bring them back at a resize: {error}")
    return result.writes, problems


def _no_node(name: str) -> str:
    return f"the cluster has no Node {name}; --node-name says which this is"


class Loop:
    def __init__(self, enforcer: Enforcer, client: Client, settings: Settings) -> None:
        self._enforcer = enforcer
        self._settings = settings
        self._policy = Reloading("policy", lambda: load_policy(settings.policy), *filter(None, [settings.policy]))
        self._changes = Changes()
        self._recorder = Recorder(None if settings.observe else client, settings.node_name)
        self._node: Node | None = None
        self._pods: dict[str, NodePod] = {}
        self._last: Pass | None = None
        self._failure: str | None = None  # of the latest pass
        self._stopping = False
        self._turned_at = time.monotonic()
        nodes, pods = _selectors(settings.node_name)
        self._node_watch = Watch(
            client, "/api/v1/nodes", Node, on_list=self._on_nodes, on_event=self._on_node, query=nodes
        )
        self._pod_watch = Watch(
            client, "/api/v1/pods", NodePod, on_list=self._on_pods, on_event=self._on_pod, query=pods
        )
        self._metrics = Metrics(enforcer.cgroups, self._pod_watch.age)
        socket = enforcer.paths.nri if settings.nri and not settings.observe else None
        self._plugin = Plugin(socket, Replies(enforcer, self._inputs), self._changes.wake) if socket else None

    def run(self) -> None:
        """Stopping changes nothing on the node, so a restart or an upgrade disturbs no pod."""
        settings = self._settings
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        public = {"/metrics": self._scrape, "/healthz": self._health, "/readyz": self._readiness}
        metrics_port = serve_http(settings.metrics_host, settings.metrics_port, public)
        # Loopback only: from elsewhere it takes a port-forward, which the API server authorises.
        private = {"/status": self._status, "/intruders": self._intruders}
        status_port = serve_http("127.0.0.1", settings.status_port, private)
        self._node_watch.start()
        self._pod_watch.start()
        _log.info("enforcing", node=settings.node_name, metrics_port=metrics_port, status_port=status_port)
        gc.freeze()
        due = 0.0
        while not self._stopping:
            self._turned_at = time.monotonic()
            woken = self._changes.wait(min(POLL_SECONDS, max(due - self._turned_at, 0)))
            if (self.policy_changed() or woken or time.monotonic() >= due) and not self._stopping:
                started = time.thread_time()
                delay = self._turn()
                due = time.monotonic() + delay
                time.sleep(min(time.thread_time() - started, 0.2))  # however busy the node, half a core at most
        _log.info("stopped")

    def policy_changed(self) -> bool:
        """A refusal counts, because it takes a pass to report it."""
        error = self._policy.error
        return self._policy.poll() or self._policy.error != error

    def _inputs(self) -> Inputs | None:
        if not (self._node and self._pod_watch.synced):
            return None
        nri = bool(self._plugin and self._plugin.synchronized)
        return Inputs(self._policy.value, self._node, self._pods.copy(), self._settings.own_namespace, nri)

    def _turn(self) -> float:
        """Returns how long the next pass can wait."""
        if (inputs := self._inputs()) is None:  # with nothing to go by, hold still
            return RETRY_SECONDS
        try:
            return self.step(inputs)
        except Exception as error:
            _log.exception("the pass failed")
            self._failure = f"its passes fail, so nothing is enforced: {type(error).__name__}: {error}"
            self._metrics.failing.set(1)
            self._recorder.update([problem_event(self._settings.node_name, self._failure)])
            return RETRY_SECONDS

    def step(self, inputs: Inputs) -> float:
        with self._metrics.seconds.time():
            done = self._enforcer.run_pass(inputs)
            if self._plugin and self._enforcer.journal.loaded:
                self._steer(self._plugin, done)
            again = self._changes.follow(self._enforcer, done)
            refused = self._policy.error and f"the policy is refused, and the last good one stays: {self._policy.error}"
            done.problems += filter(None, [refused, self._changes.problem])
            found = {uid: each for uid in done.node.pods if (each := list(troubles(done, uid)))}
            self._recorder.update(standing_events(done, found))
            self._metrics.update(done, found)
            self._metrics.failing.set(0)
            self._last, self._failure = done, None
        now = time.monotonic()
        unfinished = done.problems or (done.mode == "restore" and done.journal_entries)
        delay = 0 if again else RETRY_SECONDS if unfinished else RESYNC_SECONDS
        return min(delay, (self._enforcer.backoff.next_due(now) or now + delay) - now)

    def _steer(self, plugin: Plugin, done: Pass) -> None:
        journal = self._enforcer.journal
        if done.mode != "observe" or journal.record.stored:
            plugin.start()
        done.nri = plugin.synchronized
        # Once we are gone, the runtime would bring back what it has stored at the container's next update.
        with self._enforcer.lock:
            to_take_back = done.mode == "restore" and any(map(journal.is_undone, journal.record.stored.values()))
        if to_take_back:
            plugin.resynchronize()
        if plugin.may_answer:
            done.journal_entries += len(journal.record.stored)

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._changes.wake()

    def _on_nodes(self, nodes: list[Node]) -> None:
        if not nodes:
            _log.error(_no_node(self._settings.node_name))
        for node in nodes:
            self._on_node(node, False)

    def _on_node(self, node: Node, deleted: bool) -> None:
        node.metadata.resource_version = node.metadata.annotations = None
        if not deleted and node != self._node:
            self._node = node
            self._changes.wake()

    def _on_pods(self, pods: list[NodePod]) -> None:
        self._pods = _by_key(pods)
        self._pod_watch.synced = True  # before the loop wakes and looks
        self._changes.wake()

    def _on_pod(self, pod: NodePod, deleted: bool) -> None:
        uid, pod = pod.key, pod.slimmed()
        if deleted:
            self._pods.pop(uid, None)
        elif pod != self._pods.get(uid):
            self._pods[uid] = pod
            self._changes.wake()

    def _scrape(self) -> Reply:
        return 200, CONTENT_TYPE_LATEST, self._metrics.scrape(self._last)

    def _health(self) -> Reply:
        alive = time.monotonic() - self._turned_at < STUCK_SECONDS
        return (200, "text/plain", b"alive\n") if alive else (503, "text/plain", b"the loop is stuck\n")

    def _readiness(self) -> Reply:
        return (200, "text/plain", b"ready\n") if self._last and not self._failure else self._not_ready()

    def _status(self) -> Reply:
        if self._last is None:
            return self._not_ready()
        report = node_report(self._last, self._enforcer.cgroups)
        report.problems += filter(None, [self._failure])
        if error := self._pod_watch.error:
            report.problems.append(f"its pods are as of {self._pod_watch.age():.0f} s ago: {error}")
        return 200, "application/json", msgspec.json.encode(report)

    def _intruders(self) -> Reply:
        if self._last is None:
            return self._not_ready()
        return 200, "application/json", msgspec.json.encode(find_intruders(self._last, self._enforcer.paths.proc))

    def _not_ready(self) -> Reply:
        cause = self._failure or "no pass has been made yet; the enforcer's log says why"
        return 503, "text/plain", f"{printable(cause)}\n".encode()
