"""The working tree's `podqos enforce`, as a systemd unit in the guest."""

import json
import shlex
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from lab.node.build import compile_for_guest, source_digest
from lab.node.host import HERE, PROJECT, TIMEOUT, LabError, Result
from lab.node.node import Node
from lab.node.pods import Object
from lab.webhook import eventually

UNIT = "podqos-enforcer"
POLICY = "/etc/podqos/policy.yaml"
EMPTY_POLICY = "apiVersion: podqos.io/v1alpha1\nkind: Policy\n"
_SOURCE = "/opt/podqos/src"
_LOG = "/var/log/podqos-enforcer.log"
_COMMAND = ("podqos", "enforce", "--kubeconfig", "/etc/kubernetes/podqos.conf", "--policy", POLICY)
_METRICS_PORT, _STATUS_PORT = 9465, 9466


class Enforcer:
    def __init__(self, node: Node, project: Path = PROJECT) -> None:
        self.node = node
        self.project = project

    def start(self, *flags: str, policy: str | None = None, wait: bool = True) -> None:
        """Starts with an empty log, and waits for the first pass. Without `policy`, the last one set stays."""
        self._prepare(policy)
        self.stop()
        unit = f"--unit {UNIT} --collect -p StandardOutput=truncate:{_LOG} -p TimeoutStopSec=60"
        self.node.run(f"systemd-run {unit} {shlex.join([*_COMMAND, *flags])}")
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        def ready() -> bool:
            if not self.running():
                raise LabError(f"the enforcer exited:\n{self.logs()}")
            return bool(self._get(_METRICS_PORT, "readyz"))

        try:
            eventually(ready, TIMEOUT // 2, 1)
        except AssertionError:
            raise LabError(f"the enforcer is not ready:\n{self.logs()}") from None

    def running(self) -> bool:
        return self.node.run(f"systemctl is-active {UNIT}", check=False).returncode == 0

    def pid(self) -> int:
        return int(self.node.run(f"systemctl show --value -p MainPID {UNIT}").stdout)

    def stop(self) -> None:
        self.node.run(f"systemctl stop {UNIT} || [ $? = 5 ]")  # 5: there is no such unit

    def kill(self) -> None:
        """kill -9. Nothing restarts it."""
        self.node.run(f"systemctl kill --kill-whom=main -s KILL {UNIT}")
        self.stop()

    def once(self, *flags: str, policy: str | None = None, check: bool = True) -> Result:
        """Runs `podqos enforce` to its end, as with `--once` or `--restore`."""
        self._prepare(policy)
        return self.node.run(shlex.join([*_COMMAND, *flags]), check=check)

    def reset(self) -> None:
        """Stops it, restores the node and forgets the policy."""
        self.stop()
        if self.node.run("ls -A /run/podqos", check=False).stdout:
            self.once("--restore", policy=EMPTY_POLICY)
        self.node.run(f"rm -rf /run/podqos {POLICY} {_LOG}")

    def set_policy(self, policy: str) -> None:
        self.node.write(POLICY, policy)

    def logs(self) -> str:
        return self.node.run(f"cat {_LOG}", check=False).stdout

    def status(self) -> Object:
        return json.loads(self._get(_STATUS_PORT, "status"))

    def metrics(self) -> str:
        return self._get(_METRICS_PORT, "metrics")

    def metric(self, name: str, /, **labels: Any) -> float:
        """The sum of the samples that have this name and these labels."""
        samples = (sample for family in text_string_to_metric_families(self.metrics()) for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def sync(self) -> None:
        """Copies webhook/ into the guest, compiled, if it has changed."""
        package, digest = self.project / "webhook", source_digest(self.project)
        if self.node.run(f"cat {_SOURCE}/digest", check=False).stdout.strip() == digest:
            return
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as archive:
            shutil.copytree(package, Path(folder, "webhook"), ignore=shutil.ignore_patterns("__pycache__"))
            compile_for_guest(self.node.settings.debian, Path(folder), _SOURCE)
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(Path(folder, "webhook"), "webhook")
            archive.seek(0)
            script = f"rm -rf {_SOURCE}; mkdir {_SOURCE}; cd {_SOURCE}; tar -x; echo {digest} >digest"
            self.node.run(script, stdin=archive)

    def _prepare(self, policy: str | None) -> None:
        self.sync()
        token = "/etc/kubernetes/podqos.token"
        present = self.node.run(f"ls {token} {POLICY}", check=False).stdout.split()
        if token not in present:
            self.node.kubectl("apply", "-f", HERE / "enforcer-rbac.yaml")
            created = self.node.kubectl("create", "token", "lab-enforcer", "-n", "kube-system", "--duration=720h")
            self.node.write(token, created.stdout.strip())
        if policy is not None or POLICY not in present:
            self.set_policy(EMPTY_POLICY if policy is None else policy)

    def _get(self, port: int, path: str) -> str:
        result = self.node.run(f"busybox wget -qO- http://127.0.0.1:{port}/{path}", check=False)
        assert result.returncode == 0, result.stderr  # an assertion, so that `eventually` tries again
        return result.stdout
