import time

import pytest

from lab.fake_node import GI, MI, FakeNode, container, put
from webhook.enforcer.report import node_problems, node_report, troubles
from webhook.enforcer.systemd import SystemdError


def reported(node, done, pod=0):
    return {each.name: each for each in node_report(done, node.enforcer.cgroups).pods[pod].containers[0].settings}


def states(done):
    return [(each.setting, each.state) for uid in done.node.pods for each in troubles(done, uid)]


def test_a_container_opts_out_of_swap(node):
    asks = {"swap": "auto", "swap.podqos.io/cache": "none"}
    node.add_pod("p", container(memory="1Gi"), container("cache", memory="1Gi"), asks=asks)
    node.run()
    assert (node.read("p/app", "swap"), node.read("p/cache", "swap")) == ("268435456", "0")


def test_an_ask_is_held_to_its_grant(node):
    node.set_policy(defaults={"swap": {"formula": "kubelet", "max": "1Gi"}})
    node.add_pod("asks", container(memory="100Mi"), asks={"swap": "2Gi"})
    node.add_pod("plain", container(memory="100Mi"))
    report = node_report(node.run(), node.enforcer.cgroups)
    assert (node.read("asks/app", "swap"), node.read("plain/app", "swap")) == (str(GI), str(25 * MI))
    assert "1Gi" in report.pods[0].notices[0]


def test_best_effort_loses_swap_and_status_reads_the_kernel(node):
    node.add_pod("p", container(), tier="besteffort")
    node.overwrite("p/app", "memory.swap.max", "max")
    done = node.run()
    assert node.read("p/app", "swap") == "0"
    node.overwrite("p/app", "memory.swap.max", "max")
    swap = reported(node, done)["swap"]
    assert (swap.wanted, swap.observed, swap.state) == (0, "unlimited", "pending")


def test_limited_swap_is_named_as_a_conflict(node):
    put(node.paths.kubelet / "config.yaml", "memorySwap: {swapBehavior: LimitedSwap}")
    node.add_pod("p", container(memory="1Gi"))
    assert "LimitedSwap" in node.run().notes["SwapOwnership"]
    node.set_policy(defaults={"swap": {"mode": "unmanaged"}})
    assert (node.run().notes, node.read("p/app", "swap")) == ({}, "0")


def test_drift_is_repaired_and_counted(node):
    node.add_pod("p", container(memory="1Gi"))
    assert node.run().result.repaired.total() == 0
    node.overwrite("p/app", "memory.swap.max", "max")
    assert node.run().result.repaired == {"swap": 1}
    assert node.read("p/app", "swap") == str(256 * MI)


def test_a_value_that_keeps_returning_is_contested(node):
    node.add_pod("p", container(memory="1Gi"))
    node.run()
    for _ in range(6):
        node.overwrite("p/app", "memory.swap.max", 4096)
        done = node.run()
    assert (states(done), node.writes) == ([("swap", "contested")], [])


def test_a_resize_counts_once_it_is_admitted(node):
    pod = node.add_pod("p", container(memory="512Mi"))
    node.admit("p")
    node.run()
    pod["spec"]["containers"] = [container(memory="1Gi")]
    pod["status"]["containerStatuses"][0]["allocatedResources"] = {"memory": "1Gi"}  # forged
    node.run()
    assert (node.read("p/app", "swap"), node.writes) == ("134217728", [])
    node.admit("p")
    node.run()
    assert node.read("p/app", "swap") == "268435456"


@pytest.mark.parametrize(("before", "after"), [("1Gi/1Gi", "2Gi/2Gi"), ("1Gi/4Gi", "2Gi/4Gi")])
def test_a_pending_resize_changes_nothing_without_the_kubelets_record(node, before, after):
    pod = node.add_pod("p", container(cpu="2/2", memory=before), asks={"exclusive-cpus": "dedicated"})
    pod["status"]["containerStatuses"][0]["allocatedResources"] = {"cpu": "2", "memory": "1Gi"}
    assert node.run().wanted.exclusive == {2, 3}
    pod["spec"]["containers"] = [container(cpu="4/4", memory=after)]
    node.run()
    assert node.writes == []


