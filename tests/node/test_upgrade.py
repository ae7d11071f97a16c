"""`helm upgrade` from 0.2.0, on a node where that release has set containers over D-Bus and through NRI."""

import json

from lab.node import container, pod
from lab.node.build import released_tree
from lab.node.image import REPOSITORY, image_archive
from lab.node.probes import daemon, grant_devices, leftovers, memory, opens_device, reservations, snapshot
from lab.webhook import eventually
from tests.node.dips import polled

COMMIT, OLD_TAG = "474b4ba", "released"
MIB = 1 << 20


def pinned(name):
    app = container(requests={"cpu": "1", "memory": "64Mi"}, limits={"cpu": "1", "memory": "128Mi"})
    return pod(name, app, annotations={"podqos.io/exclusive-cpus": "dedicated"})


def resize(node, cgroups, limit):
    patch = json.dumps({"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": str(limit)}}}]}})
    for name, cgroup in cgroups.items():
        node.kubectl("patch", "pod", name, "--subresource=resize", "-p", patch)
        eventually(lambda cgroup=cgroup: node.read(f"{cgroup}/memory.max") == str(limit), 60, 1)


def hard_reservations(node):
    return [line for line in reservations(node) if "memory.min" in line]


def test_an_upgrade_moves_no_cpu_takes_memory_min_back_and_can_be_restored(node, release, done):
    old, original = released_tree(COMMIT), snapshot(node, node.kubepods)
    node.load_image(image_archive(old, OLD_TAG))
    values = json.dumps({"image": {"repository": REPOSITORY, "tag": OLD_TAG}, "webhook": {"replicaCount": 1}})
    release.helm("install", "podqos", old / "charts/podqos", "--create-namespace", "--wait", "-f-", input=values)
    release.connect()
    node.start_pods(pinned("loop"))
    eventually(lambda: memory(node, node.cgroup("loop"))[1], 60, 1)
    node.configure(nri=True)
    eventually(lambda: release.status()["nodes"][0]["path"] == "nri", 90, 1)
    node.start_pods(pinned("nri"))
    cgroups = {name: node.cgroup(name) for name in ("loop", "nri")}
    figures = {name: memory(node, cgroup) for name, cgroup in cgroups.items()}
    assert hard_reservations(node), "inconclusive: 0.2.0 did not use memory.min"
    grant_devices(node, cgroups["nri"])
    done("0.2.0")

    untouched = [f"{each}/cpuset.cpus.effective" for each in (*cgroups.values(), daemon(node))]
    with polled(node, [*untouched, *(f"{each}/memory.swap.max" for each in cgroups.values())]) as dips:
        del release.values["policy"]
        release.deploy(webhook={"replicaCount": 1})
        release.connect()
        eventually(lambda: hard_reservations(node) == [], 120, 1)
        eventually(release.clean_status, 120, 2)
    assert not any(dips)
    assert {name: memory(node, cgroup) for name, cgroup in cgroups.items()} == figures
    assert opens_device(node, cgroups["nri"])
    cpus = [node.read(file) for file in untouched]
    done("upgrade")

    node.run("systemctl daemon-reload")
    resize(node, cgroups, 144 * MIB)
    eventually(lambda: hard_reservations(node) == [] and [node.read(file) for file in untouched] == cpus, 10, 0.5)

    release.helm("uninstall", "podqos", "--wait")
    eventually(lambda: not release.processes(), 60, 1)
    resize(node, cgroups, 160 * MIB)
    node.run("systemctl daemon-reload")
    assert (snapshot(node, node.kubepods), reservations(node), leftovers(node)) == (original, [], [])
    assert {memory(node, cgroup) for cgroup in cgroups.values()} == {(0, 0)}
    assert {node.read(file) for file in untouched} == {"0-3"}
    done("uninstall")
