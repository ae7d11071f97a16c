"""Keeps a node running between test runs, because a boot is slow."""

import argparse
import json
import signal
import sys

from lab.node import LabError, Node
from lab.node.build import disk_dir
from lab.node.sandbox import Sandbox
from lab.tools import ToolError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m lab.node", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", help="build the disk and print its folder")
    up = commands.add_parser("up", help="boot a node and leave it running", argument_default=argparse.SUPPRESS)
    up.add_argument("name")
    up.add_argument("--debian", type=int, metavar="13|14")
    up.add_argument("--cgroup", metavar="v2|v1")
    up.add_argument("--runtime", metavar="runc|crun")
    up.add_argument("--driver", metavar="systemd|cgroupfs")
    up.add_argument("--layout", metavar="kubeadm|scattered")
    up.add_argument("--cpu-policy", metavar="none|static")
    up.add_argument("--swap-behavior", metavar="NoSwap|LimitedSwap")
    up.add_argument("--nri", action="store_true")
    up.add_argument("--sockets", type=int)
    up.add_argument("--cores", type=int, help="in each socket")
    up.add_argument("--memory", type=int, metavar="MIB")
    up.add_argument("--swap", type=int, metavar="MIB")
    up.add_argument("--kubelet", type=json.loads, metavar="JSON", help="more kubelet configuration")
    commands.add_parser("down", help="stop a node and delete its files").add_argument("name")
    for command, text in {"run": "run shell in the guest", "kubectl": "run kubectl as a cluster admin"}.items():
        passing = commands.add_parser(command, help=text)
        passing.add_argument("name")
        passing.add_argument("args", nargs=argparse.REMAINDER)
    return parser


def main() -> int:
    options = vars(_parser().parse_args())
    command = options.pop("command")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-booted node is torn down
    if command == "build":
        print(disk_dir())
    elif command == "up":
        with Node(keep=True, **options) as node:
            print(f"Up, with logs in {node.box.dir}. For tests: export PODQOS_NODES={options['name']}")
    elif command == "down":
        Sandbox(options["name"]).destroy()
    else:
        node, args, passed = Node.attach(options["name"]), options["args"], {"check": False, "stdin": None}
        result = node.run(" ".join(args), **passed) if command == "run" else node.kubectl(*args, **passed)
        sys.stdout.write(result.stdout)
        sys.stderr.write(result.stderr)
        return result.returncode
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (LabError, ToolError) as error:
        sys.exit(f"error: {error}")
