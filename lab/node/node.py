"""A node as tests see it: the cluster's API on one side, and root in the guest on the other."""

import json
import os
import secrets
import shlex
import signal
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import httpx2

from lab.node import boot
from lab.node.build import disk_dir
from lab.node.host import HERE, NODE, SCRIPT_ENV, TIMEOUT, LabError, Result, call
from lab.node.pods import Object
from lab.node.sandbox import Sandbox
from lab.node.settings import LAYOUTS, Settings
from lab.tools import bin_dir
from lab.webhook import PODQOS, Webhook

_SSH = """ssh -F /dev/null -i id_ed25519 -p 2222 -S ssh.sock -o BatchMode=yes -o ConnectTimeout=60 -o LogLevel=ERROR
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 root@127.0.0.1"""
_CPU_STATE = "/var/lib/kubelet/cpu_manager_state"


class Node:
    """Runs inside a `with` block. The keyword arguments are the fields of `Settings`."""

    def __init__(self, name: str | None = None, *, keep: bool = False, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.box = Sandbox(name or f"{os.getpid()}-{secrets.token_hex(3)}", keep=keep)
        self.kubeconfig = self.box.dir / "admin.conf"
        self._keep = keep
        self._attached = False

    @classmethod
    def attach(cls, name: str) -> Self:
        """A node that was kept running. Leaving its `with` block does not stop it."""
        node = cls(name, keep=True)
        file = node.box.dir / "settings.json"
        if not (node.box.exists() and file.exists()):
            raise LabError(f"no node {name} is up; start it with: python -m lab.node up {name}")
        node.settings, node._attached = Settings(**json.loads(file.read_text())), True
        return node

    def __enter__(self) -> Self:
        if not self._attached:
            disk = disk_dir(self.settings.debian)
            if self.box.exists():
                raise LabError(f"{self.box.namespace} is already up")
            with ExitStack() as stack:
                stack.callback(self.box.destroy)
                self._boot(disk)
                stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if "http" in vars(self):
            self.http.close()
        if not self._keep:
            self.box.destroy()

    def run(self, script: str, **options: Any) -> Result:
        """Shell, as root in the guest, stopping at the first error. It takes `input`, `check` and `timeout`."""
        return self._ssh(f"set -e\n{script}", **options)

    def python(self, script: str, *args: object, **options: Any) -> Result:
        return self.run(shlex.join(["python3", "-c", script, *map(str, args)]), **options)

    def read(self, path: str) -> str:
        return self.run(f"cat {shlex.quote(path)}").stdout.strip()

    def write(self, path: str, text: str) -> None:
        """Replaces a regular file in one step."""
        folder, target = shlex.quote(os.path.dirname(path)), shlex.quote(path)
        self.run(f"mkdir -p {folder}; cat >{folder}/.new; mv {folder}/.new {target}", input=text)

    def load_image(self, archive: Path) -> None:
        """Import an OCI or Docker image archive, unless it was the last to be imported. That takes a minute."""
        stamp = f"{archive} {archive.stat().st_mtime_ns}"
        if self.run("cat /run/last-image", check=False).stdout == stamp:
            return
        with archive.open("rb") as file:
            self.run("ctr -n k8s.io images import -", stdin=file)
        self.write("/run/last-image", stamp)

    def kubectl(self, *args: str | Path, **options: Any) -> Result:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.box.dir / 'cache'}"]
        return self.box.call([bin_dir() / "kubectl", *flags, *args], **options)

    def helm(self, *args: str | Path, **options: Any) -> Result:
        return self.box.call([bin_dir() / "helm", f"--kubeconfig={self.kubeconfig}", *args], **options)

    def podqos(self, *args: str | Path, **options: Any) -> Result:
        """The working tree's command, as a cluster admin."""
        return self.box.call([PODQOS, *args, f"--kubeconfig={self.kubeconfig}"], **options)

    def shell(self, line: str, *, variables: dict[str, str], **options: Any) -> Result:
        """A cluster admin's shell, with kubectl, helm and the working tree's podqos on its PATH."""
        path = os.pathsep.join(map(str, [bin_dir(), PODQOS.parent, os.environ["PATH"]]))
        admin = {"PATH": path, "KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.box.dir / "cache")}
        return self.box.call(["bash", "-c", line], env=os.environ | admin | variables, **options)

    @cached_property
    def http(self) -> httpx2.Client:
        """The API server, as a cluster admin."""
        tls = ssl.create_default_context(cafile=self.box.dir / "ca.crt")
        tls.load_cert_chain(self.box.dir / "admin.crt", self.box.dir / "admin.key")
        return self.box.client("https://127.0.0.1:6443", tls)

    def get(self, kind: str, name: str, namespace: str = "default") -> Object:
        return json.loads(self.kubectl("get", kind, name, "-n", namespace, "-o", "json").stdout)

    def apply(self, *objects: Object, namespace: str = "default") -> None:
        self.kubectl("apply", "-n", namespace, "-f", "-", input="\n".join(map(json.dumps, objects)))

    def start_pods(self, *pods: Object, namespace: str = "default") -> None:
        self.apply(*pods, namespace=namespace)
        self.wait_ready(*(pod["metadata"]["name"] for pod in pods), namespace=namespace)

    def wait_ready(self, *pods: str, namespace: str = "default") -> None:
        wait = ["wait", "--for=condition=Ready", f"--timeout={TIMEOUT // 2}s"]
        if self.kubectl(*wait, "-n", namespace, "pod", *pods, check=False).returncode:
            raise LabError(f"not ready:\n{self.kubectl('describe', '-n', namespace, 'pod', *pods).stdout}")

    def delete_pods(self, *pods: str, namespace: str = "default") -> None:
        """Without names, all of the namespace's. It waits until they are gone."""
        self.kubectl("delete", "-n", namespace, "pod", *(pods or ["--all"]), "--ignore-not-found")

    def cgroup(
        self, pod: str, container: str | None = None, *, controller: str = "memory", namespace: str = "default"
    ) -> str:
        """Return the folder that holds a container's processes, by default the first's. `controller` is for v1."""
        found = self.get("pod", pod, namespace)
        container = container or found["spec"]["containers"][0]["name"]
        statuses = [*found["status"].get("containerStatuses", []), *found["status"].get("initContainerStatuses", [])]
        ids = {status["name"]: status.get("containerID", "").rpartition("/")[2] for status in statuses}
        root = "/sys/fs/cgroup" + (f"/{controller}" if self.settings.cgroup == "v1" else "")
        paths = self.run(f"find {root}/{self.kubepods} -type d -path '*{ids.get(container) or None}*'").stdout.split()
        assert paths, f"{pod}/{container} has no cgroup"  # an assertion, so that `eventually` tries again
        return paths[-1]  # crun runs them in a child cgroup

    @property
    def kubepods(self) -> str:
        """The cgroup that holds every pod."""
        return "kubepods.slice" if self.settings.driver == "systemd" else "kubepods"

    def pause_api(self) -> None:
        """Connections stay open and nothing answers, as in a network partition."""
        self.box.send("kube-apiserver", signal.SIGSTOP)

    def resume_api(self) -> None:
        self.box.send("kube-apiserver", signal.SIGCONT)

    @contextmanager
    def api_outage(self) -> Iterator[None]:
        self.pause_api()
        try:
            yield
        finally:
            self.resume_api()

    def start_proxy(self) -> None:
        """Makes Services work in the guest, the API's in-cluster address included. It is off to save CPU."""
        self.run("systemctl start kube-proxy")
        self._wait_in_guest("kube-proxy", "nft list table ip kube-proxy | grep -q 10.96.0.1")

    def expose(self, service: str, port: int = 443, namespace: str = "default") -> str:
        """Lets the API server reach a Service, by a tunnel from its cluster IP into the guest. Returns that IP."""
        self.start_proxy()
        address = self.get("service", service, namespace)["spec"]["clusterIP"]
        self.tunnel(address, port)
        return address

    def tunnel(self, address: str, port: int) -> None:
        """Lets the API server reach an address in the guest, such as a pod's."""
        self.box.add_address(address)
        self._ssh("-O", "forward", "-L", f"{address}:{port}:{address}:{port}")

    @contextmanager
    def webhook(self, *flags: str | Path, policy: str | None = None, failure_policy: str = "Fail") -> Iterator[Webhook]:
        """`podqos serve` beside the API server, and registered with it."""
        with ExitStack() as stack:
            with self.box.entered():
                hook = stack.enter_context(Webhook("--kubeconfig", self.kubeconfig, *flags, policy=policy))
            hook.http = stack.enter_context(self.box.client(hook.url, hook.tls))
            stack.enter_context(hook.registered(self, failure_policy=failure_policy))
            yield hook

    def configure(self, **changes: Any) -> None:
        """Changes `cpu_policy`, `swap_behavior`, `nri` or `kubelet`, and restarts only what that affects."""
        if fixed := changes.keys() - {"cpu_policy", "swap_behavior", "nri", "kubelet"}:
            raise LabError(f"{', '.join(sorted(fixed))} cannot change on a running node")
        old, self.settings = self.settings, replace(self.settings, **changes)
        self._save()
        if old.nri != self.settings.nri:
            self._start_containerd()
        before, after = old.kubelet_config(), self.settings.kubelet_config()
        if before != after:
            self.run("systemctl stop kubelet")
            if any(before[key] != after[key] for key in ("cpuManagerPolicy", "reservedSystemCPUs")):
                self.run(f"rm -f {_CPU_STATE}")  # the kubelet refuses one that does not match
            self.restart_kubelet()

    def restart_kubelet(self) -> None:
        self.write(LAYOUTS[self.settings.layout].config, json.dumps(self.settings.kubelet_config()))
        self.run("systemctl restart kubelet")
        # /healthz answers before the CPU manager has started.
        self._wait_in_guest("kubelet", f"[ -f {_CPU_STATE} ] && busybox wget -qO- http://127.0.0.1:10248/healthz")

    def _boot(self, disk: Path) -> None:
        box = self.box
        box.create()
        boot.start_guest(box, disk, self.settings)
        (box.dir / "id_ed25519").symlink_to(disk / "id_ed25519")
        call(["bash", HERE / "credentials.sh"], cwd=box.dir, env=os.environ | SCRIPT_ENV)
        boot.start_api_server(box)
        box.wait_until("the API server", lambda: self._found("/readyz"), "etcd", "kube-apiserver")
        boot.start_controllers(box)
        box.wait_until("the guest", self._connect, "qemu")
        for file in (box.dir / "guest").iterdir():
            self.write(f"/etc/kubernetes/{file.name}", file.read_text())
        self._lay_out()
        self._start_containerd()
        self.run("ctr -n k8s.io images import /var/lib/lab/images.tar")
        self.restart_kubelet()
        box.wait_until("the node", self._schedulable, "qemu", "kube-scheduler", "kube-controller-manager")
        self._save()

    def _connect(self) -> bool:
        """All commands share one connection, because a handshake is slow under emulation."""
        if not self.box.running("ssh"):
            self.box.start("ssh", *_SSH.split(), "-M", "-N")
        return (self.box.dir / "ssh.sock").exists()

    def _ssh(self, *args: str, **options: Any) -> Result:
        return self.box.call([*_SSH.split(), *args], cwd=self.box.dir, **options)

    def _lay_out(self) -> None:
        for path, text in self.settings.units().items():
            self.write(path, text)
        self.run("systemctl daemon-reload")
        if not LAYOUTS[self.settings.layout].dbus:  # the kubelet and runc then use systemd's private socket
            self.run("systemctl mask --now dbus.socket dbus.service; rm -rf /run/dbus")

    def _start_containerd(self) -> None:
        self.write("/etc/containerd/config.toml", self.settings.containerd_config())
        self.run("rm -f /run/nri/nri.sock; systemctl restart containerd")

    def _wait_in_guest(self, unit: str, condition: str) -> None:
        self.run(f"""until {condition} 2>/dev/null; do
            [ $SECONDS -lt {TIMEOUT // 2} ] || {{ journalctl -u {unit} -n 20 -o cat; exit 1; }}; sleep 1; done""")

    def _found(self, path: str) -> Any:
        try:
            response = self.http.get(path)
        except httpx2.TransportError:
            return None
        return response if response.is_success else None

    def _schedulable(self) -> bool:
        node = self._found(f"/api/v1/nodes/{NODE}")
        untainted = node and not node.json()["spec"].get("taints")
        return bool(untainted and self._found("/api/v1/namespaces/default/serviceaccounts/default"))

    def _save(self) -> None:
        (self.box.dir / "settings.json").write_text(json.dumps(asdict(self.settings)))
