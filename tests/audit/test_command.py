import json
import subprocess
import sys

import pytest
import yaml

from tests.audit.command import BROKEN, audit, pod

CLEAN, NOTE, WARNING, ERROR = pod(memory="1Gi"), pod().replace("{memory: 512m}", "{}"), pod(), pod(memory="1GB")


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (CLEAN, ["--fail-on=note"], 0),
        (NOTE, [], 0),
        (NOTE, ["--fail-on=note"], 1),
        (WARNING, [], 1),
        (WARNING, ["--fail-on=error"], 0),
        (ERROR, ["--fail-on=error"], 1),
        (ERROR, ["--fail-on=never"], 0),
        ("", ["--fail-on=never"], 2),
        ("replicas: 3", [], 2),
        ("replicas: 3", ["--allow-empty"], 0),
        (BROKEN, [], 2),
        (BROKEN, ["--allow-empty", "--fail-on=never"], 1),
        (f"{CLEAN}---\n{BROKEN}", ["--fail-on=never"], 1),
        (CLEAN.replace("containers:", "containers: 3\n  other:"), ["--fail-on=never"], 1),
        (CLEAN, ["absent.yaml", "--fail-on=never"], 1),
    ],
)
def test_exit_status(tmp_path, text, flags, status):
    assert audit(tmp_path, "-f", "-", *flags, input=text).returncode == status


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name the manifests"),
        (["pod.yaml", "-A"], "-A is for live workloads"),
        (["pod.yaml", "--report", "pdf=out"], "expected FORMAT=FILE"),
        (["pod.yaml", "--report", "yaml=./pod.yaml"], "would be overwritten"),
        (["pod.yaml", "--write-baseline", "pod.yaml"], "would be overwritten"),
        (["pod.yaml", "--report", "json=out", "--report", "html=out"], "would be overwritten"),
        (["pod.yaml", "--report", "json=."], "Is a directory"),
        (["pod.yaml", "--baseline", "absent.json"], "absent.json: No such file"),
    ],
)
def test_misuse_is_explained(tmp_path, flags, message):
    (tmp_path / "pod.yaml").write_text(CLEAN)
    result = audit(tmp_path, *flags)
    assert (result.returncode, result.stdout, (tmp_path / "pod.yaml").read_text()) == (2, "", CLEAN)
    assert message in result.stderr


def test_folders_exclusions_and_namespace(tmp_path):
    for folder, text in (("deploy/base", WARNING), ("deploy/vendor", BROKEN)):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "pod.yaml").write_text(text)
    [line] = audit(tmp_path, "-R", "deploy", "--exclude", "vendor", "-n", "shop").stdout.splitlines()
    assert line.startswith("deploy/base/pod.yaml:9: warning: Pod shop/web: ")
    assert line.endswith("[likely-typo]")


def test_a_report_file_holds_what_stdout_would(tmp_path):
    formats = ["table", "wide", "json", "yaml", "sarif", "junit", "github", "html"]
    audit(tmp_path, "-", *(f"--report={format}=out/{format}" for format in formats), input=WARNING)
    for format in formats:
        printed = audit(tmp_path, "-", "-o", format, input=WARNING).stdout
        assert "likely-typo" in printed
        assert (tmp_path / "out" / format).read_text("utf-8") == printed


def test_long_json_and_yaml_agree(tmp_path):
    text = "---\n".join(pod(f"web-{number}") for number in range(450))
    data = json.loads(audit(tmp_path, "-", "-ojson", "--report=yaml=out", input=text).stdout)
    assert [each["name"] for each in data["workloads"]] == [f"web-{number}" for number in range(450)]
    assert [each["line"] for each in data["findings"]] == list(range(9, 4500, 10))
    assert yaml.safe_load((tmp_path / "out").read_text()) == data


def test_an_offline_audit_loads_no_heavy_library():
    command = [sys.executable, "-Ximporttime", "-c", "from webhook.cli.main import main; main()", "audit", "-"]
    result = subprocess.run(command, input=CLEAN, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "webhook.audit.run" in loaded
    assert not loaded & {"jinja2", "kubernetes", "fastapi", "cryptography"}


def test_a_new_policy_is_tried_on_live_workloads(control_plane, tmp_path):
    template = {
        "metadata": {"labels": {"app": "web"}, "annotations": {"podqos.io/swap": "1Gi"}},
        "spec": {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"memory": "1Gi"}}}]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    metadata = {"name": "web", "namespace": "tried"}
    text = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tried"}})
    text += json.dumps({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    (tmp_path / "policy").write_text("defaults: {swap: {max: 2Gi}}")
    live = ["--from-cluster", "--kubeconfig", control_plane.kubeconfig, "--node-swap=8Gi", "-ojson"]

    def rules(*flags):
        data = json.loads(audit(tmp_path, *live, *flags).stdout)
        assert [each["kind"] for each in data["workloads"] if each["namespace"] == "tried"] == ["Deployment"]
        return [each["rule"] for each in data["findings"] if each.get("namespace") == "tried"]

    control_plane.kubectl("create", "-f", "-", input=text)
    try:
        assert rules("-n", "tried") == rules("-A") == ["ask-not-granted"]
        assert rules("-A", "--policy", "policy") == []
        assert audit(tmp_path, *live, "-n", "misspelt").returncode == 2
    finally:
        control_plane.kubectl("delete", "--wait=false", "-f", "-", input=text)
