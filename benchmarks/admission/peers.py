"""The peers' webhooks, as processes on loopback."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks.admission.cpu import Server
from lab.control_plane import ControlPlane, free_ports
from lab.tools import bin_dir, cache_dir


def run_kopf(plane: ControlPlane, tls_dir: Path) -> AbstractContextManager[Server]:
    operator = Path(__file__).with_name("kopf_operator.py")
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", operator]
    return _run("kopf", command, tls_dir, KUBECONFIG=str(plane.kubeconfig))


def run_go(tls_dir: Path) -> AbstractContextManager[Server]:
    program = tls_dir / "peer"
    build = [bin_dir("go") / "go", "build", "-o", program, Path(__file__).with_name("peer.go")]
    subprocess.run(build, env=os.environ | {"CGO_ENABLED": "0", "GOCACHE": str(cache_dir() / "go")}, check=True)
    # With one thread no CPU time goes to waking idle ones, which is Go at its cheapest.
    return _run("Go", [program], tls_dir, GOMAXPROCS="1")


@contextmanager
def _run(name: str, command: list, tls_dir: Path, **settings: str) -> Iterator[Server]:
    [port] = free_ports(1)
    settings |= {
        "WEBHOOK_PORT": str(port),
        "WEBHOOK_CERT": str(tls_dir / "tls.crt"),
        "WEBHOOK_KEY": str(tls_dir / "tls.key"),
    }
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            yield Server(name, process.pid, port)
        finally:
            process.kill()
