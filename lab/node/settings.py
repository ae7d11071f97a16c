"""What a node is made of, and the configuration of its kubelet and runtime that follows from it."""

import json
from dataclasses import dataclass, field
from typing import Any

from lab.node.host import GUEST_IP, LabError

SUITES = {13: "trixie", 14: "forky"}
DEFAULT_DEBIAN = 13


@dataclass(frozen=True)
class Layout:
    """Where a distribution puts the kubelet and its files."""

    config: str = "/var/lib/kubelet/config.yaml"
    slice: str = "system.slice"  # of the kubelet and the runtime
    cert_dir: str = "/var/lib/kubelet/pki"
    dbus: bool = True


LAYOUTS = {
    "kubeadm": Layout(),
    # All at once, what EKS, Bottlerocket, k3s and Talos each do differently.
    "scattered": Layout("/etc/kubernetes/kubelet/config.json", "runtime.slice", "/etc/kubernetes/pki", dbus=False),
}
_CHOICES = {
    "debian": tuple(SUITES),
    "cgroup": ("v2", "v1"),
    "runtime": ("runc", "crun"),
    "driver": ("systemd", "cgroupfs"),
    "layout": tuple(LAYOUTS),
    "cpu_policy": ("none", "static"),
    "swap_behavior": ("NoSwap", "LimitedSwap"),
}


@dataclass(frozen=True)
class Settings:
    debian: int = DEFAULT_DEBIAN
    cgroup: str = "v2"
    runtime: str = "runc"
    driver: str = "systemd"
    layout: str = "kubeadm"
    sockets: int = 1  # one NUMA node each
    cores: int = 2  # in each socket, of two threads each
    memory: int = 3072  # MiB
    swap: int = 1024  # MiB
    cpu_policy: str = "none"
    swap_behavior: str = "NoSwap"
    nri: bool = False
    kubelet: dict[str, Any] = field(default_factory=dict)  # replaces top-level keys of the configuration

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if getattr(self, name) not in allowed:
                raise LabError(f"{name} must be {' or '.join(map(str, allowed))}")
        if self.cgroup == "v1" and self.swap_behavior != "NoSwap":
            raise LabError(f"the kubelet refuses {self.swap_behavior} on cgroup v1")
        if self.cgroup == "v1" and self.debian != DEFAULT_DEBIAN:
            raise LabError(f"the systemd of Debian {self.debian} has no cgroup v1")

    def kubelet_config(self) -> dict[str, Any]:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": self.driver,
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
            "staticPodPath": "/etc/kubernetes/manifests",
            "failSwapOn": False,
            "failCgroupV1": False,
            "memorySwap": {"swapBehavior": self.swap_behavior},
            "cpuManagerPolicy": self.cpu_policy,
            "reservedSystemCPUs": "0",
            "imageGCHighThresholdPercent": 100,  # nothing can be pulled again
            "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
        } | self.kubelet

    def units(self) -> dict[str, str]:
        """Return the systemd files of the kubelet and the runtime, by path."""
        layout = LAYOUTS[self.layout]
        flags = f"--config {layout.config} --cert-dir {layout.cert_dir} --kubeconfig /etc/kubernetes/kubelet.conf"
        kubelet = f"""[Unit]
            After=containerd.service
            StartLimitIntervalSec=0
            [Service]
            ExecStart=/usr/local/bin/kubelet {flags} --node-ip {GUEST_IP} --housekeeping-interval 30s
            Restart=always
            Slice={layout.slice}
            """
        return {
            "/etc/systemd/system/kubelet.service": kubelet,
            "/etc/systemd/system/containerd.service.d/lab.conf": f"[Service]\nSlice={layout.slice}\n",
        }

    def containerd_config(self) -> str:
        """Return it in version 2, which containerd 1.7 and 2 both read."""
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        return f"""version = 2
            [{cri}]
            sandbox_image = "localhost/pause:lab"
            disable_apparmor = true
            [{cri}.cni]
            bin_dir = "/usr/lib/cni"
            [{cri}.containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            [{cri}.containerd.runtimes.runc.options]
            BinaryName = "{self.runtime}"
            SystemdCgroup = {json.dumps(self.driver == "systemd")}
            [plugins."io.containerd.nri.v1.nri"]
            disable = {json.dumps(not self.nri)}
            """
