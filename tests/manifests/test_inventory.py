"""What counts as a workload, and what is listed as not checked."""

import json

import pytest

from webhook.core.decide import Cluster
from webhook.core.policy import Policy
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import from_objects, read_paths


def template(**container):
    return {"spec": {"containers": [{"name": "app", "image": "app", **container}]}}


def manifest(version, kind, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


@pytest.fixture
def read(tmp_path):
    def read(*objects):
        (tmp_path / "f.yaml").write_text("\n".join(map(json.dumps, objects)))
        inventory = Inventory(read_paths([str(tmp_path)], recursive=True), "default")
        return inventory, [workload for workload, _ in inventory.decisions(Policy(), Cluster())]

    return read


def test_embedded_templates_have_labels_and_replicas(read):
    workers = [{"groupName": "gpu", "replicas": 3, "template": template()}]
    ray = manifest("ray.io/v1", "RayCluster", {"head": {"template": template()}, "workers": workers})
    group = {"size": 4, "leaderTemplate": template(), "workerTemplate": template()}
    _, workloads = read(ray, manifest("x-k8s.io/v1", "LeaderWorkerSet", {"replicas": 2, "group": group}))
    assert [(each.source.template, each.replicas, each.custom) for each in workloads] == [
        ("head", 1, True),
        ("workers[gpu]", 3, True),
        ("group.leaderTemplate", 2, True),
        ("group.workerTemplate", 6, True),
    ]


@pytest.mark.parametrize(
    ("body", "checked", "not_checked"),
    [
        (manifest("knative.dev/v1", "Service", {"template": template(name=None)}), 1, 0),
        (manifest("a.io/v1", "A", {"podTemplate": template(image=None, resources={})}), 0, 1),
        (manifest("a.io/v1", "A", {"podTemplate": {"spec": {"containers": [{"name": "a"}]}}}), 0, 0),
        (manifest("a.io/v1", "A", template()["spec"]), 0, 1),
        (manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", {"default": template()}), 0, 0),
        (manifest("v1", "Pod", template(resources={"limits": {"memory": "${MEMORY}"}})["spec"]), 0, 1),
        (manifest("v1", "Pod", template(resources="${RESOURCES}")["spec"]), 0, 1),
        (manifest("apps/v1", "Deployment", {}) | {"$patch": "delete"}, 0, 1),
    ],
)
def test_incomplete_input_is_no_error(read, body, checked, not_checked):
    inventory, workloads = read(body)
    assert (len(workloads), len(inventory.not_checked), inventory.findings) == (checked, not_checked, [])


def test_a_placeholder_hides_no_slip_beside_it(read):
    inventory, _ = read(manifest("v1", "Pod", template(resources={"limits": {"cpu": "$CPU", "memory": "1GB"}})["spec"]))
    assert [finding.rule for finding in inventory.findings] == ["invalid-quantity"]


@pytest.mark.parametrize("entry", ["patches: [{path: f.yaml}]", "patchesStrategicMerge: [./f.yaml]"])
def test_a_kustomize_patch_is_not_checked(read, tmp_path, entry):
    (tmp_path / "kustomization.yml").write_text(entry)
    inventory, _ = read(manifest("apps/v1", "Deployment", {"replicas": 2}))
    assert inventory.findings == []
    assert inventory.not_checked[0].reason.startswith("kustomize patch")


def test_only_unscoped_quotas_count(read):
    hard = {"hard": {"limits.cpu": "2"}}
    inventory, _ = read(*(manifest("v1", "ResourceQuota", spec) for spec in (hard, hard | {"scopes": ["BestEffort"]})))
    assert [amounts for _, amounts in inventory.quotas["default"]] == [{"limits.cpu": 2000}]


def test_a_live_pod_takes_no_defaults_from_a_later_limit_range():
    limits = manifest("v1", "LimitRange", {"limits": [{"type": "Container", "default": {"cpu": 1}}]})
    objects = [limits, manifest("v1", "Pod", template()["spec"]), manifest("batch/v1", "Job", {"template": template()})]
    decided = Inventory(from_objects(objects, "cluster"), "default").decisions(Policy(), Cluster())
    assert [decision.qos_class for _, decision in decided] == ["BestEffort", "Burstable"]
