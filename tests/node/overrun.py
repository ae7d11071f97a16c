"""A host daemon overruns its share of a node that is fully booked with reservations, all of them in use.

As a program it measures what each headroom buys: python -m tests.node.overrun GUEST 0 10 20 none
"""

import sys
from contextlib import contextmanager
from typing import NamedTuple

from lab.node import NODE, Enforcer, Node, container, pod

KUBEPODS = "/sys/fs/cgroup/kubepods.slice"
LRU = "/sys/kernel/mm/lru_gen/enabled"
_LAUNCHER = "/usr/local/bin/podqos"
_FILE = "/var/tmp/booked"
_DAEMON = """
import mmap, sys
held = []
while len(held) * 4 < int(sys.argv[1]):
    held.append(mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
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
def fully_booked(node):
    """Yields a function that runs the daemon. It is the worst case: no swap, and the LRU that needs memory.min."""
    capacity, allocatable = sizes(node)
    with node.webhook():
        node.start_pods(pod("booked", container(requests={"memory": f"{allocatable}Mi"})))
    cgroup, lru = node.cgroup("booked"), node.read(LRU)

    def count(path, key):
        return int(dict(line.split() for line in node.read(path).splitlines())[key])

    def overrun(percent):
        """The daemon takes the whole share and `percent` of the node, on top of what the host already uses."""
        protected, before = int(node.read(f"{KUBEPODS}/memory.min")), count(f"{cgroup}/memory.stat", "file")
        kills, share = count("/proc/vmstat", "oom_kill"), capacity - allocatable
        # It volunteers for the OOM killer, so that the node survives.
        unit = "systemd-run --quiet --pipe --collect -p OOMScoreAdjust=1000 python3 -"
        result = node.run(f"{unit} {share + capacity * percent // 100}", input=_DAEMON, check=False)
        after, kills = count(f"{cgroup}/memory.stat", "file"), count("/proc/vmstat", "oom_kill") - kills
        return Outcome(
            protected >> 20, before >> 20, after >> 20, int(["0", *result.stdout.split()][-1]) - share, kills
        )

    with kubelet_paused(node):
        try:
            node.run(f"""swapoff -a; echo y >{LRU}; truncate -s {allocatable}M {_FILE}
                echo 0 >{cgroup}/cgroup.procs; dd if={_FILE} of=/dev/null bs=1M status=none""")
            yield overrun
        finally:
            node.run(f"rm -f {_FILE}; echo {lru} >{LRU}; swapon -a")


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
                            enforcer.start()
                    print(percent, overrun(40), flush=True)
        finally:
            enforcer.reset()
            node.delete_pods()


if __name__ == "__main__":
    main(*sys.argv[1:])
