"""Builds the guest's disk. Each layer is cached until its recipe changes."""

import hashlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from lab.node.host import HERE, PROJECT, SCRIPT_ENV, LabError, call
from lab.tools import bin_dir, cache_dir, cached

BUILD_TIMEOUT = 1800
PYTHON = "3.13"
REQUIREMENTS = PROJECT / "requirements" / "runtime.txt"
_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
    "ssh": "openssh-client",
    "openssl": "openssl",
    "ip": "iproute2",
    "buildah": "buildah",
    "cpio": "cpio",
    "xz": "xz-utils",
}


@cache
def disk_dir() -> Path:
    """The folder with disk.raw, its kernels and its ssh key."""
    base, programs = _base(), bin_dir()
    script = HERE / "disk.sh"

    def build(folder: Path) -> None:
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--link-mode=copy"]
        wheels = [f"--python-version={PYTHON}", "--python-platform=x86_64-manylinux_2_36", "--only-binary=:all:"]
        call([*install, *wheels, "--require-hashes", "--no-deps", "-r", REQUIREMENTS, "--target", folder / "site"])
        compile_for_guest(folder / "site", "/opt/podqos/site")
        call(["bash", script, base, programs], cwd=folder, env=os.environ | SCRIPT_ENV, timeout=BUILD_TIMEOUT)

    recipe = (base, programs, SCRIPT_ENV, script.read_text(), REQUIREMENTS.read_text())
    return cached(cache_dir() / "node" / "disk", recipe, build)


def compile_for_guest(folder: Path, guest_path: str) -> None:
    """Runs the guest's own Python on this side, where it is not emulated."""
    usr = _base() / "usr"
    libraries = usr / "lib" / "x86_64-linux-gnu"
    python = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, usr / "bin" / f"python{PYTHON}"]
    call([*python, "-BS", "-m", "compileall", "-q", "-d", guest_path, folder], env={"PYTHONHOME": str(usr)})


def source_digest() -> str:
    package = PROJECT / "webhook"
    files = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(repr([(path, path.read_bytes()) for path in files]).encode()).hexdigest()


def debian_mirror() -> str:
    """The one that this machine's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    if not call(query).stdout:
        call(["apt-get", "update"])
    if mirrors := call(query).stdout.split():
        return min(mirrors)
    raise LabError("apt has no Debian mirror")


@cache
def _base() -> Path:
    install_host_packages()
    script = HERE / "base.sh"

    def build(folder: Path) -> None:
        call(["bash", script], cwd=folder, timeout=BUILD_TIMEOUT)

    return cached(cache_dir() / "node" / "base", script.read_text(), build) / "root"


def install_host_packages() -> None:
    if os.geteuid():
        raise LabError("the node lab needs root, for its network namespace and to build the disk")
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        if not shutil.which("apt-get"):
            raise LabError(f"the node lab needs Debian and its packages {', '.join(missing)}")
        print(f"Installing {', '.join(missing)}", file=sys.stderr)
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy", "-o", "DPkg::Lock::Timeout=300"]
        call([*apt, "update"])
        call([*apt, "install", "--no-install-recommends", "debian-archive-keyring", *missing], timeout=BUILD_TIMEOUT)
