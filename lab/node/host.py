"""What the lab's parts share: addresses, time-outs and running a program."""

import shlex
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
NODE = "lab-node"
GUEST_IP = "10.0.2.15"  # the guest, on QEMU's user-mode network
HOST_IP = "10.0.2.2"  # the namespace's loopback, as the guest sees it
SCRIPT_ENV = {"NODE": NODE, "GUEST_IP": GUEST_IP, "HOST_IP": HOST_IP}
TIMEOUT = 600  # generous, because emulation on a busy machine is very slow

Result = subprocess.CompletedProcess[str]


class LabError(Exception):
    """A part of the lab is missing, or a command failed."""


def call(
    command: Sequence[str | Path],
    *,
    check: bool = True,
    timeout: float = TIMEOUT,
    input: str | None = None,
    guard: Callable[[], None] = lambda: None,
    **options: Any,
) -> Result:
    """Run a program to its end. `guard` is called meanwhile and afterwards, and ends the wait by raising."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, text=True, errors="replace", **pipes | options)
    with ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(process.communicate, input, timeout)
        try:
            while not wait([outputs], timeout=1).done:
                guard()
        finally:
            process.kill()
    guard()
    stdout, stderr = outputs.result()
    result = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
    if check and result.returncode:
        output = result.stdout[-2000:] + result.stderr[-4000:]
        raise LabError(f"exit status {result.returncode} from {shlex.join(map(str, command))}\n{output}")
    return result
