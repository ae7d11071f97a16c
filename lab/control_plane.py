"""A throwaway etcd and kube-apiserver on loopback, with no kubelet, and a scheduler only on request.

Service ClusterIPs come from 127.96.0.0/16, so a local server that binds a Service's ClusterIP and port *is* that
Service to the API server. By hand: `python -m lab.control_plane [--controllers] [kube-apiserver flags]`.
"""

import argparse
import json
import secrets
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import httpx2

from lab.tools import bin_dir
from webhook.service import certs

CONTROLLERS = ("deployment", "replicaset", "job", "serviceaccount", "namespace", "garbagecollector")
START_TIMEOUT = 90


class ControlPlaneError(Exception):
    """A program did not start, or kubectl failed."""


class ControlPlane:
    """Runs inside a `with` block. `kubeconfig`, `kubectl` and `http` all act as a cluster admin."""

    def __init__(self, *, controllers: bool = False, apiserver_flags: Sequence[str] = ()) -> None:
        self._controllers = controllers
        self._apiserver_flags = apiserver_flags
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.bin = bin_dir()
        self.token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podqos-control-plane-")))
            self.kubeconfig = self.dir / "kubeconfig"
            self.ca_file = self.dir / "ca.crt"
            self.port, etcd_port, peer_port = free_ports(3)
            self.url = f"https://127.0.0.1:{self.port}"
            self._etcd_url = f"http://127.0.0.1:{etcd_port}"
            self._write_credentials()
            self.http = stack.enter_context(
                httpx2.Client(
                    base_url=self.url,
                    headers={"Authorization": f"Bearer {self.token}"},
                    verify=ssl.create_default_context(cafile=self.ca_file),
                    trust_env=False,
                    timeout=30,
                )
            )
            self._start(
                stack,
                "etcd",
                f"--data-dir={self.dir / 'etcd'}",
                f"--listen-client-urls={self._etcd_url}",
                f"--advertise-client-urls={self._etcd_url}",
                f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            )
            self._start_apiserver(stack)
            if self._controllers:
                self._start(
                    stack,
                    "kube-controller-manager",
                    f"--kubeconfig={self.kubeconfig}",
                    "--secure-port=0",
                    "--leader-elect=false",
                    f"--controllers={','.join(CONTROLLERS)}",
                )
                self._wait_until(lambda: self._exists("/api/v1/namespaces/default/serviceaccounts/default"))
            else:
                self.kubectl("create", "serviceaccount", "default")  # Without it, pods are refused.
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command = [self.bin / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.dir / 'cache'}", *args]
        result = subprocess.run(command, input=input or "", capture_output=True, text=True, timeout=120)
        if check and result.returncode:
            raise ControlPlaneError(f"kubectl {' '.join(map(str, args))}: {result.stderr.strip()}")
        return result

    def restart_apiserver(self) -> None:
        """Kills the API server and waits for a new one on the same port, with the same data."""
        _kill(self._processes["kube-apiserver"])
        self._start_apiserver(self._stack)

    @contextmanager
    def scheduler(self, scoring: str = "LeastAllocated") -> Iterator[Callable[[Callable[[], bool]], None]]:
        """Runs kube-scheduler. Yields a function that waits for a condition, and fails if a program exits."""
        fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit]}],
        }
        (self.dir / "scheduler.json").write_text(json.dumps(config))
        with ExitStack() as stack:
            self._start(stack, "kube-scheduler", f"--config={self.dir / 'scheduler.json'}", "--secure-port=0")
            stack.callback(self._processes.pop, "kube-scheduler")
            yield self._wait_until

    def _start_apiserver(self, stack: ExitStack) -> None:
        self._start(
            stack,
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.dir / 'tls.crt'}",
            f"--tls-private-key-file={self.dir / 'tls.key'}",
            f"--token-auth-file={self.dir / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.dir / 'tls.crt'}",
            f"--service-account-signing-key-file={self.dir / 'tls.key'}",
            "--service-cluster-ip-range=127.96.0.0/16",
            # With etcd 3.4.16 the cache never learns that it is fresh: "Too large resource version".
            "--watch-cache=false",
            *self._apiserver_flags,
        )
        self._wait_until(lambda: self._exists("/readyz") and self._exists("/api/v1/namespaces/default"))

    def _start(self, stack: ExitStack, program: str, *flags: str) -> None:
        with (self.dir / f"{program}.log").open("ab") as log:
            process = subprocess.Popen([self.bin / program, *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        stack.callback(_kill, process)
        self._processes[program] = process

    def _exists(self, path: str) -> bool:
        try:
            return self.http.get(path, timeout=2).is_success
        except httpx2.TransportError:
            return False

    def _wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not ready():
            for program, process in self._processes.items():
                if process.poll() is not None:
                    raise ControlPlaneError(f"{program} exited with {process.returncode}\n{self._log_tail(program)}")
            if time.monotonic() > deadline:
                logs = "\n".join(map(self._log_tail, self._processes))
                raise ControlPlaneError(f"the control plane was not ready in {START_TIMEOUT} s\n{logs}")
            time.sleep(0.1)

    def _log_tail(self, program: str) -> str:
        lines = (self.dir / f"{program}.log").read_text(errors="replace").splitlines()
        return "\n".join(f"{program}: {line}" for line in lines[-5:])

    def _write_credentials(self) -> None:
        certs.write(self.dir, *certs.self_made(certs.LOOPBACK))
        (self.dir / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that were free a moment ago."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()  # The state is throwaway, and a graceful stop waits for open watches.
    process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--controllers", action="store_true", help=f"run {', '.join(CONTROLLERS)}")
    options, flags = parser.parse_known_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ControlPlane(controllers=options.controllers, apiserver_flags=flags) as plane:
        print(f"export KUBECONFIG={plane.kubeconfig} PATH={plane.bin}:$PATH  # Ctrl-C stops it", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
