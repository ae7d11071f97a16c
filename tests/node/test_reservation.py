"""Reservations under node-wide memory pressure, with default settings."""

import json
from pathlib import Path

from lab.node import container, pod
from lab.webhook import eventually
from tests.node.overrun import KUBEPODS, LRU, fully_booked, headroom, kubelet_paused, sizes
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
            for switch, knob in (("y", "min"), ("n", "low")):
                node.run(f"echo {switch} >{LRU}")
                eventually(lambda knob=knob: node.read(f"{KUBEPODS}/memory.{knob}") != "0", 90, 1)
                for kind in TO_LOSE:
                    found = press(node, kind, protected, twin)
                    print(case := f"multi-generation LRU {switch}, {kind}: {found}")
                    assert min(found["before"]) >= HELD * 0.95, f"inconclusive, too little held: {case}"
                    assert found["after"][1] <= HELD - TO_LOSE[kind], f"inconclusive, too little pressure: {case}"
                    assert found["after"][0] >= HELD * 0.95, f"not protected: {case}"
        finally:
            node.run(f"umount -l /mnt; echo {lru} >{LRU}")


def test_a_host_daemon_may_overrun_a_fully_booked_node_by_a_tenth(node, enforcer):
    capacity, _ = sizes(node)
    with fully_booked(node) as overrun:
        with headroom(node, 0):
            enforcer.start()
        print(uncapped := overrun(10))
        assert uncapped.oom_kills, "inconclusive: even with no headroom nothing is killed"

        enforcer.start()
        print(capped := overrun(10))
        assert capped.cached_before >= capped.protected > capacity // 2, "inconclusive: the reservation is not in use"
        assert capped.oom_kills == 0
        assert capped.overrun >= capacity // 10
        assert capped.cached_after >= capped.protected * 0.95
