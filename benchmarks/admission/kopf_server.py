"""The kopf webhook as a process on loopback."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.admission.cpu import Server
from lab.control_plane import ControlPlane, free_ports


@contextmanager
def run_kopf(plane: ControlPlane, tls_dir: Path) -> Iterator[Server]:
    [port] = free_ports(1)
    operator = Path(__file__).with_name("kopf_operator.py")
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", operator]
    env = os.environ | {
        "KUBECONFIG": str(plane.kubeconfig),
        "WEBHOOK_PORT": str(port),
        "WEBHOOK_CERT": str(tls_dir / "tls.crt"),
        "WEBHOOK_KEY": str(tls_dir / "tls.key"),
    }
    with subprocess.Popen(command, env=env) as process:
        try:
            yield Server("kopf", process.pid, port)
        finally:
            process.kill()
