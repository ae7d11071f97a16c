"""The peer: a QoS webhook as kopf's documentation would have it written. It does less than podqos does."""

import json
import os

import kopf
from kubernetes.utils import parse_quantity


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["WEBHOOK_PORT"]),
        certfile=os.environ["WEBHOOK_CERT"],
        pkeyfile=os.environ["WEBHOOK_KEY"],
    )


@kopf.on.login()
def login(**kwargs: object) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**kwargs)


# Async, which spares kopf a trip to its thread pool.
@kopf.on.mutate("v1", "pods", id="mutate", operations=["CREATE"])
async def mutate(spec: kopf.Spec, patch: kopf.Patch, **_: object) -> None:
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    amounts = [(_amounts(container, "requests"), _amounts(container, "limits")) for container in containers]
    if not any(requests or limits for requests, limits in amounts):
        qos_class = "BestEffort"
    elif all(len(limits) == 2 and requests == limits for requests, limits in amounts):
        qos_class = "Guaranteed"
    else:
        qos_class = "Burstable"
    figures = [
        {"name": container["name"], "memoryReservationBytes": int(requests.get("memory", 0))}
        for container, (requests, _) in zip(containers, amounts, strict=True)
    ]
    patch.metadata.annotations["podqos.io/qos-class"] = qos_class
    patch.metadata.annotations["podqos.io/decision"] = json.dumps({"containers": figures})


def _amounts(container: dict, kind: str) -> dict:
    given = container.get("resources", {}).get(kind, {})
    return {name: amount for name in ("cpu", "memory") if name in given and (amount := parse_quantity(given[name]))}
