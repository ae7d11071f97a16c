"""Everyday slips get a message that names the cause and its place, and cost the user nothing."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from lab.webhook import PODQOS
from webhook.cli.decisions import describe_finding
from webhook.cli.inputs import CLUSTER
from webhook.cli.main import app
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import from_objects

COMMANDS = typer.main.get_command(app).commands
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def podqos(tmp_path):
    """Runs the rest of a shell line, beside web.yaml."""
    shutil.copy(EXAMPLES / "web.yaml", tmp_path)

    def run(line):
        command = ["sh", "-c", f'"$0" {line}', PODQOS]
        return subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path, timeout=60)

    return run


def test_the_helm_command_that_certs_prints_keeps_the_releases_image_and_policy(podqos):
    assert "helm upgrade podqos charts/podqos -n ops --reuse-values" in podqos("certs --service hook -n ops").stdout


def test_a_baseline_is_not_written_over_the_first_manifest_of_a_glob(podqos, tmp_path):
    shutil.copy(tmp_path / "web.yaml", tmp_path / "api.yaml")
    result = podqos("audit --write-baseline *.yaml")
    assert (result.returncode, (tmp_path / "api.yaml").read_text()) == (2, (tmp_path / "web.yaml").read_text())
    assert "--write-baseline would overwrite the manifest api.yaml" in result.stderr


@pytest.mark.parametrize("old", ["", '{"version": 1, "findings": []}', "<<<<<<< HEAD\n{"])
def test_an_older_baseline_is_replaced_even_if_it_is_damaged(podqos, tmp_path, old):
    (tmp_path / "baseline.json").write_text(old)
    assert podqos("audit web.yaml --write-baseline baseline.json").returncode == 0


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_cuts_nothing_short_on_a_narrow_terminal(podqos, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "50")
    shown = podqos(f"{command} --help").stdout
    flags = [flag for each in COMMANDS[command].params for flag in each.opts if flag[0] == "-"] if command else COMMANDS
    assert [flag for flag in flags if flag not in shown] == []
    assert not re.search(r"…|[a-z]\.\.\.|<(bool|str|int range)>", shown)


def test_a_bad_choice_is_one_plain_line(podqos):
    result = podqos("preview web.yaml -o xml")
    assert result.returncode == 2
    assert "'--output': 'xml' is not one of 'table', 'wide', 'json', 'yaml'." in result.stderr


@pytest.mark.parametrize("command", ["preview", "audit", "plan"])
@pytest.mark.parametrize(
    ("paths", "rest"),
    [
        ("-", " from standard input"),
        ("- <&-", " from standard input"),
        ("deploy/base", " from deploy/base"),
        ("deploy", " from deploy; -R reads subfolders"),
        ("-R deploy", " from deploy"),
        ("web.yaml --exclude 'w*'", " from web.yaml; check --exclude"),
        ("https://example.invalid/web.yaml", "; a URL is not fetched, so pipe it to -f -"),
    ],
)
def test_reading_nothing_names_the_input_and_only_a_remedy_that_can_help(podqos, tmp_path, command, paths, rest):
    (tmp_path / "deploy" / "base").mkdir(parents=True)
    result = podqos(f"{command} {paths}")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (2, f"error: no manifests were read{rest}")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "place"), [("audit web.yaml --report json=/dev/full", "/dev/full"), ("--version >/dev/full", "stdout")]
)
def test_a_full_disk_names_what_was_being_written(podqos, monkeypatch, line, place):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    result = podqos(line)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (2, f"error: {place}: No space left on device")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("preview web.yaml --node-memory 64", 0, "warning: --node-memory 64 is in bytes; did you mean 64Gi?"),
        ("plan web.yaml --node-swap 512", 0, "warning: --node-swap 512 is in bytes; did you mean 512Mi?"),
        ("preview web.yaml >&-", 0, "Assuming"),
        ("serve --kubernetes-version new", 2, "error: --kubernetes-version: 'new' is not"),
        ("certs web.yaml", 2, "error: web.yaml is not a folder"),
    ],
)
def test_a_slip_is_named(podqos, line, status, message):
    result = podqos(line)
    assert result.returncode == status
    assert message in result.stderr


@pytest.mark.parametrize("size", ["0", "64Ki", "8589934592"])
def test_a_size_that_is_meant_gets_no_warning(podqos, size):
    assert "warning" not in podqos(f"preview web.yaml --node-swap {size}").stderr


def test_a_finding_from_a_cluster_names_its_object_since_it_has_no_line():
    [pod] = from_objects([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": 1}], CLUSTER)
    [finding] = Inventory([pod], "shop").findings
    assert "error: Pod shop/web: " in describe_finding(finding)
