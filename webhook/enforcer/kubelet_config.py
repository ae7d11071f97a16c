"""The kubelet's configuration, from the files and flags that its command line names."""

from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct, field

from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.core.objects import Model
from webhook.enforcer.host import Paths
from webhook.enforcer.kubelet import StateFile
from webhook.manifests.reader import read_mapping

_DEFAULT_ROOT = "/var/lib/kubelet"


class _MemorySwap(Model):
    swap_behavior: str | None = None


class ConfigFile(Model):
    reserved_system_cpus: str | int | None = field(default=None, name="reservedSystemCPUs")
    memory_swap: _MemorySwap | None = None

    def __post_init__(self) -> None:
        parse_cpus(str(self.reserved_system_cpus or ""))  # so that a bad list fails the load, not a pass


def parse_config(data: bytes) -> ConfigFile:
    return msgspec.convert(read_mapping(data, "the kubelet's configuration").body, ConfigFile)


class Config(Struct):
    reserved_cpus: CpuSet = frozenset()
    limited_swap: bool = False
    unseen: list[str] = []  # files and folders that hold more of it, as the kubelet names them
    errors: list[str] = []


class ConfigReader:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._files: dict[Path, StateFile[ConfigFile]] = {}

    def read(self, arguments: list[str] | None) -> Config:
        """Merge as the kubelet does: its file, its drop-ins, then its flags. With no `arguments`, as kubeadm has it."""
        flags = {"config": f"{_DEFAULT_ROOT}/config.yaml"} if arguments is None else _flags(arguments)
        config, paths = Config(), []
        for named in filter(None, [flags.get("config"), flags.get("config-dir")]):
            path = self._locate(named, flags.get("root-dir", _DEFAULT_ROOT))
            if path.is_dir():
                paths += sorted(path.rglob("*.conf"))
            elif path.is_file():
                paths.append(path)
            else:
                config.unseen.append(named)
        self._files = {path: self._files.get(path) or StateFile(path, parse_config, optional=True) for path in paths}
        for file in self._files.values():
            file.refresh()
            config.errors += filter(None, [file.error])
            if file.value and file.value.reserved_system_cpus is not None:
                config.reserved_cpus = parse_cpus(str(file.value.reserved_system_cpus))
            if file.value and file.value.memory_swap:
                config.limited_swap = file.value.memory_swap.swap_behavior == "LimitedSwap"
        if "reserved-cpus" in flags:
            config.reserved_cpus = parse_cpus(flags["reserved-cpus"])  # the kubelet would not run with a bad one
        return config

    def _locate(self, named: str, kubelet_root: str) -> Path:
        """Return where a path of the node's is mounted for us."""
        path = PurePosixPath("/", named)
        if path.is_relative_to(kubelet_root):
            return self._paths.kubelet / path.relative_to(kubelet_root)
        return self._paths.root / path.relative_to(path.anchor)


def _flags(arguments: list[str]) -> dict[str, str]:
    """Return the flags by name, in either form: `--name=value` or `--name value`."""
    flags = {}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            name, joined, value = argument[2:].partition("=")
            flags[name.replace("_", "-")] = value if joined else following
    return flags
