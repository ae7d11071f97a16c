import errno
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.fake_node import FakeNode, container, put
from webhook.enforcer import host_cpuset
from webhook.enforcer.allocation import allocate
from webhook.enforcer.host import Core, Topology
from webhook.enforcer.host_cpuset import HostCpuset
from webhook.enforcer.report import troubles

DEDICATED = {"exclusive-cpus": "dedicated"}


@st.composite
def machines(draw):
    nodes, each, threads = draw(st.integers(1, 3)), draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 4]))
    count = nodes * each
    cores = tuple(Core(core // each, frozenset(range(core, count * threads, count))) for core in range(count))
    cpus = st.frozensets(st.integers(0, count * threads - 1), max_size=4)
    online = frozenset(range(count * threads))
    return Topology(online, cores), online - draw(cpus), draw(cpus), threads


@given(machines(), st.lists(st.integers(1, 8), max_size=6), st.integers(0, 8000))
def test_allocation(machine, counts, shared_milli):
    topology, usable, reserved, threads = machine
    asks = {str(number): count for number, count in enumerate(counts)}
    requested = shared_milli + 1000 * sum(counts)
    pins, refusals = allocate(topology, usable, reserved, {}, asks, requested)
    assert sorted([*pins, *refusals]) == sorted(asks)
    free = usable - reserved
    for key, cpus in pins.items():
        assert len(cpus) == asks[key] and cpus <= free
        nodes = {core.numa_node for core in topology.cores}
        homes = [[core.cpus for core in topology.cores if core.numa_node == node] for node in nodes]
        if any(sum(len(core & free) for core in home) >= len(cpus) for home in homes):
            assert any(cpus <= frozenset().union(*home) for home in homes)
        if len(cpus) % threads == 0 and any(sum(len(c) for c in home if c <= free) >= len(cpus) for home in homes):
            assert all(core.cpus <= cpus for core in topology.cores if core.cpus & cpus)
        free -= cpus
    if taken := sum(map(len, pins.values())):
        assert (len(usable) - taken) * 1000 >= max(requested - taken * 1000, 1000)
    later, _ = allocate(topology, usable, reserved, pins, {"new": 1, **asks}, requested + 1000)
    assert pins.items() <= later.items()


@pytest.mark.parametrize("version", [1, 2])
def test_a_pin_keeps_others_off_until_its_pod_ends(tmp_path, version):
    node = FakeNode(tmp_path, version=version)
    node.add_pod("shared", container(cpu="1"))
    node.add_pod("p", container(cpu="2/2"), container("side"), asks=DEDICATED)
    node.run()
    others = ["p/side", "p/POD", "system.slice", *(["shared"] if version == 2 else ["shared/app", "podqos-host"])]
    assert (node.read("p/app", "cpus"), {node.read(name, "cpus") for name in others}) == ("2-3", {"0-1,4-7"})
    node.remove_pod("p")
    node.run()
    assert node.read("system.slice", "cpus") == node.read(others[3], "cpus") == "0-7"


def restart_when(operator, code):
    rule = {"action": "Restart", "exitCodes": {"operator": operator, "values": [code]}}
    return {"restartPolicy": "Never", "restartPolicyRules": [rule]}


@pytest.mark.parametrize(
    ("pods", "own", "code", "kept"),
    [
        ("Always", {}, 0, True),
        ("OnFailure", {}, 1, True),
        ("OnFailure", {}, 0, False),
        ("Never", {}, 1, False),
        ("Never", {"restartPolicy": "OnFailure"}, 1, True),
        ("Always", {"restartPolicy": "Never"}, 1, False),
        ("Never", restart_when("In", 42), 42, True),
        ("Never", restart_when("In", 42), 1, False),
        ("Never", restart_when("NotIn", 42), 1, True),
        ("Never", restart_when("NotIn", 42), 42, False),
    ],
)
def test_a_pin_is_kept_only_for_a_container_that_will_restart(node, pods, own, code, kept):
    pod = node.add_pod("p", container(cpu="2/2") | own, container("side"), asks=DEDICATED)
    pod["spec"]["restartPolicy"] = pods
    node.run()
    shutil.rmtree(node.memory / node.cgroups["p/app"])
    pod["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": code}}
    assert bool(node.run().wanted.pins) == kept


@pytest.mark.parametrize("version", [1, 2])
def test_cruns_child_cgroup_is_narrowed_first_and_comes_back(tmp_path, version):
    node = FakeNode(tmp_path, version=version, runtime="crun")
    node.add_pod("p", container(cpu="2/2"), container("side"), asks=DEDICATED)
    original = node.snapshot()
    node.run()
    for name, cpus in {"app": "2-3", "side": "0-1,4-7"}.items() if version == 1 else [("app", "2-3")]:
        scope = node.cgroups[f"p/{name}"]
        assert node.writes.index((f"{scope}/container", "cpus", cpus)) < node.writes.index((scope, "cpus", cpus))
    node.enforcer.restore()
    assert node.snapshot() == original


def test_a_cgroup_that_is_due_every_cpu_is_given_no_set(node):
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.run()
    assert (node.read("p/app", "cpus"), node.read("p", "cpus")) == ("2-3", "")


def test_an_unmet_ask_stays_shared(node):
    node.add_pod("shared", container(cpu="6"))
    pod = node.add_pod("p", container(cpu="4/4"), asks=DEDICATED)
    [trouble] = troubles(node.run(), pod["metadata"]["uid"])
    assert (trouble.state, node.read("p/app", "cpus")) == ("pending", "")


@pytest.mark.parametrize(("sidecar", "exclusive"), [("500m", 0), ("500m/500m", 4)])
def test_a_sidecar_decides_whether_a_pod_is_hinted(node, sidecar, exclusive):
    node.set_policy(defaults={"cpu": {"pin": "hinted"}})
    node.add_pod("p", container(cpu="4/4", memory="1Gi/1Gi"), container("side", cpu=sidecar, memory="1Gi/1Gi"))
    assert len(node.run().wanted.exclusive) == exclusive


def test_a_static_kubelet_keeps_its_cpusets_and_the_host_is_fenced(node):
    pod = node.add_pod("p", container(cpu="2/2", memory="1Gi/1Gi"), asks=DEDICATED, tier=None)
    state = {"policyName": "static", "defaultCpuSet": "0-3,6-7", "entries": {pod["metadata"]["uid"]: {"app": "4-5"}}}
    put(node.paths.kubelet / "cpu_manager_state", json.dumps(state))
    assert not list(troubles(node.run(), pod["metadata"]["uid"]))
    fenced = {(cgroup, value) for cgroup, knob, value in node.writes if knob == "cpus"}
    assert fenced == {("init.scope", "0-3,6-7"), ("system.slice", "0-3,6-7")}


def test_an_operators_own_set_is_never_widened_and_comes_back(node):
    node.overwrite("system.slice", "cpuset.cpus", "0-2")
    node.systemd.set("system.slice", {"cpus": "0-2"})
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.run()
    assert node.read("system.slice", "cpus") == "0-1"
    node.enforcer.restore()
    assert node.read("system.slice", "cpus") == node.systemd.units["system.slice"]["cpus"] == "0-2"
    assert node.systemd.units["init.scope"]["cpus"] == ""


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_an_unreadable_cpu_state_moves_no_cpu_and_stops_nothing_else(node, damage):
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.run()
    damage(node.paths.kubelet / "cpu_manager_state")
    node.restart()
    node.add_pod("new", container(memory="1Gi"))
    [problem] = node.run().problems
    assert "cpu_manager_state" in problem
    assert {knob for _, knob, _ in node.writes} == {"swap", "low"}


def test_v1_moves_daemons_but_not_kernel_threads(tmp_path):
    node = FakeNode(tmp_path, version=1)
    node.make_cpuset("podqos-host")
    put(node.cpuset / "cgroup.procs", "1\n2\n3\n")  # 3 has ended
    for pid, flags in {1: 0, 2: 0x200000}.items():
        put(node.paths.proc / f"{pid}/stat", f"{pid} (a) b) S 0 0 0 0 0 {flags} 0")
    HostCpuset(str(node.cpuset), node.paths.proc).gather()
    assert (node.cpuset / "podqos-host/cgroup.procs").read_text() == "1"


def test_v1_moves_the_other_daemons_when_the_kernel_refuses_one(tmp_path, monkeypatch):
    node, moved = FakeNode(tmp_path, version=1), []
    put(node.cpuset / "cgroup.procs", "1\n2\n3\n")
    for pid in (1, 2, 3):
        put(node.paths.proc / f"{pid}/stat", f"{pid} (a) S 0 0 0 0 0 0 0")

    def write(path, pid):
        if pid == "2":
            raise OSError(errno.EINVAL, "refused")
        moved.append(pid)

    monkeypatch.setattr(host_cpuset, "write_file", write)
    with pytest.raises(OSError, match="refused"):
        HostCpuset(str(node.cpuset), node.paths.proc).gather()
    assert moved == ["1", "3"]
