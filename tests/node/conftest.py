"""One guest runs at a time. PODQOS_NODES=a,b uses guests from `python -m lab.node up` and boots none.

PODQOS_GUEST="debian=14 runtime=crun" changes what the cgroup v2 guests are made of.
"""

import os
import re
import time

import pytest
import yaml

from lab.node import Enforcer, Node
from tests.node.release import prepared

DEFAULTS = {"cpu_policy": "none", "swap_behavior": "NoSwap", "nri": False, "kubelet": {}}
GUESTS = {
    "v2": {"cgroup": "v2", "layout": "kubeadm"},
    "v1": {"cgroup": "v1"},
    "scattered": {"cgroup": "v2", "layout": "scattered"},
}
_PART = re.compile(r"(\w+)=(\w+)")


def pytest_generate_tests(metafunc):
    by_itself = any(mark.args[0] == "guest" for mark in metafunc.definition.iter_markers("parametrize"))
    if "guest" in metafunc.fixturenames and not by_itself:
        marker = metafunc.definition.get_closest_marker("cgroup")
        metafunc.parametrize("guest", marker.args if marker else ["v2"], indirect=True, scope="session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Groups the tests by guest, so that each boots once."""
    items.sort(key=lambda item: list(GUESTS).index(item.callspec.params["guest"]) if _has_guest(item) else 0)


def _has_guest(item):
    return hasattr(item, "callspec") and "guest" in item.callspec.params


def _attach(names, wanted):
    for node in map(Node.attach, names.split(",")):
        if wanted.items() <= vars(node.settings).items():
            return node
    flags = " ".join(f"--{name} {value}" for name, value in wanted.items())
    pytest.fail(f"PODQOS_NODES={names} has no guest booted with {flags}; add one, or deselect these tests")


@pytest.fixture(scope="session")
def hardware():
    return {"cores": 2}


@pytest.fixture(scope="session")
def guest(request, hardware):
    """The node as the last test left it. Prefer `node`."""
    names, wanted = os.environ.get("PODQOS_NODES"), GUESTS[request.param] | hardware
    if request.param != "v1":
        wanted |= {key: yaml.safe_load(value) for key, value in _PART.findall(os.environ.get("PODQOS_GUEST", ""))}
    with _attach(names, wanted) if names else Node(**wanted) as node:
        yield node


@pytest.fixture
def node(guest, request):
    """The node, configured as the test's `node` marker says. The default namespace's pods are deleted afterwards."""
    marker = request.node.get_closest_marker("node")
    guest.configure(**DEFAULTS | (marker.kwargs if marker else {}))
    yield guest
    guest.resume_api()
    guest.delete_pods()


@pytest.fixture
def enforcer(node):
    """Not yet started. What it changed is restored afterwards."""
    handle = Enforcer(node)
    yield handle
    print(handle.logs())  # pytest shows it when the test fails
    handle.reset()


@pytest.fixture
def release(node, enforcer):
    """Not yet installed. `enforcer` is never started: its teardown restores the node, should the test fail."""
    with prepared(node) as handle:
        yield handle


@pytest.fixture
def done():
    """Prints when each step of a long test ended, which `pytest -rP` shows."""
    started = time.monotonic()
    return lambda step: print(f"{time.monotonic() - started:4.0f} s  {step}", flush=True)
