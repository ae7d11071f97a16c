"""Starts the webhook on loopback, sends it the pods in this folder as an API server would, and shows its answers."""

import base64
import http.client
import json
import ssl
import subprocess
import sys
from pathlib import Path

import jsonpatch

from webhook.cli.output import print_table
from webhook.core.asks import DECISION, QOS_CLASS
from webhook.core.record import read_record
from webhook.core.swap import describe_size
from webhook.manifests.reader import read_paths

HERE = Path(__file__).parent


def admit(connection, pod):
    """The pod as the API server would store it, and the warnings that kubectl would print."""
    request = {"uid": "demo", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "default", "object": pod}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    connection.request("POST", "/mutate", json.dumps(review), {"Content-Type": "application/json"})
    response = json.load(connection.getresponse())["response"]
    return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response["patch"]))), response.get("warnings", [])


def show(connection):
    rows, warnings = [], []
    for document in read_paths([str(HERE)], recursive=False):
        name = document.body["metadata"]["name"]
        pod, said = admit(connection, document.body["spec"].get("template", document.body))
        warnings += [f"{name}: {warning}" for warning in said]
        annotations = pod["metadata"]["annotations"]
        for record, spec in zip(read_record(annotations[DECISION]).containers, pod["spec"]["containers"], strict=True):
            sizes = map(describe_size, (record.swap_bytes, record.memory_reservation_bytes))
            limit = spec.get("resources", {}).get("limits", {}).get("memory", "-")
            rows.append([name, annotations[QOS_CLASS], record.name, *sizes, limit, str(record.exclusive_cpus)])
    print_table(["POD", "CLASS", "CONTAINER", "SWAP", "RESERVATION", "MEMORY LIMIT", "EXCLUSIVE CPUS"], rows)
    print("", *warnings, sep="\n")
    print("\nFor the reasons: .venv/bin/podqos preview -f examples --policy examples/policy/policy.yaml")


def main():
    podqos = Path(sys.executable).with_name("podqos")
    command = [podqos, "serve", "--port=0", "--drain-seconds=0", "--policy", HERE / "policy" / "policy.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            logged = {}
            while "port" not in logged:
                line = server.stderr.readline()
                if not line.startswith("{"):
                    sys.exit(f"the webhook did not start: {line}{server.stderr.read()}")
                logged |= json.loads(line)
            print(f"The webhook is on https://127.0.0.1:{logged['port']}, for nodes with 32Gi and 8Gi of swap.\n")
            context = ssl.create_default_context(cafile=logged["ca"])
            connection = http.client.HTTPSConnection("127.0.0.1", logged["port"], context=context, timeout=20)
            show(connection)
            connection.close()
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    main()
