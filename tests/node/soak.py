"""Pod churn with the enforcer killed at random. Only `make soak` runs it; PODQOS_SOAK_MINUTES sets how long."""

import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest

from lab.node import container, pod
from lab.node.enforcer import EMPTY_POLICY
from lab.node.probes import affinities, reservations, snapshot
from lab.webhook import eventually
from webhook.core.cpuset import parse_cpus

MINUTES = float(os.environ.get("PODQOS_SOAK_MINUTES", "30"))
# The scheduler fills five of the six CPUs and only four can be pinned, so asks have to wait for each other.
POLICY = EMPTY_POLICY + "nodes: [{name: soak, reservedCpus: 0-1}]\n"
PINNABLE, MOST_PODS = 4, 6
ASK = {"podqos.io/exclusive-cpus": "dedicated"}
PODS = "/api/v1/namespaces/default/pods"
MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
FLAG = "/run/lab-soaking"  # it holds the UID of a pod that is giving its CPUs up
ARMED = "/run/lab-armed"
# CPU 0 is reserved and so always shared: a container's own set that lacks it is a pin.
_PINS = """
import contextlib, glob, json, os, sys, time
def cpu_set(text):
    parts = [list(map(int, part.split("-"))) for part in text.strip().split(",") if part]
    return {cpu for part in parts for cpu in range(part[0], part[-1] + 1)}
def uid(scope):
    return scope.split("-pod")[1][:36].replace("_", "-")
def pins():
    found, root = {}, "/sys/fs/cgroup/kubepods.slice"
    for scope in glob.glob(root + "/*-pod*.slice/*.scope") + glob.glob(root + "/*.slice/*-pod*.slice/*.scope"):
        with contextlib.suppress(OSError):
            cpus = cpu_set(open(scope + "/cpuset.cpus").read())
            if cpus and 0 not in cpus and open(scope + "/cgroup.procs").read():
                found[scope] = cpus
    return found
"""
# Files cannot be read all at once, so a clash counts when two looks running show it. A pod that has withdrawn its ask
# is a shared one, and those leave a CPU just after it is given away.
_WATCH = """
def clashes(found):
    return {(a, b) for a in found for b in found if a < b and found[a] & found[b]}
found, given, twice, most = {}, [], set(), 0
while (withdrawn := open(sys.argv[1]).read()) != "stop":
    before, found = found, pins()
    given += [scope for scope in found if found[scope] != before.get(scope)]
    most = max(most, len(set().union(*found.values())))
    if suspects := clashes(found):
        suspects &= clashes(pins())
        withdrawn += open(sys.argv[1]).read()
        twice |= {(a, b) for a, b in suspects if uid(a) not in withdrawn and uid(b) not in withdrawn}
    time.sleep(0.5)
print(json.dumps({"given": sorted(given), "most": most, "clashes": sorted(twice)}))
"""
# Kills when the journal gains a pin, and prints whether it was left half applied. It gives up after 5 s.
_KILL_AT_A_PIN = """
def journal():
    with contextlib.suppress(FileNotFoundError):
        return json.load(open("/run/podqos/journal.json"))["pins"]
    return {}
known, end = journal(), time.monotonic() + 5
open(sys.argv[3], "w").close()
while not (new := (now := journal()).keys() - known.keys()):
    if time.monotonic() > end:
        sys.exit()
    known = now
    time.sleep(0.01)
time.sleep(float(sys.argv[2]))
os.kill(int(sys.argv[1]), 9)
held = {uid(scope): cpus for scope, cpus in pins().items() if cpus & cpu_set(now[min(new)])}
host = cpu_set(open("/sys/fs/cgroup/system.slice/cpuset.cpus.effective").read())
print(list(held) != [min(new).split("/")[0]] or bool(host & cpu_set(now[min(new)])))
"""


@pytest.fixture(scope="session")
def hardware():
    """Room for four pins and two reserved CPUs. On one emulated CPU the kubelet falls behind, and starts few pods."""
    return {"cores": 3}


@contextmanager
def watched(node):
    """Yields what the watcher saw, which is filled in at the end."""
    seen = {}
    node.write(FLAG, "")
    with ThreadPoolExecutor(1) as pool:
        watch = pool.submit(node.python, _PINS + _WATCH, FLAG, timeout=MINUTES * 60 + 600)
        try:
            yield seen
        finally:
            node.write(FLAG, "stop")
    seen |= json.loads(watch.result().stdout)


