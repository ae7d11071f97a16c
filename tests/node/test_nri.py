"""NRI, from the chart. The steps share one install, which is slow to make. `pytest -rP` shows the times."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lab.node import container, pod
from lab.node.probes import leftovers, memory
from lab.webhook import eventually
from tests.node.dips import RUNC_GAP_MS, polled
from tests.node.release import EXAMPLES
from tests.node.witness import REQUEST, SWAP, Witnesses

MIB = 1 << 20
PINNED, SHARED, ALL = "1", "0,2-3", "0-3"


@pytest.mark.short
@pytest.mark.node(nri=True)
def test_a_start_waits_for_its_values_and_leaves_nothing_in_the_runtime(node, enforcer):
    witnesses = Witnesses(node)
    enforcer.start(policy=(EXAMPLES / "policy" / "policy.yaml").read_text())
    eventually(lambda: enforcer.status()["path"] == "nri", 60, 1)
    pair = witnesses.container("engine", PINNED, cpu="1"), witnesses.container("helper", SHARED)
    with node.webhook():
        node.apply(witnesses.pod("pinned", *pair, annotations={"podqos.io/exclusive-cpus": "dedicated"}))
    witnesses.starts(2, "pinned")
    witnesses.restart_all()
    starts = witnesses.starts(4, "pinned")
    assert all(start.right_at_once for start in starts), starts

    enforcer.stop()
    enforcer.once("--restore")
    node.run("systemctl daemon-reload")
    assert held(node, {"pinned": eventually(lambda: node.cgroup("pinned"), 60, 1)}) == {(0, 0, ALL)}
    assert leftovers(node) == []


@pytest.mark.node(nri=True)
def test_values_are_in_place_from_the_first_instruction(node, release, enforcer, done):
    witnesses, dips = Witnesses(node), {}

    release.deploy("install", "--create-namespace", webhook={"replicaCount": 1})
    release.connect()
    wait_for_path(release, "nri")
    done("install")
    cgroups = twenty_starts_are_right(node, witnesses)
    done("starts")
    with polled(node, swap_files(cgroups)) as dips["resize"]:
        resize(node, cgroups)
    done("resize")
    containers_start_whatever_becomes_of_the_enforcer(node, release, witnesses)
    done("hung, killed and upgraded")
    the_path_follows_the_runtime(node, release, witnesses)
    done("containerd restarts")

    with no_enforcer(release):
        enforcer.once("--restore")
        restore_outlasts_a_resize(node, cgroups)
    assert held(node, cgroups) == {(SWAP, REQUEST, cpus) for cpus in (PINNED, SHARED)}
    done("--restore")

    with polled(node, swap_files(cgroups)) as dips["static CPU manager"]:
        the_static_policy_rewrites_cpus(node, cgroups)
    node.delete_pods("guaranteed")
    eventually(lambda: held(node, cgroups) == {(SWAP, REQUEST, ALL)}, 60, 1)
    done("static CPU manager")

    release.helm("uninstall", "podqos", "--wait")  # its hook sets `enforcement: restore`
    eventually(lambda: not release.processes(), 60, 1)
    restore_outlasts_a_resize(node, cgroups)
    done("uninstall")
    for limited, unlimited in dips.values():
        assert unlimited == [] and max(limited, default=0) < RUNC_GAP_MS, dips


def swap_files(cgroups):
    return [f"{each}/memory.swap.max" for each in cgroups.values()]


def wait_for_path(release, path):
    def shown():
        assert [each.get("path") for each in release.status()["nodes"]] == [path]
        return True

    eventually(shown, 90, 1)


def held(node, cgroups):
    return {(*memory(node, each), node.read(f"{each}/cpuset.cpus.effective")) for each in cgroups.values()}


def shared_pod(witnesses, name, count=1):
    return witnesses.pod(name, *(witnesses.container(f"c{number}", SHARED) for number in range(count)))


def twenty_starts_are_right(node, witnesses):
    """Returns a pinned and a shared container's cgroups, by pod."""
    pair = witnesses.container("engine", PINNED, cpu="1"), witnesses.container("helper", SHARED)
    node.apply(witnesses.pod("pinned", *pair, annotations={"podqos.io/exclusive-cpus": "dedicated"}))
    witnesses.starts(2, "pinned")
    unlimited = witnesses.container("c0", SHARED) | {"resources": {"requests": {"memory": str(REQUEST), "cpu": "50m"}}}
    node.apply(witnesses.pod("shared", unlimited), shared_pod(witnesses, "many", 7))
    pods = "pinned", "shared", "many"
    witnesses.starts(10, *pods)
    witnesses.restart_all()
    starts = witnesses.starts(20, *pods)
    assert all(start.right_at_once for start in starts), starts
    node.kubectl("delete", "pod", "many", "--wait=false")
    return {name: eventually(lambda name=name: node.cgroup(name), 60, 1) for name in ("pinned", "shared")}


