"""podqos against kube-apiserver. PODQOS_TEST_PODS and PODQOS_TEST_SEED set the size and seed of the live run."""

import json
import os
import random

import msgspec
import pytest

from lab.tools import KUBERNETES_VERSION
from tests.core import generated
from webhook.core.decide import Cluster, decide
from webhook.core.defaulting import POD_LEVEL_ALPHA, parse_version
from webhook.core.limitrange import read_bounds
from webhook.core.objects import LimitRange, Pod
from webhook.core.policy import Policy
from webhook.core.quantity import MAX_UNITS, parse_milli
from webhook.core.resources import InvalidPod

POD_LEVEL = "spec.resources"


def our_verdict(pod, limit_range, version):
    ranges = {"test": read_bounds(msgspec.convert(limit_range, LimitRange))} if limit_range else {}
    try:
        decision = decide(
            msgspec.convert(pod, Pod), "test", Policy(), Cluster(parse_version(version), limit_ranges=ranges)
        )
    except (InvalidPod, msgspec.ValidationError):
        return "rejected"
    holders = {each.name: each for each in decision.resources.containers} | {POD_LEVEL: decision.resources}
    return decision.qos_class, {name: (each.requests, each.limits) for name, each in holders.items()}


def amounts(resources):
    return tuple(
        {name: parse_milli(value) for name, value in resources.get(side, {}).items()} for side in ("requests", "limits")
    )


def their_verdict(response):
    if response.status_code in (400, 403, 422):
        return "rejected"
    pod = response.raise_for_status().json()
    spec = pod["spec"]
    holders = {each["name"]: each for each in spec["containers"] + spec.get("initContainers", [])} | {POD_LEVEL: spec}
    return pod["status"]["qosClass"], {name: amounts(each.get("resources", {})) for name, each in holders.items()}


def overflows(verdict):
    """Past 8Ei the API server's checks wrap around, and can pass a bad pod or fail a good one. podqos stays exact."""
    sides = [side for holder in verdict[1].values() for side in holder]
    return any(milli > MAX_UNITS * 1000 for side in sides for milli in side.values())


def test_recorded_verdicts(shared_data):
    cases = [json.loads(line) for line in (shared_data / "qos-cases.jsonl").read_text().splitlines()]
    assert len(cases) == 600
    for case in cases:
        limit_range = case["limitRange"] and {"spec": {"limits": [{"type": "Container", **case["limitRange"]}]}}
        verdict = our_verdict(case["pod"], limit_range, "1.34")
        if "rejected" in case:
            assert verdict == "rejected", case
        else:
            del verdict[1][POD_LEVEL]
            assert verdict == (case["qosClass"], {name: amounts(each) for name, each in case["resources"].items()}), (
                case
            )


@pytest.fixture(scope="module")
def new_namespace(control_plane):
    """A fresh one for each LimitRange, since the API server caches them."""

    def create(limit_range):
        http = control_plane.http
        created = http.post("/api/v1/namespaces", json={"metadata": {"generateName": "generated-"}})
        path = f"/api/v1/namespaces/{created.raise_for_status().json()['metadata']['name']}"
        http.post(f"{path}/serviceaccounts", json={"metadata": {"name": "default"}})
        accepted = not limit_range or http.post(f"{path}/limitranges", json=limit_range).is_success
        return path if accepted else None

    return create


def test_generated_pods(control_plane, new_namespace):
    """The class, the defaulted resources and every rejection are the API server's."""
    count = int(os.environ.get("PODQOS_TEST_PODS", "1000"))
    rng = random.Random(int(os.environ.get("PODQOS_TEST_SEED", "1")))
    verdicts, disagreements = [], []
    while len(verdicts) < count:
        limit_range = generated.limit_range(rng) if rng.random() < 0.7 else None
        path = new_namespace(limit_range)
        for _ in range(25 if path else 0):
            pod = generated.pod(rng)
            if parse_version(KUBERNETES_VERSION) < POD_LEVEL_ALPHA:
                pod["spec"].pop("resources", None)  # kubectl would refuse an unknown field
            # Like kubectl, leave non-ASCII text unescaped: the quantity parser sees the raw bytes.
            response = control_plane.http.post(
                f"{path}/pods?dryRun=All",
                content=msgspec.json.encode(pod),
                headers={"Content-Type": "application/json"},
            )
            ours, theirs = our_verdict(pod, limit_range, KUBERNETES_VERSION), their_verdict(response)
            verdicts.append(theirs if theirs == "rejected" else theirs[0])
            if ours != theirs and not (
                "rejected" in (ours, theirs) and overflows(theirs if ours == "rejected" else ours)
            ):
                said = response.json()["message"] if theirs == "rejected" else theirs
                bounds = limit_range and limit_range["spec"]
                disagreements.append(f"{json.dumps(pod['spec'])}\n  under {bounds}\n  ours {ours}\n  theirs {said}")
    assert not disagreements, f"{len(disagreements)} differ:\n" + "\n".join(sorted(disagreements, key=len)[:15])
    assert set(verdicts) == {"rejected", "Guaranteed", "Burstable", "BestEffort"}
