"""Dry-run pod creations while the policy and certificate change and replicas restart. Exits with 1 on a miss."""

import argparse
import asyncio
import datetime
import itertools
import json
import math
import ssl
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.admission.cluster import add_nodes
from benchmarks.process import peak_rss_bytes
from benchmarks.report import describe_machine, print_table, verdict
from lab.balancer import balance
from lab.control_plane import ControlPlane
from lab.webhook import Webhook, eventually, registered
from webhook.core.asks import DECISION, QOS_CLASS
from webhook.manifests.policy_file import load_policy
from webhook.service import certs

CLIENTS = 64
GROWTH_MB = 5
SWAP_SECONDS = 2
_DAY = datetime.timedelta(days=1)
_UNIT = 200 * 4096  # every percentage and every eighth of it is whole pages


class Volume:
    """The policy and certificate, replaced at once behind a symlink as the kubelet does it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "current"
        self.generation = -1
        self.generations: dict[str, int] = {}  # by policy hash
        self._ca = certs.make_ca(_DAY)
        self.swap()

    def swap(self) -> None:
        self.generation += 1
        folder = self.path.with_name(f"generation-{self.generation}")
        folder.mkdir()
        pair = certs.issue(self._ca, certs.LOOPBACK, _DAY)
        certs.write(folder, self._ca.certificate, pair)
        percent, mode = _settings(self.generation)
        policy = {
            "exclude": [f"unused-{self.generation}"],  # so that no hash comes twice
            "defaults": {"memory": {"reservation": f"{percent}%"}, "swap": {"mode": mode}},
        }
        (folder / "policy.yaml").write_text(json.dumps(policy))
        self.hash, self.certificate = load_policy(folder / "policy.yaml").hash, pair.certificate
        self.generations[self.hash] = self.generation
        self.path.with_name("next").symlink_to(folder)
        self.path.with_name("next").replace(self.path)

    def is_served_by(self, replica: Webhook) -> bool:
        served = ssl.get_server_certificate(("127.0.0.1", replica.port), timeout=30).encode()
        return served == self.certificate and replica.http.get("/readyz").json()["policy"]["hash"] == self.hash


def _settings(generation: int) -> tuple[int, str]:
    return 100 - generation % 100, "none" if generation % 2 else "limited"


def _expected(generation: int, request: int) -> dict:
    """Worked out apart from podqos's code. The Nodes' swap is from an eighth to a half of their memory."""
    percent, mode = _settings(generation)
    swap = {"swapBytes": 0} if mode == "none" else {"swapBytes": None, "swapRangeBytes": [request // 8, request // 2]}
    return {"name": "app", "memoryReservationBytes": request * percent // 100, "exclusiveCpus": 0, **swap}


class Run:
    def __init__(self, replicas: list[Webhook], volume: Volume, creates: int, seconds: float) -> None:
        self.sent = self.restarts = 0
        self.rejected: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()
        self.policies: set[str] = set()
        self.memory: list[
            tuple[int, list[int]]
        ] = []  # creations sent and each replica's peak RSS, since the last restart
        self._replicas, self._volume, self._creates, self._seconds = replicas, volume, creates, seconds
        self._in_force = 0  # the generation that both replicas are known to have reached
        self.started = time.monotonic()

    def progress(self) -> float:
        return max(self.sent / self._creates, (time.monotonic() - self.started) / self._seconds)

    async def create_pods(self, session: aiohttp.ClientSession) -> None:
        while self.progress() < 1:
            self.sent += 1
            request, oldest = _UNIT * (1 + self.sent % 10_000), self._in_force
            container = {"name": "app", "image": "app", "resources": {"requests": {"memory": str(request)}}}
            pod = {"metadata": {"name": f"pod-{self.sent}"}, "spec": {"containers": [container]}}
            async with session.post("/api/v1/namespaces/default/pods?dryRun=All", json=pod) as response:
                answer = await response.json()
            if response.status != 201:
                self.rejected[answer["message"]] += 1
            elif not self._is_right(annotations := answer["metadata"].get("annotations", {}), request, oldest):
                self.wrong[f"request {request}, generation {oldest} or later: {annotations}"] += 1

    def _is_right(self, annotations: dict[str, str], request: int, oldest: int) -> bool:
        decision = json.loads(annotations.get(DECISION, "{}"))
        generation = self._volume.generations.get(decision.get("policy"), -1)
        if generation < oldest:
            return False
        self.policies.add(decision["policy"])
        return annotations[QOS_CLASS] == "Burstable" and decision["containers"] == [_expected(generation, request)]

    def disturb(self) -> None:
        """Restarts end at half way, or they would hide a leak. Swaps go on to the end."""
        turns = itertools.cycle(self._replicas)
        while self.progress() < 1:
            self._volume.swap()
            if self.progress() < 0.5 or self.restarts < len(self._replicas):
                next(turns).restart()
                self.restarts += self.progress() < 1
                self.memory.clear()
            eventually(lambda: all(map(self._volume.is_served_by, self._replicas)), interval=0.5)
            self._in_force = self._volume.generation
            time.sleep(SWAP_SECONDS)
            self.memory.append((self.sent, [peak_rss_bytes(replica.process.pid) for replica in self._replicas]))


async def _drive(plane: ControlPlane, replicas: list[Webhook], volume: Volume, creates: int, seconds: float) -> bool:
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.ca_file))
    headers = {"Authorization": f"Bearer {plane.token}"}
    async with balance(replicas) as url, aiohttp.ClientSession(plane.url, connector=connector, headers=headers) as api:
        with ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, registered(plane, url, volume.path / "ca.crt"))
            run = Run(replicas, volume, creates, seconds)
            faults = asyncio.create_task(asyncio.to_thread(run.disturb))
            await asyncio.gather(*(run.create_pods(api) for _ in range(CLIENTS)))
            elapsed = time.monotonic() - run.started
            await faults
            await asyncio.to_thread(stack.close)
    return _report(run, elapsed)


def _report(run: Run, elapsed: float) -> bool:
    (since, before), (_, after) = run.memory[len(run.memory) // 5], run.memory[-1]  # a new process warms up first
    growth = max(end - start for start, end in zip(before, after, strict=True)) / 1e6
    flat = since < run.sent and growth <= GROWTH_MB
    checks = [
        ("Rejected", run.rejected.total(), "None", not run.rejected),
        ("Wrongly decided", run.wrong.total(), "None", not run.wrong),
        ("Policies that decided, each with a new certificate", len(run.policies), "3 or more", len(run.policies) >= 3),
        ("Restarts", run.restarts, "Each replica", run.restarts >= 2),
        (f"Peak RSS growth over the last {run.sent - since:,}, MB", f"{growth:.1f}", f"At most {GROWTH_MB}", flat),
    ]
    title = f"{run.sent:,} creations from {CLIENTS} clients in {elapsed:.0f} s; peak RSS {max(after) / 1e6:.0f} MB"
    print_table(title, ["Check", "Result", "Target"], [[name, str(got), verdict(*aim)] for name, got, *aim in checks])
    for message, count in (run.rejected + run.wrong).most_common(5):
        print(f"{count} times: {message}")
    return all(met for *_, met in checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--creates", type=int, default=100_000, help="how many pods to create")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop sooner, after this long")
    options = parser.parse_args()
    if options.creates < 1000 or options.seconds < 10:
        parser.error("the faults take at least 1000 creates and 10 seconds")
    print(describe_machine(), flush=True)
    with ControlPlane() as plane, ExitStack() as stack:
        add_nodes(plane)
        volume = Volume(plane.dir)
        files = {"tls-cert": "tls.crt", "tls-key": "tls.key", "policy": "policy.yaml"}
        flags = [
            f"--kubeconfig={plane.kubeconfig}",
            *(f"--{flag}={volume.path / name}" for flag, name in files.items()),
        ]
        replicas = [stack.enter_context(Webhook(*flags, managed_tls=True)) for _ in range(2)]
        eventually(lambda: all(replica.is_ready() for replica in replicas))
        return 0 if uvloop.run(_drive(plane, replicas, volume, options.creates, options.seconds)) else 1


if __name__ == "__main__":
    sys.exit(main())
