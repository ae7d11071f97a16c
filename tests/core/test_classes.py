import pytest

from tests.core.builders import container, decided, notices, swaps
from webhook.core.resources import InvalidPod

GUARANTEED = container(cpu="/1", memory="/1Gi")
BOTH = {"cpu": "2", "memory": "2Gi"}


@pytest.mark.parametrize(
    ("app", "spec", "classes"),
    [
        (GUARANTEED, {}, "Guaranteed Guaranteed Guaranteed"),
        (container(), {"initContainers": [container("setup", cpu="1")]}, "Burstable Burstable Burstable"),
        (GUARANTEED, {"resources": {}}, "Guaranteed BestEffort Guaranteed"),
        (container(), {"resources": {"limits": BOTH}}, "BestEffort Guaranteed Guaranteed"),
        (GUARANTEED, {"resources": {"limits": BOTH}}, "Guaranteed Burstable Burstable"),
        (GUARANTEED, {"resources": {"requests": BOTH}}, "Guaranteed Burstable Guaranteed"),
    ],
)
def test_classes_in_1_33_and_1_34_and_1_37(app, spec, classes):
    assert [decided(app, version=(1, minor), **spec).qos_class for minor in (33, 34, 37)] == classes.split()


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"policy": {"exclude": ["te*"]}}, "excluded"),
        ({"os": {"name": "windows"}}, "Windows"),
        ({"nodeSelector": {"kubernetes.io/os": "windows"}}, "Windows"),
        ({"runtimeClassName": "kata-qemu"}, "sandbox"),
        ({"runtimeClassName": "gvisor"}, "sandbox"),
    ],
)
def test_skipped_pods_get_a_class_and_no_figures(setting, reason):
    decision = decided(GUARANTEED, asks={"swap": "1Gi"}, **setting)
    assert (decision.qos_class, swaps(decision), notices(decision)) == ("Guaranteed", [None], [])
    assert reason in decision.skipped


@pytest.mark.parametrize(("key", "meant"), [("podqos.io/swpa", "podqos.io/swap?"), ("swap.podqos.io/ap", "app?")])
def test_a_stray_key_gets_a_suggestion_and_is_no_violation(key, meant):
    (notice,) = decided(GUARANTEED, asks={key: "none"}).notices
    assert notice.message.endswith(meant)
    assert not notice.violation


def test_a_pod_request_is_summed_before_its_containers_are_rounded():
    with pytest.raises(InvalidPod, match="request of 1m is below the containers' 2m"):
        decided(container(cpu="1n"), container("cache", cpu="1n"), resources={"limits": BOTH})


def test_limit_range_defaults_reach_the_pod_level_request():
    bounds = [{"type": "Container", "defaultRequest": {"cpu": "3"}}]
    assert decided(container(), bounds=bounds, resources={"limits": {"memory": "1"}}).resources.requests["cpu"] == 3000


def test_pod_level_resources_that_were_stored_count_before_they_are_on_by_default():
    whole = {"cpu": "1", "memory": "1Gi"}
    stored = decided(container(), resources={"requests": whole, "limits": whole}, version=(1, 33), stage="running")
    assert stored.qos_class == "Guaranteed"
