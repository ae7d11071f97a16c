"""Values are right again within 2 s of whatever disturbs them. `pytest -rP` shows the times."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lab.node import container, pod
from lab.node.probes import pod_cgroup, reachable_cpus, scope, swap_figure, swappable
from lab.webhook import eventually

MIB = 1 << 20
FLAG = "/run/lab-watching"
# Prints the longest time for which the container's own program ran with a wrong value.
WATCH = """
import glob, json, os, sys, time
flag, pod, pause, inner, accepted = *sys.argv[1:5], json.loads(sys.argv[5])

def read(*path):
    with open(os.path.join(*path)) as file:
        return file.read().strip()

def is_wrong(scope):
    try:
        if all(read("/proc", pid, "comm") not in ("sh", "sleep") for pid in read(scope, inner, "cgroup.procs").split()):
            return False
        files = accepted.get(read(scope, inner, "memory.max"))  # none while the runtime is still setting the cgroup up
        return not files or any(read(scope, name) not in values for name, values in files.items())
    except OSError:  # it has ended
        return False

longest, right_at = 0, time.monotonic()
open(flag, "w").close()
while os.path.exists(flag):
    if any(is_wrong(scope) for scope in glob.glob(pod + "/*/") if scope != pause):
        longest = max(longest, time.monotonic() - right_at)
    else:
        right_at = time.monotonic()
    time.sleep(0.02)
print(longest)
"""


def values(node, *requests):
    """By path from the container's cgroup."""
    accepted = {f"{'../' * up}memory.low": [str(request) for request in requests] for up in range(4)}
    accepted["memory.swap.max"] = [str(swap_figure(node, request)) for request in requests]
    return accepted | {"cpuset.cpus.effective": ["2-3"], "/sys/fs/cgroup/system.slice/cpuset.cpus.effective": ["0-1"]}


def test_values_come_back_within_two_seconds(node, enforcer):
    enforcer.start(wait=False)
    app = container(requests={"cpu": "2", "memory": "64Mi"}, limits={"cpu": "2", "memory": "128Mi"})
    with node.webhook():
        node.start_pods(pod("web", app, annotations={"podqos.io/exclusive-cpus": "dedicated"}))
    enforcer.wait_ready()
    first = node.cgroup("web")
    whole_pod, inner = pod_cgroup(first), first.removeprefix(scope(first)).lstrip("/")
    (pause,) = set(node.run(f"ls -d {whole_pod}/*/").stdout.split()) - {f"{scope(first)}/"}
    # By memory limit. The new figures are due from the resize's admission, a little before the limit changes.
    accepted = {128 * MIB: values(node, 64 * MIB)}
    resized = {128 * MIB: values(node, 64 * MIB, 96 * MIB), 160 * MIB: values(node, 96 * MIB)}
    assert eventually(lambda: reachable_cpus(node, first) == {2, 3})
    seconds = {}

    @contextmanager
    def timed(event, accepted):
        with ThreadPoolExecutor(1) as pool:
            watch = pool.submit(node.python, WATCH, FLAG, whole_pod, pause, inner, json.dumps(accepted))
            try:
                node.run(f"until [ -e {FLAG} ]; do sleep 0.1; done", timeout=60)
                yield
            finally:
                node.run(f"sleep 3; rm -f {FLAG}")
        seconds[event] = round(float(watch.result().stdout), 2)

    with timed("manual overwrite", accepted):
        node.run(f"""cd {scope(first)}; echo 0 >memory.swap.max; echo 0 >memory.low; echo 0-3 >cpuset.cpus
            echo 0 >../../../memory.low; echo 0-3 >/sys/fs/cgroup/system.slice/cpuset.cpus""")
    assert enforcer.metric("podqos_enforcer_drift_repaired_total") > 0
    with timed("daemon-reload", accepted):
        node.run("systemctl daemon-reload")
    with timed("kubelet restart", accepted):
        node.restart_kubelet()
    with timed("container restart", accepted):
        node.run(f"echo 1 >{first}/cgroup.kill")
        second = eventually(lambda: (found := node.cgroup("web")) != first and found, 120, 1)
    with timed("resize", resized):
        resources = {"requests": {"memory": "96Mi"}, "limits": {"memory": "160Mi"}}
        patch = json.dumps({"spec": {"containers": [{"name": "app", "resources": resources}]}})
        node.kubectl("patch", "pod", "web", "--subresource=resize", "-p", patch)
        assert eventually(lambda: node.read(f"{second}/memory.max") == str(160 * MIB), 120, 1)

    print("seconds with a wrong value:", seconds)
    assert max(seconds.values()) < 2, seconds
    figure = swap_figure(node, 96 * MIB)
    assert figure - MIB < swappable(node, second) <= figure
    assert reachable_cpus(node, second) == {2, 3}
