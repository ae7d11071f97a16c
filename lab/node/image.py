"""Builds the Dockerfile with no registry, on a Debian base. `python -m lab.node.image` prints the archive."""

import shutil
import sys
from pathlib import Path

from lab.node.build import BUILD_TIMEOUT, REQUIREMENTS, debian_mirror, install_host_packages, source_digest
from lab.node.host import PROJECT, call
from lab.tools import cache_dir, cached

REPOSITORY, TAG = "localhost/podqos", "lab"
PYTHON = "3.13"  # the base's
_BASE = "localhost/base:lab"
_DEBIAN = (
    "--mode=root",
    "--variant=essential",
    "--include=python3,python3-pip",
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "man", "locale")),
    "trixie",
)


def image_archive(project: Path = PROJECT, tag: str = TAG) -> Path:
    """Return the image of a tree with today's dependencies."""
    install_host_packages()
    folder = cache_dir() / "node"
    store = cached(folder / "image-store", _DEBIAN, _make_base)
    wheels = cached(folder / "wheels", (PYTHON, REQUIREMENTS.read_text()), _download_wheels)

    def build(target: Path) -> None:
        for stale in set(folder.glob(f"archive-{tag}-*")) - {target}:
            shutil.rmtree(stale)
        name = f"{REPOSITORY}:{tag}"
        arguments = [f"--build-arg={each}" for each in (f"BASE={_BASE}", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/mnt")]
        offline = ["--isolation=chroot", "--pull-never", f"--volume={wheels}:/mnt:ro"]
        # The first stage gets a name so that pruning spares it.
        for flags in (["--target=build", "--tag=localhost/dependencies:lab"], [f"--tag={name}"]):
            _buildah(store, "build", "--layers", *offline, *arguments, *flags, project)
        _buildah(store, "rmi", "--prune")
        # This format's layers are not compressed, which spares the emulated guest the unpacking.
        _buildah(store, "push", name, f"docker-archive:{target / 'image.tar'}:{name}")

    recipe = (
        store,
        wheels,
        source_digest(project),
        [(project / name).read_text() for name in ("Dockerfile", ".dockerignore")],
    )
    return cached(folder / f"archive-{tag}", recipe, build, ["image.tar"]) / "image.tar"


def _buildah(store: Path, *args: str | Path) -> str:
    storage = [f"--root={store / 'root'}", f"--runroot={store / 'run'}", "--storage-driver=vfs"]
    return call(["unshare", "-m", "buildah", *storage, *args], timeout=BUILD_TIMEOUT).stdout.strip()


def _make_base(store: Path) -> None:
    files = store / "base.tar"
    call(["unshare", "-m", "mmdebstrap", *_DEBIAN, files, f"deb {debian_mirror()} trixie main"], timeout=BUILD_TIMEOUT)
    container = _buildah(store, "from", "scratch")
    _buildah(store, "add", container, files, "/")
    _buildah(store, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    _buildah(store, "commit", "--rm", container, _BASE)
    files.unlink()


def _download_wheels(folder: Path) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 37)]
    wanted = [f"--python-version={PYTHON}", *platforms, "--platform=manylinux2014_x86_64", "--only-binary=:all:"]
    call([sys.executable, "-m", "pip", "download", *wanted, "--no-deps", "-r", REQUIREMENTS, "-d", folder])


if __name__ == "__main__":
    print(image_archive())
