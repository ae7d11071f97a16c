"""Coverage-guided fuzzing of the parsers. A target fails by raising what its real caller would not catch."""

import argparse
import io
import json
import logging
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import msgspec
import structlog

with atheris.instrument_imports(include=["webhook"]):
    from webhook.admission.metrics import Metrics
    from webhook.admission.reviewer import NotAReview, Reviewer
    from webhook.core import cpuset, quantity
    from webhook.core.decide import Cluster, decide
    from webhook.core.limitrange import read_bounds
    from webhook.core.nodes import NodeIndex, NodeInfo, Shape
    from webhook.core.objects import LimitRange, Pod, StringMap, Taint
    from webhook.core.policy_schema import build_policy
    from webhook.core.record import read_record
    from webhook.core.words import describe_figures
    from webhook.enforcer import journal, kubelet, kubelet_config
    from webhook.enforcer.nri import protobuf, wire
    from webhook.manifests import reader, stream

ROOT = Path(__file__).parents[1]
MEMORY_MB, INPUT_SECONDS, INPUT_BYTES = 512, 5, 8192

GRANTS = {"swap": {"max": "4Gi"}, "memory": {"maxLimit": "12Gi"}, "onViolation": "deny"}
POLICY = build_policy({"namespaces": [{"match": ["team*"], **GRANTS}]})
BOUNDS = [{"type": "Container", "maxLimitRequestRatio": {"memory": 50}}, {"type": "Pod", "max": {"memory": "16Gi"}}]
NODES = [
    NodeInfo("a", Shape(32 << 30, 8 << 30, 8, 2), {"pool": "1"}),
    NodeInfo("b", Shape(64 << 30, None), {"pool": "2"}, frozenset([Taint(key="gpu", effect="NoSchedule")])),
]
RANGES = {"team1": read_bounds(msgspec.convert({"spec": {"limits": BOUNDS}}, LimitRange))}
CLUSTERS = [Cluster(version, NodeIndex(NODES), RANGES) for version in ((1, 34), (1, 38))]
REVIEWERS = [Reviewer(POLICY, cluster, Metrics()) for cluster in CLUSTERS]

SMALL = {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"cpu": "1", "memory": "200Mi"}}
WHOLE = {"limits": {"cpu": 2, "memory": "1Gi"}}
TERM = {"matchExpressions": [{"key": "pool", "operator": "Gt", "values": ["0"]}]}
BURSTABLE = {
    "containers": [{"name": "app", "resources": SMALL}],
    "initContainers": [{"name": "side", "resources": WHOLE, "restartPolicy": "Always"}],
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}},
}
GUARANTEED = {"containers": [{"name": "app", "resources": WHOLE}], "overhead": {"memory": "1Mi"}, "priority": 1}
SPECS = [BURSTABLE, GUARANTEED, BURSTABLE | {"resources": {"limits": {"memory": "8Gi", "hugepages-2Mi": "2Mi"}}}]
RAISED = {"name": "app", "swapBytes": 0, "memoryReservationBytes": 1, "exclusiveCpus": 0}
RAISED |= {"memoryLimitBytes": 1 << 30, "declaredMemoryLimitBytes": 1 << 20}
ASKS = {
    "podqos.io/swap": "1Gi",
    "podqos.io/memory-limit": "soft",
    "podqos.io/exclusive-cpus": "dedicated",
    "memory-reservation.podqos.io/side": "50.5%",
    "podqos.io/decision": json.dumps({"version": 1, "policy": "p", "containers": [RAISED]}),
}
PODS = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": ASKS}, "spec": spec} for spec in SPECS]
EDGES = [None, True, 0, -1, 2**63, -(10**400), 1e308, [], {}, "", "0", "-1", "1n", "8Ei", "1e1000", "-1e1000", "\ud800"]


def fuzz_quantity(data):
    text = data.decode(errors="replace")
    with suppress(quantity.QuantityError):
        milli = quantity.parse_milli(text)
        quantity.format_resource("memory", milli)
        quantity.approximate_bytes(quantity.ceil_units(milli))
    try:
        size = quantity.parse_bytes(text)
    except quantity.QuantityError:
        return
    assert quantity.parse_milli(quantity.format_bytes(size)) == size * 1000


