import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.core.builders import GI, MI, container, decided
from webhook.core.nodes import NodeInfo, Shape
from webhook.core.policy import NodeRules, Policy, Rules
from webhook.core.policy_schema import build_policy, json_schema
from webhook.core.record import ContainerRecord, read_record
from webhook.manifests.policy_file import parse_policy

# Users have stored these two. Never edit them: add a sample when a format grows.
POLICY_V1ALPHA1 = b"""
apiVersion: podqos.io/v1alpha1
kind: Policy
enforcement: all
exclude: [kube-*]
sandboxes: [kata]
defaults:
  swap: {mode: none, formula: kubelet, max: null}
  memory: {reservation: 50%, maxLimit: 1Gi}
  cpu: {pin: hinted}
  onViolation: deny
namespaces:
  - {match: [batch-*], nodeSelector: {pool: batch}, swap: {max: unlimited}, memory: {reservation: unmanaged}}
  - {match: [batch-1, web], memory: {maxLimit: null}, onViolation: warn}
nodes:
  - {name: batch, selector: {pool: batch}, memory: 32Gi, swap: 8Gi, cpus: 8, threadsPerCore: 2,
     enforcement: observe, protection: min, hostFence: reserved, reservedCpus: "0-1"}
  - {hostFence: off}
"""
DECISION_V1 = (
    '{"version":1,"policy":"HASH","containers":['
    '{"name":"app","swapBytes":null,"memoryReservationBytes":1073741824,"exclusiveCpus":2,'
    '"swapRangeBytes":[134217728,268435456],"memoryLimitBytes":4294967296,"declaredMemoryLimitBytes":1073741824},'
    '{"name":"cache","swapBytes":"unlimited","memoryReservationBytes":1073741824,"exclusiveCpus":0}]}'
)


def test_a_stored_policy_keeps_its_meaning():
    policy = parse_policy(POLICY_V1ALPHA1, "policy.yaml")
    assert policy.for_namespace("kube-public") is None
    assert [policy.for_namespace(name).rules for name in ("other", "batch-1", "web")] == [
        Rules("none", "kubelet", None, 50_000, GI, "hinted", "deny"),
        Rules("none", "kubelet", "unlimited", None, GI, "hinted", "deny"),
        Rules("none", "kubelet", None, 50_000, None, "hinted", "warn"),
    ]
    labels, shape = {"pool": "batch"}, Shape(32 * GI, 8 * GI, 8, 2)
    assert policy.for_node(labels) == NodeRules("batch", labels, shape, "observe", "min", "reserved", {0, 1})
    assert policy.for_node({}) == NodeRules(enforcement="all", host_fence="off")


def test_a_stored_decision_is_read_even_with_later_fields():
    record = read_record(json.dumps(json.loads(DECISION_V1) | {"later": 1}))
    assert record.containers == [
        ContainerRecord("app", None, GI, 2, (128 * MI, 256 * MI), 4 * GI, GI),
        ContainerRecord("cache", "unlimited", GI, 0),
    ]


def test_a_decision_is_written_in_the_stored_form():
    decision = decided(
        container(cpu="/2", memory="/1Gi"),
        container("cache", memory="1Gi"),
        asks={"memory-limit": "soft", "exclusive-cpus": "dedicated", "swap.podqos.io/cache": "unlimited"},
        rules={"swap": {"max": "unlimited"}, "memory": {"maxLimit": "4Gi"}},
        nodes=[NodeInfo(str(size), Shape(size * GI, 8 * GI)) for size in (16, 32)],
    )
    assert decision.annotation() == DECISION_V1.replace("HASH", decision.policy_hash)


def test_the_hash_follows_meaning_and_not_spelling():
    def hash_of(size):
        return parse_policy(b"defaults: {swap: {max: %s}}" % size, "p").hash

    assert hash_of(b"1Gi") == hash_of(b"1024Mi") != hash_of(b"null") == Policy().hash


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults:\n  swap:\n    mod: none", "p:3: defaults.swap.mod: unknown key; did you mean mode?"),
        ("defaults:\n  swap:\n    max: 4GB", "p:3: defaults.swap.max: '4GB' is not a quantity; did you mean 4Gi?"),
        ("defaults:\n  memory:\n    reservation: 150%", "p:3: defaults.memory.reservation: '150%' is more than 100%"),
        ("namespaces:\n- swap: {max: 1Gi}", "p:2: namespaces[0].match: is missing"),
        ("kind: Pod", "p:1: kind: must be 'Policy', not 'Pod'"),
        ("\nexclude: kube-system", "p:2: exclude: must be a list"),
        ("namespaces:\n- match: [a]\n- match: [B]", "p:3: namespaces[1].match[0]: 'B' is not a lower-case name"),
        ("nodes:\n- hostFence: reserved", "p:2: nodes[0]: hostFence: reserved needs reservedCpus"),
        ("nodes:\n- selector:\n    gpu: true", "p:3: nodes[0].selector.gpu: must be text: put it in quotes"),
        ("", "p:1: expected one document"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, message):
    with pytest.raises(ValueError) as caught:
        parse_policy(text.encode(), "p")
    assert str(caught.value).startswith(message)


def test_the_schema_accepts_the_examples_and_refuses_unknown_keys():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(validator.schema)
    examples = [path.read_bytes() for path in (Path(__file__).parents[2] / "examples/policy").glob("*.yaml")]
    assert examples
    for text in (POLICY_V1ALPHA1, *examples):
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid({"defaults": {"swap": {"mod": "none"}}})


def test_restore_at_the_top_wins_over_a_node_entry():
    nodes = [{"enforcement": "all"}]
    assert build_policy({"enforcement": "observe", "nodes": nodes}).for_node({}).enforcement == "all"
    assert build_policy({"enforcement": "restore", "nodes": nodes}).for_node({}).enforcement == "restore"
