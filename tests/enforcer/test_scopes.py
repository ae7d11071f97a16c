"""systemd is never asked to change a container, yet a reload leaves it its swap."""

import pytest

from lab.fake_node import GI, MI, FakeNode, container, put
from webhook.enforcer.systemd import unit_of


def drop_ins(node):
    return {path.parent.name: path.read_text() for path in node.paths.drop_ins.rglob("*.conf")}


@pytest.mark.parametrize("runtime", ["containerd", "crio", "crun", "docker"])
def test_no_call_names_a_container_or_its_monitor(tmp_path, runtime):
    node = FakeNode(tmp_path, runtime=runtime)
    node.add_pod("p", container(cpu="2/2", memory="1Gi"), container("side"), asks={"exclusive-cpus": "dedicated"})
    node.run()
    node.enforcer.restore()
    assert [unit for unit in node.systemd.units if not unit.endswith(".slice")] == ["init.scope"]


def test_a_drop_in_holds_swap_for_as_long_as_podqos_does(node):
    for name in ("p", "gone"):
        node.add_pod(name, container(memory="1Gi"), container("none"))
    node.run()
    node.remove_pod("gone")
    node.restart()
    node.run()
    assert drop_ins(node) == {f"{unit_of(node.cgroups['p/app'])}.d": f"[Scope]\nMemorySwapMax={256 * MI}\n"}
    node.set_policy(defaults={"swap": {"mode": "unlimited"}})
    node.run()
    assert set(drop_ins(node).values()) == {"[Scope]\nMemorySwapMax=infinity\n"}
    node.restart()
    node.enforcer.restore()
    assert list(node.paths.drop_ins.iterdir()) == []


def test_a_folder_that_refuses_drop_ins_stops_nothing(node):
    put(node.paths.drop_ins, "not a folder")
    node.add_pod("p", container(memory="1Gi"))
    done = node.run()
    assert (done.problems, list(done.notes), node.read("p/app", "swap")) == ([], ["NoDropIns"], str(256 * MI))


def test_many_reloads_are_no_contest(node):
    node.add_pod("p", container(memory="1Gi"))
    for _ in range(20):
        node.run()
        assert node.read("p/app", "low") == str(GI)
        node.overwrite("p/app", "memory.low", 0)


@pytest.mark.parametrize(("namespace", "labelled", "own"), [("podqos", 1, 1), ("podqos", 0, 0), ("team", 1, 0)])
def test_only_podqos_own_pods_are_shielded(node, namespace, labelled, own):
    pod = node.add_pod("p", container(memory="96Mi/256Mi"), admitted=False)
    pod["metadata"] |= {"namespace": namespace, "labels": {"podqos.io/install": "true"} if labelled else {}}
    node.add_process(node.cgroups["p/app"], 7, "podqos")
    node.run()
    found = node.read("p/app", "low"), node.read(node.root, "low"), (node.paths.proc / "7/oom_score_adj").read_text()
    assert found == ((str(96 * MI), str(96 * MI), "-997") if own else ("0", "0", "900"))