def fuzz_cpus(data):
    try:
        cpus = cpuset.parse_cpus(data.decode(errors="replace"))
    except ValueError:
        return
    assert cpuset.parse_cpus(cpuset.format_cpus(cpus)) == cpus


def fuzz_annotations(data):
    """The pods are valid, and no annotation may make them otherwise."""
    try:
        annotations = msgspec.json.decode(data, type=StringMap)
    except ValueError:
        return
    for spec in (BURSTABLE, GUARANTEED):
        pod = msgspec.convert({"metadata": {"annotations": annotations}, "spec": spec}, Pod)
        decision = decide(pod, "team1", POLICY, CLUSTERS[0])
        assert read_record(decision.annotation())
        for container in decision.containers:
            list(describe_figures(container))


def fuzz_reviews(data):
    reviewer = REVIEWERS[len(data) % 2]
    for answer in (reviewer.mutate, reviewer.validate):
        with suppress(NotAReview):
            warnings = json.loads(answer(data))["response"].get("warnings", [""])
            assert not warnings[0].startswith("podqos: admitted unchanged: internal error"), warnings[0]


def fuzz_kubelet(data):
    for parse in (kubelet.parse_cpu_manager_state, kubelet.parse_allocations, kubelet_config.parse_config):
        with suppress(ValueError, RecursionError):
            parse(data)


def fuzz_journal(data):
    try:
        record = journal.parse_journal(data)
    except (ValueError, RecursionError):
        return
    assert journal.parse_journal(msgspec.json.encode(record)) == record


