import json
import subprocess
import sys

from webhook.cluster.client import PAGE_SIZE

FOLLOW = """
import pathlib, re, sys, threading
from webhook.cluster.client import Client
from webhook.cluster.watch import Watch
from webhook.core.objects import Node

nodes, listed = [], threading.Event()
on_list = lambda items: (nodes.extend(items), listed.set())
Watch(Client.connect(sys.argv[1]), "/api/v1/nodes", Node, on_list=on_list, on_event=print).start()
listed.wait(60)
print(len(nodes), re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def node():
    """Most of a real Node's weight is its image list and managed fields, which podqos never reads."""
    resources = {"cpu": "8", "memory": "32386520Ki", "pods": "110", "ephemeral-storage": "104845292Ki"}
    return {
        "metadata": {
            "name": "ip-10-0-0-1.eu-west-1.compute.internal",
            "labels": {f"topology.example.com/label-{n}": f"some-value-{n}" for n in range(25)},
            "annotations": {f"node.example.com/annotation-{n}": "x" * 60 for n in range(6)},
            "managedFields": [{"fieldsV1": {f"f:field-{n}": {} for n in range(100)}}] * 4,
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "images": [{"names": ["x" * 140, "y" * 70], "sizeBytes": 123456789}] * 50,
        },
    }


def test_five_thousand_nodes_are_listed_in_modest_memory(server):
    """The list's JSON alone is larger than the whole process may be."""
    items = json.dumps([node()] * PAGE_SIZE).encode()
    tokens = [b"next"] * (5000 // PAGE_SIZE - 1) + [b""]
    for token in tokens:
        server.answer(b'{"metadata": {"resourceVersion": "1", "continue": "%s"}, "items": ' % token, items, b"}")
    count, peak_kib = map(int, subprocess.check_output([sys.executable, "-c", FOLLOW, server.kubeconfig()]).split())
    print(f"{len(items) * len(tokens) >> 20} MiB of JSON, {peak_kib >> 10} MiB peak RSS")
    assert count == 5000
    assert peak_kib << 10 < len(items) * len(tokens)
