"""A host daemon overruns its share of a node that is fully booked with reservations, all of them in use.

As a program it measures what each headroom buys: python -m tests.node.overrun GUEST 0 10 20 none
"""

import sys
from contextlib import contextmanager
from typing import NamedTuple

from lab.node import NODE, Enforcer, Node, container, pod
from lab.node.probes import oom_kills

PROTECTION_MIN = "nodes: [{name: all, protection: min}]"
LRU = "/sys/kernel/mm/lru_gen/enabled"
_LAUNCHER = "/usr/local/bin/podqos"
_FILE = "/var/tmp/booked"
# Not with zeros, which the kernel frees at no cost.
_TAKE = """
import mmap, sys
if sys.argv[2:]:
    with open(sys.argv[2] + "/cgroup.procs", "w") as file:
        file.write("0")
held = []
while len(held) * 4 < int(sys.argv[1]):
    held.append(mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE))
    held[-1][::4096] = b"x" * 1024
    print(len(held) * 4, flush=True)
"""


class Outcome(NamedTuple):
    """Sizes are in MiB."""

    protected: int
    cached_before: int
    cached_after: int
    overrun: int
    oom_kills: int


def sizes(node):
    """Capacity and allocatable memory, in MiB."""
    status = node.get("node", NODE)["status"]
    return [int(status[key]["memory"].removesuffix("Ki")) >> 10 for key in ("capacity", "allocatable")]


@contextmanager
def kubelet_paused(node):
    """It would evict the pods. Unlike a stopped one, it keeps its memory."""
    node.run("systemctl kill --kill-whom=main -s STOP kubelet")
    try:
        yield
    finally:
        node.run("systemctl kill --kill-whom=main -s CONT kubelet")


@contextmanager
def headroom(node, percent):
    """Enforcers started in the block have this HEADROOM_PERCENT."""
    patch = f"import webhook.enforcer.wanted as wanted; wanted.HEADROOM_PERCENT = {percent}"
    node.run(f"sed -i.kept '/^main()/i {patch}' {_LAUNCHER}")
    try:
        yield
    finally:
        node.run(f"mv {_LAUNCHER}.kept {_LAUNCHER}")


@contextmanager
def without_swap(node):
    node.run("swapoff -a")
    try:
        yield
    finally:
        node.run("swapon -a")


@contextmanager
def fill_cache(node, cgroup, mib):
    """Read that much into a cgroup's page cache. Yields a function that says how much it holds."""
    node.run(f"truncate -s {mib}M {_FILE}; echo 0 >{cgroup}/cgroup.procs; dd if={_FILE} of=/dev/null bs=1M status=none")
    try:
        yield lambda: int(node.run(f"grep '^file ' {cgroup}/memory.stat").stdout.split()[1]) >> 20
    finally:
        node.run(f"rm -f {_FILE}")


def take(node, mib, cgroup=None):
    """Return how many MiB a process gets, in a cgroup or as a host daemon. It volunteers for the OOM killer."""
    runner = "choom -n 1000 --" if cgroup else "systemd-run --quiet --pipe --collect -p OOMScoreAdjust=1000"
    result = node.run(f"{runner} python3 - {mib} {cgroup or ''}", input=_TAKE, check=False)
    return int(["0", *result.stdout.split()][-1])


@contextmanager
def fully_booked(node):
    """Yields a function that runs the daemon. It is the worst case for `protection: min`: there is no swap."""
    capacity, allocatable = sizes(node)
    with node.webhook():
        node.start_pods(pod("booked", container(requests={"memory": f"{allocatable}Mi"})))

    def overrun(percent):
        """The daemon takes the whole share and `percent` of the node, on top of what the host already uses."""
        protected = int(node.read(f"/sys/fs/cgroup/{node.kubepods}/memory.min")) >> 20
        before, kills, share = cached(), oom_kills(node), capacity - allocatable
        taken = take(node, share + capacity * percent // 100)
        return Outcome(protected, before, cached(), taken - share, oom_kills(node) - kills)

    cgroup = node.cgroup("booked")
    with kubelet_paused(node), without_swap(node), fill_cache(node, cgroup, allocatable) as cached:
        yield overrun


def main(guest, *percents):
    """Give the percents in rising order: each round leaves the cache that the next one needs."""
    with Node.attach(guest) as node:
        enforcer = Enforcer(node)
        try:
            with fully_booked(node) as overrun:
                for percent in percents:
                    if percent == "none":
                        enforcer.reset()
                    else:
                        with headroom(node, int(percent)):
                            enforcer.start(policy=PROTECTION_MIN)
                    print(percent, overrun(40), flush=True)
        finally:
            enforcer.reset()
            node.delete_pods()


if __name__ == "__main__":
    main(*sys.argv[1:])