def fuzz_nri(data):
    def walk(message, depth):
        for field in range(1, 12):
            message.text(field)
            with suppress(protobuf.Malformed):
                for child in message.children(field) if depth else ():
                    walk(child, depth - 1)

    def frames(*parts):
        decoder, found = wire.Decoder(), []
        with suppress(protobuf.Malformed):
            for part in parts:
                for frame in decoder.feed(part):
                    found.append(frame)
        return found

    whole = frames(data)
    assert whole == frames(data[: len(data) // 2], data[len(data) // 2 :])
    assert whole == frames(*(frame.encode() for frame in whole))
    for body in (data, *(frame.body for frame in whole)):
        with suppress(protobuf.Malformed):
            walk(protobuf.Message(body), 6)


def fuzz_manifests(data):
    def walk(document, value, path):
        assert document.line_of(path) >= 1
        if len(path) < 5 and isinstance(value, dict | list):
            for step in list(value if isinstance(value, dict) else range(len(value)))[-2:]:
                walk(document, value[step], (*path, step))

    # Inputs this short would never reach the code for large Lists.
    stream.LARGE_LIST_CHARS = len(data) % 2 * INPUT_BYTES
    sys.stdin = io.TextIOWrapper(io.BytesIO(data))
    for item in reader.read_paths(["-"], recursive=False):
        if isinstance(item, reader.Document):
            walk(item, item.body, ())


def review_seeds():
    for pod in PODS:
        deployment = {"metadata": {"ownerReferences": [{"controller": False}]}, "spec": {"template": pod}}
        create = {"kind": {"kind": "Pod"}, "operation": "CREATE", "object": pod}
        update = {"kind": {"group": "apps", "kind": "Deployment"}, "operation": "UPDATE", "object": deployment}
        for request in (create, update | {"oldObject": deployment}):
            for namespace in ("team1", "team2"):
                request = request | {"uid": "u", "namespace": namespace, "dryRun": True}
                yield {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def kubelet_seeds():
    state = {"policyName": "static", "defaultCpuSet": "0-1", "entries": {"u": {"app": "2-3"}, "id": "4"}}
    yield from (state, {"data": json.dumps(state | {"podEntries": {"u": {"cpuSet": "5"}}})})
    yield {"data": json.dumps({"entries": {"u": {"ContainerResources": {"app": SMALL}}}})}
    yield b"reservedSystemCPUs: 0-1\nmemorySwap:\n  swapBehavior: LimitedSwap\nmemoryReservationPolicy: None\n"


def journal_seeds():
    values = {"swap": {"original": "max", "ours": ["0"], "told": False}, "cpus": {"original": "", "ours": ["2-3"]}}
    name = {"pod": "p", "namespace": "n", "container": "app"}
    stored = {"id": {"uid": "u", "name": name, "at": 1.5, "values": values, "adopted": ["a/b"]}}
    yield {"version": 1, "values": {"a/b": values}, "pins": {"u/app": "2-3"}, "admitted": ["u"], "stored": stored}


def nri_seeds():
    encode = protobuf.encode
    body = encode(2, "CreateContainer") + encode(3, encode(2, encode(1, "id") + encode(4, 300)))
    yield from (body, wire.Frame(1, 1, 1, body).encode() + wire.Frame(2, 3, 2, b"").encode())


def manifest_seeds():
    head = b"apiVersion: v1\nkind: PodList\n"
    for text in (
        head + b"items:\n- metadata:\n    name: 'a'\n  spec: {x: [1, \"b\"]}\n- a: |\n    text\n  b:\n  - c\n",
        head
        + b"items:\n- &a {1.5: !!binary YQ==, 0x1f: 1e3, y: !!float 1}\n- <<: [*a]\n  ? k\n  : ~\n--- # c\n{{ x }}",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [{"kind": "Pod", "apiVersion": "v1"}, {}]}).encode(),
    ):
        yield from (text, text + b"\n")
    yield head + b"a: !%c3%a9 b\nc: !<%e2%82%ac> d\n"
    yield from (PODS[1], (head + b"a: b").decode().encode("utf-16"))
    yield from (path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml")))


TARGETS = {
    "quantity": (fuzz_quantity, [b"100m", b"1.5Gi", b"-1e-3", b"+.5E", b"8Ei", b"12 gb", b"1e1000"]),
    "cpus": (fuzz_cpus, [b"0-3,8", b" 1 - 2 \n", b"8191"]),
    "annotations": (fuzz_annotations, [ASKS, *({key: value} for key, value in ASKS.items())]),
    "reviews": (fuzz_reviews, review_seeds()),
    "kubelet": (fuzz_kubelet, kubelet_seeds()),
    "journal": (fuzz_journal, journal_seeds()),
    "nri": (fuzz_nri, nri_seeds()),
    "manifests": (fuzz_manifests, manifest_seeds()),
}


def mutate(data, most, seed):
    """Most changes to the bytes of JSON only break its syntax, so three in four change one value."""
    chance = random.Random(seed)

    def change(value):
        if value and isinstance(value, dict | list) and chance.random() < 0.95:
            key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value[key] = change(value[key])
            return value
        if isinstance(value, str) and value.startswith("{"):  # checkpoints and decisions are JSON within JSON
            with suppress(ValueError):
                return json.dumps(change(json.loads(value)))
        if value and isinstance(value, str) and chance.random() < 0.6:
            return atheris.Mutate(value.encode(errors="replace"), len(value) * 4 + 16).decode(errors="replace")
        return chance.choice(EDGES)

    if data.startswith(b"{") and chance.random() < 0.75:
        with suppress(ValueError, RecursionError):
            return json.dumps(change(json.loads(data))).encode()[:most]
    return atheris.Mutate(data, most)


def run(name, seconds):
    target, seeds = TARGETS[name]
    corpus = ROOT / "build" / "fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed if isinstance(seed, bytes) else json.dumps(seed).encode())
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR), processors=[log_stack])
    flags = {"max_total_time": seconds, "rss_limit_mb": MEMORY_MB, "timeout": INPUT_SECONDS, "max_len": INPUT_BYTES}
    flags |= {"artifact_prefix": f"{corpus}-", "verbosity": 0, "print_final_stats": 1}
    arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, atheris.instrument_func(target), custom_mutator=mutate)
    atheris.Fuzz()


def log_stack(logger, level, event):
    """Only the reviewer's log says where an internal error arose."""
    if not event.get("stack"):
        raise structlog.DropEvent
    return event["stack"]


def main():
    parser = argparse.ArgumentParser(prog="python -m lab.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=300, help="for each target (default: 300)")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if len(options.targets) == 1:
        return run(options.targets[0], options.seconds)
    failed = []
    for name in options.targets or TARGETS:
        print(f"== {name}", flush=True)
        # libFuzzer ends the process that it runs in.
        if subprocess.call([sys.executable, "-m", "lab.fuzz", name, f"--seconds={options.seconds}"], cwd=ROOT):
            failed.append(name)
    return f"failed: {', '.join(failed)}; the inputs are in build/fuzz/" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
