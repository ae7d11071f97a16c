"""What else may run on exclusive CPUs. It reads only files that any user can, so it needs no capability."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from webhook.core.cpuset import CpuSet, format_cpus, parse_cpus
from webhook.core.status import Intruder, Intruders
from webhook.enforcer.enforcer import Pass
from webhook.enforcer.host import is_kernel_thread
from webhook.enforcer.report import own_cpus

MOST_NAMES = 8
_ALLOWED = re.compile(r"^Cpus_allowed_list:\t(.*)", re.MULTILINE)
_UNIT = re.compile(r"^\d+:(?:name=systemd)?:(.*)", re.MULTILINE)
_BLIND = "the enforcer sees no kernel thread, so it lacks the host's PID namespace and this list is incomplete"
_GONE = (FileNotFoundError, ProcessLookupError)

Kind = Literal["pod", "host", "kernel", "irq"]
Sighting = tuple[Kind, str, str, CpuSet]  # kind, owner, name, and the CPUs that it may use but does not own
Owners = dict[str, tuple[str, CpuSet]]


def find_intruders(done: Pass, proc: Path) -> Intruders:
    exclusive = done.wanted.exclusive
    if not exclusive:
        return Intruders()
    names: dict[tuple[Kind, str], Counter[str]] = defaultdict(Counter)
    cpus: dict[tuple[Kind, str], set[int]] = defaultdict(set)
    notes: set[str] = set()
    sees_kernel = False
    for source in (_threads(proc, _owners(done), notes), _irqs(proc, notes)):
        for kind, owner, name, allowed in source:
            sees_kernel |= kind == "kernel"
            if shared := allowed & exclusive:
                names[kind, owner][name] += 1
                cpus[kind, owner] |= shared
    groups = []
    for key in sorted(names, key=lambda key: (("pod", "host", "kernel", "irq").index(key[0]), key[1])):
        commonest = sorted(names[key], key=lambda name: (-names[key][name], name))
        shown, more = commonest[:MOST_NAMES], commonest[MOST_NAMES:]
        groups.append(Intruder(*key, format_cpus(cpus[key]), names[key].total(), shown, len(more)))
    return Intruders(groups, sorted(notes) + ([] if sees_kernel else [_BLIND]))


def _owners(done: Pass) -> Owners:
    """By a cgroup's last part, since a cgroup namespace hides the start of the path."""
    owners: Owners = {}
    for uid, cgroup in done.node.tree.pods.items():
        pod = done.node.pods.get(uid)
        label = f"{pod.due.pod.meta.namespace}/{pod.due.pod.meta.name}" if pod else uid
        owners[os.path.basename(cgroup.path)] = label, frozenset()
        for name, path in pod.cgroups.items() if pod else ():
            owners[os.path.basename(path)] = f"{label}/{name}", own_cpus(done, uid, name, path) or frozenset()
    return owners


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="backslashreplace")  # a process chooses its own name


def _numbered(folder: Path) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if name.isdecimal()]


def _threads(proc: Path, owners: Owners, notes: set[str]) -> Iterator[Sighting]:
    for process in _numbered(proc):
        try:
            name = _text(process / "comm").removesuffix("\n")
            if is_kernel_thread(proc, process.name):
                for allowed in _affinities(process):
                    family = re.split(r"[/:]", name)[0].rstrip("0123456789_-") or name
                    yield "kernel", "per-CPU" if len(allowed) == 1 else "unbound", family, allowed
            else:
                kind, owner, own = _place(_text(process / "cgroup"), owners)
                yield from ((kind, owner, name, allowed - own) for allowed in _affinities(process))
        except (*_GONE, IndexError):  # it has ended
            continue
        except OSError as error:
            notes.add(f"some processes cannot be read: {error.strerror}")


def _affinities(process: Path) -> Iterator[CpuSet]:
    """One for each thread, since each has its own."""
    for task in _numbered(process / "task"):
        with suppress(*_GONE):
            status = _text(task / "status")
            if (allowed := _ALLOWED.search(status)) and "\nState:\tZ" not in status:
                yield parse_cpus(allowed[1])


def _place(cgroups: str, owners: Owners) -> tuple[Kind, str, CpuSet]:
    for part in reversed(re.split(r"[/\n]", cgroups)):
        if part in owners:
            return "pod", *owners[part]
    unit = max(_UNIT.findall(cgroups), key=len, default="")
    return "host", "/".join([part for part in unit.split("/") if part not in ("", "..")][:2]) or "/", frozenset()


def _irqs(proc: Path, notes: set[str]) -> Iterator[Sighting]:
    """/proc/interrupts is masked in containers, but each handler has a folder here."""
    try:
        for irq in _numbered(proc / "irq"):
            with suppress(FileNotFoundError):
                if handlers := sorted(each.name for each in irq.iterdir() if each.is_dir()):
                    allowed = parse_cpus(_text(irq / "smp_affinity_list"))
                    yield "irq", "per-CPU" if len(allowed) == 1 else "unbound", f"{irq.name}:{handlers[0]}", allowed
    except OSError as error:
        notes.add(f"IRQs cannot be read: {error.strerror}")
