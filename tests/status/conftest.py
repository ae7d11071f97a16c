import pytest

from lab.fake_install import CONFIGURATION, fake_install
from lab.fake_node import FakeNode, container
from lab.webhook import eventually


@pytest.fixture(scope="package")
def installed():
    with fake_install() as cluster:
        yield cluster


@pytest.fixture
def cluster(installed):
    installed.register()
    yield installed
    installed.kubelet.answers.clear()
    for path in (CONFIGURATION, "/api/v1/namespaces/podqos/pods?gracePeriodSeconds=0", "/api/v1/nodes"):
        installed.plane.http.delete(path)
    eventually(lambda: not installed.plane.http.get("/api/v1/namespaces/podqos/pods").json()["items"])


@pytest.fixture
def node(tmp_path):
    node = FakeNode(tmp_path)
    node.add_pod("web", container(memory="1Gi"))
    node.add_pod("db", container(cpu="2/2", memory="1Gi/1Gi"), asks={"exclusive-cpus": "dedicated"}, tier=None)
    return node
