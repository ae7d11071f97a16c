import json

import pytest

from tests.core.builders import GI, MI, container, decided, notices, swaps

WORKER = container(cpu="/1", memory="/200M")
SOFT = {"asks": {"memory-limit": "soft"}, "rules": {"memory": {"maxLimit": "12Gi"}}}


@pytest.mark.parametrize(
    ("share", "ask", "expected", "told"),
    [
        ("100%", "auto", 200 * MI, []),
        ("50%", "auto", 100 * MI, []),
        ("100%", "none", 0, []),
        ("100%", "12.5%", 25 * MI, []),
        ("100%", "64Mi", 64 * MI, []),
        ("50%", "75%", 100 * MI, ["ask-not-granted"]),
        ("100%", "1Gi", 200 * MI, ["ask-not-granted"]),
        ("100%", "half", 200 * MI, ["unreadable-ask"]),
        ("unmanaged", "auto", None, []),
    ],
)
def test_reservations(share, ask, expected, told):
    rules = {"memory": {"reservation": share}}
    decision = decided(container(memory="200Mi"), asks={"memory-reservation": ask}, rules=rules)
    (app,) = decision.containers
    assert (app.reservation.size, app.limit.size, notices(decision)) == (expected, None, told)


@pytest.mark.parametrize(
    ("setting", "expected", "told"),
    [
        ({}, 12 * GI, "soft-limit-raised"),
        ({"rules": {}}, 200_000_000, "ask-not-granted"),
        ({"asks": {"memory-limit": "1Gi"}}, GI, "soft-limit-raised"),
        ({"asks": {"memory-limit": "13Gi"}}, 12 * GI, "ask-not-granted"),
        ({"asks": {"memory-limit": "1Mi"}}, 200_000_000, "ask-has-no-effect"),
        ({"resources": {"limits": {"memory": "2Gi"}}}, 2 * GI, "soft-limit-capped"),
        ({"bounds": [{"type": "Container", "max": {"memory": "4Gi"}}]}, 4 * GI, "soft-limit-capped"),
        ({"bounds": [{"type": "Pod", "max": {"memory": "4Gi"}}]}, 4 * GI, "soft-limit-capped"),
        ({"bounds": [{"type": "Container", "maxLimitRequestRatio": {"memory": 5}}]}, 10**9, "soft-limit-capped"),
        ({"bounds": None}, 200_000_000, "soft-limit-capped"),
    ],
)
def test_soft_limits(setting, expected, told):
    decision = decided(WORKER, **SOFT | setting)
    assert (decision.containers[0].limit.size, notices(decision)[0]) == (expected, told)


def test_the_rest_is_decided_from_the_raised_limit():
    decision = decided(WORKER, **SOFT)
    assert (decision.qos_class, swaps(decision), decision.containers[0].cpus.count) == ("Burstable", [50_000_000], 0)


def test_a_soft_limit_is_neither_added_nor_inherited():
    decision = decided(container(memory="1Gi"), container("proxy", memory="/1Gi"), **SOFT)
    assert [each.limit.size for each in decision.containers] == [None, GI]


@pytest.mark.parametrize(
    ("cpu", "memory", "ask", "pin", "expected"),
    [
        ("/4", "/1Gi", "auto", "requested", (4, False)),
        ("/4000m", "/1Gi", "auto", "hinted", (4, True)),
        ("/4", "/1Gi", "auto", "none", (4, False)),
        ("/4", "/1Gi", "none", "hinted", (0, False)),
        ("/1500m", "/1Gi", "auto", "hinted", (0, False)),
        ("/4", "1Gi", "auto", "hinted", (0, False)),
        ("/4", "1Gi", "dedicated", "requested", (4, True)),
        ("/4", "1Gi", "dedicated", "none", (0, False)),
        ("2/4", "1Gi", "dedicated", "requested", (0, False)),
    ],
)
def test_exclusive_cpus(cpu, memory, ask, pin, expected):
    decision = decided(container(cpu=cpu, memory=memory), asks={"exclusive-cpus": ask}, rules={"cpu": {"pin": pin}})
    assert (decision.containers[0].cpus.count, decision.containers[0].cpus.pin) == expected


@pytest.mark.parametrize(("cpu", "counts", "reason"), [("500m", [0, 0], "sidecar 'proxy'"), ("/500m", [0, 4], "every")])
def test_a_sidecar_can_cost_the_hint(cpu, counts, reason):
    proxy = container("proxy", cpu=cpu, memory="/64Mi", sidecar=True)
    decision = decided(container(cpu="/4", memory="/1Gi"), initContainers=[proxy])
    assert [each.cpus.count for each in decision.containers] == counts
    assert decision.qos_reason.startswith(reason)


def test_a_forged_negative_limit_in_the_decision_is_ignored():
    record = json.loads(decided(WORKER, **SOFT).annotation())
    record["containers"][0] |= {"memoryLimitBytes": 200_000_000, "declaredMemoryLimitBytes": -1}
    decision = decided(WORKER, asks=SOFT["asks"] | {"decision": json.dumps(record)}, rules=SOFT["rules"])
    assert decision.containers[0].record() == decided(WORKER, **SOFT).containers[0].record()


@pytest.mark.parametrize(("minor", "limit"), [(31, 12 * GI), (32, 2 * GI), (33, 2 * GI), (34, 2 * GI), (37, 2 * GI)])
def test_a_pod_level_limit_that_a_feature_gate_may_keep_caps_a_soft_limit(minor, limit):
    settings = {"asks": {"memory-limit": "soft"}, "rules": {"memory": {"maxLimit": "12Gi"}}, "version": (1, minor)}
    decision = decided(container(memory="1Gi/1Gi"), resources={"limits": {"memory": "2Gi"}}, **settings)
    assert decision.containers[0].limit.size == limit


def test_a_running_pod_keeps_its_limit_and_is_told_why():
    settings = {"asks": {"memory-limit": "soft"}, "rules": {"memory": {"maxLimit": "12Gi"}}, "stage": "running"}
    [notice] = decided(container(memory="1Gi/1Gi"), **settings).notices
    assert notice.message.endswith("gets 1Gi, not 12Gi, to stay within the limit that it was created with")
