"""Times whole passes of the enforcer on fake cgroup trees, then its memory and idle CPU in a process of its own."""

import argparse
import cProfile
import gc
import json
import pstats
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from benchmarks.process import cpu_seconds, peak_rss_bytes
from benchmarks.report import describe_machine, print_table, verdict
from lab.fake_node import MI, SETTINGS, FakeNode, container
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.loop import RESYNC_SECONDS, Loop
from webhook.enforcer.nri.replies import Replies, Start
from webhook.enforcer.tree import container_id

TARGET_PODS, PASS_MS, RSS_MIB, IDLE_PERCENT = 250, 50, 80, 0.5
NAMES = ("app", "proxy", "logs")
PADDING = 48  # which makes 60 files a cgroup
PROCESS = """
import sys
from pathlib import Path
import webhook.cli.enforce
from lab.fake_node import SETTINGS, paths_in
from webhook.cluster.client import Client
from webhook.enforcer.enforcer import Enforcer
from webhook.enforcer.loop import Loop
import msgspec
root = Path(sys.argv[1])
settings = msgspec.structs.replace(SETTINGS, policy=root / "policy.yaml")
loop = Loop(Enforcer(paths_in(root)), Client.connect(str(root / "kubeconfig")), settings)
step = loop.step
def told(inputs):
    delay = step(inputs)
    print("pass", len(loop._last.node.pods), loop._last.result.writes, delay, flush=True)
    return delay
loop.step = told
loop.run()
"""


def build(root, pods):
    node = FakeNode(root, gib=1024, cpus=64, padding=PADDING)
    for number in range(pods):
        pinned = number % 25 == 0 and number < 250
        app = container(cpu="2/2" if pinned else "5m", memory="64Mi/128Mi")
        others = [container(name, cpu="1m", memory="64Mi/128Mi") for name in NAMES[1:]]
        node.add_pod(f"pod{number}", app, *others, asks={"exclusive-cpus": "dedicated"} if pinned else {})
    return node


def verify(node):
    for pod in node.pods:
        for name in NAMES:
            assert (node.read(f"{pod}/{name}", "swap"), node.read(f"{pod}/{name}", "low")) == (
                f"{16 * MI}",
                f"{64 * MI}",
            )
    assert node.read(node.root, "low") == str(len(node.pods) * len(NAMES) * 64 * MI)
    assert node.read("pod0/app", "cpus")
    assert node.read("system.slice", "cpus") not in ("", node.online)


def time_passes(node, options):
    """Milliseconds of CPU for the first pass and each steady one, and the first one's writes."""
    loop, inputs = Loop(node.enforcer, SimpleNamespace(request=lambda *_, **__: b""), SETTINGS), node.inputs()
    profile, times, writes = cProfile.Profile(), [], []
    gc.collect()
    gc.freeze()  # as the loop does
    gc.enable() if options.gc == "on" else gc.disable()
    for number in range(1 + options.passes):
        node.writes.clear()
        profiled = options.profile == ("steady" if number else "first")
        started = time.thread_time()
        profile.runcall(loop.step, inputs) if profiled else loop.step(inputs)
        times.append((time.thread_time() - started) * 1000)
        writes.append(len(node.writes))
        verify(node)
    gc.enable()
    assert not any(writes[1:]), "a steady pass wrote"
    for problem in loop._last.problems:
        print(f"{len(node.pods)} pods: {problem}")
    if options.profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats(25)
    return times[0], times[1:], writes[0]


def time_start(node):
    """Milliseconds of CPU for which the start of one more container is held."""
    pod = node.add_pod("new", *(container(name, memory="64Mi/128Mi") for name in NAMES), waiting=NAMES[:1])
    node.create("new", NAMES[0])
    inputs, name = node.inputs(), ContainerName("new", "team", NAMES[0])
    start = Start(container_id(node.cgroups[f"new/{NAMES[0]}"]), pod["metadata"]["uid"], name)
    started = time.thread_time()
    Replies(node.enforcer, lambda: inputs).start(start)
    milliseconds = (time.thread_time() - started) * 1000
    node.report("new", NAMES[0])
    verify(node)
    return milliseconds


def serve_api(node):
    """Lists the node and its pods, and keeps watches open and silent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if "watch=" in self.path:
                self.rfile.read(1)  # until the client leaves
            else:
                items = list(node.pods.values()) if "/pods" in self.path else [node.node]
                self.wfile.write(json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def measure_process(node, root):
    """Peak MiB, and percent of a core over one resync period with its pass."""
    server = serve_api(node)
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "users": [{"name": "c", "user": {"token": "none"}}],
    }
    (root / "kubeconfig").write_text(json.dumps(config))
    (root / "policy.yaml").write_text("defaults: {swap: {formula: kubelet}}")
    with subprocess.Popen([sys.executable, "-c", PROCESS, root], stdout=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(4 * RESYNC_SECONDS, process.kill)
        watchdog.start()
        try:
            passes = (line.split()[1:] for line in process.stdout if line.startswith("pass "))
            next(each for each in passes if float(each[2]) > 0)
            started, used = time.monotonic(), cpu_seconds(process.pid)
            while time.monotonic() - started < RESYNC_SECONDS - 1:
                assert next(passes)[:2] == [str(len(node.pods)), "0"]
            idle = (cpu_seconds(process.pid) - used) / (time.monotonic() - started) * 100
            return peak_rss_bytes(process.pid) / MI, idle
        finally:
            watchdog.cancel()
            process.kill()
            server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="+", default=[25, TARGET_PODS, 2500])
    parser.add_argument("--passes", type=int, default=9, help="steady passes at each size")
    parser.add_argument("--gc", choices=["on", "off"], default="on")
    parser.add_argument("--profile", choices=["first", "steady"], help="print a CPU profile, and judge no time")
    parser.add_argument("--no-process", action="store_true", help="skip memory and idle CPU, 30 s at each size")
    options = parser.parse_args()
    print(describe_machine())
    rows, targets = [], {}
    for pods in options.pods:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # in memory, as cgroupfs is
            node = build(Path(folder), pods)
            first, steady, writes = time_passes(node, options)
            median = statistics.median(steady)
            row = [f"{pods}", f"{first:.0f}", f"{writes}", f"{median:.1f}", f"{max(steady):.1f}", "0"]
            row.append(f"{time_start(node):.0f}")
            rss, idle = (None, None) if options.no_process else measure_process(node, Path(folder))
            rows.append([*row, *(("", "") if options.no_process else (f"{rss:.0f}", f"{idle:.2f}"))])
            if pods == TARGET_PODS and not options.profile:
                targets[f"steady pass {median:.1f} ms, at most {PASS_MS}"] = median <= PASS_MS
            if pods == TARGET_PODS and not options.no_process:
                targets[f"peak RSS {rss:.0f} MiB, at most {RSS_MIB}"] = rss <= RSS_MIB
                targets[f"idle {idle:.2f}% of a core, at most {IDLE_PERCENT}"] = idle <= IDLE_PERCENT
    header = ["Pods", "First, ms", "Its writes", "Steady, ms", "Slowest, ms", "Their writes"]
    header += ["Start held, ms", "Peak MiB", "Idle, %"]
    print_table(f"CPU a pass, garbage collection {options.gc}", header, rows)
    print("", *(verdict(*each) for each in targets.items()), sep="\n")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
