"""Starting, dying, observing and leaving do no harm."""

import pytest

from lab.node import container, pod
from lab.node.enforcer import EMPTY_POLICY, UNIT
from lab.node.probes import daemon, reachable_cpus, snapshot, swappable
from lab.webhook import eventually

# The pass is under way once a top-level cgroup has changed.
KILL_IN_MID_PASS = """
import glob, os, sys, time
files = glob.glob("/sys/fs/cgroup/*/cpuset.cpus.effective") + glob.glob("/sys/fs/cgroup/*/memory.low")
def read():
    return [open(file).read() for file in files]
before = read()
while read() == before:
    time.sleep(0.002)
os.kill(int(open(f"/sys/fs/cgroup/system.slice/{sys.argv[1]}.service/cgroup.procs").read()), 9)
"""


@pytest.fixture
def operators_cpus(node):
    allow = "systemctl set-property --runtime system.slice AllowedCPUs="
    node.run(f"{allow}0-2")
    yield {0, 1, 2}
    node.run(f"{allow}0-3; {allow}")  # the kernel refuses to empty a set


def test_nothing_is_lost_and_everything_is_given_back(node, operators_cpus, enforcer):
    memory = {"requests": {"memory": "64Mi"}, "limits": {"memory": "128Mi"}}
    node.apply(pod("older", container(**memory)))
    app = container(**{key: value | {"cpu": "2"} for key, value in memory.items()})
    with node.webhook():
        node.start_pods(pod("web", app, annotations={"podqos.io/exclusive-cpus": "dedicated"}))
    node.wait_ready("older")
    web, older, original = node.cgroup("web"), node.cgroup("older"), snapshot(node)

    def assert_enforced():
        assert snapshot(node) == enforced
        return True

    def assert_restored():
        assert snapshot(node) == original
        assert swappable(node, web) == 0
        assert reachable_cpus(node, daemon(node)) == operators_cpus
        return True

    assert "observing" in enforcer.once("--once", "--observe", check=False).stdout
    assert snapshot(node) == original
    assert not node.run("ls -d /run/podqos", check=False).stdout

    enforcer.start(wait=False)
    node.python(KILL_IN_MID_PASS, UNIT, timeout=300)
    interrupted = snapshot(node)
    enforcer.start()
    enforced = snapshot(node)
    assert original != interrupted != enforced
    assert swappable(node, web) > 0
    assert (reachable_cpus(node, web), reachable_cpus(node, daemon(node))) == ({2, 3}, {0, 1})
    assert swappable(node, older) == 0
    assert node.run(f"cat {older}/memory.{{low,min}}").stdout.split() == ["0", "0"]

    with node.api_outage():
        node.run(f"echo 0 >{web}/memory.swap.max")
        eventually(assert_enforced)
        enforcer.kill()
        enforcer.start(wait=False)
        assert eventually(lambda: "enforcing" in enforcer.logs(), 120, 1)
        assert_enforced()
    enforcer.wait_ready()
    assert enforcer.metric("podqos_enforcer_writes_total") == 0

    enforcer.set_policy(f"{EMPTY_POLICY}enforcement: restore\n")
    eventually(assert_restored)
    enforcer.set_policy(EMPTY_POLICY)
    eventually(assert_enforced)
    enforcer.stop()
    enforcer.once("--restore")
    node.run("systemctl daemon-reload")
    assert_restored()
