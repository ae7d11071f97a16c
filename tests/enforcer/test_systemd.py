"""The calls are as systemd defines them, and its failures cost one wait at most."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from jeepney import new_error, new_method_return

from webhook.enforcer import systemd
from webhook.enforcer.systemd import Systemd, SystemdError, unit_of


@pytest.fixture
def call(monkeypatch):
    connection = Mock()
    connection.send_and_get_reply.side_effect = lambda message, timeout: new_method_return(message)
    monkeypatch.setattr(systemd, "open_dbus_connection", Mock(return_value=connection))
    return connection.send_and_get_reply


@pytest.fixture
def manager():
    return Systemd(Path("bus"))


@pytest.mark.parametrize(
    ("cgroup", "unit"),
    [
        ("kubepods.slice/kubepods-pod1.slice/crio-1.scope", "crio-1.scope"),
        ("_cpu.slice", "cpu.slice"),
        ("kubepods.slice/crio-1.scope/init.scope", None),
        ("kubepods/pod1", None),
    ],
)
def test_which_cgroups_are_units(cgroup, unit):
    assert unit_of(cgroup) == unit


def test_properties_are_set_until_the_next_boot_only(call, manager):
    manager.set("a.scope", {"swap": "max", "min": "0", "cpus": "0,9"})
    properties = [("MemorySwapMax", ("t", 2**64 - 1)), ("MemoryMin", ("t", 0)), ("AllowedCPUs", ("ay", b"\x01\x02"))]
    assert call.call_args.args[0].body == ("a.scope", True, properties)


def test_a_unit_that_has_ended_is_no_failure_but_an_unknown_property_is(call, manager):
    errors = ["org.freedesktop.DBus.Error.PropertyReadOnly", "org.freedesktop.systemd1.NoSuchUnit"]
    call.side_effect = lambda message, timeout: new_error(message, errors.pop())
    manager.set("a.scope", {"cpus": "0"})
    with pytest.raises(SystemdError, match="PropertyReadOnly"):
        manager.set("a.scope", {"cpus": "0"})


def test_after_a_timeout_the_next_calls_do_not_wait(call, manager):
    call.side_effect = TimeoutError
    for _ in range(2):
        with pytest.raises(SystemdError, match="timed out"):
            manager.set("a.scope", {"low": "0"})
    assert call.call_count == 1


def test_after_a_denial_it_does_not_call_again_at_once(call, manager):
    call.side_effect = lambda message, timeout: new_error(message, "org.freedesktop.DBus.Error.AccessDenied")
    for _ in range(2):
        with pytest.raises(SystemdError, match="AccessDenied"):
            manager.set("a.slice", {"low": "0"})
    assert call.call_count == 1
