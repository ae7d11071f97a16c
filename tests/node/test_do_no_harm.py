"""One scenario with and without podqos, under the built-in policy. Nothing that a pod or the host meets may differ."""

import re
from contextlib import nullcontext

import pytest

from lab.node import container, pod
from lab.node.probes import failed_pods, grant_devices, leftovers, oom_kills, opens_device, reachable_cpus, swappable
from lab.webhook import eventually
from tests.node.overrun import fill_cache, sizes, take, without_swap

MIB = 1 << 20
STARTS = 80
BURSTABLE = {"requests": {"memory": "30Mi"}, "limits": {"memory": "60Mi"}}
ROOT = "/sys/fs/cgroup"


@pytest.mark.short
@pytest.mark.parametrize("nri", [True, False], ids=["nri", "loop"])
def test_no_pod_is_worse_off(node, enforcer, nri, done):
    node.configure(nri=nri)
    control = scenario(node, None)
    done(f"without podqos: {control}")
    assert control == {
        "failed starts": 0,
        "OOM kills": {"pod": 0, "host": 0},
        "evicted": [],
        "operator's values kept": True,
        "while it runs": {"opens device": {True}, "oom.group": {"1"}},
        "after it has left": {"opens device": {True}, "oom.group": {"1"}},
    }, "inconclusive: the node misbehaves by itself"
    outcome = scenario(node, enforcer)
    done(f"with podqos: {outcome}")
    assert outcome == control


def scenario(node, enforcer):
    """Return what the pods and the operator met. With no `enforcer`, nothing of podqos runs."""
    outcome = {}
    node.apply(pod("unmanaged", container(**BURSTABLE)))
    with node.webhook() if enforcer else nullcontext():
        node.start_pods(pod("older", container(**BURSTABLE)))
        cgroups = with_devices(node, "unmanaged", "older")
        if enforcer:
            enforcer.start()
            eventually(lambda: enforcer.status()["path"] == ("nri" if node.settings.nri else "loop"), 60, 1)
        pinned = container(limits={"cpu": "1", "memory": "60Mi"})
        asks = {"podqos.io/exclusive-cpus": "dedicated"}
        node.start_pods(pod("newer", container(**BURSTABLE)), pod("pinned", pinned, annotations=asks))
        cgroups |= with_devices(node, "newer", "pinned")
        if enforcer:
            assert eventually(lambda: swappable(node, cgroups["newer"], 8 * MIB)), "inconclusive: podqos does not act"
            assert len(reachable_cpus(node, cgroups["pinned"])) == 1
        outcome["while it runs"] = holders(node, cgroups)
        node.delete_pods("pinned")  # the restarts need the CPU
        del cgroups["pinned"]
        outcome["failed starts"] = failed_starts(node)
        outcome |= under_pressure(node)
        outcome["operator's values kept"] = operators_values_stay(node, enforcer)
    outcome["after it has left"] = holders(node, cgroups)
    assert leftovers(node) == []
    node.delete_pods()
    return outcome


def with_devices(node, *pods):
    """Give the pods a device as a hook does, and return their cgroups."""
    node.wait_ready(*pods)
    cgroups = {name: node.cgroup(name) for name in pods}
    for cgroup in cgroups.values():
        assert not opens_device(node, cgroup)
        grant_devices(node, cgroup)
    return cgroups


def holders(node, cgroups):
    return {
        "opens device": {opens_device(node, cgroup) for cgroup in cgroups.values()},
        "oom.group": {node.read(f"{cgroup}/memory.oom.group") for cgroup in cgroups.values()},
    }


def failed_starts(node):
    cursor = node.run("journalctl -n 0 --show-cursor").stdout.split()[-1]

    def starts():
        log = node.run(f"journalctl -u containerd -o cat --after-cursor '{cursor}'").stdout
        return re.findall(r'StartContainer for \S+ (returns successfully|failed)"', log)

    # One container each. Under emulation containerd fails a start by itself if a sibling ends just then: it replaces
    # their shim's socket whenever a dial takes 100 ms.
    names = [f"restarting-{number}" for number in range(6)]
    node.apply(*(pod(name, container(**BURSTABLE, command=["true"])) for name in names))
    eventually(lambda: len(starts()) >= STARTS, 900, 10)
    found = starts()  # before the deletion, which may cut one short
    node.delete_pods(*names)
    print(f"{found.count('failed')} of {len(found)} starts failed")
    return found.count("failed")


def under_pressure(node):
    """One pod books the rest of the node and fills that with page cache. Then a pod, and the host, take 1,000 MiB."""
    _, allocatable = sizes(node)
    booked = allocatable - 128
    node.start_pods(pod("booked", container(requests={"memory": f"{booked}Mi"})), pod("best-effort"))
    kills = {}
    with without_swap(node):
        for name, cgroup in {"pod": node.cgroup("best-effort"), "host": None}.items():
            before = oom_kills(node)
            with fill_cache(node, node.cgroup("booked"), booked) as cached:
                assert cached() > booked - 700, "inconclusive: the node is not full"
                print(f"the {name} took {take(node, 1000, cgroup)} MiB")
            kills[name] = oom_kills(node) - before
    failed = failed_pods(node)
    node.delete_pods("booked", "best-effort")
    return {"OOM kills": kills, "evicted": failed}


def operators_values_stay(node, enforcer):
    """Set values beside podqos's, through systemd and straight to files. Then podqos changes its sums, and leaves."""
    kubepods = f"{ROOT}/{node.kubepods}"
    values = {f"{ROOT}/system.slice/memory.{name}": 512 * MIB for name in ("min", "low")}
    by_file = {f"{kubepods}/memory.low": 900 * MIB, f"{kubepods}/memory.min": 64 * MIB}
    protect = "systemctl set-property --runtime system.slice MemoryMin={0} MemoryLow={0}"

    def kept():
        return all(int(node.read(file)) >= value for file, value in (values | by_file).items())

    node.run("\n".join([protect.format("512M"), *(f"echo {value} >{file}" for file, value in by_file.items())]))
    try:
        seen = [kept()]
        node.start_pods(pod("large", container(requests={"memory": "1Gi"})))
        seen.append(kept())
        node.delete_pods("large")
        seen.append(kept())
        if enforcer:
            enforcer.stop()
            enforcer.once("--restore")
        return all(seen) and {file: int(node.read(file)) for file in values | by_file} == values | by_file
    finally:
        node.run(protect.format(0) + "; rm -r /run/systemd/system.control/system.slice.d")
        if node.settings.driver == "systemd":
            node.run("systemctl set-property --runtime kubepods.slice MemoryMin=0 MemoryLow=0")
        node.run("\n".join(f"echo 0 >{file}" for file in by_file))
