"""Keeps podqos's own pods from being the OOM killer's first choice.

The kubelet does that only for Guaranteed pods, whose CPU limit would throttle these, and for system-node-critical
ones, which evict tenants to make room.
"""

from contextlib import suppress
from pathlib import Path

from webhook.enforcer.cgroups import Cgroups, read_file, write_file
from webhook.enforcer.wanted import NodeState

OOM_SCORE_ADJ = "-997"  # what the kubelet gives those


def shield(node: NodeState, cgroups: Cgroups, proc: Path) -> None:
    """Lower the OOM score of their processes. It is not journalled, since it ends with them."""
    containers = (cgroup for pod in node.pods.values() if pod.own for cgroup in pod.cgroups.values())
    for cgroup in containers:
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            pids = read_file(f"{cgroups.memory}/{node.tree.inner.get(cgroup, cgroup)}/cgroup.procs").split()
            for pid in set(pids) - {"0"}:  # outside our PID namespace
                if int(read_file(path := f"{proc}/{pid}/oom_score_adj")) > int(OOM_SCORE_ADJ):
                    write_file(path, OOM_SCORE_ADJ)
