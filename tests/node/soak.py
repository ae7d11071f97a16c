"""Pod churn with the enforcer killed at random. Only `make soak` runs it; PODQOS_SOAK_MINUTES sets how long."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.node import container, pod
from lab.node.probes import snapshot
from lab.webhook import eventually

MINUTES = float(os.environ.get("PODQOS_SOAK_MINUTES", "30"))
MOST_PODS = 6
FLAG = "/run/lab-soaking"
# CPU 0 is reserved and so always shared: a container's own set that lacks it is a pin. Files cannot be read all at
# once, so a clash counts when two looks running show it.
WATCH_PINS = """
import glob, os, sys, time
def pins():
    found = {}
    for file in glob.glob("/sys/fs/cgroup/kubepods.slice/**/*.scope/cpuset.cpus", recursive=True):
        try:
            parts = [list(map(int, part.split("-"))) for part in open(file).read().strip().split(",") if part]
        except OSError:
            continue
        cpus = {cpu for part in parts for cpu in range(part[0], part[-1] + 1)}
        if cpus and 0 not in cpus:
            found[file] = cpus
    return found
def clashes(found):
    return {(a, b) for a in found for b in found if a < b and found[a] & found[b]}
open(sys.argv[1], "w").close()
pinned, twice, most = set(), set(), 0
while os.path.exists(sys.argv[1]):
    found = pins()
    pinned, most = pinned | found.keys(), max(most, len(found))
    if suspects := clashes(found):
        twice |= suspects & clashes(pins())
    time.sleep(1)
print(len(pinned), most, *twice, sep="\\n")
"""


def random_pod(rng, name):
    memory = {"memory": f"{rng.choice([32, 48, 64])}Mi"}
    kind = rng.choice(["pinned", "pinned", "restarting", "burstable", "best-effort"])
    if kind == "best-effort":
        return pod(name, container())
    if kind == "burstable":
        return pod(name, container(requests=memory), container("helper", requests=memory, limits={"memory": "128Mi"}))
    cpus = {"cpu": rng.choice(["1", "1", "2"])}
    command = {"command": ["sleep", "8"]} if kind == "restarting" else {}
    app = container(
        requests=cpus | memory, limits=cpus | {"memory": rng.choice([memory["memory"], "128Mi"])}, **command
    )
    return pod(name, app, annotations={"podqos.io/exclusive-cpus": "dedicated"})


def churn(node, enforcer):
    rng, live, done, running = random.Random(1), [], Counter(), True
    end = time.monotonic() + MINUTES * 60
    while time.monotonic() < end:
        if len(live) == MOST_PODS:
            node.kubectl("delete", "pod", live.pop(rng.randrange(len(live))), "--wait=false")
        live.append(f"churn-{done['pods']}")
        node.apply(random_pod(rng, live[-1]))
        done["pods"] += 1
        time.sleep(rng.uniform(2, 8))
        if not running:
            enforcer.start(wait=False)
            running = True
        elif rng.random() < 0.25:
            assert enforcer.running() and "Traceback" not in enforcer.logs(), enforcer.logs()
            enforcer.kill()
            done["kills"] += 1
            running = False
    if not running:
        enforcer.start()
    return done


@pytest.mark.node(nri=True)
def test_no_cpu_is_given_twice_and_nothing_is_left_behind(node, enforcer):
    original = snapshot(node, "kubepods.slice")
    enforcer.start()
    with node.webhook(), ThreadPoolExecutor(1) as pool:
        watch = pool.submit(node.python, WATCH_PINS, FLAG, timeout=MINUTES * 60 + 600)
        try:
            done = churn(node, enforcer)
        finally:
            node.run(f"rm -f {FLAG}")
    pinned, most, *twice = watch.result().stdout.splitlines()
    print(f"{done['pods']} pods, {done['kills']} kills, {pinned} pinned containers, up to {most} at once")
    assert twice == [] and int(most) > 1

    def all_in_force():
        status = enforcer.status()
        settings = [each for p in status["pods"] for c in p["containers"] for each in c["settings"]]
        assert settings and not status["problems"] and {each["state"] for each in settings} == {"ok"}, status
        return True

    def nothing_left():
        assert enforcer.status()["journalEntries"] == 0 and not node.run("ls -A /run/podqos").stdout
        assert snapshot(node, "kubepods.slice") == original
        assert not node.run("grep -rsvx 0 --include=memory.{min,low} /sys/fs/cgroup", check=False).stdout
        return True

    eventually(all_in_force, 60, 1)
    node.delete_pods()
    eventually(nothing_left, 120, 1)
