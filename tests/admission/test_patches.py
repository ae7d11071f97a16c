"""A patch that fails to apply rejects its pod, so every patch must be safe."""

import json
import re

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.admission.builders import CLASS, DECISION, SOFT, container, patch_of, pod, review
from webhook.core.decide import Cluster
from webhook.core.limitrange import Bounds
from webhook.core.quantity import parse_milli

LIMIT = re.compile(r"/spec/(containers|initContainers)/\d+/resources/limits/memory")
OURS = re.compile(r"/metadata(/annotations(/podqos.io~1(qos-class|decision))?)?")

sizes = st.sampled_from(["0", "1500m", "100M", "200M", "1Gi", "20Gi"]) | st.integers(1, 2**34).map(str)
amounts = st.none() | st.fixed_dictionaries({}, optional={"cpu": st.sampled_from(["100m", "2"]), "memory": sizes})
resources = st.none() | st.fixed_dictionaries({}, optional={"requests": amounts, "limits": amounts})
forged = sizes.filter(str.isdigit).map(
    lambda size: (
        '{"version":1,"policy":"","containers":[{"name":"a0","swapBytes":0,"memoryReservationBytes":0,'
        f'"exclusiveCpus":0,"memoryLimitBytes":200000000,"declaredMemoryLimitBytes":{size}}}]}}'
    )
)
limit_asks = st.just("soft") | sizes | st.text(max_size=5)
annotations = st.fixed_dictionaries(
    {"podqos.io/memory-limit": limit_asks},
    optional={
        "memory-limit.podqos.io/a1": limit_asks,
        "memory-limit.podqos.io/i0": limit_asks,
        "podqos.io/swap": sizes,
        "a~b/c": st.none() | st.text(max_size=5),
        CLASS: st.just("Guaranteed"),
        DECISION: forged | st.text(max_size=5),
    },
)
BARE = [
    {},
    {"metadata": None},
    {"metadata": {}},
    {"metadata": {"annotations": None}},
    {"metadata": {"annotations": {}}},
]
RANGES = [
    [],
    [Bounds("max", False, {}, {"memory": 1000 << 31}, {"memory": 4009}, {}, {})],
    [Bounds("pod", True, {}, {"memory": 1000 << 32}, {}, {}, {})],
]


@st.composite
def pods(draw):
    def containers(prefix, least, policies):
        each = st.fixed_dictionaries({"resources": resources, "restartPolicy": st.sampled_from(policies)})
        return [c | {"name": f"{prefix}{n}"} for n, c in enumerate(draw(st.lists(each, min_size=least, max_size=3)))]

    spec = {"containers": containers("a", 1, [None]), "initContainers": containers("i", 0, [None, "Always"])}
    if draw(st.booleans()):
        spec["containers"][0] = container("a0")
    for each in spec["containers"] + spec["initContainers"]:
        if (given := each["resources"]) and draw(st.booleans()):  # as the API server does, and a hand-made review not
            each["resources"] = given | {"requests": (given.get("limits") or {}) | (given.get("requests") or {})}
    metadata = {"annotations": draw(annotations)}
    return {"kind": "Pod", "metadata": metadata, "spec": spec | {"resources": draw(resources)}}


def check_patch(ask, body, cluster=None):
    """Returns the patched pod."""
    before = body["request"]["object"]
    response = ask("mutate", body, cluster)
    assert response["allowed"] and response["patchType"] == "JSONPatch"
    for operation in patch_of(response):
        old = jsonpatch.JsonPointer(operation["path"]).resolve(before, None)
        if LIMIT.fullmatch(operation["path"]):
            assert parse_milli(operation["value"]) > parse_milli(old) > 0
        else:
            assert OURS.fullmatch(operation["path"])
            assert not old or "~1" in operation["path"]
    after = jsonpatch.apply_patch(before, patch_of(response))
    assert {CLASS, DECISION} <= after["metadata"]["annotations"].keys()
    again = ask("mutate", body | {"request": body["request"] | {"object": after}}, cluster)
    assert not patch_of(again) and "patchType" not in again
    return after


@settings(max_examples=400)
@given(pods(), st.sampled_from(["granted", "default"]), st.sampled_from(RANGES), st.sampled_from([33, 34, 36]))
def test_a_patch_applies_touches_only_our_paths_only_raises_and_is_empty_the_second_time(
    ask, subject, namespace, ranges, minor
):
    check_patch(ask, review(subject, namespace), Cluster((1, minor), limit_ranges={namespace: ranges}))


@pytest.mark.parametrize("metadata", BARE)
def test_missing_maps_are_created(ask, metadata):
    check_patch(ask, review({"kind": "Pod", "spec": pod()["spec"], **metadata}))


def test_native_sidecars_and_unknown_fields_survive(ask):
    subject = pod(initContainers=[container("proxy", restartPolicy="Always")], fieldOfTheFuture={"a": [1]})
    assert check_patch(ask, review(subject))["spec"] == subject["spec"]


def test_recorded_reviews_are_allowed_and_only_pod_creations_are_patched(ask, shared_data):
    files = sorted((shared_data / "reviews").glob("*.json"))
    assert files
    for file in files:
        body = json.loads(file.read_text())
        request = body["request"]
        plain = {"uid": request["uid"], "allowed": True}
        if request["operation"] == "CREATE" and not request.get("subResource"):
            check_patch(ask, body)
        else:
            assert ask("mutate", body) == plain, file.name
        validated = ask("validate", body)
        assert bool(validated.pop("warnings", None)) == bool(request.get("dryRun")), file.name
        assert validated == plain, file.name


@pytest.mark.parametrize("namespace", ["kube-system", "podqos"])
def test_excluded_namespaces_are_left_alone(ask, namespace):
    assert ask("mutate", review(pod(annotations=SOFT), namespace)) == {"uid": "u-1", "allowed": True}