def random_pod(rng, name):
    memory = {"memory": f"{rng.choice([32, 48, 64])}Mi"}

    def asking(name, cpus, **more):
        limit = rng.choice([memory["memory"], "128Mi"])
        return container(name, requests={"cpu": cpus} | memory, limits={"cpu": cpus, "memory": limit}, **more)

    kind = rng.choices(["one", "core", "pair", "restarting", "burstable", "best-effort"], [6, 2, 2, 2, 1, 1])[0]
    match kind:
        case "best-effort":
            return pod(name, container())
        case "burstable":
            return pod(name, container(requests=memory, limits={"memory": "128Mi"}))
        case "pair":
            both = ASK | {"exclusive-cpus.podqos.io/helper": "dedicated"}
            return pod(name, asking("app", "1"), asking("helper", "1"), annotations=both)
        case "restarting":
            return pod(name, asking("app", "1", command=["sleep", "15"]), annotations=ASK)
    return pod(name, asking("app", "2" if kind == "core" else "1"), annotations=ASK)


def churn(node, over):
    """The node sets the pace: a pod's life is counted from its start, and a new one comes when an old one has gone."""
    rng, done, last_moments = random.Random(1), Counter(), {}
    while not over():
        now, pods = time.monotonic(), node.http.get(PODS).json()["items"]
        for each in pods:
            name = each["metadata"]["name"]
            if name not in last_moments and each["status"]["phase"] == "Running":
                last_moments[name] = now + rng.uniform(5, 40)
                done["asking"] += ASK.items() <= each["metadata"]["annotations"].items()
            if now > last_moments.get(name, now) and "deletionTimestamp" not in each["metadata"]:
                node.http.delete(f"{PODS}/{name}").raise_for_status()
        if len(pods) < MOST_PODS:
            name = f"churn-{done['pods']}"
            node.http.post(PODS, json=random_pod(rng, name)).raise_for_status()
            done["pods"] += 1
            if rng.random() < 0.1:  # deleted as it starts
                last_moments[name] = now + rng.uniform(0, 4)
        time.sleep(0.5)
    return done


class Disturber:
    """Passes CPUs from one running container to the next, far faster than emulated pods start, and kills meanwhile."""

    def __init__(self, node, enforcer):
        self.node, self.enforcer, self.rng, self.done = node, enforcer, random.Random(2), Counter()

    def run(self, end):
        while time.monotonic() < end:
            # A life is counted from the first pass, since an emulated start is slow.
            life = min(time.monotonic() + self.rng.uniform(10, 40), end)
            while time.monotonic() < life:
                self.pass_cpus_on()
            if self.done["kills"] % 3 == 2:
                self.enforcer.kill()
                self.restart()
                continue
            kills = self.done["kills"]
            while self.done["kills"] == kills:  # the CPUs may be too few for the container that waits
                self.pass_cpus_on(kill=True)
        return self.done

    def pass_cpus_on(self, *, kill=False):
        """A holder withdraws its ask, and asks again. Its CPUs go to a container that was waiting, or back to it."""
        holder = self.rng.choice(eventually(self.holders, 180, 1))
        waiting = [key for key, each in self.cpus().items() if "stays on shared CPUs" in each["reason"]]
        self.node.write(FLAG, self.node.http.get(f"{PODS}/{holder[0]}").json()["metadata"].get("uid", ""))
        with self.killed_at_a_pin() if kill and waiting else nullcontext():
            self.ask(*holder, "none")
        eventually(lambda: holder not in self.holders(), 120, 0.3)
        self.node.write(FLAG, "")
        with self.killed_at_a_pin() if kill and not waiting else nullcontext():
            self.ask(*holder, "dedicated")
        if waiting:
            self.done["handed over"] += len({*waiting} & {*self.holders()})

    def holders(self):
        return [key for key, each in self.cpus().items() if each["wanted"]]

    def cpus(self):
        """The setting, by pod and container."""
        found = ((each["name"], c) for each in self.enforcer.status()["pods"] for c in each["containers"])
        return {(name, c["name"]): each for name, c in found for each in c["settings"] if each["name"] == "cpus"}

    def ask(self, name, container_name, value):
        patch = {"metadata": {"annotations": {f"exclusive-cpus.podqos.io/{container_name}": value}}}
        answer = self.node.http.patch(f"{PODS}/{name}", json=patch, headers=MERGE_PATCH)
        assert answer.status_code in (200, 404), answer.text  # the pod may have gone

    @contextmanager
    def killed_at_a_pin(self):
        delay = self.rng.uniform(0, 0.1) if self.done["kills"] % 3 else 0
        with ThreadPoolExecutor(1) as pool:
            killer = pool.submit(self.node.python, _PINS + _KILL_AT_A_PIN, self.enforcer.pid(), delay, ARMED)
            self.node.run(f"until rm {ARMED} 2>/dev/null; do sleep 0.5; done", timeout=120)
            yield
        if half_applied := killer.result().stdout.strip():
            self.done["mid-allocation"] += half_applied == "True"
            self.restart()

    def restart(self):
        assert "Traceback" not in (logs := self.enforcer.logs()), logs
        self.done["kills"] += 1
        self.enforcer.start()


