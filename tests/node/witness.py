"""Containers that note what their first instruction reads, and how long the right values then take."""

from typing import NamedTuple

from lab.node import container, pod
from lab.webhook import eventually

FOLDER = "/run/lab-witness"
REQUEST, SWAP = 32 << 20, 20 << 20
# Builtins only until the first reading is made. $0 names its files, and $1 the right reading.
_SCRIPT = """cd /sys/fs/cgroup
look() { read s <memory.swap.max; read m <memory.low; read c <cpuset.cpus.effective; read now _ </proc/uptime; }
look; first="$s/$m/$c"; start=$now
until [ "$s/$m/$c" = "$1" ]; do sleep 0.05; look; done
[ -p "$0.end" ] || mkfifo "$0.end"
echo "$first $1 $start $now" >>"$0.log"
read _ <"$0.end"
"""


class Start(NamedTuple):
    right_at_once: bool
    seconds: float
    first: str


class Witnesses:
    def __init__(self, node):
        self.node = node
        node.run(f"rm -rf {FOLDER}")

    def container(self, name, cpus, **cpu):
        each = container(name, requests={"memory": str(REQUEST)} | cpu, limits={"memory": "128Mi"} | cpu)
        each["volumeMounts"].append({"name": "notes", "mountPath": "/notes"})
        return each | {"command": ["sh", "-c", _SCRIPT, f"/notes/{name}", f"{SWAP}/{REQUEST}/{cpus}"]}

    def pod(self, name, *containers, annotations=None):
        asks = {f"swap.podqos.io/{each['name']}": str(SWAP) for each in containers} | (annotations or {})
        notes = {"name": "notes", "hostPath": {"path": f"{FOLDER}/{name}", "type": "DirectoryOrCreate"}}
        return pod(name, *containers, volumes=[notes], annotations=asks)

    def restart_all(self):
        self.node.run(f"for each in {FOLDER}/*/*.end; do echo >$each; done")

    def starts(self, count, *pods):
        """Waits until that many have seen the right values."""

        def noted():
            lines = self.node.run("cat " + " ".join(f"{FOLDER}/{name}/*.log" for name in pods), check=False).stdout
            assert len(lines.splitlines()) == count, lines
            return map(str.split, lines.splitlines())

        found = eventually(noted, 90, 1)
        return [Start(first == right, round(float(end) - float(start), 2), first) for first, right, start, end in found]
