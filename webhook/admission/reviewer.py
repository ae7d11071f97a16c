"""Answers reviews. Whatever goes wrong once a review is recognised, its object is admitted unchanged."""

import traceback
from collections.abc import Callable
from typing import Any

import msgspec
import structlog
from msgspec import Raw, Struct

from webhook.admission.metrics import Metrics
from webhook.admission.patch import NoRoom, build_patch
from webhook.admission.review import Operation, Outcome, Request, Review, respond
from webhook.core.asks import Notice
from webhook.core.decide import MIRROR, Cluster, Decision, decide
from webhook.core.objects import ObjectMeta, Pod, StringMap
from webhook.core.policy import Policy
from webhook.core.resources import FieldPath, InvalidPod
from webhook.core.words import describe_class, describe_figures
from webhook.core.workloads import TEMPLATE_PATHS

_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_LONGEST_LOGGED = 253

_log = structlog.get_logger()
_pod_review = msgspec.json.Decoder(Review[Pod])
_any_review = msgspec.json.Decoder(Review[Raw])
_members = msgspec.json.Decoder(dict[str, Raw])
_pod = msgspec.json.Decoder(Pod)


class NotAReview(ValueError):
    pass


class _Object(Struct):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


class _Answer(Struct, gc=False):
    warnings: list[str] = []
    patch: list[Operation] | None = None
    denial: str | None = None


class Reviewer:
    def __init__(self, policy: Policy, cluster: Cluster, metrics: Metrics, *, previews: bool = True) -> None:
        self.policy = policy
        self._cluster = cluster
        self._metrics = metrics
        self._previews = previews

    def mutate(self, body: bytes | bytearray) -> bytes:
        request: Request[Any]
        try:
            request = _pod_review.decode(body).request  # nearly always, and in one pass over the body
        except _UNDECODABLE:
            request = _request(body)
        return self._answer("/mutate", request, self._mutate)

    def validate(self, body: bytes | bytearray) -> bytes:
        return self._answer("/validate", _request(body), self._validate)

    def _answer(self, path: str, request: Request[Any], review: Callable[[Request[Any]], _Answer]) -> bytes:
        outcome: Outcome
        try:
            answer = _Answer() if request.sub_resource else review(request)
            reply = respond(request.uid, answer.warnings, answer.patch, answer.denial)
            outcome = "denied" if answer.denial else "patched" if answer.patch else "allowed"
        except Exception as error:
            # Only these messages are known to hold nothing of a pod but its resources and field names.
            expected = isinstance(error, (InvalidPod, NoRoom, *_UNDECODABLE))
            cause = str(error)[:_LONGEST_LOGGED] if expected else f"internal error ({type(error).__name__})"
            stack = None if expected else "".join(traceback.format_tb(error.__traceback__))
            _log.error("admitted unchanged", **_identify(request), error=cause, stack=stack)
            undo = error.undo if isinstance(error, NoRoom) else None
            reply, outcome = respond(request.uid, [f"podqos: admitted unchanged: {cause}"], undo), "errored"
        self._metrics.reviews[path, outcome].inc()
        return reply

    def _mutate(self, request: Request[Pod] | Request[Raw]) -> _Answer:
        if request.operation != "CREATE" or request.kind.kind != "Pod" or request.kind.group:
            return _Answer()
        pod = request.object if isinstance(request.object, Pod) else _pod.decode(request.object)
        if MIRROR in _annotations(pod):
            return _Answer()  # the kubelet runs the file, whatever its mirror says
        decision = decide(pod, request.namespace, self.policy, self._cluster, "admission")
        if not request.dry_run:
            self._metrics.pods[decision.qos_class].inc()
        if decision.notices:
            self._count(request, decision.notices)
        return _Answer(self._warnings(request, decision), build_patch(pod, decision) if decision.rules else None)

    def _validate(self, request: Request[Raw]) -> _Answer:
        path = TEMPLATE_PATHS.get((request.kind.group, request.kind.kind))
        if path is None or request.operation not in (("CREATE", "UPDATE") if path else ("CREATE",)):
            return _Answer()
        metadata = msgspec.json.decode(request.object, type=_Object).metadata
        if metadata.deletion_timestamp or (not path and MIRROR in (metadata.annotations or ())):
            return _Answer()
        try:
            decision = self._decide(request.object, path, request.namespace)
        except InvalidPod as invalid:
            return _Answer([f"podqos: its pods will be rejected: {error.message}" for error in invalid.errors])
        answer = _Answer(self._warnings(request, decision))
        if path and decision.notices:
            self._count(request, decision.notices)
        violations = [notice for notice in decision.notices if notice.violation]
        # What a controller makes replaces something that was admitted, and must never be held up.
        if violations and decision.rules and decision.rules.on_violation == "deny" and not metadata.controller:
            answer.denial = "; ".join(map(str, self._new(violations, request, path))) or None
            if answer.denial:
                _log.info("denied", **_identify(request))
        return answer

    def _decide(self, raw: Raw, path: FieldPath, namespace: str) -> Decision:
        return decide(_template(raw, path), namespace, self.policy, self._cluster, "manifest" if path else "admission")

    def _new(self, violations: list[Notice], request: Request[Raw], path: FieldPath) -> list[Notice]:
        """Without those that the same ask already made: the update may be a scale, a rollout or a repair."""
        if request.operation != "UPDATE":
            return violations
        old, new = (_annotations(_template(raw, path)) for raw in (request.old_object, request.object))
        try:
            notices = self._decide(request.old_object, path, request.namespace).notices
        except InvalidPod:
            notices = violations
        standing = {each.key for each in notices if each.violation and old.get(each.key) == new.get(each.key)}
        return [notice for notice in violations if notice.key not in standing]

    def _warnings(self, request: Request[Any], decision: Decision) -> list[str]:
        warnings = [str(notice) for notice in decision.notices]
        if request.dry_run and self._previews:
            warnings.append(f"podqos: {describe_class(decision)}")
            if decision.skipped:
                return [*warnings, f"podqos: no figures, because {decision.skipped}"]
            warnings += [
                f"podqos: {container.resources.name}: {figure} {value} ({reason})"
                for container in decision.containers
                for figure, value, reason in describe_figures(container)
                if figure != "memory limit" or container.limit.declared
            ]
        return warnings

    def _count(self, request: Request[Any], notices: list[Notice]) -> None:
        for notice in notices:
            self._metrics.notices[notice.rule].inc()
        if violations := [str(notice)[:_LONGEST_LOGGED] for notice in notices if notice.violation]:
            _log.info("violation", **_identify(request), violations=violations[:10])


def _request(body: bytes | bytearray) -> Request[Raw]:
    try:
        return _any_review.decode(body).request
    except _UNDECODABLE as error:
        raise NotAReview(f"the body is no admission.k8s.io/v1 AdmissionReview: {str(error)[:200]}") from error


def _template(raw: Raw, path: FieldPath) -> Pod:
    for key in path:
        raw = _members.decode(raw).get(str(key), Raw(b"{}"))
    return _pod.decode(raw)


def _annotations(pod: Pod) -> StringMap:
    return (pod.metadata and pod.metadata.annotations) or {}


def _identify(request: Request[Any]) -> dict[str, str]:
    fields = {"uid": request.uid, "kind": request.kind.kind, "namespace": request.namespace, "name": request.name}
    return {key: value[:_LONGEST_LOGGED] for key, value in fields.items()}