@pytest.mark.node(nri=True)
def test_the_watcher_reports_a_cpu_that_two_containers_hold(node):
    node.start_pods(pod("a"), pod("b"), pod("c"))
    a, b, c = map(node.cgroup, "abc")
    with watched(node) as seen:
        for cgroup, cpus in ((a, "4-5"), (b, "5"), (c, "3")):
            node.run(f"systemctl set-property --runtime {os.path.basename(cgroup)} AllowedCPUs={cpus}")
        time.sleep(5)
    assert (seen["given"], seen["clashes"]) == (sorted([a, b, c]), [sorted([a, b])])


@pytest.mark.node(nri=True)
def test_no_cpu_is_given_twice_and_nothing_is_left_behind(node, enforcer):
    original = snapshot(node, node.kubepods)
    enforcer.start(policy=POLICY)
    with node.webhook(policy=POLICY), watched(node) as seen, ThreadPoolExecutor(1) as pool:
        disturbed = pool.submit(Disturber(node, enforcer).run, time.monotonic() + MINUTES * 60)
        done = churn(node, disturbed.done) + disturbed.result()
    pins, pinned_pods = len(seen["given"]), len(set(map(os.path.dirname, seen["given"])))
    print(f"{done['pods']} pods, of which {done['asking']} ran and asked for CPUs, and {pinned_pods} were pinned")
    print(f"{pins} pins, of up to {seen['most']} CPUs at once; {done['handed over']} to a container that was waiting")
    print(f"{done['kills']} kills, {done['mid-allocation']} of which left a pin half applied")
    assert seen["clashes"] == []
    # A run that allocated little has proved little.
    assert pins >= 5 * MINUTES and pinned_pods >= done["asking"] / 2 and seen["most"] == PINNABLE
    assert done["handed over"] and done["mid-allocation"]

    eventually(lambda: all_in_force(node, enforcer), 120, 2)
    node.delete_pods()
    eventually(lambda: nothing_left(node, enforcer, original), 120, 1)


def all_in_force(node, enforcer):
    """An ask may wait only while there is no room for it, and each pin is one cgroup's alone."""
    status, threads = enforcer.status(), affinities(node)
    exclusive = parse_cpus(status["exclusiveCpus"])
    assert exclusive and not status["problems"], status
    pins = []
    for each in status["pods"]:
        for setting in (setting for reported in each["containers"] for setting in reported["settings"]):
            if setting["state"] != "ok":
                lacking = re.search(r"it needs (\d)", setting["reason"])
                assert lacking and int(lacking[1]) > PINNABLE - len(exclusive), each
            elif setting["name"] == "cpus" and setting["wanted"]:
                pins.append(parse_cpus(setting["wanted"]))
    assert sorted(map(sorted, pins)) == sorted(sorted(cpus) for cpus in threads.values() if cpus & exclusive), threads
    return True


def nothing_left(node, enforcer, original):
    assert enforcer.status()["journalEntries"] == 0 and not node.run("ls -A /run/podqos").stdout
    assert snapshot(node, node.kubepods) == original
    assert reservations(node) == []
    return True
