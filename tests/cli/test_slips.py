"""Everyday slips get a message that names the cause and its place, and cost the user nothing."""

import shutil
import subprocess
from pathlib import Path

import pytest

from lab.webhook import PODQOS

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
