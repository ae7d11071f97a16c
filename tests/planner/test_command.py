"""`podqos plan`, run as a user runs it."""

import json
import os
import pty
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from lab.webhook import PODQOS

EXAMPLES = Path(__file__).parents[2] / "examples"
GROUPS = {"Deployment": "apps", "ReplicaSet": "apps", "StatefulSet": "apps", "DaemonSet": "apps", "Job": "batch"}
GROUPS |= {"CronJob": "batch", "HorizontalPodAutoscaler": "autoscaling", "PodDisruptionBudget": "policy"}
GROUPS |= {"RuntimeClass": "node.k8s.io", "Rollout": "argoproj.io"}
GI = 1 << 30


def thing(kind, name, metadata=None, **fields):
    version = f"{GROUPS.get(kind, '')}/v1".lstrip("/")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def spec(cpu="1", memory="1Gi", **fields):
    requests = {"cpu": cpu, "memory": memory}
    return {"containers": [{"name": "app", "image": "app", "resources": {"requests": requests}}], **fields}


def workload(kind, name, pod_spec=None, metadata=None, **fields):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec or spec()}
    return thing(kind, name, metadata, spec={"template": template, **fields})


def owned_by(kind, name):
    return {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}]}


def running(name, node, metadata=None, phase="Running", **fields):
    return thing("Pod", name, metadata, spec=spec(nodeName=node, **fields), status={"phase": phase})


def node(name, cpu="4", metadata=None, **fields):
    size = {"cpu": cpu, "memory": "16Gi", "pods": "110"}
    return thing("Node", name, metadata, status={"capacity": size, "allocatable": size}, **fields)


def run(objects, *args, output="json", **options):
    text = objects if isinstance(objects, str) else "\n".join(map(json.dumps, objects))
    command = [PODQOS, "plan", *(["-f", "-"] if text else []), "-o", output, *args]
    result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert "Traceback" not in result.stderr and "a fault in podqos" not in result.stderr
    return result


def plan(objects, *args, status=0):
    result = run(objects, *args)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def placed(nodes):
    return sum((Counter(each["pods"]) for each in nodes), Counter())


@pytest.mark.parametrize(("replicas", "cost"), [(1, 0.0765), (4, 0.2295), (8, 0.3825), (20, 0.918)])
def test_one_cpu_pods_cost_the_optimum(shared_data, replicas, cost):
    agents = [("100m", "128Mi"), ("50m", "64Mi"), ("50m", "64Mi")]
    objects = [workload("DaemonSet", f"agent-{index}", spec(*size)) for index, size in enumerate(agents)]
    objects.append(workload("Deployment", "inflate", spec("1", "0"), replicas=replicas))
    catalog = shared_data / "planner" / "aws-instance-types.csv"
    found = plan(objects, "--catalog", catalog, "--max-vcpus=32", "-l", "arch=amd64,category in (c,m,r),generation>2")
    assert found["lowerBoundUsdPerHour"] <= found["usdPerHour"] == cost <= found["firstFitUsdPerHour"]
    assert placed(found["nodes"]) == {"default/inflate": replicas}
    assert {len(each["daemonSets"]) for each in found["nodes"]} == {3}


@pytest.mark.parametrize(("hpa", "scaled"), [("min", 2), ("max", 7)])
def test_each_kind_brings_the_pods_that_run_at_once(hpa, scaled):
    job = workload("Job", "", parallelism=5, completions=3)["spec"]
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "scaled"}, "minReplicas": 2, "maxReplicas": 7}
    objects = [
        workload("Deployment", "scaled", replicas=4),
        thing("HorizontalPodAutoscaler", "any", spec=target),
        workload("Deployment", "off", replicas=0),
        workload("StatefulSet", "db", replicas=9),
        workload("StatefulSet", "db", replicas=2),
        workload("Deployment", "db"),
        workload("Rollout", "canary", replicas=3),
        thing("Job", "nearly", spec=job, status={"succeeded": 2}),
        thing("Job", "drained", spec=workload("Job", "", parallelism=5)["spec"], status={"succeeded": 1}),
        thing("Job", "failed", spec=job, status={"conditions": [{"type": "Failed", "status": "True"}]}),
        thing("CronJob", "nightly", spec={"jobTemplate": {"spec": job}}),
        thing("CronJob", "paused", spec={"suspend": True, "jobTemplate": {"spec": job}}),
        thing("Pod", "one", spec=spec()),
        thing("Pod", "twin", spec=spec()),
    ]
    counts = {
        "scaled": scaled,
        "db": 2,
        "db (Deployment)": 1,
        "canary": 3,
        "nearly": 1,
        "nightly": 3,
        "one": 1,
        "twin": 1,
    }
    assert placed(plan(objects, "--hpa", hpa)["nodes"]) == {f"default/{name}": count for name, count in counts.items()}


