"""Each rule firing and keeping quiet, from files as users write them."""

import re
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import yaml

from webhook.audit.catalog import RULES
from webhook.audit.run import audit
from webhook.core.asks import NoticeRule
from webhook.core.decide import Cluster
from webhook.core.nodes import ASSUMED_SHAPE, NodeIndex, NodeInfo, Shape
from webhook.core.policy_schema import build_policy
from webhook.core.resources import FieldError
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import read_paths

GI = 1 << 30
GRANTS = {"defaults": {"swap": {"max": "unlimited"}, "memory": {"maxLimit": "4Gi"}}}
SMALL = {**GRANTS, "nodes": [{"memory": "16Gi", "swap": "0", "cpus": 8, "threadsPerCore": 2}]}
SOFT = {"podqos.io/memory-limit": "soft"}


def box(name="app", **resources):
    """Each resource is "request", "request/limit" or "/limit"."""
    sides = {"requests": {}, "limits": {}}
    for resource, text in resources.items():
        for amounts, value in zip(sides.values(), text.split("/"), strict=False):
            if value:
                amounts[resource] = value
    return {"name": name, "image": "app", "resources": sides}


def plain():
    return box(cpu="100m/200m", memory="512Mi/1Gi")


def pod(*containers, asks=None, **spec):
    metadata = {"name": "web", "annotations": asks or {}}
    spec = {"containers": list(containers) or [plain()], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def deployment(*containers, asks=None, own=None, replicas=1, **spec):
    template = {"metadata": {"annotations": asks or {}}, "spec": pod(*containers, **spec)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    metadata = {"name": "web", "annotations": own or {}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def other(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}


def quota(limit):
    return other("ResourceQuota", hard={"limits.memory": limit})


def at_most(limit):
    return other("LimitRange", limits=[{"type": "Container", "max": {"memory": limit}}])


def flags(memory=ASSUMED_SHAPE.memory, swap=ASSUMED_SHAPE.swap):
    return [NodeInfo("", Shape(memory, swap, ASSUMED_SHAPE.cpus), described=True)]


@pytest.fixture
def run(tmp_path):
    def run(*objects, policy=None, nodes=None):
        texts = [each if isinstance(each, str) else yaml.safe_dump(each, sort_keys=False) for each in objects]
        (tmp_path / "in.yaml").write_text("---\n".join(texts))
        built = build_policy(policy or {})
        cluster = Cluster(nodes=NodeIndex(nodes or ([] if built.described_nodes else flags())))
        return audit(Inventory(read_paths([str(tmp_path)], recursive=False), "default"), built, cluster)

    return run


def rules(result):
    return [finding.rule for finding in result.findings]


def line(finding):
    return Path(finding.file).read_text().splitlines()[finding.line - 1].strip()


PINNED = box(cpu="/4", memory="/1Gi")
DEDICATED = {"podqos.io/exclusive-cpus": "dedicated"}
FIRING = [
    ("unreadable", ["a: b: c\n"], None, "a: b: c", ""),
    ("invalid-manifest", [pod(asks={"a": 1})], None, "a: 1", ""),
    ("invalid-quantity", [pod(box(memory="1GB"))], None, "memory: 1GB", "app"),
    ("invalid-resources", [pod(box(memory="2Gi/1Gi"))], None, "memory: 2Gi", "app"),
    ("limit-range", [pod(), at_most("600Mi")], None, "memory: 1Gi", "app"),
    ("likely-typo", [pod(box(memory="512m"))], None, "memory: 512m", "app"),
    ("likely-typo", [pod(box(memory="/512"))], None, "memory: '512'", "app"),
    ("likely-typo", [pod(box(cpu="100", memory="1Gi"))], SMALL, "cpu: '100'", "app"),
    ("likely-typo", [pod(box(cpu="500Mi"))], None, "cpu: 500Mi", "app"),
    ("likely-typo", [pod(box(), resources={"requests": {"memory": "9m"}})], None, "memory: 9m", ""),
    ("ask-not-granted", [pod(asks={"podqos.io/swap": "2Gi"})], None, "podqos.io/swap: 2Gi", "app"),
    ("unreadable-ask", [pod(asks={"podqos.io/swap": "lots"})], None, "podqos.io/swap: lots", ""),
    ("unknown-annotation", [pod(asks={"podqos.io/swp": "none"})], None, "podqos.io/swp: none", ""),
    ("unknown-container", [pod(asks={"swap.podqos.io/ap": "none"})], None, "swap.podqos.io/ap: none", "ap"),
    ("misplaced-annotation", [deployment(own={"podqos.io/swap": "none"})], None, "podqos.io/swap: none", ""),
    ("ask-has-no-effect", [pod(asks=DEDICATED)], None, "podqos.io/exclusive-cpus: dedicated", "app"),
    ("soft-limit-capped", [deployment(asks=SOFT), at_most("2Gi")], GRANTS, "podqos.io/memory-limit: soft", "app"),
    ("soft-limit-raised", [deployment(asks=SOFT)], GRANTS, "podqos.io/memory-limit: soft", "app"),
    ("soft-limit-on-bare-pod", [pod(asks=SOFT)], GRANTS, "podqos.io/memory-limit: soft", "app"),
    (
        "soft-limit-exhausts-quota",
        [deployment(asks=SOFT, replicas=3), quota("11Gi")],
        GRANTS,
        "podqos.io/memory-limit: soft",
        "app",
    ),
    ("swap-unavailable", [pod(asks={"podqos.io/swap": "1Gi"})], SMALL, "podqos.io/swap: 1Gi", "app"),
    ("split-core", [pod(box(cpu="/3", memory="/1Gi"))], SMALL, "cpu: '3'", "app"),
    ("pod-too-large", [pod(box("a", memory="8Gi"), box("b", memory="9Gi"))], SMALL, "memory: 9Gi", "b"),
    ("pod-too-large", [pod(box(cpu="9"))], SMALL, "cpu: '9'", "app"),
    ("invalid-ignore", [pod(asks={"podqos.io/ignore": "best-effort"})], None, "podqos.io/ignore: best-effort", ""),
    ("best-effort", [pod(box())], None, "resources:", "app"),
    ("almost-guaranteed", [pod(box(cpu="/500m", memory="1Gi/2Gi"))], None, "memory: 1Gi", "app"),
    ("almost-guaranteed", [pod(box(cpu="/500m", memory="/1Gi"), box("proxy"))], None, "limits: {}", "proxy"),
    ("almost-exclusive-cpus", [pod(PINNED, box("proxy", cpu="1m/2m", memory="/1Gi"))], None, "cpu: 1m", "proxy"),
    ("almost-exclusive-cpus", [pod(box(cpu="/1500m", memory="/1Gi"))], None, "cpu: 1500m", "app"),
]


@pytest.mark.parametrize(("rule", "objects", "policy", "text", "container"), FIRING, ids=[case[0] for case in FIRING])
def test_a_rule_fires_at_the_offending_value(run, rule, objects, policy, text, container):
    findings = run(*objects, policy=policy).findings
    (finding,) = [each for each in findings if each.rule == rule or each.rule != "soft-limit-raised"]
    assert (finding.rule, finding.severity) == (rule, RULES[rule].severity)
    assert (line(finding), finding.container) == (text, container)


QUIET = {
    "an ordinary workload": ([deployment()], SMALL),
    "no cpu limit by choice": ([pod(box(cpu="100m", memory="/1Gi"))], None),
    "cpu free to burst": ([pod(box(cpu="100m/1", memory="/1Gi"))], None),
    "no memory at all": ([pod(box(cpu="/1"))], None),
    "two containers short": ([pod(plain(), box("proxy"))], None),
    "a large machine's pod": ([pod(box(cpu="200", memory="800Gi"))], None),
    "millibytes from the API server": ([pod(box(memory="1181116006400m"))], None),
    "a key in both places": ([deployment(asks={"podqos.io/swap": "none"}, own={"podqos.io/swap": "none"})], None),
    "whole cores": ([pod(PINNED)], SMALL),
    "declined CPUs": ([pod(box(cpu="/1500m", memory="/1Gi"), asks={"podqos.io/exclusive-cpus": "none"})], None),
    "swap on the assumed node": ([pod(asks={"podqos.io/swap": "64Gi"})], GRANTS),
    "no swap wanted": ([pod(asks={"podqos.io/swap": "none"})], SMALL),
    "one node large enough": ([pod(box(memory="20Gi"))], {"nodes": [{"memory": "16Gi"}, {"memory": "64Gi"}]}),
    "an excluded namespace": ([pod(box())], {"exclude": ["default"]}),
    "a placeholder": ([pod(box(memory="${MEMORY}"))], None),
}


@pytest.mark.parametrize("case", QUIET)
def test_no_rule_fires(run, case):
    objects, policy = QUIET[case]
    assert run(*objects, policy=policy).findings == []


@pytest.mark.parametrize("limit", ["12Gi", "2Gi"])
def test_a_quota_is_reported_only_where_soft_limits_tip_it(run, limit):
    assert rules(run(deployment(asks=SOFT, replicas=3), quota(limit), policy=GRANTS)) == ["soft-limit-raised"]


def test_flags_make_known_only_what_they_state(run):
    big = pod(box(cpu="16", memory="64Gi"), asks={"podqos.io/swap": "9Gi"})
    assert rules(run(big, policy=GRANTS, nodes=flags(swap=0))) == ["swap-unavailable"]
    assert rules(run(big, policy=GRANTS, nodes=flags(memory=16 * GI))) == ["pod-too-large"]
    assert rules(run(big, policy=GRANTS, nodes=flags(memory=128 * GI))) == []


def test_only_the_nodes_that_a_pod_selects_count(run):
    nodes = [NodeInfo("a", Shape(8 * GI, 0, 4), {"pool": "a"}), NodeInfo("b", Shape(64 * GI, 0, 4), {"pool": "b"})]
    found = [rules(run(pod(box(memory="9Gi"), nodeSelector={"pool": pool}), nodes=nodes)) for pool in "abc"]
    assert found == [["pod-too-large"], [], []]


@pytest.mark.parametrize("place", ["asks", "own"])
def test_an_ignore_keeps_the_finding_with_its_reason(run, place):
    ignore = {"podqos.io/ignore": "split-core, best-effort: see: the runbook"}
    result = run(deployment(box(), **{place: ignore}), deployment(box()))
    assert rules(result) == ["best-effort"]
    assert [(finding.rule, reason) for finding, reason in result.ignored] == [("best-effort", "see: the runbook")]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "without a reason"),
        ("best-effort: ", "without a reason"),
        ("best-efort: scratch", "did you mean best-effort?"),
        ("invalid-ignore: hush", "cannot be ignored"),
        ("limit-range: hush", "cannot be ignored"),
    ],
)
def test_a_bad_ignore_is_a_finding_and_hides_nothing(run, text, complaint):
    result = run(deployment(box(), own={"podqos.io/ignore": text}))
    assert rules(result) == ["invalid-ignore", "best-effort"]
    assert complaint in result.findings[0].message


