"""What a node is made of, and the kubelet configuration that follows from it."""

from dataclasses import dataclass, field
from typing import Any

from lab.node.host import LabError


@dataclass(frozen=True)
class Settings:
    cgroup: str = "v2"
    sockets: int = 1  # one NUMA node each
    cores: int = 2  # in each socket, of two threads each
    memory: int = 3072  # MiB
    swap: int = 1024  # MiB
    cpu_policy: str = "none"
    swap_behavior: str = "NoSwap"
    nri: bool = False
    kubelet: dict[str, Any] = field(default_factory=dict)  # replaces top-level keys of the configuration

    def __post_init__(self) -> None:
        choices = {"cgroup": ("v2", "v1"), "cpu_policy": ("none", "static")}
        choices["swap_behavior"] = ("NoSwap", "LimitedSwap")
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise LabError(f"{name} must be {' or '.join(allowed)}")
        if self.cgroup == "v1" and self.swap_behavior != "NoSwap":
            raise LabError(f"the kubelet refuses {self.swap_behavior} on cgroup v1")

    def kubelet_config(self) -> dict[str, Any]:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "systemd",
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
