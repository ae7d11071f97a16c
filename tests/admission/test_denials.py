"""`onViolation: deny` refuses what a person newly asks for, and nothing else."""

import pytest

from tests.admission.builders import SOFT, WORKLOADS, container, pod, review, workload

GREEDY = pod(annotations=SOFT)
DEPLOYMENT = workload("Deployment", GREEDY)
OWNED = {"ownerReferences": [{"kind": "Owner", "name": "owner", "controller": True}]}


def with_metadata(subject, fields):
    return subject | {"metadata": subject["metadata"] | fields}


def update(old, new=DEPLOYMENT, **fields):
    return review(new, "strict", operation="UPDATE", oldObject=old, **fields)


DENIED = {
    "a bare pod": review(GREEDY, "strict"),
    "an unreadable ask": review(pod(annotations={"podqos.io/swap": "lots"}), "strict"),
    "an update that adds the ask": update(workload("Deployment", pod())),
    **{kind: review(workload(kind, GREEDY), "strict") for kind in WORKLOADS},
}
ALLOWED = {
    "under warn": review(GREEDY),
    "asking for less": review(pod(annotations={"podqos.io/swap": "none"}), "strict"),
    "a container yet to be injected": review(pod(annotations={"swap.podqos.io/proxy": "1Gi"}), "strict"),
    "a controller's pod": review(with_metadata(GREEDY, OWNED), "strict"),
    "a CronJob's Job": review(with_metadata(workload("Job", GREEDY), OWNED), "strict"),
    "a mirror pod": review(pod(annotations=SOFT | {"kubernetes.io/config.mirror": "x"}), "strict"),
    "an unchanged template": update(DEPLOYMENT),
    "new resources under an old ask": update(workload("Deployment", pod(container(limit="300M"), annotations=SOFT))),
    "a repair of invalid resources": update(workload("Deployment", pod(container(limit="1M"), annotations=SOFT))),
    "a scale": update(None, subResource="scale"),
    "a pod's update": update(pod(), GREEDY),
    "a deletion": review(DEPLOYMENT, "strict", operation="DELETE", object=None, oldObject=DEPLOYMENT),
    "an object being deleted": update(None, with_metadata(DEPLOYMENT, {"deletionTimestamp": "2030-01-01T00:00:00Z"})),
    "what cannot be understood": review(pod(annotations=SOFT, containers=7), "strict"),
}


@pytest.mark.parametrize("case", DENIED)
def test_denied(ask, case):
    response = ask("validate", DENIED[case])
    assert (response["allowed"], response["status"]["code"]) == (False, 403)
    assert response["status"]["message"].startswith("podqos.io/")
    assert ask("mutate", DENIED[case])["allowed"]


@pytest.mark.parametrize("case", ALLOWED)
def test_never_denied(ask, case):
    response = ask("validate", ALLOWED[case])
    assert response["allowed"] and "patch" not in response


def test_a_changed_ask_is_a_new_violation(ask):
    old, new = (workload("Deployment", pod(annotations={"podqos.io/swap": size})) for size in ("1Gi", "2Gi"))
    assert not ask("validate", update(old, new))["allowed"]
