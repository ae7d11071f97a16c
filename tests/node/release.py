"""The chart, with the built image, on a node."""

import json
import time
from contextlib import contextmanager

import yaml

from lab.chart import CHART
from lab.node.host import PROJECT
from lab.node.image import REPOSITORY, TAG, image_archive
from lab.node.pods import IMAGE
from lab.webhook import eventually

EXAMPLES = PROJECT / "examples"
KINDS = "all,configmap,secret,serviceaccount,pdb,role,rolebinding,clusterrole,clusterrolebinding"
KINDS += ",priorityclass,mutatingwebhookconfiguration,validatingwebhookconfiguration"


def settings(status, name, container_name):
    [found] = [each for each in status["nodes"][0]["pods"] if each["name"] == name]
    [found] = [each for each in found["containers"] if each["name"] == container_name]
    return {each["name"]: each for each in found["settings"]}


class Release:
    def __init__(self, node):
        self.node = node
        self.values = {
            "image": {"repository": REPOSITORY, "tag": TAG},
            "policy": yaml.safe_load((EXAMPLES / "policy" / "policy.yaml").read_text()),
        }

    def helm(self, *args, **options):
        return self.node.helm(*args, "--namespace=podqos", **options)

    def deploy(self, verb="upgrade", *flags, **changes):
        self.helm(verb, "podqos", CHART, "--values=-", "--wait", *flags, input=json.dumps(self.values | changes))
        self.values |= changes

    def connect(self):
        """Routes the API server to the webhook's Service and replicas, as in a cluster. Returns the Service's IP."""
        address = self.node.expose("podqos-webhook", namespace="podqos")
        [subset] = eventually(lambda: self.node.get("endpoints", "podqos-webhook", "podqos").get("subsets"))
        for replica in (*subset.get("addresses", ()), *subset.get("notReadyAddresses", ())):
            self.node.tunnel(replica["ip"], subset["ports"][0]["port"])
        eventually(lambda: self.node.podqos("status", "--webhook-only", check=False).returncode == 0, 60, 1)
        return address

    def set_policy(self, **changes):
        self.deploy(policy=self.values["policy"] | changes)

    def nudge(self):
        """Touching a pod makes the kubelet deliver its ConfigMap now, not in a minute or two."""
        self.node.kubectl("annotate", "-n", "podqos", "pod", "--all", "--overwrite", f"nudge={time.time()}")

    def wait_for(self, check):
        def nudged():
            self.nudge()
            return check()

        return eventually(nudged, 120, 3)

    def status(self, *flags):
        result = self.node.podqos("status", "-o", "json", *flags, check=False)
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout) | {"clean": result.returncode == 0}

    def clean_status(self, *flags):
        status = self.status(*flags)
        assert status["clean"], json.dumps(status, indent=1)
        return status

    def processes(self):
        pods = self.node.http.get("/api/v1/namespaces/podqos/pods").json()["items"]
        statuses = [status for each in pods for status in each["status"].get("containerStatuses", [])]
        ids = {status.get("containerID") for status in statuses if status["name"] in ("webhook", "enforcer")}
        return ids - {None}  # one that is being created has none

    def leftovers(self):
        return self.node.kubectl("get", KINDS, "-A", "-l", "podqos.io/install", "-o", "name").stdout.split()


@contextmanager
def prepared(node):
    node.load_image(image_archive())
    node.run(f"ctr -n k8s.io images tag --force {IMAGE} docker.io/library/busybox:1.37")
    node.start_proxy()
    handle = Release(node)
    yield handle
    print(node.kubectl("get", "pods,events", "-n", "podqos").stdout)  # pytest shows these when the test fails
    print(node.kubectl("logs", "-n", "podqos", "-l", "podqos.io/install", "--prefix", "--tail=30", check=False).stdout)
    handle.helm("uninstall", "podqos", "--no-hooks", "--ignore-not-found")
    node.kubectl("delete", "deployments,pods", "--all", "--grace-period=1")
    node.kubectl("delete", "pods", "--all", "--grace-period=1")
    node.kubectl("delete", "namespace", "podqos", "--ignore-not-found")
    node.run("systemctl stop kube-proxy; nft delete table ip kube-proxy")
