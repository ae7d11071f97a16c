"""Runtime unit properties over D-Bus."""

import time
from collections.abc import Mapping
from pathlib import Path

from jeepney import DBusAddress, DBusErrorResponse, Message, new_method_call
from jeepney.io.blocking import DBusConnection, open_dbus_connection
from jeepney.wrappers import unwrap_msg

from webhook.core.cpuset import parse_cpus
from webhook.enforcer.cgroups import MAX, Knob

TIMEOUT = 10  # a daemon-reload holds calls up
_REDIAL_SECONDS = 5
_DENIED = "org.freedesktop.DBus.Error.AccessDenied"
_DENIED_SECONDS = 60  # a security module logs each refusal
_SERVICE = "org.freedesktop.systemd1"
_MANAGER = DBusAddress("/org/freedesktop/systemd1", _SERVICE, f"{_SERVICE}.Manager")
PROPERTIES = {"swap": "MemorySwapMax", "low": "MemoryLow", "min": "MemoryMin", "cpus": "AllowedCPUs"}
_UNIT_TYPES = (".slice", ".scope", ".service", ".mount", ".socket", ".swap")


class SystemdError(Exception):
    pass


class SystemdTimeout(SystemdError):
    """The call was sent, so systemd may still act on it."""


def unit_of(cgroup: str) -> str | None:
    """None for a cgroup that systemd does not own: the cgroupfs driver's, or one inside a delegated unit."""
    *parents, name = cgroup.split("/")
    owned = name.endswith(_UNIT_TYPES) and all(parent.endswith(".slice") for parent in parents)
    return name.removeprefix("_") if owned else None


class Systemd:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._connection: DBusConnection | None = None
        self._failure = ""
        self._redial_at = 0.0

    def set(self, unit: str, values: Mapping[Knob, str]) -> None:
        properties = [(PROPERTIES[knob], _variant(knob, value)) for knob, value in values.items()]
        self._call(new_method_call(_MANAGER, "SetUnitProperties", "sba(sv)", (unit, True, properties)))

    def settle(self) -> None:
        """Wait until systemd has written the files. It does that after one answer and before the next."""
        self._call(new_method_call(_MANAGER.with_interface("org.freedesktop.DBus.Peer"), "Ping"))

    def _call(self, message: Message) -> None:
        """Send a message. That its unit has ended is no failure."""
        for may_redial in (self._connection is not None, False):
            if time.monotonic() < self._redial_at:
                break
            try:
                self._connection = self._connection or open_dbus_connection(f"unix:path={self._socket}", auth_timeout=5)
                unwrap_msg(self._connection.send_and_get_reply(message, timeout=TIMEOUT))
                return
            except DBusErrorResponse as error:
                if error.name == f"{_SERVICE}.NoSuchUnit":
                    return
                self._failure = f"systemd refused a call: {error.name}"
                if error.name == _DENIED:
                    self._redial_at = time.monotonic() + _DENIED_SECONDS
                break
            except (OSError, ValueError) as error:
                unanswered = self._connection is not None and isinstance(error, TimeoutError)
                if self._connection:
                    self._connection.close()
                self._connection = None
                self._failure = f"cannot reach systemd at {self._socket}: {str(error) or 'timed out'}"
                if not may_redial or isinstance(error, TimeoutError):  # or each of a pass's calls would wait as long
                    self._redial_at = time.monotonic() + _REDIAL_SECONDS
                if unanswered:
                    raise SystemdTimeout(self._failure) from error
        raise SystemdError(self._failure)


def _variant(knob: Knob, value: str) -> tuple[str, object]:
    if knob != "cpus":
        return "t", 2**64 - 1 if value == MAX else int(value)
    mask = sum(1 << cpu for cpu in parse_cpus(value))
    return "ay", mask.to_bytes((mask.bit_length() + 7) // 8, "little")