def resize(node, cgroups):
    """Of the one's memory limit and the other's CPU request, so that our figures stay as they are."""

    def files():
        return node.read(f"{cgroups['pinned']}/memory.max"), node.read(f"{cgroups['shared']}/cpu.weight")

    before = files()
    millicores = int(node.get("pod", "shared")["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1])
    changes = {
        "pinned": {"name": "engine", "resources": {"limits": {"memory": str(int(before[0]) + 16 * MIB)}}},
        "shared": {"name": "c0", "resources": {"requests": {"cpu": f"{millicores + 100}m"}}},
    }
    for name, change in changes.items():
        node.kubectl("patch", "pod", name, "--subresource=resize", "-p", json.dumps({"spec": {"containers": [change]}}))
    eventually(lambda: all(now != then for now, then in zip(files(), before, strict=True)), 60, 1)
    time.sleep(1)  # the runtime writes its other files after that one


def signal_enforcer(node, name):
    [found] = node.kubectl(
        "get", "pod", "-n", "podqos", "-l", "app.kubernetes.io/component=enforcer", "-o", "name"
    ).stdout.split()
    cgroup = node.cgroup(found.removeprefix("pod/"), namespace="podqos")
    node.run(f"kill -{name} $(cat {cgroup}/cgroup.procs)")


def containers_start_whatever_becomes_of_the_enforcer(node, release, witnesses):
    for name, ending in (("hung", "CONT"), ("killed", "KILL")):
        signal_enforcer(node, "STOP")
        try:
            node.start_pods(shared_pod(witnesses, name))
        finally:
            signal_enforcer(node, ending)
        [start] = witnesses.starts(1, name)
        assert not start.right_at_once
        wait_for_path(release, "nri")

    before = release.processes()
    with ThreadPoolExecutor(1) as pool:
        upgrade = pool.submit(release.deploy, enforcer={"extraArgs": ["--log-level=debug"]})
        eventually(lambda: before - release.processes(), 60, 0.2)
        node.apply(shared_pod(witnesses, "upgraded"))
        upgrade.result()
    witnesses.starts(1, "upgraded")
    wait_for_path(release, "nri")
    node.kubectl("delete", "pod", "hung", "killed", "upgraded", "--wait=false")


def the_path_follows_the_runtime(node, release, witnesses):
    """Each change restarts containerd."""
    node.configure(nri=False)
    wait_for_path(release, "loop")
    node.apply(shared_pod(witnesses, "loop", 5))
    print("seconds to the right values through the loop:", [start.seconds for start in witnesses.starts(5, "loop")])
    node.configure(nri=True)
    wait_for_path(release, "nri")
    node.apply(shared_pod(witnesses, "redialled"))
    [start] = witnesses.starts(1, "redialled")
    assert start.right_at_once, start
    node.kubectl("delete", "pod", "loop", "redialled", "--wait=false")


@contextmanager
def no_enforcer(release):
    def select(labels):
        patch = json.dumps({"spec": {"template": {"spec": {"nodeSelector": labels}}}})
        release.node.kubectl("patch", "-n", "podqos", "daemonset/podqos-enforcer", "-p", patch)

    select({"nowhere": "true"})
    release.node.run("flock -w 60 /run/podqos true")
    yield
    select({"nowhere": None})
    wait_for_path(release, "nri")


def restore_outlasts_a_resize(node, cgroups):
    assert held(node, cgroups) == {(0, 0, ALL)}
    resize(node, cgroups)
    assert held(node, cgroups) == {(0, 0, ALL)}
    assert leftovers(node) == []


def the_static_policy_rewrites_cpus(node, cgroups):
    node.configure(cpu_policy="static")
    node.start_pods(pod("guaranteed", container(limits={"cpu": "1", "memory": "64Mi"})))
    taken = node.read(f"{node.cgroup('guaranteed')}/cpuset.cpus")
    assert taken == PINNED
    eventually(lambda: {node.read(f"{each}/cpuset.cpus") for each in cgroups.values()} == {SHARED}, 60, 1)
