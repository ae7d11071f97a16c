"""Builds the guest's disk. Each layer is cached until its recipe changes."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from lab.node.host import HERE, PROJECT, SCRIPT_ENV, LabError, call
from lab.tools import bin_dir, cache_dir, cached

_BUILD_TIMEOUT = 1800
_PYTHON = "3.13"
_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
    "ssh": "openssh-client",
    "openssl": "openssl",
    "ip": "iproute2",
    "cpio": "cpio",
    "xz": "xz-utils",
}


@cache
def disk_dir() -> Path:
    """The folder with disk.raw, its kernels and its ssh key."""
    base, programs = _base(), bin_dir()
    script, requirements = HERE / "disk.sh", PROJECT / "requirements" / "runtime.txt"

    def build(folder: Path) -> None:
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--link-mode=copy"]
        wheels = [f"--python-version={_PYTHON}", "--python-platform=x86_64-manylinux_2_36", "--only-binary=:all:"]
        call([*install, *wheels, "--require-hashes", "--no-deps", "-r", requirements, "--target", folder / "site"])
        compile_for_guest(folder / "site", "/opt/podqos/site")
        call(["bash", script, base, programs], cwd=folder, env=os.environ | SCRIPT_ENV, timeout=_BUILD_TIMEOUT)

    recipe = (base, programs, SCRIPT_ENV, script.read_text(), requirements.read_text())
    return cached(cache_dir() / "node" / "disk", recipe, build)


def compile_for_guest(folder: Path, guest_path: str) -> None:
    """Runs the guest's own Python on this side, where it is not emulated."""
    usr = _base() / "usr"
    libraries = usr / "lib" / "x86_64-linux-gnu"
    python = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, usr / "bin" / f"python{_PYTHON}"]
    call([*python, "-BS", "-m", "compileall", "-q", "-d", guest_path, folder], env={"PYTHONHOME": str(usr)})


@cache
def _base() -> Path:
    _install_host_packages()
    script = HERE / "base.sh"

    def build(folder: Path) -> None:
        call(["bash", script], cwd=folder, timeout=_BUILD_TIMEOUT)

    return cached(cache_dir() / "node" / "base", script.read_text(), build) / "root"


def _install_host_packages() -> None:
    if os.geteuid():
        raise LabError("the node lab needs root, for its network namespace and to build the disk")
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        if not shutil.which("apt-get"):
            raise LabError(f"the node lab needs Debian and its packages {', '.join(missing)}")
        print(f"Installing {', '.join(missing)}", file=sys.stderr)
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy", "-o", "DPkg::Lock::Timeout=300"]
        call([*apt, "update"])
        call([*apt, "install", "--no-install-recommends", "debian-archive-keyring", *missing], timeout=_BUILD_TIMEOUT)