def test_every_ancestor_and_the_host_carry_the_reservation(node):
    node.add_pod("a", container(memory="256Mi"))
    node.add_pod("b", container(memory="512Mi"))
    node.run()
    tier = node.cgroups["a"].rpartition("/")[0]
    found = [int(node.read(name, "low")) // MI for name in ("a/app", "a", "b", tier, node.root, "system.slice")]
    assert found == [256, 256, 512, 768, 768, 1024]
    assert node.systemd.units["kubepods.slice"] == {"low": str(768 * MI)}


def test_a_broken_chain_is_reported(node):
    node.add_pod("p", container(memory="256Mi"))
    node.refused.add((node.root, "low"))
    done = node.run()
    assert reported(node, done)["reservation"].reason.startswith("ineffective at kubepods.slice")
    assert len(node_problems(done)) == 1


def test_a_reservation_adds_no_limit(node):
    node.add_pod("p", container(memory="200Mi"))
    node.run()
    assert node.read("p/app", "low") == "209715200"
    assert node.enforcer.cgroups.memory_limit(node.cgroups["p/app"]) is None


def test_the_multi_generation_lru_keeps_memory_low_with_one_note(node):
    put(node.paths.lru_switch, "0x0007\n")
    for name in "ab":
        node.add_pod(name, container(memory="1Gi"))
    done = node.run()
    assert (node.read("a/app", "low"), node.read("a/app", "min")) == (str(GI), "0")
    assert (list(done.notes), states(done)) == (["WeakProtection"], [])


def test_protection_min_is_capped_at_kubepods_and_at_its_children(node):
    node.add_pod("p", container(memory="20Gi"))
    guaranteed = node.add_pod("g", container(cpu="1/1", memory="10Gi/10Gi"), tier=None)["metadata"]["name"]
    node.run()
    node.set_policy(nodes=[{"name": "all", "protection": "min"}])
    done = node.run()
    assert (node.read("p/app", "low"), node.read("p/app", "min")) == ("0", str(20 * GI))
    assert int(node.read(node.root, "min")) == done.wanted.protected_bytes == 23 * GI
    children = [int(node.read(each, "min")) for each in (node.cgroups["p"].rpartition("/")[0], guaranteed)]
    assert children == pytest.approx([46 * GI / 3, 23 * GI / 3], abs=4096) and sum(children) <= 23 * GI


def test_the_kubelets_own_reservation_is_yielded_to(node):
    node.add_pod("p", container(memory="1Gi"))
    node.overwrite("p/app", "memory.min", GI)
    assert (states(node.run()), node.read("p/app", "low")) == ([("reservation", "yielded")], "0")


def test_a_refusing_file_is_retried_with_backoff(node, monkeypatch):
    node.add_pod("p", container(memory="1Gi"))
    node.refused.add((node.cgroups["p/app"], "swap"))
    tried = []
    for second in range(20):
        monkeypatch.setattr(time, "monotonic", lambda second=second: second)
        assert states(node.run()) == [("swap", "unsupported")]
        tried += [second] if node.writes else []
    assert (tried, node.read("p/app", "low")) == ([0, 1, 3, 7, 15], str(GI))


def test_a_missing_file_stops_nothing_else(node):
    node.add_pod("p", container(memory="1Gi"))
    node.file(node.cgroups["p/app"], "memory.swap.max").unlink()
    found = reported(node, node.run())
    assert (found["swap"].state, found["reservation"].state) == ("unsupported", "ok")


def test_swap_is_never_lowered_below_its_use(node):
    node.add_pod("p", container(memory="1Gi"))
    node.overwrite("p/app", "memory.swap.max", "max")
    for used, limit, expected in [(GI, GI, [("swap", "pending")]), (MI, 256 * MI, [])]:
        node.overwrite("p/app", "memory.swap.current", used)
        assert (states(node.run()), node.read("p/app", "swap")) == (expected, str(limit))


def test_v1_bounds_swap_only_with_a_memory_limit(tmp_path):
    node = FakeNode(tmp_path, version=1)
    node.add_pod("p", container(memory="1Gi/2Gi"), container("open", memory="1Gi"))
    assert states(node.run()) == [("swap", "unsupported")]
    assert node.file(node.cgroups["p/app"], "memory.memsw.limit_in_bytes").read_text() == str(2 * GI + 256 * MI)
    assert (node.read("p/app", "swappiness"), node.read("p/open", "swappiness")) == ("60", "0")


def test_systemd_is_told_once_it_is_back(node):
    """Or its next reload would undo what was written to the files meanwhile."""
    node.add_pod("p", container(memory="1Gi"))
    node.systemd.failure = SystemdError("cannot reach systemd")
    assert list(node.run().notes) == ["SystemdUnavailable"]
    assert node.read("p/app", "low") == str(GI)
    assert (list(node.run().notes), node.writes) == (["SystemdUnavailable"], [])
    node.systemd.failure = None
    node.restart()
    assert node.run().notes == {}
    assert node.systemd.units["kubepods.slice"] == {"low": str(GI)}
    node.systemd.units.clear()
    node.run()
    assert node.systemd.units == {}


def test_huge_pages_are_no_part_of_the_hosts_share(node):
    node.node["status"]["capacity"] |= {"hugepages-1Gi": "12Gi", "hugepages-2Mi": "4Gi"}
    node.node["status"]["allocatable"]["memory"] = "15Gi"
    node.add_pod("p", container(memory="1Gi"))
    node.run()
    assert node.read("system.slice", "low") == str(GI)
