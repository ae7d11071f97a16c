"""A node made of plain files in one folder, with just enough of the kernel and systemd for the enforcer."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path

import msgspec

from webhook.core.asks import DECISION
from webhook.core.cpuset import format_cpus
from webhook.core.decide import MIRROR
from webhook.core.objects import Node
from webhook.core.policy_schema import build_policy
from webhook.core.quantity import parse_bytes
from webhook.enforcer.enforcer import Enforcer
from webhook.enforcer.host import Paths
from webhook.enforcer.host_cpuset import HostCpuset
from webhook.enforcer.loop import Settings
from webhook.enforcer.pods import NodePod
from webhook.enforcer.reader import Inputs
from webhook.enforcer.tree import HOST_CPUSET, ancestors, container_id

MI, GI = 1 << 20, 1 << 30
NO_LIMIT = "9223372036854771712"
SETTINGS = Settings(
    node_name="n",
    policy=None,
    own_namespace=None,
    observe=False,
    metrics_host="127.0.0.1",
    metrics_port=0,
    status_port=0,
)
_PREFIXES = {"containerd": "cri-containerd-", "crio": "crio-", "crun": "crio-", "docker": "docker-"}


def paths_in(root):
    return msgspec.structs.replace(Paths.under(root, Path("/var/lib/kubelet")), proc=root / "proc", sys=root / "sys")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def container(name="app", **resources):
    """Each resource is "request" or "request/limit"."""
    sides = {"requests": {}, "limits": {}}
    for resource, text in resources.items():
        for amounts, value in zip(sides.values(), text.split("/"), strict=False):
            amounts[resource] = value
    return {"name": name, "resources": sides}


class Killed(BaseException):
    pass


class FakeSystemd:
    """Keeps properties by unit. `failure` is raised by every call."""

    def __init__(self):
        self.units, self.failure = {}, None

    def set(self, unit, values):
        if self.failure:
            raise self.failure
        self.units.setdefault(unit, {}).update(values)

    def settle(self):
        pass


class _HostCpuset(HostCpuset):
    """The kernel fills a new cgroup with files, and removes them with it."""

    def __init__(self, node):
        super().__init__(str(node.cpuset), node.paths.proc)
        self._node = node

    def create(self):
        self._node.make_cpuset(HOST_CPUSET)
        super().create()

    def remove(self):
        shutil.rmtree(self._own, ignore_errors=True)


class FakeNode:
    """By default: 32 GiB of memory, 8 GiB of swap, and 4 cores of 2 threads on 2 NUMA nodes."""

    def __init__(
        self, root, *, version=2, driver="systemd", runtime="containerd", kind=False, gib=32, cpus=8, padding=0
    ):
        self.version, self.driver, self.runtime = version, driver, runtime
        self.paths = paths = paths_in(root)
        self.memory, self.cpuset = (paths.cgroups / ("" if version == 2 else name) for name in ("memory", "cpuset"))
        self.online = format_cpus(set(range(cpus)))
        self.pods, self.cgroups, self.allocated = {}, {}, {}
        self.writes, self.refused, self.writes_left = [], set(), None
        self.systemd = FakeSystemd()
        self.set_policy()
        self._padding = [root / f"padding/other.{number}" for number in range(padding)]
        for file in self._padding:
            put(file, "")
        put(paths.proc / "meminfo", f"MemTotal: {gib << 20} kB\nSwapTotal: {gib << 18} kB\n")
        system, half = paths.sys / "devices/system", cpus // 2
        put(system / "cpu/online", self.online)
        for cpu in range(cpus):
            put(system / f"cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu & ~1}-{cpu | 1}")
        for number in (0, 1):
            put(system / f"node/node{number}/cpulist", f"{number * half}-{number * half + half - 1}")
        put(paths.kubelet / "cpu_manager_state", '{"policyName":"none","defaultCpuSet":"","checksum":1}')
        put(paths.kubelet / "config.yaml", "kind: KubeletConfiguration")
        paths.links.mkdir(parents=True)
        paths.state.mkdir(parents=True)
        self._base = ["kubelet", "kubepods"] if kind else ["kubepods"]
        self.root = self._path()
        for cgroup in ("", "init.scope", "system.slice", os.path.dirname(self.root), self.root):
            self.make(cgroup)
        self.file(self.root, "cpuset.cpus").write_text(self.online)
        for tier in ("burstable", "besteffort"):
            self.make(self._path(tier))
        if version == 2:
            put(paths.cgroups / "cgroup.controllers", "cpuset memory")
        self.node = {
            "metadata": {"name": "n"},
            "status": {
                "capacity": {"cpu": str(cpus), "memory": f"{gib}Gi"},
                "allocatable": {"cpu": str(cpus - 1), "memory": f"{gib - 1}Gi"},
                "nodeInfo": {"kubeletVersion": "v1.34.3"},
            },
        }
        self.restart()

    def _path(self, *names):
        parts = [*self._base, *names]
        if self.driver == "cgroupfs":
            return "/".join(parts)
        parts = [part.replace("-", "_") for part in parts]
        return "/".join("-".join(parts[: end + 1]) + ".slice" for end in range(len(parts)))

    def file(self, cgroup, name):
        return (self.cpuset if name.startswith("cpuset") else self.memory) / cgroup / name

    def make(self, cgroup, *, limit=None, swap="max"):
        folder = self.memory / cgroup
        if self.version == 2:
            files = {"max": limit or "max", "swap.max": swap, "low": 0, "min": 0, "swap.current": 0}
            files |= {"high": "max", "stat": "anon 0", "events": "low 0"}
        else:
            files = dict.fromkeys(("limit_in_bytes", "memsw.limit_in_bytes"), limit or NO_LIMIT)
            files |= {"soft_limit_in_bytes": NO_LIMIT, "swappiness": 60, "stat": "total_swap 0"}
        if not folder.exists():
            folder.mkdir(parents=True)
            for file in self._padding:
                os.link(file, f"{folder}/{file.name}")
        (folder / "cgroup.freeze").write_text("0")
        for name, value in files.items():
            (folder / f"memory.{name}").write_text(str(value))
        self.make_cpuset(cgroup)

    def make_cpuset(self, cgroup):
        """The effective set is a link to the stated one, so nothing is inherited."""
        stated = self.file(cgroup, "cpuset.cpus")
        if not stated.exists():
            put(stated, "" if self.version == 2 else self.online)
            os.link(stated, stated.with_name("cpuset.cpus.effective" if self.version == 2 else "cpuset.effective_cpus"))
            put(stated.with_name("cpuset.mems"), "0")
            put(stated.with_name("cgroup.procs"), "")

    def add_pod(self, name, *containers, asks=None, tier="burstable", admitted=True, static=False, waiting=()):
        """Returns the pod, which can be changed in place. `tier` is None for a Guaranteed pod."""
        digest = hashlib.sha256(name.encode()).hexdigest()[:32]
        annotations = {key if "/" in key else f"podqos.io/{key}": value for key, value in (asks or {}).items()}
        annotations |= {MIRROR: digest} if static else {DECISION: "{}"} if admitted else {}
        meta = {"name": name, "namespace": "team", "uid": str(uuid.UUID(digest)), "annotations": annotations}
        pod = self.pods[name] = {"metadata": meta, "spec": {"containers": list(containers)}}
        pod["status"] = {"phase": "Running", "containerStatuses": []}
        self.cgroups[name] = self._path(*filter(None, [tier]), f"pod{digest if static else meta['uid']}")
        self.make(self.cgroups[name])
        self._start(name, "POD")
        for each in containers:
            if each["name"] not in waiting:
                self.start(name, each["name"])
        return pod

    def start(self, pod, name):
        self.create(pod, name)
        self.report(pod, name)

    def create(self, pod, name):
        """Makes the container's cgroup, as the runtime does."""
        each = next(each for each in self.pods[pod]["spec"]["containers"] if each["name"] == name)
        limit = each["resources"]["limits"].get("memory")
        self._start(pod, name, limit=limit and parse_bytes(limit), swap=0)

    def report(self, pod, name):
        """Says which container a cgroup is, as the kubelet does."""
        found = container_id(self.cgroups[f"{pod}/{name}"])
        put(self.paths.links / f"{pod}_team_{name}-{found}.log", "")
        status = {"name": name, "containerID": f"runtime://{found}", "state": {"running": {}}}
        self.pods[pod]["status"]["containerStatuses"].append(status)

    def _start(self, pod, name, **values):
        found = hashlib.sha256(f"{pod}/{name}".encode()).hexdigest()
        crio, systemd = self.runtime in ("crio", "crun"), self.driver == "systemd"
        prefix, suffix = _PREFIXES[self.runtime] if systemd or crio else "", ".scope" if systemd else ""
        cgroup = self.cgroups[f"{pod}/{name}"] = f"{self.cgroups[pod]}/{prefix}{found}{suffix}"
        self.make(cgroup, **values)
        if crio:
            self.make(f"{self.cgroups[pod]}/crio-conmon-{found}{suffix}")
        if self.runtime == "crun":
            self.make(f"{cgroup}/container", **values)

    def add_process(self, cgroup, pid, *command):
        if not (self.memory / cgroup).exists():
            for each in (*reversed(list(ancestors(cgroup))), cgroup):
                self.make(each)
        with (self.memory / cgroup / "cgroup.procs").open("a") as processes:
            processes.write(f"{pid}\n")
        files = {"comm": os.path.basename(command[0]), "cmdline": "\0".join(command) + "\0", "oom_score_adj": "900"}
        for name, text in files.items():
            put(self.paths.proc / f"{pid}/{name}", text)

    def remove_pod(self, name):
        del self.pods[name]
        for mount in {self.memory, self.cpuset}:
            shutil.rmtree(mount / self.cgroups[name])

    def admit(self, name, file="allocated_pods_state"):
        """Records the pod's present resources, as the kubelet does."""
        pod = self.pods[name]
        resources = {each["name"]: each["resources"] for each in pod["spec"]["containers"]}
        entry = {"ContainerResources": resources, "PodLevelResources": pod["spec"].get("resources")}
        self.allocated[pod["metadata"]["uid"]] = entry
        fresh = self.paths.kubelet / "fresh"
        put(fresh, json.dumps({"data": json.dumps({"entries": self.allocated})}))
        fresh.replace(self.paths.kubelet / file)

    def set_policy(self, **document):
        self.policy = build_policy({"defaults": {"swap": {"formula": "kubelet"}}, **document})

    def restart(self, *, observe=False):
        enforcer = self.enforcer = Enforcer(self.paths, observe=observe)
        enforcer._systemd = self.systemd
        if self.version == 1:
            enforcer._host_cpuset = _HostCpuset(self)
        write = enforcer.cgroups.write

        def as_the_kernel(cgroup, knob, value):
            if self.writes_left == 0:
                raise Killed
            if self.writes_left:
                self.writes_left -= 1
            self.writes.append((cgroup, knob, value))
            if (cgroup, knob) in self.refused:
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            write(cgroup, knob, value)
            if self.version == 1 and value == "max":
                Path(enforcer.cgroups.file(cgroup, knob)).write_text(NO_LIMIT)

        enforcer.cgroups.write = as_the_kernel

    def inputs(self):
        pods = [msgspec.convert(pod, NodePod) for pod in self.pods.values()]
        return Inputs(self.policy, msgspec.convert(self.node, Node), {pod.key: pod.slimmed() for pod in pods}, "podqos")

    def run(self):
        self.writes.clear()
        return self.enforcer.run_pass(self.inputs())

    def read(self, name, knob):
        """`name` is "pod", "pod/container" or a cgroup."""
        return self.enforcer.cgroups.read(self.cgroups.get(name, name), knob)

    def overwrite(self, name, file, value):
        self.file(self.cgroups.get(name, name), file).write_text(str(value))

    def snapshot(self):
        """An empty cpuset is shown whole, since the kernel refuses to empty one again."""
        files = (path for path in self.paths.cgroups.rglob("*.*") if path.is_file())
        return {str(path): path.read_text() or self.online for path in files}
