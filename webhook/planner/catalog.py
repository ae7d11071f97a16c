"""The node types that a plan may buy, read from a CSV file."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from msgspec import Struct

from webhook.core.nodes import Shape
from webhook.core.objects import Taint
from webhook.core.quantity import QuantityError, parse_bytes
from webhook.core.text import plural, printable, quoted
from webhook.planner.model import INSTANCE_TYPE, NodeType
from webhook.planner.sheet import Row, SheetError, read_sheet

MAX_BYTES = 8 << 20
_MOST = 10**9
_LEAST_MEMORY_MIB = 256  # a smaller figure is more likely GiB
_REQUIRED = ("name", "vcpus", "memory_mib", "usd_per_hour")
_OPTIONAL = (
    *("allocatable_cpu_milli", "allocatable_memory_mib", "max_pods", "swap_mib", "threads_per_core", "burstable"),
    *("gpus", "gpu_name", "resources", "arch", "region", "family", "category", "generation"),
    *("zones", "labels", "taints", "date"),
)
_KARPENTER = "karpenter.k8s.aws/instance-"
_LABEL_COLUMNS = {
    "region": "topology.kubernetes.io/region",
    "family": _KARPENTER + "family",
    "category": _KARPENTER + "category",
    "gpu_name": _KARPENTER + "gpu-name",
}
_ARCHES = {"": "amd64", "x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
_PAIR = r"([\w./-]+)(?:=([\w.-]*))?"
_TAINT = rf"{_PAIR}:(NoSchedule|PreferNoSchedule|NoExecute)"


class CatalogError(ValueError):
    """Its message names the file, and the line where there is one."""


class Catalog(Struct, frozen=True):
    types: list[NodeType]
    description: str


def read_catalog(path: Path | None, *, burstable: bool = False, swap: int = 0) -> Catalog:
    """With no path, the catalog that comes with podqos. `swap` is in bytes, for types that state none."""
    source = printable(str(path or "built-in catalog"))
    try:
        with (path or files(__package__) / "default_catalog.csv").open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise CatalogError(f"{source}: is larger than {MAX_BYTES >> 20} MiB")
        rows = read_sheet(data, _REQUIRED, _OPTIONAL, decimals="usd_per_hour")
        types = [node_type for row, node_type in _node_types(rows, swap) if not row.flag("burstable") or burstable]
        facts = [_summary(rows, "region", "in"), _summary(rows, "date", "priced on")]
    except OSError as error:
        raise CatalogError(f"{source}: {error.strerror}") from None
    except SheetError as error:
        raise CatalogError(f"{source}: {error}") from None
    if not types:
        raise CatalogError(f"{source}: lists {'only burstable' if rows else 'no'} node types")
    description = " ".join(filter(None, [f"{source}: {plural(len(types), 'type')}", *facts]))
    if left_out := len(rows) - len(types):
        description += f" ({left_out} burstable left out)"
    return Catalog(types, description)


def _summary(rows: list[Row], column: str, lead: str) -> str:
    values = sorted({row.text(column) for row in rows} - {""})
    return printable(f"{lead} {', '.join(values[:3])}{' and more' * (len(values) > 3)}") if values else ""


def _node_types(rows: list[Row], swap: int) -> Iterator[tuple[Row, NodeType]]:
    lines: dict[str, int] = {}
    for row in rows:
        node_type = _node_type(row, swap)
        if (first := lines.setdefault(node_type.name, row.line)) != row.line:
            raise row.error("name", f"is also on line {first}")
        yield row, node_type


def _node_type(row: Row, swap: int) -> NodeType:
    name = " ".join(row.text("name").split())
    if name.lower() in ("", "total", "sum"):
        raise row.error("name", "is a row of totals; remove it" if name else "is empty")
    vcpus, memory = row.whole("vcpus", 1, 8192), row.whole("memory_mib", _LEAST_MEMORY_MIB, _MOST)
    price = row.dollars("usd_per_hour")
    if not 0 < price <= _MOST:  # price lists write 0 for a type that is not on sale
        raise row.error("usd_per_hour", f"must be more than 0 and at most {_MOST}")
    pods = row.whole("max_pods", 1, _MOST, 110)
    allocatable = {
        # The least figure catches a count of CPUs in the column for millicores.
        "cpu": row.whole("allocatable_cpu_milli", vcpus + 1, vcpus * 1000, _allocatable_cpu(vcpus)),
        "memory": row.whole("allocatable_memory_mib", 1, memory, _allocatable_memory(memory, pods)) << 20,
        "pods": pods,
    }
    if gpus := row.whole("gpus", 0, _MOST, 0):
        amd = re.match(r"amd|radeon|mi[0-9]", row.text("gpu_name"), re.IGNORECASE)
        allocatable["amd.com/gpu" if amd else "nvidia.com/gpu"] = gpus
    allocatable |= _resources(row)
    shape = Shape(
        memory=memory << 20,
        swap=row.whole("swap_mib", 0, _MOST) << 20 if "swap_mib" in row.cells else swap,
        cpus=vcpus,
        threads_per_core=row.whole("threads_per_core", 1, 8, 0) or None,
    )
    arch = _label_value(row, "arch").lower()
    labels = {
        INSTANCE_TYPE: name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": _ARCHES.get(arch, arch),
        _KARPENTER + "cpu": str(vcpus),
        _KARPENTER + "memory": str(memory),
    }
    labels |= {label: _label_value(row, column) for column, label in _LABEL_COLUMNS.items() if column in row.cells}
    if "generation" in row.cells:
        labels[_KARPENTER + "generation"] = str(row.whole("generation", 0, _MOST))
    labels |= {pair[0]: pair[1] for pair in _entries(row, "labels", _PAIR, "key=value")}
    taints = frozenset(Taint(*parts) for parts in _entries(row, "taints", _TAINT, "key=value:NoSchedule"))
    zones = dict.fromkeys(zone for (zone,) in _entries(row, "zones", r"([\w.-]+)", "a zone's name"))
    return NodeType(name, price, allocatable, shape, labels, taints, tuple(zones))


def _label_value(row: Row, column: str) -> str:
    if not re.fullmatch(r"[\w. -]*", text := row.text(column), re.ASCII):
        raise row.error(column, "cannot be a label's value")
    return text


def _entries(row: Row, column: str, pattern: str, form: str) -> Iterator[tuple[str, ...]]:
    for word in row.words(column):
        if not (match := re.fullmatch(pattern, word, re.ASCII)):
            raise row.error(column, f"has {quoted(word)} where {form} belongs")
        yield match.groups("")


def _resources(row: Row) -> Iterator[tuple[str, int]]:
    for name, amount in _entries(row, "resources", r"([\w./-]+)=(.+)", "name=quantity"):
        if name in ("cpu", "memory", "pods"):
            raise row.error("resources", f"names {name}, which has a column of its own")
        try:
            yield name, parse_bytes(amount)
        except QuantityError as error:
            raise row.error("resources", f"has a bad quantity: {error}") from None


def _allocatable_cpu(vcpus: int) -> int:
    """What EKS, GKE and Karpenter reserve: 6% of one core, 1% of the next, 0.5% of two more, 0.25% of the rest."""
    return vcpus * 1000 - sum((60, 10, 5, 5)[:vcpus]) - max(0, vcpus - 4) * 5 // 2


def _allocatable_memory(mib: int, pods: int) -> int:
    """Karpenter's estimate, with a floor because the default pod count would leave a small node nothing."""
    virtualisation, kubelet, eviction = -(-mib * 75 // 1000), 11 * pods + 255, 100
    return max(mib - virtualisation - kubelet - eviction, mib // 2)
