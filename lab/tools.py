"""Installs the programs that tests need from conda-forge. `python -m lab.tools [SET]` prints their folder."""

import argparse
import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

KUBERNETES_VERSION = os.environ.get("PODQOS_TEST_KUBERNETES", "1.34.3")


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
    "helm3": ToolSet(packages=("kubernetes-helm 3.*",), programs=("helm",)),
    "conftest": ToolSet(packages=("conftest 0.68.*",), programs=("conftest",)),
    "go": ToolSet(packages=("go-nocgo 1.26.*",), programs=("go",)),
}


class ToolError(Exception):
    """A tool set could not be installed."""


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podqos"


def cached(folder: Path, recipe: object, build: Callable[[Path], object], needs: Sequence[str] = ()) -> Path:
    """A folder named after `folder` and `recipe`. `build` fills it, unless it is complete and holds `needs`."""
    target = folder.with_name(f"{folder.name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test runs share the cache.
        if not all((target / name).exists() for name in (".complete", *needs)):
            print(f"Building {target}", file=sys.stderr)
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir()
            build(target)
            if missing := [name for name in needs if not (target / name).exists()]:
                raise ToolError(f"{target} was built without {', '.join(missing)}")
            (target / ".complete").touch()
    return target


def bin_dir(name: str = "kubernetes") -> Path:
    """The folder that holds a tool set's programs, installed on first use."""
    tools = TOOL_SETS[name]

    def install(prefix: Path) -> None:
        try:
            asyncio.run(_install(tools.packages, prefix))
        except Exception as error:  # rattler's errors share no base class.
            raise ToolError(f"cannot install the {name} tools from conda-forge: {error}") from error

    programs = [f"bin/{program}" for program in tools.programs]
    return cached(cache_dir() / "tools" / name, tools.packages, install, programs) / "bin"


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
