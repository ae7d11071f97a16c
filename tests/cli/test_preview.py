import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from webhook.core.decide import Cluster
from webhook.core.policy import Policy
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import read_paths

POD = """\
apiVersion: v1
kind: Pod
metadata:
  generateName: web-
spec:
  containers:
    - name: c1
      resources: {requests: {memory: 512M}}
    - name: c2
      resources: {requests: {memory: 256M}}
"""


@pytest.fixture
def preview(tmp_path):
    (tmp_path / "pod.yaml").write_text(POD)
    (tmp_path / "empty").mkdir()

    def run(*args, input="", stdout=subprocess.PIPE, unbuffered=""):
        command = [Path(sys.executable).with_name("podqos"), "preview", *args]
        env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        return subprocess.run(
            command, input=input, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=tmp_path, env=env, timeout=60
        )

    return run


@pytest.mark.parametrize(("formula", "swap"), [("pod-share", [36291496, 9072874]), ("kubelet", [54437244, 27218622])])
def test_the_worked_example(preview, tmp_path, formula, swap):
    (tmp_path / "policy").write_text(f"defaults: {{swap: {{formula: {formula}}}}}")
    text = "---\n".join(
        [POD, POD.replace("requests: {", "limits: {cpu: 1, "), POD.replace("memory", "ephemeral-storage")]
    )
    node = ["--node-memory", "403955572736", "--node-swap", "42949664768"]
    result = preview("-f", "-", "-o=json", "--policy", "policy", *node, input=text)
    workloads = json.loads(result.stdout)["workloads"]
    assert result.returncode == 0
    assert [(each["line"], each["qosClass"], [c["swapBytes"] for c in each["containers"]]) for each in workloads] == [
        (1, "Burstable", swap),
        (12, "Guaranteed", [0, 0]),
        (23, "BestEffort", [0, 0]),
    ]


def test_recorded_verdicts(preview, shared_data):
    cases = [json.loads(line) for line in (shared_data / "qos-cases.jsonl").read_text().splitlines()]
    ranges = [
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "bounds", "namespace": namespace},
            "spec": {"limits": [{"type": "Container", **item}]},
        }
        for namespace, item in {case["pod"]["metadata"]["namespace"]: case["limitRange"] for case in cases}.items()
        if item
    ]
    result = preview("-f", "-", "-o", "json", input=yaml.safe_dump_all([case["pod"] for case in cases] + ranges))
    report = json.loads(result.stdout)
    verdicts = {each["name"]: "rejected" for each in report["findings"] if each["severity"] == "error"}
    verdicts |= {each["name"]: each["qosClass"] for each in report["workloads"]}
    assert verdicts == {case["pod"]["metadata"]["name"]: case.get("qosClass", "rejected") for case in cases}
    assert result.returncode == 1


def test_public_manifests_get_the_api_servers_class(shared_data):
    folder = shared_data / "manifests"
    rows = list(csv.reader((folder / "expected.tsv").read_text().splitlines()[1:], delimiter="\t"))
    found = {
        (file, workload.source.kind, workload.source.name, decision.qos_class)
        for file in {row[0] for row in rows}
        for workload, decision in Inventory(read_paths([str(folder / file)], recursive=False), "default").decisions(
            Policy(), Cluster()
        )
    }
    assert rows
    assert set(map(tuple, rows)) - found == set()


@pytest.mark.parametrize(
    ("output", "shown"),
    [("table", "Burstable because container 'c1' has no cpu limit"), ("wide", "Pod/web-"), ("yaml", "name: web-")],
)
def test_data_goes_to_stdout_and_assumptions_to_stderr(preview, output, shown):
    result = preview("-f", "pod.yaml", "-o", output)
    assert shown in result.stdout
    assert "8 CPUs, 32Gi of memory and 8Gi of swap" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("256M", "1GB", "<stdin>:10: error: requests.memory: '1GB' is not a quantity; did you mean 1Gi?"),
        ("256M", "[1]", "<stdin>:10: error: spec.containers[1].resources.requests.memory: must be a quantity"),
        ("kind: Pod", "kind: pod", "<stdin>:2: error: there is no kind 'pod' in this apiVersion; did you mean Pod"),
        ("kind: Pod", "kind: Job", "did you mean Job in batch/v1?"),
        ("c2", "2", "<stdin>:9: error: spec.containers[1].name: must be text"),
        ("512M}", "512M}, limits: {memory: 1M}", "<stdin>:8: error: container 'c1': the memory request of 512M is"),
    ],
)
def test_a_bad_pod_is_placed_and_the_rest_is_still_shown(preview, old, new, message):
    result = preview("-f", "-", "-f", "pod.yaml", input=POD.replace(old, new))
    assert (result.returncode, result.stdout.count("Pod default/web-")) == (1, 1)
    assert message in result.stderr


@pytest.mark.parametrize(("action", "status"), [("warn", 0), ("deny", 1)])
def test_a_violation_fails_only_where_the_webhook_would_deny(preview, tmp_path, action, status):
    (tmp_path / "policy").write_text(f"defaults: {{onViolation: {action}}}")
    result = preview("-", "--policy", "policy", input=POD.replace("web-", "web-\n  annotations: {podqos.io/swap: 1Gi}"))
    assert result.returncode == status
    assert "<stdin>:5: " in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "name the manifests with -f"),
        ("-f absent.yaml", "absent.yaml:1: error: cannot read"),
        ("-f empty", "no manifests were read"),
        ("-f pod.yaml -o xml", "xml"),
        ("-f pod.yaml --node-memory 32GB", "--node-memory: '32GB' is not a quantity"),
        ("-f pod.yaml --node-memory 0", "--node-memory must be more than 0"),
        ("-f pod.yaml --kubernetes-version new", "--kubernetes-version: 'new' is not"),
        ("-f pod.yaml --policy absent", "absent: No such file"),
        ("-f pod.yaml --policy pod.yaml", "pod.yaml:2: kind: must be 'Policy'"),
        ("-f pod.yaml --context lab", "need --from-cluster"),
    ],
)
def test_a_job_that_cannot_be_done(preview, args, message):
    result = preview(*args.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet_and_does_not_read_as_findings(preview, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    result = preview("-f", "pod.yaml", stdout=writer, unbuffered=unbuffered)
    os.close(writer)
    assert (result.returncode, result.stderr.splitlines()[1:]) == (2, [])


def test_a_name_that_the_locale_cannot_show_is_escaped(preview, tmp_path, monkeypatch):
    (tmp_path / "pod.yaml").write_text(POD.replace("web-", "caf\xe9"), encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"default/caf\xe9" in preview("-f", "pod.yaml").stdout