def test_an_ignore_hides_nothing_that_the_cluster_refuses(run):
    asks = {"podqos.io/swap": "2Gi", "podqos.io/ignore": "ask-not-granted: agreed\ninvalid-quantity: hush"}
    assert rules(run(pod(asks=asks))) == ["invalid-ignore"]
    assert "ask-not-granted" in rules(run(pod(asks=asks), policy={"defaults": {"onViolation": "deny"}}))
    assert rules(run(pod(box(memory="1GB"), asks=asks), pod())) == ["invalid-quantity"]


def test_an_object_with_several_templates_is_told_once(run):
    template = {"spec": {"containers": [box()]}}
    ray = other("RayCluster", head={"template": template}, worker={"template": template})
    ray |= {"apiVersion": "ray.io/v1", "metadata": {"name": "ray", "annotations": {"podqos.io/swap": "none"}}}
    result = run(ray)
    assert (len(result.decided), rules(result)) == (2, ["misplaced-annotation"])


def test_classes_that_other_checkers_got_wrong(run):
    init_only = pod(box(), initContainers=[box("init", cpu="1")])
    classes = [each.decision.qos_class for each in run(init_only, pod(PINNED)).decided]
    assert classes == ["Burstable", "Guaranteed"]


@pytest.mark.parametrize(("version", "expected"), [((1, 34), ["best-effort"]), ((1, 37), [])])
def test_empty_pod_level_resources_depend_on_the_version(tmp_path, version, expected):
    (tmp_path / "in.yaml").write_text(yaml.safe_dump(pod(PINNED, resources={})))
    inventory = Inventory(read_paths([str(tmp_path)], recursive=False), "default")
    assert rules(audit(inventory, build_policy({}), Cluster(version))) == expected