@pytest.mark.parametrize("replica_set", [True, False])
def test_a_dump_counts_each_pod_once_and_free_room_goes_first(replica_set):
    member = {**owned_by("ReplicaSet", "web-abc"), "labels": {"app": "web", "pod-template-hash": "abc"}}
    objects = [
        node("old", cpu="3"),
        node("cordoned", spec={"unschedulable": True}),
        workload("Deployment", "web", replicas=5),
        *[workload("ReplicaSet", "web-abc", metadata=owned_by("Deployment", "web"), replicas=5)] * replica_set,
        running("web-abc-1", "old", member),
        running("web-abc-2", None, member, phase="Pending"),
        running("web-abc-3", "old", member, phase="Failed"),
    ]
    found = plan(objects)
    assert [(each["name"], each["pods"]) for each in found["existingNodes"]] == [("old", {"default/web": 2})]
    assert placed(found["nodes"]) == {"default/web": 2}


def test_running_pods_without_their_nodes_are_planned_afresh():
    here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gone"]}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": here}}
    agent = running("agent-x", "gone", owned_by("DaemonSet", "agent"), affinity=affinity)
    [only] = plan([running("db-0", "gone", owned_by("StatefulSet", "db")), agent])["nodes"]
    assert (only["pods"], only["daemonSets"]) == ({"default/db": 1}, ["default/agent"])


def test_limit_ranges_and_runtime_classes_count():
    limits = [{"type": "Container", "defaultRequest": {"cpu": "300m", "memory": "1Gi"}}]
    arm = {"kubernetes.io/arch": "arm64"}
    objects = [
        thing("Pod", "boxed", spec={"runtimeClassName": "box", "containers": [{"name": "app"}]}),
        thing("LimitRange", "sizes", spec={"limits": limits}),
        thing("RuntimeClass", "box", overhead={"podFixed": {"cpu": "250m"}}, scheduling={"nodeSelector": arm}),
    ]
    [only] = plan(objects)["nodes"]
    assert only["requested"] == {"cpu": 550, "memory": GI, "pods": 1}
    assert arm.items() <= only["labels"].items()


@pytest.mark.parametrize(("ask", "chosen"), [("512Mi", "swapping"), ("auto", "plain")])
def test_granted_swap_needs_a_node_that_has_it(tmp_path, ask, chosen):
    catalog = tmp_path / "types.csv"
    catalog.write_text("name,vcpus,memory_mib,usd_per_hour,swap_mib\nplain,4,8192,0.1,0\nswapping,4,8192,0.2,4096\n")
    pod = thing("Pod", "idle", {"annotations": {"podqos.io/swap": ask}}, spec=spec())
    [only] = plan([pod], "--catalog", catalog, "--policy", EXAMPLES / "policy" / "policy.yaml")["nodes"]
    assert only["type"] == chosen


def test_node_swap_goes_to_the_types_that_state_none(tmp_path):
    pod = thing("Pod", "idle", {"annotations": {"podqos.io/swap": "512Mi"}}, spec=spec())
    policy = "--policy", EXAMPLES / "policy" / "policy.yaml"
    assert not plan([pod], *policy, "--node-swap", "1Gi")["unplaced"]
    catalog = tmp_path / "types.csv"
    catalog.write_text("name,vcpus,memory_mib,usd_per_hour,swap_mib\nnone,4,8192,0.1,0\nunstated,4,8192,0.2,\n")
    [only] = plan([pod], *policy, "--catalog", catalog, "--node-swap", "1Gi")["nodes"]
    assert only["type"] == "unstated"


