"""inotify wakes the loop, and its limits cost only time."""

import errno
import shutil

import pytest
from inotify_simple import Event, INotify, flags

from lab.fake_node import container
from webhook.enforcer.changes import Changes


@pytest.fixture
def changes(node):
    node.add_pod("p", container(memory="1Gi"))
    changes = Changes()
    assert changes.follow(node.enforcer, node.run()) and not changes.wait(0)
    return changes


@pytest.mark.parametrize("overflow", [False, True])
def test_a_cgroup_that_is_made_anew_is_watched_anew(node, changes, monkeypatch, overflow):
    shutil.rmtree(node.memory / node.cgroups["p/app"])
    node.start("p", "app")
    with monkeypatch.context() as patch:
        if overflow:
            patch.setattr(INotify, "read", lambda *_: [Event(-1, flags.Q_OVERFLOW, 0, "")])
        assert changes.wait(0)
    assert changes.follow(node.enforcer, node.run()) and not changes.wait(0)
    node.overwrite("p/app", "memory.low", 0)
    assert changes.wait(0)


def test_out_of_watches_it_gives_its_own_back_and_does_not_spin(node, changes, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "refused")

    node.add_pod("new", container(memory="1Gi"))
    with monkeypatch.context() as patch:
        patch.setattr(INotify, "add_watch", refuse)
        assert not changes.follow(node.enforcer, node.run()) and "polled" in changes.problem
    node.overwrite("p/app", "memory.low", 0)
    assert not changes.wait(0)
    assert changes.follow(node.enforcer, node.run()) and changes.problem is None
