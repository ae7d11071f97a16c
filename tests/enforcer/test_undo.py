import itertools
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.fake_node import FakeNode, Killed, container
from webhook.enforcer.journal import Journal, parse_journal

# Nodes hold journals like this one across an upgrade. Never edit it.
FROZEN = b"""{"version":1,"values":{"kubepods.slice":{"low":{"original":"0","ours":["4096"]},"min":{"original":"0",
"ours":["0","8192"]}},"kubepods/pod1/c":{"swap":{"original":"max","ours":["0"]},"soft":{"original":"max","ours":["0"]},
"swappiness":{"original":"60","ours":["0"]},"cpus":{"original":"","ours":["2-3"]}}},"pins":{"1/app":"2-3"},
"admitted":["1"]}"""


def busy(node):
    node.add_pod("p", container(cpu="2/2", memory="128Mi/1Gi"), asks={"exclusive-cpus": "dedicated"})
    return node


def test_the_first_journal_format_still_opens():
    kept, frozen = msgspec.json.decode(msgspec.json.encode(parse_journal(FROZEN))), msgspec.json.decode(FROZEN)
    assert {key: kept[key] for key in frozen} == frozen


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'{"version":2}',
        FROZEN.replace(b"kubepods/", b"../"),
        FROZEN.replace(b"4096", b"x"),
        FROZEN.replace(b'"pins":{', b'"pins":{"2/app":"3-4",'),
    ],
)
def test_an_unreadable_journal_holds_the_node_still(node, data):
    node.enforcer.journal.path.write_bytes(data)
    [problem] = busy(node).run().problems
    assert "journal.json" in problem
    assert (node.writes, node.enforcer.journal.path.read_bytes()) == ([], data)


def test_an_unwritable_journal_holds_the_node_still(node):
    node.paths.state.rmdir()
    assert "cannot write" in busy(node).run().problems[0]
    assert node.writes == []


def test_one_enforcer_a_node(node):
    node.enforcer.journal.lock()
    with pytest.raises(ValueError, match="another enforcer"):
        Journal(node.paths.state).lock()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("by_flag", [True, False])
def test_observing_writes_nothing(tmp_path, version, by_flag):
    node = busy(FakeNode(tmp_path, version=version))
    node.restart(observe=True) if by_flag else node.set_policy(enforcement="observe")
    before = node.snapshot()
    assert {each.state for each in node.run().result.differences.values()} == {"observing"}
    assert (node.snapshot(), node.systemd.units, list(node.paths.state.iterdir())) == (before, {}, [])


@pytest.mark.parametrize("policy", [{"enforcement": "restore"}, {"defaults": {"memory": {"reservation": "unmanaged"}}}])
def test_switching_off_restores_only_what_is_still_ours(node, policy):
    busy(node).run()
    node.overwrite("system.slice", "memory.low", 4096)
    node.set_policy(**policy)
    node.restart()
    node.run()
    assert [node.read(name, "low") for name in ("p/app", "p", node.root, "system.slice")] == ["0", "0", "0", "4096"]


@pytest.mark.parametrize("gone", ["before", "meanwhile"])
def test_restoring_ends_where_systemd_turns_the_cpuset_controller_off(node, gone):
    busy(node).run()
    file = Path(node.enforcer.cgroups.file("system.slice", "cpus"))
    if gone == "before":
        file.unlink()
    else:
        node.systemd.set = lambda unit, values: unit == "system.slice" and file.unlink(missing_ok=True)
    result, problems = node.enforcer.restore()
    assert (result.differences, problems, file.exists(), node.enforcer.journal.entries) == ({}, [], False, 0)


def test_restoring_takes_no_swap_that_a_container_needs(node):
    busy(node).run()
    node.overwrite("p/app", "memory.swap.current", 1 << 20)
    node.overwrite("p/app", "memory.stat", f"anon {1 << 30}")
    result, _ = node.enforcer.restore()
    assert [each.state for each in result.differences.values()] == ["pending"]
    assert node.read("p/app", "swap") != "0"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("killed_in", ["pass", "restore"])
@pytest.mark.parametrize("then", ["pass", "restore"])
def test_a_crash_between_any_two_writes_loses_nothing(tmp_path, version, killed_in, then):
    node = busy(FakeNode(tmp_path, version=version))
    original = node.snapshot()
    node.run()
    enforced = node.snapshot()
    node.enforcer.restore()
    for writes in itertools.count():
        if killed_in == "restore":
            node.run()
        node.writes_left = writes
        try:
            node.run() if killed_in == "pass" else node.enforcer.restore()
            break
        except Killed:
            node.writes_left = None
        node.restart()
        if then == "pass":
            node.run()
            assert node.snapshot() == enforced
        node.enforcer.restore()
        assert node.snapshot() == original
    assert writes > 5


CONTAINERS = st.fixed_dictionaries(
    {}, optional={"cpu": st.sampled_from(["100m", "1/1", "2/2"]), "memory": st.sampled_from(["1G", "1G/2G", "1G/1G"])}
)
PODS = st.tuples(st.lists(CONTAINERS, min_size=1, max_size=2), st.sampled_from(["auto", "dedicated"]))


@settings(max_examples=25)
@given(st.sampled_from([1, 2]), st.sampled_from(["systemd", "cgroupfs"]), st.lists(PODS, max_size=3), st.booleans())
def test_a_second_pass_writes_nothing_and_restore_gives_the_original(version, driver, pods, operator):
    with tempfile.TemporaryDirectory() as folder:
        node = FakeNode(Path(folder), version=version, driver=driver)
        if operator:
            node.overwrite("system.slice", "cpuset.cpus", "0-4")
        for number, (resources, cpus) in enumerate(pods):
            containers = [container(f"c{index}", **each) for index, each in enumerate(resources)]
            node.add_pod(f"p{number}", *containers, asks={"exclusive-cpus": cpus})
        original = node.snapshot()
        node.run()
        for _ in ("running", "restarted"):
            node.run()
            assert node.writes == []
            node.restart()
        node.enforcer.restore()
        assert (node.snapshot(), node.enforcer.journal.path.exists()) == (original, False)
