import re
import shutil

import pytest

from lab.fake_node import GI, MI, FakeNode, container, put
from webhook.enforcer.cgroups import open_cgroups
from webhook.enforcer.report import troubles
from webhook.enforcer.tree import container_id, scan

LAYOUTS = [
    {"version": version, "driver": driver, "runtime": runtime, "kind": kind}
    for version in (1, 2)
    for driver in ("systemd", "cgroupfs")
    for runtime, kind in [("containerd", False), ("containerd", True), ("crio", False), ("docker", False)]
] + [{"version": 2, "runtime": "crun"}]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "-".join(map(str, layout.values())))
def test_every_container_is_found_and_nothing_else(tmp_path, layout):
    node = FakeNode(tmp_path, **layout)
    node.set_policy(enforcement="all", defaults={"swap": {"formula": "kubelet"}})
    node.add_pod("b", container(memory="1Gi/2Gi"), container("late", memory="1Gi"), waiting=["late"])
    node.add_pod("g", container(cpu="1/1", memory="1Gi/1Gi"), tier=None)
    node.add_pod("s", container(memory="1Gi/2Gi"), static=True)
    done = node.run()
    assert (done.problems, done.result.differences) == ([], {})
    for inner in ("", "/container") if layout["runtime"] == "crun" else ("",):
        for pod, swap in {"b": 256 * MI, "g": 0, "s": 0}.items():
            cgroup = node.cgroups[f"{pod}/app"] + inner
            assert (node.read(cgroup, "swap"), node.read(cgroup, done.node.protection)) == (str(swap), str(GI))
    assert not [cgroup for cgroup, _, _ in node.writes if "conmon" in cgroup or cgroup == node.cgroups["b/POD"]]
    if layout["version"] == 2:
        assert node.read(node.root.partition("/")[0], "low") == str(3 * GI)


def test_a_containers_id_is_not_that_of_a_node_in_a_container():
    assert container_id(f"docker/{'a' * 64}/kubepods/pod1/crio-{'b' * 64}/container") == "b" * 64


def test_either_the_links_or_the_status_names_a_container(node):
    node.add_pod("status", container(memory="1Gi"))
    next(node.paths.links.iterdir()).unlink()
    node.add_pod("links", container(memory="1Gi"))["status"] = {}
    node.run()
    assert node.read("status/app", "low") == node.read("links/app", "low") == str(GI)


def test_the_status_names_a_container_whose_link_the_kubelet_has_cut_to_255_bytes(node):
    node.add_pod("p", container(memory="1Gi"))
    [link] = node.paths.links.iterdir()
    link.rename(link.with_name(("p" * 200 + link.stem)[:251] + ".log"))
    node.run()
    assert node.read("p/app", "low") == str(GI)


def test_differing_drivers_are_reported(node):
    pod = node.add_pod("p", container(memory="1Gi"))
    for name in ("app", "POD"):
        cgroup = node.memory / node.cgroups[f"p/{name}"]
        cgroup.rename(node.memory / f"system.slice/p.slice:{cgroup.stem.replace('containerd-', 'containerd:')}")
    [trouble] = troubles(node.run(), pod["metadata"]["uid"])
    assert "drivers may differ" in trouble.detail


def test_a_stopped_pod_whose_status_lags_is_not_taken_for_differing_drivers(node):
    pod = node.add_pod("p", container(memory="1Gi"))
    for name in ("app", "POD"):
        shutil.rmtree(node.memory / node.cgroups[f"p/{name}"])
    assert not list(troubles(node.run(), pod["metadata"]["uid"]))


def test_the_tree_of_an_earlier_driver_is_passed_over(node):
    node.make("kubepods/burstable")
    node.add_pod("p", container())
    assert scan(node.enforcer.cgroups).root == "kubepods.slice"


@pytest.mark.parametrize("name", ["v2-noswap-policy-none", "v2-limitedswap-policy-static-bookworm", "v1-policy-static"])
def test_recorded_trees(shared_data, tmp_path, name):
    text = (shared_data / f"node-samples/{name}.txt").read_text()
    rows = re.findall(r"^/sys/fs/cgroup/(\S*) (.*)\n    (.*)", text, re.MULTILINE)
    for path, _, files in rows:
        for file, value in re.findall(r"(\S+)='(.*?)'", files):
            put(tmp_path / path / file, value)
    if name.startswith("v2"):
        put(tmp_path / "cgroup.controllers", "")
    cgroups = open_cgroups(tmp_path)
    tree = scan(cgroups)
    pods = re.findall(r"^\S+ +\w+ +([-0-9a-f]{36}) +(\S+)$", text, re.MULTILINE)
    assert tree.pods.keys() == {uid if digest == "<none>" else digest for uid, digest in pods}
    found = {path for pod in tree.pods.values() for path in pod.containers.values()}
    assert found == {path.removeprefix("memory/") for path, label, _ in rows if label and not path.startswith("cpuset")}
    assert all(re.fullmatch(r"max|\d+", cgroups.read(path, "swap")) for path in found)