def test_the_example_shows_spikes_and_exclusive_cpus_in_every_format():
    args = "-f", EXAMPLES / "plan" / "shop.yaml", "--policy", EXAMPLES / "policy" / "policy.yaml"
    found = plan("", *args)
    assert sum(each["exclusiveCpus"] for each in found["nodes"]) == 4
    assert sum(each["spikes"]["pods"] for each in found["nodes"] if each["spikes"]) == 10
    assert yaml.safe_load(run("", *args, output="yaml").stdout) == found
    table = run("", *args, output="table").stdout
    assert f"${found['usdPerHour']:.4f} an hour" in table and "█" in table and "SPIKES" in table
    plain = run("", *args, output="wide", env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout
    assert "default/engine x" in plain and "###" in plain


@pytest.mark.parametrize(("args", "zones"), [([], ["zone-a", "zone-b", "zone-c"]), (["--zones=x,y"], ["x", "y"])])
def test_a_catalog_without_zones_still_spreads(tmp_path, args, zones):
    catalog = tmp_path / "types.csv"
    catalog.write_text("name,vcpus,memory_mib,usd_per_hour\nplain,4,8192,0.1\n")
    spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    pod_spec = spec(topologySpreadConstraints=[{**spread, "labelSelector": {"matchLabels": {"app": "web"}}}])
    found = plan([workload("Deployment", "web", pod_spec, replicas=6)], "--catalog", catalog, *args)
    for zone in zones:
        assert placed(each for each in found["nodes"] if each["zone"] == zone) == {"default/web": 6 // len(zones)}
    assert bool(found["assumptions"]) != bool(args)


def test_the_built_in_catalog_buys_in_the_clusters_own_zones():
    small = node("small", cpu="500m", metadata={"labels": {"topology.kubernetes.io/zone": "eu-west-1b"}})
    assert [each["zone"] for each in plan([small, workload("Deployment", "web")])["nodes"]] == ["eu-west-1b"]


def test_unplaced_pods_and_what_is_not_modelled_are_named_as_text():
    soft = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}
    objects = [
        workload("Deployment", "huge\x1b[2J", spec("9000"), replicas=2),
        workload("Job", "j", spec(affinity=soft)),
    ]
    found = plan(objects, status=1)
    [unplaced] = found["unplaced"]
    assert (unplaced["workload"], unplaced["count"]) == ("default/huge\x1b[2J", 2) and "cpu" in unplaced[
        "reason"
    ].lower()
    assert found["notModelled"] == [{"workload": "default/j", "constraint": "preferred affinity and anti-affinity"}]
    table = run(objects, output="table").stdout
    assert "huge\\x1b[2J" in table and "\x1b" not in table


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (workload("Deployment", "bad", spec("lots")), "'lots' is not a quantity"),
        (workload("Deployment", "bad", replicas="3"), "spec.replicas: must be a whole number"),
        (workload("Deployment", "bad", replicas=-1), "spec.replicas"),
        (thing("Pod", "bad", spec={"containers": 3}), "spec.containers: must be a list"),
        (thing("HorizontalPodAutoscaler", "bad", spec={}), "needs `scaleTargetRef`"),
        (node("bad", cpu="many"), "'many' is not a quantity"),
    ],
)
def test_invalid_input_fails_and_the_rest_is_planned(bad, message):
    result = run([bad, workload("Deployment", "good")])
    assert result.returncode == 1 and message in result.stderr
    assert placed(json.loads(result.stdout)["nodes"]) == {"default/good": 1}


@pytest.mark.parametrize(
    ("replicas", "args", "message"),
    [
        (10**12, [], "at most 150,000 pods"),
        (1, ["-l", "a b"], "is not a selector"),
        (1, ["-l", "colour=red"], "the types' labels are"),
        (1, ["-l", "arch=x86"], "its values are amd64"),
        (1, ["--catalog", "absent.csv"], "absent.csv"),
        (1, ["--scale-down"], "needs Nodes"),
    ],
)
def test_refusals(replicas, args, message):
    result = run([workload("Deployment", "web", replicas=replicas)], *args)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


def test_without_the_extra_it_says_how_to_install_it():
    code = "import sys; sys.modules['highspy'] = None; from webhook.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "plan", "-f", "-"], input="", capture_output=True, text=True)
    assert result.returncode == 2 and 'pip install ".[plan]"' in result.stderr


