"""Reservations under node-wide memory pressure."""

import json
from pathlib import Path

from lab.node import container, pod
from lab.node.enforcer import EMPTY_POLICY
from lab.node.probes import oom_kills
from lab.webhook import eventually
from tests.node.overrun import (
    LRU,
    PROTECTION_MIN,
    fill_cache,
    fully_booked,
    headroom,
    kubelet_paused,
    sizes,
    take,
    without_swap,
)
from tests.node.pressure import HELD

# Little more than is held, because the kernel lends unused protection to the twin.
REQUEST = 112
# MiB that the twin must lose. Anonymous memory can go no further than the swap that podqos grants.
TO_LOSE = {"cache": 60, "anon": 25}


def press(node, kind, protected, twin):
    script = Path(__file__).with_name("pressure.py").read_text()
    command = f"systemd-run --quiet --pipe --collect python3 - {kind} {protected} {twin} {TO_LOSE[kind]}"
    return json.loads(node.run(command, input=script).stdout)


def test_a_protected_pod_keeps_the_memory_that_its_twin_loses(node, enforcer):
    app = container(requests={"memory": f"{REQUEST}Mi"})
    with node.webhook():
        node.start_pods(pod("protected", app), pod("twin", app, annotations={"podqos.io/memory-reservation": "none"}))
    protected, twin, lru = node.cgroup("protected"), node.cgroup("twin"), node.read(LRU)
    enforcer.start()

    with kubelet_paused(node):
        node.run("mount -t ramfs pin /mnt")
        try:
            for switch, knob, policy in (("n", "low", EMPTY_POLICY), ("y", "min", PROTECTION_MIN)):
                node.run(f"echo {switch} >{LRU}")
                enforcer.set_policy(policy)
                eventually(lambda knob=knob: node.read(f"/sys/fs/cgroup/{node.kubepods}/memory.{knob}") != "0", 90, 1)
                for kind in TO_LOSE:
                    found = press(node, kind, protected, twin)
                    print(case := f"multi-generation LRU {switch}, {kind}: {found}")
                    assert min(found["before"]) >= HELD * 0.95, f"inconclusive, too little held: {case}"
                    assert found["after"][1] <= HELD - TO_LOSE[kind], f"inconclusive, too little pressure: {case}"
                    assert found["after"][0] >= HELD * 0.95, f"not protected: {case}"
        finally:
            node.run(f"umount -l /mnt; echo {lru} >{LRU}")


def test_under_protection_min_a_host_daemon_may_overrun_a_fully_booked_node_by_a_tenth(node, enforcer):
    capacity, _ = sizes(node)
    with fully_booked(node) as overrun:
        with headroom(node, 0):
            enforcer.start(policy=PROTECTION_MIN)
        print(uncapped := overrun(10))
        assert uncapped.oom_kills, "inconclusive: even with no headroom nothing is killed"

        enforcer.start()
        print(capped := overrun(10))
        assert capped.cached_before >= capped.protected > capacity // 2, "inconclusive: the reservation is not in use"
        assert capped.oom_kills == 0
        assert capped.overrun >= capacity // 10
        assert capped.cached_after >= capped.protected * 0.95


def test_under_protection_min_a_pod_gets_what_the_cap_leaves(node, enforcer):
    """It meets kubepods' limit before the node's, and there only the protection of kubepods' children counts."""
    capacity, allocatable = sizes(node)
    with node.webhook():
        node.start_pods(pod("booked", container(requests={"memory": f"{allocatable}Mi"})), pod("best-effort"))
    enforcer.start(policy=PROTECTION_MIN)
    booked, best_effort, kills = node.cgroup("booked"), node.cgroup("best-effort"), oom_kills(node)
    limit = f"/sys/fs/cgroup/{node.kubepods}/memory.max"
    with kubelet_paused(node), without_swap(node), fill_cache(node, booked, allocatable) as cached:
        # As on a node that reserves enough for its daemons, so that the pods' limit is what is reached.
        before, protected = node.read(limit), enforcer.status()["protectedBytes"] >> 20
        node.run(f"echo {protected + capacity // 12}M >{limit}")
        try:
            assert cached() > protected + capacity // 20, "inconclusive: the reservation is not in use"
            assert take(node, capacity // 16, best_effort) >= capacity // 16
        finally:
            node.run(f"echo {before} >{limit}")
    assert oom_kills(node) == kills
