"""The time that a dry-run create takes through the real API server. Its namespace picks the admission."""

import json
import random
import time

from benchmarks.admission.cluster import REGISTRATION, add_namespace, create, only_in, pod_creations
from benchmarks.admission.pods import PODS
from lab.control_plane import ControlPlane
from lab.webhook import Webhook, eventually
from webhook.core.asks import DECISION, QOS_CLASS

APISERVER_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
BASELINE = "no admission"
# The namespace of each case, and the annotations that it must add.
_CASES = {
    BASELINE: ("plain", set()),
    "CEL MutatingAdmissionPolicy": ("cel", {QOS_CLASS}),
    "podqos, mutating": ("mutating", {QOS_CLASS, DECISION}),
    "podqos, mutating and validating": ("default", {QOS_CLASS, DECISION}),
}
_WARM_UP = 20
_CEL_CLASS = """
variables.all.all(c, !has(c.resources) || ['cpu', 'memory'].all(r,
  !(has(c.resources.requests) && r in c.resources.requests) && !(has(c.resources.limits) && r in c.resources.limits)))
? 'BestEffort'
: variables.all.all(c, has(c.resources) && has(c.resources.requests) && has(c.resources.limits) &&
  ['cpu', 'memory'].all(r, r in c.resources.requests && r in c.resources.limits &&
    c.resources.requests[r] == c.resources.limits[r]))
? 'Guaranteed' : 'Burstable'
"""


def measure_latency(plane: ControlPlane, webhook: Webhook, creates: int) -> dict[str, list[float]]:
    """Each create's seconds, by case."""
    for namespace in ("plain", "cel", "mutating"):
        add_namespace(plane, namespace)
    _add_cel_policy(plane)
    seconds: dict[str, list[float]] = {case: [] for case in _CASES}
    with webhook.registered(plane):
        for kind, namespaces in (("mutating", ("default", "mutating")), ("validating", ("default",))):
            patch = json.dumps({"webhooks": [{"name": f"{kind[:-3]}e.podqos.io", **only_in(*namespaces)}]})
            plane.kubectl("patch", f"{kind}webhookconfiguration", "podqos", "--patch", patch)
        eventually(lambda: all(_timed_create(plane, case) for case in _CASES))
        shuffler = random.Random(0)  # a fixed order could fall in step with the API server's collector
        for _ in range(_WARM_UP + creates):
            for case in shuffler.sample(list(_CASES), len(_CASES)):
                seconds[case].append(_timed_create(plane, case))
    return {case: times[_WARM_UP:] for case, times in seconds.items()}


def _timed_create(plane: ControlPlane, case: str) -> float:
    namespace, expected = _CASES[case]
    request = plane.http.build_request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=PODS["typical"])
    started = time.perf_counter()
    response = plane.http.send(request)
    elapsed = time.perf_counter() - started
    assert response.is_success, response.text
    pod = response.json()
    annotations = pod["metadata"]["annotations"]
    assert annotations.keys() & {QOS_CLASS, DECISION} == expected, (case, annotations)
    assert not expected or annotations[QOS_CLASS] == pod["status"]["qosClass"], (case, annotations)
    return elapsed


def _add_cel_policy(plane: ControlPlane) -> None:
    # A JSON Patch is the cheaper of the two patch types: it needs no schema-aware merge.
    mutation = (
        "has(object.metadata.annotations)"
        f" ? [JSONPatch{{op: 'add', path: '/metadata/annotations/{QOS_CLASS.replace('/', '~1')}',"
        " value: variables.qos}]"
        f" : [JSONPatch{{op: 'add', path: '/metadata/annotations', value: {{'{QOS_CLASS}': variables.qos}}}}]"
    )
    policy = {
        "matchConstraints": {"resourceRules": pod_creations(), **only_in("cel")},
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "variables": [
            {"name": "all", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"},
            {"name": "qos", "expression": _CEL_CLASS},
        ],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": mutation}}],
    }
    for resource, spec in (("policies", policy), ("policybindings", {"policyName": "qos"})):
        create(
            plane, f"{REGISTRATION}/v1beta1/mutatingadmission{resource}", {"metadata": {"name": "qos"}, "spec": spec}
        )
