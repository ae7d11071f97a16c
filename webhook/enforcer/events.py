"""One Event for each reason that is new. They are sent aside, so that no pass waits on the API server."""

import datetime
import hashlib
import queue
import threading
import time
from collections.abc import Iterable, Iterator

import structlog
from msgspec import Struct

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError
from webhook.core.text import printable
from webhook.enforcer.enforcer import Pass
from webhook.enforcer.report import MISSED, Trouble, differs_message, is_missed, node_problems

PER_SECOND = 5
MOST_QUEUED = 1000
MOST_FOR_A_POD = 20
RETRY_SECONDS = 10

_log = structlog.get_logger()


class Event(Struct, frozen=True, gc=False):
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    type: str = "Warning"


def problem_event(node: str, problem: str) -> Event:
    return Event("Node", "", node, node, "EnforcementProblem", problem)  # kubectl finds a Node's Events by this uid


def standing_events(done: Pass, troubles: dict[str, list[Trouble]]) -> Iterator[Event]:
    """Everything that holds now."""
    name = done.node_name
    for problem in node_problems(done):
        yield problem_event(name, problem)
    for reason, note in done.notes.items():
        yield Event("Node", "", name, name, reason, note, "Normal")
    for uid, pod in done.node.pods.items() if done.mode != "restore" else ():
        said = [("Missed", MISSED, "Warning")] if is_missed(pod) else []
        if pod.managed:
            said += [("PolicyViolation", str(each), "Warning") for each in pod.due.decision.notices if each.violation]
            said += [("DecisionDiffers", differs_message(container), "Normal") for container in pod.due.differs]
            said += [
                (each.state.title(), f"{each.container}: {each.setting}: {each.detail}", "Warning")
                for each in troubles.get(uid, ())
                if each.state != "observing"
            ]
        for reason, message, type in said[:MOST_FOR_A_POD]:
            meta = pod.due.pod.meta
            # kubectl finds a mirror pod's Events by its config hash, which is the cgroup's UID too.
            yield Event("Pod", meta.namespace or "", meta.name or "", uid, reason, message, type)


class Recorder:
    def __init__(self, client: Client | None, node_name: str) -> None:
        """With no client, it only logs."""
        self._client = client
        self._node_name = node_name
        self._standing: set[Event] = set()
        self._unsent: set[Event] = set()  # for want of room in the queue
        self._queue: queue.Queue[Event] = queue.Queue(MOST_QUEUED)
        if client:
            threading.Thread(target=self._run, args=(client,), name="events", daemon=True).start()

    def update(self, events: Iterable[Event]) -> None:
        earlier, self._standing = self._standing, set(events)
        due, self._unsent = (self._standing - earlier) | (self._standing & self._unsent), set()
        for event in sorted(due, key=lambda event: (event.name, event.message)):
            if event not in earlier:
                log = _log.warning if event.type == "Warning" and event.reason != "Missed" else _log.info
                log(event.message, reason=event.reason, kind=event.kind, namespace=event.namespace, name=event.name)
            if self._queue.full():
                self._unsent.add(event)
            elif self._client:
                self._queue.put(event)

    def _run(self, client: Client) -> None:
        failing = False
        while True:
            event = self._queue.get()
            while True:
                try:
                    client.request(
                        "POST", f"/api/v1/namespaces/{event.namespace or 'default'}/events", body=self._body(event)
                    )
                    failing = False
                except ClusterError as error:
                    if error.status != 409 and not failing:
                        failing = True
                        _log.warning("cannot record Events", error=str(error))
                    if (error.status == 429 or (error.status or 500) >= 500) and event in self._standing:
                        time.sleep(RETRY_SECONDS)
                        continue
                break
            time.sleep(1 / PER_SECOND)

    def _body(self, event: Event) -> dict[str, object]:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # Named for its content, so that a restart repeats nothing that the API server still holds.
        digest = hashlib.sha256(repr(event).encode()).hexdigest()[:20]
        subject = {"kind": event.kind, "namespace": event.namespace, "name": event.name, "uid": event.uid}
        return {
            "metadata": {"name": f"podqos.{digest}"},
            "involvedObject": {"apiVersion": "v1", **subject},
            "reason": event.reason,
            "message": printable(event.message)[:1024],
            "type": event.type,
            "source": {"component": "podqos-enforcer", "host": self._node_name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
