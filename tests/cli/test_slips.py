"""Everyday slips get a message that names the cause and its place, and cost the user nothing."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from lab.webhook import PODQOS
from webhook.cli.main import app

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
