"""Finds where processes really run: they spin, and try to move to every CPU of the node."""

from contextlib import contextmanager

_SPIN = """
import contextlib, ctypes, os, time
def spin():
    seen, cpus, current = set(), range(os.cpu_count()), ctypes.CDLL(None).sched_getcpu
    for wish in [*({cpu} for cpu in cpus), cpus]:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, wish)
        until = time.monotonic() + 0.1
        seen.add(current())
        while time.monotonic() < until:
            seen.add(current())
    return " ".join(map(str, seen))
"""
# It spins only when asked, because a spinning guest starves the control plane.
_SERVE = """
while True:
    with open("ask") as ask:
        ask.read()
    with open("answer", "w") as answer:
        answer.write(spin())
"""
_HOST_THREADS = """
import contextlib, glob, os
for task in glob.glob("/proc/[0-9]*/task/*"):
    with contextlib.suppress(OSError):
        os.readlink(task + "/exe")  # a kernel thread has none
        if "kubepods" not in open(task + "/cgroup").read():
            print(*os.sched_getaffinity(int(os.path.basename(task))))
"""


def _cpus(result):
    return set(map(int, result.stdout.split()))


def pod_cpus(node, name):
    return _cpus(node.kubectl("exec", name, "--", "python3", "-c", f"{_SPIN}print(spin())"))


def host_cpus(node):
    """Where any thread of any host process may run."""
    return _cpus(node.python(_HOST_THREADS))


@contextmanager
def busy_service(node, unit):
    """A service in system.slice. Yields a function that says which CPUs it gets to run on."""
    folder = f"/run/{unit}"
    node.write(f"{folder}/serve.py", _SPIN + _SERVE)
    try:
        node.run(f"cd {folder}; mkfifo ask answer; systemd-run --unit {unit} --collect --same-dir python3 serve.py")
        yield lambda: _cpus(node.run(f"cd {folder}; echo >ask; cat answer"))
    finally:
        node.run(f"systemctl stop {unit}; rm -r {folder}")
