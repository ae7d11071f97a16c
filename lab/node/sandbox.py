"""A loopback-only network namespace, with a folder and the processes that were started in it."""

import ctypes
import os
import re
import shutil
import signal
import ssl
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from lab.node.host import GUEST_IP, TIMEOUT, LabError, Result, call
from lab.tools import cache_dir
from lab.webhook import eventually

_CLONE_NEWNET = 0x40000000


class Sandbox:
    """All its state is in files, so that another process can use it or tear it down."""

    def __init__(self, name: str, *, keep: bool = False) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,23}", name):
            raise LabError(f"{name!r} is not a name of up to 24 lower-case letters, digits and dashes")
        self.dir = cache_dir() / "node" / "run" / name
        self.namespace = f"podqos-node-{name}"
        self.prefix = ["ip", "netns", "exec", self.namespace]
        self._handle = Path("/run/netns") / self.namespace
        self._keep = keep
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def exists(self) -> bool:
        return self._handle.exists()

    def create(self) -> None:
        call(["ip", "netns", "add", self.namespace])
        shutil.rmtree(self.dir, ignore_errors=True)
        self.dir.mkdir(0o700, parents=True)
        self.ip("link set lo up")
        self.add_address(GUEST_IP)

    def destroy(self) -> None:
        for file in self.dir.glob("*.pid"):
            self.send(file.stem, signal.SIGKILL)
        for child in self._children.values():
            child.kill()
            child.wait()
        if self.exists():
            call(["ip", "netns", "delete", self.namespace])
        shutil.rmtree(self.dir, ignore_errors=True)

    def ip(self, arguments: str) -> None:
        call(["ip", "-n", self.namespace, *arguments.split()])

    def add_address(self, address: str) -> None:
        self.ip(f"addr replace {address}/32 dev lo")
        # QEMU passes the source address on, so that must be 127.0.0.1, or the guest would answer itself.
        self.ip(f"route replace local {address}/32 dev lo src 127.0.0.1 table local")

    def start(self, name: str, *command: str | Path) -> None:
        tie = [] if self._keep else ["setpriv", "--pdeathsig", "KILL"]  # a killed test run leaves no guest behind
        with (self.dir / f"{name}.log").open("ab") as log:
            self._children[name] = child = subprocess.Popen(
                [*self.prefix, *tie, *command],
                cwd=self.dir,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self.dir / f"{name}.pid").write_text(str(child.pid))

    def running(self, name: str) -> bool:
        return name in self._children and self._children[name].poll() is None

    def send(self, name: str, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if pid := self._pid(name):
                os.kill(pid, number)

    def call(self, command: Sequence[str | Path], **options: Any) -> Result:
        """Run a program in the namespace. It fails as soon as the guest ends, so nothing waits on a crashed kernel."""
        return call([*self.prefix, *command], guard=self.check_guest, **options)

    def check_guest(self) -> None:
        """Fail, with the end of its console, if the guest has ended."""
        if not self._pid("qemu"):
            raise LabError(f"the guest has crashed or stopped\n{self._logs('console', 60)}\n{self._logs('qemu')}")

    def _pid(self, name: str) -> int | None:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            pid = int((self.dir / f"{name}.pid").read_text())
            if self.running(name) or self._handle.samefile(f"/proc/{pid}/ns/net"):  # or the pid has been reused
                return pid
        return None

    def wait_until(self, what: str, ready: Callable[[], object], *needed: str) -> None:
        """Fails at once when one of the `needed` processes has exited."""

        def check() -> object:
            for name in needed:
                if not self.running(name):
                    raise LabError(f"{name} exited\n{self._logs(name)}")
            return ready()

        try:
            eventually(check, TIMEOUT, 0.5)
        except AssertionError:
            raise LabError(f"timed out waiting for {what}\n{self._logs('*')}") from None

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile belong to the namespace."""
        with open("/proc/thread-self/ns/net") as outside, self._handle.open() as inside:
            _setns(inside.fileno())
            try:
                yield
            finally:
                _setns(outside.fileno())

    def client(self, url: str, tls: ssl.SSLContext) -> httpx2.Client:
        entered, check_guest = self.entered, self.check_guest

        class Transport(httpx2.HTTPTransport):
            def handle_request(self, request: httpx2.Request) -> httpx2.Response:
                check_guest()
                with entered():
                    return super().handle_request(request)

        return httpx2.Client(base_url=url, transport=Transport(verify=tls), trust_env=False, timeout=60)

    def _logs(self, pattern: str, lines: int = 8) -> str:
        tails = {log.stem: log.read_text("latin1").splitlines()[-lines:] for log in self.dir.glob(f"{pattern}.log")}
        return "\n".join(f"{name}: {line}" for name, tail in sorted(tails.items()) for line in tail)


def _setns(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), "cannot change the network namespace")