def test_quantities_that_other_checkers_misread(run):
    tenth = box(cpu="/100m", memory="/1Gi")
    tenth["resources"]["requests"]["cpu"] = 0.1
    result = run(*(pod(box(memory=size)) for size in ("129e6", "1.1Gi", "1181116006400m", "512m")), pod(tenth))
    sizes = [each.decision.containers[0].reservation.size for each in result.decided]
    assert sizes[:3] == [129000000, 1181116007, 1181116007]
    assert rules(result) == ["likely-typo"]
    assert "did you mean 512Mi?" in result.findings[0].message
    assert result.decided[4].decision.qos_class == "Guaranteed"


def test_a_bad_object_leaves_the_good_one_reported(run):
    assert run().objects == 0
    result = run(pod(box(memory="1GB")), pod())
    assert (rules(result), len(result.decided)) == (["invalid-quantity"], 1)


def test_an_awkward_stream_counts_each_workload_once(run):
    awkward = "apiVersion: v1\nkind: ConfigMap\ndata:\n  pem: |\n    -----BEGIN-----\n    ---\nenum:\n- =\n"
    result = run({"apiVersion": "v1", "kind": "List", "items": [pod(), deployment()]}, "", awkward)
    assert (len(result.decided), result.findings) == (2, [])


def test_the_catalog_covers_core_and_every_rule_is_tested():
    assert {*get_args(NoticeRule), *get_args(get_type_hints(FieldError)["rule"])} <= RULES.keys()
    assert {case[0] for case in FIRING} == RULES.keys()


def test_the_docs_have_each_rule_under_its_severity():
    text = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()
    documented = {
        id: section.split("s\n")[0].lower()
        for section in text.split("\n## ")
        for id in re.findall(r"^### (.+)$", section, re.MULTILINE)
    }
    assert documented == {id: rule.severity for id, rule in RULES.items()}
