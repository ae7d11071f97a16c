"""`podqos serve` as a process on loopback, and its registration with a control plane."""

import base64
import json
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

import httpx2

from lab.control_plane import ControlPlane, free_ports
from webhook.admission.tls import write_throwaway
from webhook.core.asks import QOS_CLASS

T = TypeVar("T")

PODQOS = Path(sys.executable).with_name("podqos")
BYPASS = "lab.podqos.io/bypass"  # an object with this label is not sent to the webhook
POD_RULE = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
_WORKLOADS = {"apps": ["deployments", "statefulsets", "daemonsets", "replicasets"], "batch": ["jobs", "cronjobs"]}


def eventually(check: Callable[[], T], seconds: float = 30, interval: float = 0.1) -> T:
    """The first true result. Failed assertions are tried again too, and the last one is raised."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(AssertionError):
            if result := check():
                return result
        time.sleep(interval)
    result = check()
    assert result, f"not true within {seconds} s"
    return result


class Webhook:
    """Runs inside a `with` block, with its certificate, policy.yaml and log in `dir`.

    With `managed_tls` the flags provide the certificate, and `http` does not verify it, like a kubelet's probe.
    """

    def __init__(self, *flags: str | Path, policy: str | None = None, managed_tls: bool = False) -> None:
        self._managed_tls = managed_tls
        self._flags = flags
        self._policy = policy

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podqos-webhook-")))
            [self.port] = free_ports(1)
            self.url = f"https://127.0.0.1:{self.port}"
            command = [PODQOS, "serve", f"--port={self.port}"]
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if self._managed_tls:
                self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE
            else:
                certificate, key = write_throwaway(self.dir, "127.0.0.1")
                command += ["--tls-cert", certificate, "--tls-key", key]
                self.tls = ssl.create_default_context(cafile=self.dir / "ca.crt")
            if self._policy is not None:
                (self.dir / "policy.yaml").write_text(self._policy)
                command += ["--policy", self.dir / "policy.yaml"]
            self._command = [*command, *self._flags]
            client = httpx2.Client(base_url=self.url, verify=self.tls, trust_env=False, timeout=30)
            self.http = stack.enter_context(client)
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def log(self) -> str:
        return (self.dir / "log").read_text()

    def is_ready(self) -> bool:
        try:
            return self.http.get("/readyz").is_success
        except httpx2.TransportError:
            return False

    def restart(self) -> None:
        """Stops it as a kubelet would, and waits until a new one is ready on the same port."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()
        self._start(self._stack)
        eventually(self.is_ready, 60)

    def _start(self, stack: ExitStack) -> None:
        with (self.dir / "log").open("ab") as log:
            self.process = stack.enter_context(subprocess.Popen(self._command, stderr=log))
        stack.callback(self.process.kill)
        eventually(self._alive, 60)

    def _alive(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"podqos serve exited with {self.process.returncode}:\n{self.log()}")
        try:
            return self.http.get("/healthz").is_success
        except httpx2.TransportError:
            return False

    def registered(self, plane: ControlPlane, *, failure_policy: str = "Fail") -> AbstractContextManager[None]:
        eventually(self.is_ready)
        return registered(plane, self.url, self.dir / "ca.crt", failure_policy=failure_policy)


@contextmanager
def registered(plane: ControlPlane, url: str, ca: Path, *, failure_policy: str = "Fail") -> Iterator[None]:
    """By default a review that fails rejects its object, so that no test passes by failing open."""
    workloads = [
        {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": resources}
        for group, resources in _WORKLOADS.items()
    ]
    selector = {"matchExpressions": [{"key": BYPASS, "operator": "DoesNotExist"}]}

    def ours(kind: str, path: str, **settings: object) -> str:
        settings |= {"failurePolicy": failure_policy, "objectSelector": selector}
        return configuration(kind, "podqos", f"{url}/{path}", ca, **settings)

    both = ours("Validating", "validate", rules=[POD_RULE, *workloads])
    both += ours("Mutating", "mutate", rules=[POD_RULE], reinvocationPolicy="IfNeeded")
    plane.kubectl("create", "-f", "-", input=both)
    try:
        eventually(lambda: _is_classified(plane))
        yield
    finally:
        plane.kubectl("delete", "-f", "-", input=both)
        eventually(lambda: _is_classified(plane) is False)


def configuration(kind: str, name: str, url: str, ca: Path, **settings: object) -> str:
    """A Mutating or Validating webhook configuration, as JSON."""
    hook = {
        "name": f"{url.rpartition('/')[2]}.podqos.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(ca.read_bytes()).decode()},
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    return json.dumps({**header, "metadata": {"name": name}, "webhooks": [hook | settings]})


def _is_classified(plane: ControlPlane) -> bool | None:
    """The API server takes a moment to act on a changed configuration."""
    pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    response = plane.http.post("/api/v1/namespaces/default/pods?dryRun=All", json=pod)
    return QOS_CLASS in response.json()["metadata"].get("annotations", {}) if response.is_success else None
