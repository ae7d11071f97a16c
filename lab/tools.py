"""Installs the programs that tests need from conda-forge. `python -m lab.tools [SET]` prints their folder."""

import argparse
import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

KUBERNETES_VERSION = "1.34.3"


@dataclass(frozen=True)
class ToolSet:
    packages: tuple[str, ...]
    programs: tuple[str, ...]


# Each set has a folder of its own, so two versions of one program can coexist.
TOOL_SETS = {
    "kubernetes": ToolSet(
        packages=(
            f"kubernetes-server =={KUBERNETES_VERSION}",
            f"kubernetes-node =={KUBERNETES_VERSION}",
            f"kubernetes-client =={KUBERNETES_VERSION}",
            "kubernetes-helm 4.*",
            "etcd 3.*",
        ),
        programs=(
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubelet",
            "kube-proxy",
            "kubectl",
            "etcd",
            "helm",
        ),
    ),
}


class ToolError(Exception):
    """A tool set could not be installed."""


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podqos" / "tools"


def bin_dir(name: str = "kubernetes") -> Path:
    """The folder that holds a tool set's programs, installed on first use."""
    tools = TOOL_SETS[name]
    digest = hashlib.sha256(repr(tools.packages).encode()).hexdigest()[:8]
    prefix = cache_dir() / f"{name}-{digest}"
    complete = prefix / ".complete"

    def missing() -> list[str]:
        return [program for program in tools.programs if not (prefix / "bin" / program).exists()]

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test runs share the cache.
        if not complete.exists() or missing():
            print(f"Installing {', '.join(tools.programs)} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install(tools.packages, prefix))
            except Exception as error:  # rattler's errors share no base class.
                raise ToolError(f"cannot install the {name} tools from conda-forge: {error}") from error
            if missing():
                raise ToolError(f"the {name} packages do not provide {', '.join(missing())}")
            complete.touch()
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="kubernetes", choices=TOOL_SETS)
    try:
        print(bin_dir(parser.parse_args().set))
    except ToolError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