def test_a_terminal_sees_progress_while_input_is_slow():
    screen, terminal = pty.openpty()
    pod = yaml.dump(thing("Pod", "web", spec=spec())) + "#" * 70_000 + "\n---\n"
    command = [PODQOS, "plan", "-f", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.set_blocking(screen, False)
        shown = b""
        for _ in range(20_000):
            process.stdin.write(pod.encode())
            with suppress(BlockingIOError):
                shown += os.read(screen, 4096)
            if b"Reading objects: " in shown:
                break
    os.close(screen)
    os.close(terminal)
    assert b"Reading objects: " in shown


def test_scale_down_says_where_pods_go_or_why_not():
    owner, evict = owned_by("StatefulSet", "app"), "cluster-autoscaler.kubernetes.io/safe-to-evict"
    scratch = [{"name": "tmp", "emptyDir": {}}]
    pods = {
        "busy": running("a", "busy", owner, cpu="40"),
        "free": running("b", "free", {**owner, "annotations": {evict: "true"}}, volumes=scratch),
        "agent": running("c", "agent", owned_by("DaemonSet", "agent"), volumes=scratch),
        "bare": running("d", "bare"),
        "local": running("e", "local", owner, volumes=scratch),
        "pinned": running("f", "pinned", {**owner, "annotations": {evict: "false"}}),
        "guarded": running("g", "guarded", {**owner, "labels": {"app": "guarded"}}),
        "unread": running("h", "unread", owner, cpu="lots"),
    }
    budget = thing("PodDisruptionBudget", "guard", spec={"selector": {"matchLabels": {"app": "guarded"}}})
    nodes = [node(name, "64" if name == "busy" else "4") for name in pods]
    found = plan([*nodes, *pods.values(), {**budget, "status": {"disruptionsAllowed": 0}}], "--scale-down", status=1)
    moves = {each["name"]: each["moves"] for each in found["removable"]}
    kept = {each["name"]: each["reason"] for each in found["kept"]}
    assert moves.keys() == {"free", "agent"} and not moves["agent"]
    assert [(each["workload"], each["count"], each["to"] in kept) for each in moves["free"]] == [
        ("default/app", 1, True)
    ]
    causes = {"bare": "no controller", "local": "local storage", "pinned": evict, "guarded": "default/guard"}
    for name, cause in (causes | {"unread": "could not be read"}).items():
        assert cause in kept[name]


def test_the_scale_down_example():
    result = run("", "-f", EXAMPLES / "plan" / "cluster.yaml", "--scale-down", output="table")
    assert result.returncode == 0 and "1 of 4 nodes can go, which saves $0.1728 an hour" in result.stdout


def test_from_cluster(control_plane):
    pool, inside = {"pool": "planned"}, {"namespace": "planned"}
    here = spec(nodeSelector=pool, tolerations=[{"operator": "Exists"}])
    agent = workload("DaemonSet", "agent", spec("100m"), inside, selector={"matchLabels": {"app": "agent"}})
    objects = [
        thing("Namespace", "planned"),
        thing("ServiceAccount", "planned", inside),
        node("planned", cpu="2", metadata={"labels": pool}),
        agent,
        thing("PodDisruptionBudget", "guard", inside, spec={"minAvailable": 1, "selector": {}}),
        thing("Pod", "bound", inside, spec={**here, "nodeName": "planned", "serviceAccountName": "planned"}),
        thing("Pod", "pending", inside, spec={**here, "serviceAccountName": "planned"}),
    ]
    text = "\n".join(map(json.dumps, objects))
    args = "--from-cluster", "--kubeconfig", control_plane.kubeconfig
    control_plane.kubectl("create", "-f", "-", input=text)
    try:
        up = json.loads(run([workload("Deployment", "new", metadata=inside)], *args, "--hpa=max").stdout)
        down = json.loads(run("", *args, "--scale-down", "--utilization-threshold=1").stdout)
    finally:
        control_plane.kubectl("delete", "--wait=false", "--force", "-f", "-", input=text)
    assert {each["name"]: each["pods"] for each in up["existingNodes"]}["planned"] == {"planned/pending": 1}
    [new] = [each for each in up["nodes"] if "planned/new" in each["pods"]]
    assert "planned/agent" in new["daemonSets"]
    assert "planned/bound" in {each["name"]: each["reason"] for each in down["kept"]}["planned"]
