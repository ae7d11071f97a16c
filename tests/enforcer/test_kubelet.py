import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhook.enforcer import kubelet
from webhook.enforcer.journal import parse_journal
from webhook.enforcer.kubelet_config import parse_config

STATIC = {"policyName": "static", "defaultCpuSet": "0-1", "checksum": 1}
BY_POD = {**STATIC, "entries": {"uid": {"app": "2-3"}}}
WITH_PODS = {**BY_POD, "podEntries": {"other": {"cpuSet": "4"}}}


@pytest.mark.parametrize(
    ("state", "exclusive"),
    [
        ({**STATIC, "entries": {"id": "2-3"}}, {2, 3}),
        (BY_POD, {2, 3}),
        (WITH_PODS, {2, 3, 4}),
        ({**STATIC, "data": json.dumps(WITH_PODS), "dataChecksum": 1}, {2, 3, 4}),
    ],
)
def test_every_cpu_manager_format(state, exclusive):
    found = kubelet.parse_cpu_manager_state(json.dumps(state).encode())
    assert (found.static, found.cpus("uid", "app", "id"), found.exclusive) == (True, {2, 3}, exclusive)
    assert found.cpus("uid", "side", "other") == set()


def test_long_cpu_lists_take_no_more_memory_than_one():
    data = json.dumps({**STATIC, "entries": {f"{number}": {"app": "0-8191"} for number in range(200)}}).encode()
    tracemalloc.start()
    try:
        assert len(kubelet.parse_cpu_manager_state(data).exclusive) == 8190
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_allocations_are_read_from_beside_a_pod_list():
    entries = {"uid": {"ContainerResources": {"app": {"requests": {"cpu": "1"}}}, "PodLevelResources": None}}
    data = json.dumps({"version": "v2", "data": json.dumps({"podList": "CgA=", "entries": entries}), "checksum": 1})
    assert kubelet.parse_allocations(data.encode())["uid"].containers["app"].requests == {"cpu": "1"}


@pytest.mark.parametrize(("name", "exclusive"), [("cpu_manager_state", {1, 2}), ("cpu_manager_state-none", set())])
def test_recorded_cpu_manager_state(shared_data, name, exclusive):
    found = kubelet.parse_cpu_manager_state((shared_data / f"node-samples/{name}.json").read_bytes())
    assert (found.static, found.exclusive) == (bool(exclusive), exclusive)


KEYS = "policyName defaultCpuSet entries podEntries data version values pins reservedSystemCPUs memorySwap"
DOCUMENTS = st.recursive(
    st.sampled_from([None, 1, -1, 1.5, "", "static", "0-3", "3-0", "{}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=6,
)


@given(st.binary() | DOCUMENTS.map(lambda document: json.dumps(document).encode()))
def test_a_parser_gives_a_value_or_a_value_error(data):
    for parse in (kubelet.parse_cpu_manager_state, kubelet.parse_allocations, parse_config, parse_journal):
        try:
            assert parse(data) is not None
        except ValueError as error:
            assert str(error)


@pytest.mark.parametrize("bad", ["reservedSystemCPUs: x", "{", "[" * 100_000], ids=["value", "syntax", "depth"])
def test_a_state_file_keeps_its_last_good_value(tmp_path, bad):
    file = kubelet.StateFile(tmp_path / "config.yaml", parse_config, optional=True)
    for text, cpus, failed in [("reservedSystemCPUs: 0", 0, False), (bad, 0, True), ("kind: K", None, False)]:
        file.path.write_text(text)
        file.refresh()
        file.refresh()
        assert (file.value.reserved_system_cpus, bool(file.error)) == (cpus, failed)
