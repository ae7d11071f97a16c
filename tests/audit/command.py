"""Runs `podqos audit` as a user does."""

import subprocess

from lab.webhook import PODQOS

BROKEN = "apiVersion: v1\nkind: Pod\nmetadata: [\n"


def pod(name="web", memory="512m", container="app"):
    """By default it has a likely typo, which is a warning, on line 9."""
    return f"""\
apiVersion: v1
kind: Pod
metadata:
  name: {name}
spec:
  containers:
    - name: {container}
      resources:
        requests: {{memory: {memory}}}
"""


def audit(folder, *args, input=""):
    command = [PODQOS, "audit", *args]
    return subprocess.run(command, input=input, capture_output=True, encoding="utf-8", cwd=folder, timeout=60)
