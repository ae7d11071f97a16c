import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.control_plane import ControlPlane
from lab.tools import KUBERNETES_VERSION
from webhook.cluster.client import Client, ClusterError
from webhook.core.objects import Node

NODES = "/api/v1/nodes"


@pytest.fixture(scope="module")
def plane():
    """Not the shared control plane, which a restart and stray Nodes would disturb."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def client(plane):
    client = Client.connect(str(plane.kubeconfig))
    yield client
    client.request("DELETE", NODES)


def create(client, name):
    client.request("POST", NODES, body={"metadata": {"name": name}, "status": {"capacity": {"memory": "32Gi"}}})


def test_lists_are_paged_and_threads_share_a_client(client):
    names = [f"node-{number:02}" for number in range(25)]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda name: create(client, name), names))
    assert [len(page.items) for page in client.pages(NODES, query={"limit": 10})] == [10, 10, 5]
    assert [node.metadata.name for node in client.list(NODES, Node, query={"limit": 10})] == names


def test_objects_and_refusals_are_decoded(client):
    create(client, "one")
    assert client.version() == f"v{KUBERNETES_VERSION.rpartition('.')[0]}"
    assert client.get(f"{NODES}/one", Node).status.capacity == {"memory": "32Gi"}
    with pytest.raises(ClusterError, match='nodes "two" not found') as caught:
        client.get(f"{NODES}/two", Node)
    assert caught.value.status == 404


def test_the_kubeconfigs_impersonation_holds(plane, tmp_path):
    config = json.loads(plane.kubeconfig.read_text())
    extra = {"example.com/Team": ["a", "b"]}
    config["users"][0]["user"] |= {"as": "zoë", "as-uid": "7", "as-groups": ["x,y", "z"], "as-user-extra": extra}
    (tmp_path / "config").write_text(json.dumps(config))
    client = Client.connect(str(tmp_path / "config"))
    review = json.loads(client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={}))
    by_kubectl = plane.kubectl("auth", "whoami", "-ojson", "--kubeconfig", tmp_path / "config").stdout
    assert review["status"] == json.loads(by_kubectl)["status"]
    assert review["status"]["userInfo"]["username"] == "zoë"
    with pytest.raises(ClusterError, match="403"):
        list(client.list(NODES, Node))


def test_a_watch_follows_events_across_a_restart(plane, client, follow, eventually):
    create(client, "listed")
    watch, state = follow(client, NODES, Node)
    eventually(lambda: watch.synced)
    create(client, "added")
    patch = {"spec": {"unschedulable": True}}
    client.request("PATCH", f"{NODES}/listed", body=patch, content_type="application/merge-patch+json")
    eventually(lambda: "added" in state.objects and state.objects["listed"].spec.unschedulable)

    plane.restart_apiserver()
    client.request("DELETE", f"{NODES}/listed")
    eventually(lambda: list(state.objects) == ["added"] and watch.error is None, timeout=60)


def test_a_quiet_watch_stays_fresh_without_listing_again(client, follow, eventually):
    watch, state = follow(client, NODES, Node, idle_timeout=3.4)
    eventually(lambda: watch.synced and watch.age() > 1)
    eventually(lambda: watch.age() < 1)
    assert (watch.error, state.lists) == (None, 1)
