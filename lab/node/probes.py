"""What a process in a cgroup v2 guest experiences. Joining a cgroup is much quicker there than `kubectl exec`."""

import json
import os

from lab.node.host import Result
from lab.node.node import Node
from lab.node.settings import LAYOUTS

_JOIN = """
import mmap, os, re, sys, time
with open(sys.argv[1] + "/cgroup.procs", "w") as file:
    file.write("0")
"""
_FILL = """
memory = mmap.mmap(-1, int(sys.argv[2]), mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)
for page in range(0, len(memory), mmap.PAGESIZE):
    memory[page] = 1
"""
_PAGE_OUT = r"""
memory.madvise(21)  # MADV_PAGEOUT
print(int(re.search(r"VmSwap:\s*(\d+)", open("/proc/self/status").read())[1]) << 10)
# A page that is still being written when we exit would keep its swap, at the next probe's cost.
deadline = time.monotonic() + 10
while not re.search(r"Writeback:\s*0 kB", open("/proc/meminfo").read()) and time.monotonic() < deadline:
    time.sleep(0.02)
"""
_VISIT = """
for cpu in range(os.cpu_count()):
    try:
        os.sched_setaffinity(0, {cpu})
    except OSError:
        continue
    print(open("/proc/self/stat").read().split()[38])
"""
_AFFINITIES = """
import json, os
found = {}
for folder, _, _ in os.walk("/sys/fs/cgroup"):
    try:
        for thread in open(folder + "/cgroup.threads"):
            found.setdefault(folder, []).extend(os.sched_getaffinity(int(thread)))
    except OSError:  # it has ended
        pass
del found["/sys/fs/cgroup"]  # kernel threads
print(json.dumps(found))
"""
_OPEN_DISK = """
os.close(os.open("/dev/vda", os.O_RDONLY))
"""
# Detaches the cgroup's device filters.
_GRANT_DEVICES = """
import ctypes, os, struct, sys
DETACH, FD_BY_ID, QUERY, DEVICE = 9, 13, 16, 6
def bpf(command, fields):
    attr = ctypes.create_string_buffer(fields, 128)
    result = ctypes.CDLL(None).syscall(321, command, attr, 128)
    assert result >= 0
    return result, attr.raw
for folder in sys.argv[1:]:
    cgroup, ids = os.open(folder, os.O_RDONLY), (ctypes.c_uint32 * 64)()
    _, answer = bpf(QUERY, struct.pack("IIIIQI", cgroup, DEVICE, 0, 0, ctypes.addressof(ids), 64))
    for program in ids[: struct.unpack_from("I", answer, 24)[0]]:
        bpf(DETACH, struct.pack("III", cgroup, bpf(FD_BY_ID, struct.pack("I", program))[0], DEVICE))
"""


def scope(cgroup: str) -> str:
    """Return a container's outermost cgroup. It is the same one, except under crun."""
    return cgroup.removesuffix("/container")


def pod_cgroup(cgroup: str) -> str:
    return os.path.dirname(scope(cgroup))


def daemon(node: Node) -> str:
    """Return the cgroup of a host daemon."""
    return f"/sys/fs/cgroup/{LAYOUTS[node.settings.layout].slice}/containerd.service"


def grant_devices(node: Node, cgroup: str) -> None:
    """Widen a container's device access behind systemd's back, as NVIDIA's legacy hook does."""
    node.python(_GRANT_DEVICES, *{cgroup, scope(cgroup)})


def opens_device(node: Node, cgroup: str) -> bool:
    return node.python(_JOIN + _OPEN_DISK, cgroup, check=False).returncode == 0


def oom_kills(node: Node) -> int:
    """Return how many processes the kernel has killed for memory since the boot."""
    return int(node.run("grep '^oom_kill ' /proc/vmstat").stdout.split()[1])


def failed_pods(node: Node) -> list[str]:
    """Return the pods that have failed, as an evicted one has."""
    return node.kubectl("get", "pods", "--field-selector=status.phase=Failed", "-o", "name").stdout.split()


def fill(node: Node, cgroup: str, size: int) -> Result:
    """Touches that many bytes. It fails if it is killed for want of memory."""
    return node.python(_JOIN + _FILL, cgroup, size, check=False)


def swappable(node: Node, cgroup: str, size: int = 40 << 20) -> int:
    """How many of `size` bytes reach swap when a process asks to have them all paged out."""
    return int(node.python(_JOIN + _FILL + _PAGE_OUT, cgroup, size).stdout)


def reachable_cpus(node: Node, cgroup: str) -> set[int]:
    """The CPUs that a process gets to run on when it tries each."""
    return set(map(int, node.python(_JOIN + _VISIT, cgroup).stdout.split()))


def affinities(node: Node) -> dict[str, set[int]]:
    """The CPUs that the running threads may use, by cgroup."""
    return {cgroup: set(cpus) for cgroup, cpus in json.loads(node.python(_AFFINITIES).stdout).items()}


def swap_figure(node: Node, request: int) -> int:
    """The request's share of the node's swap, in whole pages, worked out without the product."""
    memory, swap = map(int, node.run("awk '/^(Mem|Swap)Total/ {print $2}' /proc/meminfo").stdout.split())
    return request * swap // memory // 4096 * 4096


def snapshot(node: Node, *pod_cgroups: str) -> set[str]:
    """What the kernel holds and systemd would bring back, for the top-level cgroups and these, or every pod's."""
    pods = " ".join(pod_cgroups) or f"$(find {node.kubepods} -mindepth 1 -type d)"
    script = f"""cd /sys/fs/cgroup; for each in *.slice init.scope {node.kubepods} {pods}; do
        files+=($each/{{memory.{{swap.max,low,min}},cpuset.cpus.effective}})
        case $each in *.slice|*.scope) units+=(${{each##*/}});; esac; done
        grep -H . ${{files[@]}}
        systemctl show -p Id,MemorySwapMax,MemoryLow,MemoryMin,AllowedCPUs ${{units[@]}} | tr '\\n' ' '"""
    files, _, units = node.run(script).stdout.rpartition("\n")
    return {*files.splitlines(), *units.strip().split("  ")}


def leftovers(node: Node) -> list[str]:
    """Return the files that podqos keeps on the node."""
    script = "find /run/podqos -type f; find /run/systemd/system.control -name '*podqos*'"
    return node.run(f"set +e; {script}", check=False).stdout.split()


def memory(node: Node, cgroup: str) -> tuple[int, int]:
    """Swap and reservation."""
    swap, low, minimum = map(int, node.run(f"cat {cgroup}/memory.{{swap.max,low,min}}").stdout.split())
    return swap, max(low, minimum)


def reservations(node: Node) -> list[str]:
    """Each one in force, in any cgroup."""
    return node.run("grep -rsvx 0 --include=memory.{min,low} /sys/fs/cgroup", check=False).stdout.splitlines()
