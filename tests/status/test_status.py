import json

import pytest

from lab.fake_install import CONFIGURATION
from lab.fake_kubelet import data, http, report_of
from lab.fake_node import container
from lab.webhook import Webhook
from webhook.cli.output import print_data
from webhook.cli.surveys import print_survey_data
from webhook.enforcer.report import node_report
from webhook.status.install import Install
from webhook.status.probe import WebhookCheck
from webhook.status.survey import Survey


@pytest.fixture
def served(cluster, node):
    cluster.add_node("a")
    cluster.kubelet.answers["on-a"] = lambda path: report_of(node)
    return cluster


@pytest.fixture
def webhook(cluster):
    with Webhook(policy=cluster.policy) as hook, hook.registered(cluster.plane):
        yield hook


def test_clean_until_a_pod_is_missed(served, node, webhook):
    served.add_node("windows", os="windows", phase=None)
    clean = served.podqos("status")
    assert (clean.returncode, clean.stderr) == (0, "")
    assert "Webhook: answers" in clean.stdout
    assert "256Mi / 256Mi" in clean.stdout

    node.add_pod("old\x1b[2J", container(memory="1Gi"), admitted=False)
    missed = served.podqos("status", "-owide")
    assert missed.returncode == 1
    assert "the pod carries no podqos decision" in missed.stdout
    assert "team/old\\x1b[2J" in missed.stdout

    elsewhere = served.podqos("status", "-n", "kube-system", "-ojson")
    assert (elsewhere.returncode, json.loads(elsewhere.stdout)["nodes"][0]["pods"]) == (0, [])


@pytest.mark.parametrize("format", ["json", "yaml"])
@pytest.mark.parametrize("count", [0, 2])
def test_printing_a_node_at_a_time_gives_the_same_document(node, capsysbinary, format, count):
    nodes = [node_report(node.run(), node.enforcer.cgroups) for _ in range(count)]
    survey = Survey(install=Install("a", "b", "c"), webhook=WebhookCheck("ok", '\n  "nodes": ['), nodes=nodes)
    capsysbinary.readouterr()
    print_data(survey, format)
    whole = capsysbinary.readouterr().out
    print_survey_data(survey, format)
    assert capsysbinary.readouterr().out == whole


def test_each_silent_node_is_named_with_its_cause(served):
    answers = {
        "refused": ([b"\1connection refused"], "connection refused"),
        "hung": (None, "timed out after 3 s"),
        "starting": (http(b"no pass yet", 503), "503: no pass yet"),
        "cut": (http(b"x" * 2000)[:2], "closed before the whole answer"),
        "garbled": (http(b"{}"), "cannot read its report"),
        "other": (data(b"SSH-2.0\r\n"), "cannot read the answer"),
    }
    for name, (messages, _) in answers.items():
        served.add_node(name)
        served.kubelet.answers[f"on-{name}"] = lambda path, messages=messages: messages
    served.add_node("bare", phase=None)
    served.add_node("pending", phase="Pending")
    stranger = {"nodeName": "bare", "containers": [{"name": "app", "image": "app"}]}
    served.create("/api/v1/namespaces/podqos/pods", "stranger", spec=stranger)
    expected = {name: cause for name, (_, cause) in answers.items()} | {"bare": "no enforcer", "pending": "Pending"}

    result = served.podqos("status", "-ojson", "--timeout=3")
    survey = json.loads(result.stdout)
    causes = {each["node"]: each["cause"] for each in survey["unanswered"]}
    assert (result.returncode, [each["node"] for each in survey["nodes"]]) == (1, ["a"])
    assert causes.keys() == expected.keys()
    assert [cause for name, cause in causes.items() if expected[name] not in cause] == []
    assert served.podqos("status", "--node=refused").returncode == 2
    assert "no enforcer runs on a node named typo" in served.podqos("status", "--node=typo").stderr


def test_a_node_that_the_daemonset_avoids_is_only_a_note(served, webhook, request):
    term = {"matchExpressions": [{"key": "virtual", "operator": "DoesNotExist"}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}

    def place(affinity):
        changes = {"spec": {"template": {"spec": {"affinity": affinity}}}}
        served.patch("/apis/apps/v1/namespaces/podqos/daemonsets/enforcer", changes)

    def tainted(key):
        return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}

    place(affinity)
    request.addfinalizer(lambda: place(None))
    served.add_node("virtual", phase=None, like={"metadata": {"labels": {"virtual": "yes"}}})
    served.add_node("tainted", phase=None, like=tainted("dedicated"))
    result = served.podqos("status")
    assert (result.returncode, "without an enforcer: tainted, virtual" in result.stdout) == (0, True)
    served.add_node("cordoned", phase=None, like=tainted("node.kubernetes.io/unschedulable"))
    assert [each["node"] for each in json.loads(served.podqos("status", "-ojson").stdout)["unanswered"]] == ["cordoned"]


def test_a_stale_or_broken_policy_is_a_problem(served):
    served.set_policy(served.policy + "exclude: [default]\n")
    survey = json.loads(served.podqos("status", "-ojson").stdout)
    assert f"not the ConfigMap's {survey['policyHash']}" in survey["nodes"][0]["problems"][0]
    assert survey["webhook"]["state"] == "down"
    assert "pod in default" not in survey["webhook"]["detail"]
    served.set_policy(served.policy + "enforcment: all\n")
    assert "problem: the policy cannot be used: ConfigMap podqos/policy:5" in served.podqos("status").stdout


def test_the_webhook_check_needs_only_to_create_pods(cluster):
    tester = cluster.account("tester", "team", ("pods", "create"))

    def check(namespace):
        return cluster.podqos("status", "--webhook-only", "-n", namespace, kubeconfig=tester)

    with Webhook() as hook, hook.registered(cluster.plane, failure_policy="Ignore"):
        assert check("team").returncode == 0
        forbidden = check("default")
        assert (forbidden.returncode, "could not be checked" in forbidden.stdout) == (2, True)
        hook.process.kill()
        assert check("team").returncode == 1
    assert cluster.plane.http.get("/api/v1/namespaces/team/pods").json()["items"] == []


def test_no_install_or_half_of_one_is_an_error(cluster):
    cluster.patch(CONFIGURATION, {"metadata": {"annotations": None}})
    assert "podqos.io/policy-configmap" in cluster.podqos("status").stderr
    cluster.patch(CONFIGURATION, {"metadata": {"labels": None}})
    result = cluster.podqos("status")
    assert (result.returncode, "podqos is not installed" in result.stderr) == (2, True)


def test_preview_takes_the_installed_policy(cluster, tmp_path):
    pod = json.dumps(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [container()]}}
    )

    def preview(*flags):
        return cluster.podqos("preview", "-f-", "--from-cluster", *flags, input=pod)

    (tmp_path / "policy.yaml").write_text(cluster.policy)
    cluster.set_policy(cluster.policy + "exclude: [team]\n")
    result = preview("-nteam")
    assert "the installed policy (ConfigMap podqos/policy)" in result.stderr
    assert "excluded" in result.stdout
    assert "excluded" in preview("-npodqos").stdout
    given = preview("-nteam", "--policy", tmp_path / "policy.yaml")
    assert (given.returncode, "excluded" in given.stdout) == (0, False)
    cluster.set_policy("nonsense")
    assert preview().returncode == 2
