import tempfile
from pathlib import Path

import pytest

from lab.fake_node import FakeNode
from tests.enforcer.nri.runtime import Runtime
from webhook.enforcer.nri import plugin, replies


@pytest.fixture
def node(request, tmp_path):
    node = FakeNode(tmp_path, **getattr(request, "param", {}))
    node.run()
    return node


@pytest.fixture
def runtime(node, monkeypatch):
    monkeypatch.setattr(plugin, "REDIAL_SECONDS", 0.01)
    monkeypatch.setattr(replies, "LOCK_SECONDS", 0.05)
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        runtime = Runtime(node, Path(folder, "nri.sock"))
        with runtime.listener:
            runtime.connect()
            yield runtime
            runtime.stop()
