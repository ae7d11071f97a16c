import json

import pytest

from lab.fake_kubelet import report_of
from webhook.manifests.policy_file import parse_policy
from webhook.status.restore import BARE_POLICY, NUDGE, restoring

HEAD = "apiVersion: podqos.io/v1alpha1\nkind: Policy\nexclude: ['y']\n"


@pytest.mark.parametrize(
    "text",
    [
        HEAD,
        HEAD + "enforcement: 'all'  # why",
        HEAD + "enforcement:\n  all\n",
        HEAD + "nodes:\n- name: a\n  enforcement: all\n---\n",
        json.dumps({"apiVersion": "podqos.io/v1alpha1", "kind": "Policy", "exclude": ["y"]}),
    ],
)
def test_the_rest_of_the_policy_is_kept(text):
    before, after = (parse_policy(each.encode(), "policy") for each in (text, restoring(text)))
    assert (after.enforcement, list(after.exclude), after.nodes) == ("restore", ["y"], before.nodes)


@pytest.fixture
def following(cluster, node):
    """Its enforcer sees the ConfigMap only once its pod has been annotated."""

    def answer(path):
        meta = cluster.plane.http.get("/api/v1/namespaces/podqos/pods/on-a").json()["metadata"]
        if NUDGE in meta.get("annotations", {}):
            node.policy = parse_policy(cluster.get_policy().encode(), "policy")
        return report_of(node)

    cluster.add_node("a")
    cluster.kubelet.answers["on-a"] = answer
    return cluster


def test_restores_with_only_the_hooks_rights(following, node):
    rules = ("configmaps", "get patch"), ("daemonsets", "get"), ("pods", "list patch"), ("pods/portforward", "get")
    hook = following.account("hook", "podqos", *rules)
    original = node.snapshot()
    assert node.run().journal_entries
    result = following.podqos("restore", "--configmap=policy", "--daemonset=enforcer", "-npodqos", kubeconfig=hook)
    assert result.returncode == 0, result.stderr
    assert node.snapshot() == original
    assert following.get_policy() == following.policy + "enforcement: restore\n"


def test_names_the_nodes_that_did_not_finish(following, node):
    following.add_node("b", phase="Pending")
    following.set_policy("broken: [")
    node.run()
    node.refused.add((node.cgroups["web/app"], "swap"))
    result = following.podqos("restore", "--timeout=3")
    assert result.returncode == 1
    assert "not restored: a: values left in its journal: 1; swap of" in result.stderr
    assert "not restored: b: its enforcer on-b is not running: Pending" in result.stderr
    assert following.get_policy() == BARE_POLICY


def test_a_wrong_name_changes_nothing(cluster):
    assert cluster.podqos("restore", "--daemonset=typo").returncode == 2
    assert cluster.get_policy() == cluster.policy
