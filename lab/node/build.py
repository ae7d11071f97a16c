"""Builds the guest's disk. Each layer is cached until its recipe changes."""

import hashlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from lab.node.host import HERE, PROJECT, SCRIPT_ENV, LabError, call
from lab.node.settings import DEFAULT_DEBIAN, SUITES
from lab.tools import bin_dir, cache_dir, cached

BUILD_TIMEOUT = 1800
REQUIREMENTS = PROJECT / "requirements" / "runtime.txt"
_PACKAGES = {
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
def disk_dir(debian: int = DEFAULT_DEBIAN) -> Path:
    """Return the folder with disk.raw, its kernels and its ssh key."""
    base, programs = _base(debian), bin_dir()
    script = HERE / "disk.sh"

    def build(folder: Path) -> None:
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--link-mode=copy"]
        python = (base / "usr/bin/python3").resolve().name.removeprefix("python")
        wheels = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_36", "--only-binary=:all:"]
        call([*install, *wheels, "--require-hashes", "--no-deps", "-r", REQUIREMENTS, "--target", folder / "site"])
        compile_for_guest(debian, folder / "site", "/opt/podqos/site")
        call(["bash", script, base, programs], cwd=folder, env=os.environ | SCRIPT_ENV, timeout=BUILD_TIMEOUT)

    recipe = (base, programs, SCRIPT_ENV, script.read_text(), REQUIREMENTS.read_text())
    return cached(cache_dir() / "node" / f"disk{debian}", recipe, build)


def compile_for_guest(debian: int, folder: Path, guest_path: str) -> None:
    """Compile a folder with the guest's own Python, on this side, where it is not emulated."""
    root = _base(debian)
    arguments = ["-BS", "-m", "compileall", "-q", "-d", guest_path, folder]
    call([*_program_in(root, "python3"), *arguments], env={"PYTHONHOME": str(root / "usr")})


@cache
def qemu() -> list[str | Path]:
    """Return the command for Debian 13's QEMU. Debian 12's crashes a guest whose kernel patches its own code."""
    install_host_packages()
    recipe = ("--mode=root", "--variant=extract", "--include=qemu-system-x86", "trixie", "root")

    def build(folder: Path) -> None:
        command = ["unshare", "-m", "mmdebstrap", *recipe, f"deb {debian_mirror()} trixie main"]
        call(command, cwd=folder, timeout=BUILD_TIMEOUT)

    root = cached(cache_dir() / "node" / "qemu", recipe, build, ["root/usr/bin/qemu-system-x86_64"]) / "root"
    modules = f"QEMU_MODULE_DIR={root / 'usr/lib/x86_64-linux-gnu/qemu'}"
    firmware = ["-L", root / "usr/share/seabios", "-L", root / "usr/share/qemu"]
    return ["env", modules, *_program_in(root, "qemu-system-x86_64"), *firmware]


def _program_in(root: Path, name: str) -> list[str | Path]:
    """Return the command that runs a program of another Debian, with that Debian's libraries."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, root / "usr/bin" / name]


def source_digest(project: Path) -> str:
    package = project / "webhook"
    files = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(repr([(path, path.read_bytes()) for path in files]).encode()).hexdigest()


def released_tree(commit: str) -> Path:
    """Return a folder with the project's files as of that commit."""

    def unpack(folder: Path) -> None:
        call(["git", "archive", "--output", folder / "tree.tar", commit], cwd=PROJECT)
        call(["tar", "-xf", "tree.tar"], cwd=folder)

    return cached(cache_dir() / "node" / "release", commit, unpack)


def debian_mirror() -> str:
    """The one that this machine's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    if not call(query).stdout:
        call(["apt-get", "update"])
    if mirrors := call(query).stdout.split():
        return min(mirrors)
    raise LabError("apt has no Debian mirror")


@cache
def _base(debian: int) -> Path:
    install_host_packages()
    script = HERE / "base.sh"

    def build(folder: Path) -> None:
        call(["bash", script, SUITES[debian], debian_mirror()], cwd=folder, timeout=BUILD_TIMEOUT)

    return cached(cache_dir() / "node" / f"base{debian}", script.read_text(), build) / "root"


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
