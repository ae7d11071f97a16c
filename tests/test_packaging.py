import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from webhook import __version__

ROOT = Path(__file__).parents[1]
IMPORT_EVERYTHING = """
import importlib, pkgutil, webhook
for module in pkgutil.walk_packages(webhook.__path__, "webhook."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(webhook.__file__)
"""


def test_wheel_works_outside_the_checkout(tmp_path):
    """The wheel is built from the sdist and gets only its declared dependencies."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    uv, scripts = (sys.executable, "-m", "uv"), tmp_path / "venv" / "bin"
    run(*uv, "build", ROOT, "--python", sys.executable, "--out-dir", tmp_path)
    run(*uv, "venv", "--python", sys.executable, "venv")
    wheel = f"./podqos-{__version__}-py3-none-any.whl[plan]"
    run(*uv, "pip", "install", "--python", scripts / "python", "-c", ROOT / "requirements" / "runtime.txt", wheel)

    assert "preview" in run(scripts / "podqos", "--help")
    assert "preview" in run(scripts / "kubectl-podqos", "--help")
    assert Path(run(scripts / "python", "-c", IMPORT_EVERYTHING).strip()).is_relative_to(tmp_path)


@pytest.mark.parametrize(("lock", "groups"), [("runtime", []), ("dev", ["dev"]), ("bench", ["dev", "bench"])])
def test_locks_cover_pyproject_and_name_no_registry(lock, groups):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    text = (ROOT / "requirements" / f"{lock}.txt").read_text()
    pins = re.findall(r"^([\w.-]+)==(\S+).*\\\n +--hash=", text, re.MULTILINE)
    wanted = project["project"]["dependencies"] + [
        entry for group in groups for entry in project["dependency-groups"][group] if isinstance(entry, str)
    ]

    for requirement in map(Requirement, wanted):
        versions = [version for name, version in pins if name == canonicalize_name(requirement.name)]
        assert any(version in requirement.specifier for version in versions), f"run `make lock` for {requirement}"
    assert "://" not in text
