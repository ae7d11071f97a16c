"""The GitHub Action's script and the pre-commit hook's command."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from lab.webhook import PODQOS
from tests.audit.command import BROKEN, pod

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def run_action(folder, inputs):
    values = {f"inputs.{name}": inputs.get(name, each.get("default", "")) for name, each in ACTION["inputs"].items()}
    values["steps.install.outputs.podqos"] = str(PODQOS)
    step = ACTION["runs"]["steps"][-1]
    env = {name: values[expression.strip("${} ")] for name, expression in step["env"].items()}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    env = os.environ | env | {"GITHUB_OUTPUT": "output"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("inputs", "status"),
    [({}, 1), ({"fail-on": "error"}, 0), ({"exclude": "a\n*.yaml\n"}, 2), ({"args": "--node-swap=x"}, 2)],
)
def test_the_action_keeps_the_exit_status(tmp_path, inputs, status):
    (tmp_path / "pod.yaml").write_text(pod())
    assert run_action(tmp_path, inputs).returncode == status
    assert (tmp_path / "output").read_text() == f"exit-code={status}\n"


def test_the_actions_inputs_stay_text(tmp_path):
    name = '-o $(touch ran) `touch ran` "; touch ran; *.yaml'
    (tmp_path / name).write_text(pod())
    result = run_action(tmp_path, {"path": f"{name}\n", "reports": "sarif=a b\njunit=c"})
    assert result.stdout.startswith(f"::warning file={name},line=9,")
    assert {path.name for path in tmp_path.iterdir()} == {name, "a b", "c", "output"}
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@pytest.mark.parametrize(("text", "status"), [(pod(), 1), (BROKEN, 1), (pod(memory="1Gi"), 0), ("on: push", 0)])
def test_the_hook_takes_file_names(tmp_path, text, status):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (tmp_path / "a.yaml").write_text(text)
    command = [PODQOS, *shlex.split(hook["entry"])[1:], "a.yaml"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


def test_the_action_stops_commands_around_other_formats(tmp_path):
    (tmp_path / "pod.yaml").write_text(pod())
    first, *_, last = run_action(tmp_path, {"format": "json"}).stdout.splitlines()
    assert (first[:17], last) == ("::stop-commands::", f"::{first[-32:]}::")
