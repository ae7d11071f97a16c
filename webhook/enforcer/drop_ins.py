"""Runtime drop-in files, which systemd reads at its next reload.

A reload writes the kubelet's swap of 0 to every container, which kills one that lives on its swap sooner than the
loop can repair it. A drop-in makes the reload write podqos's figure instead, and unlike a call changes nothing else.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from webhook.enforcer.cgroups import MAX, Knob
from webhook.enforcer.systemd import PROPERTIES

_OURS = "90-podqos.conf"  # after the runtime's own, which start with 50


class DropIns:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._swap: dict[str, str] | None = None  # what is on disk, by unit

    def keep_swap(self, wanted: Mapping[str, str]) -> None:
        """Give these scopes, and no others, a drop-in with their swap."""
        if self._swap is None:
            self._swap = {path.parent.name.removesuffix(".d"): "" for path in self._folder.glob(f"*.d/{_OURS}")}
        for unit in self._swap.keys() - wanted.keys():
            self._remove(unit, _OURS)
            del self._swap[unit]
        for unit, swap in wanted.items():
            if self._swap.get(unit) != swap:
                fresh = self._folder / f"{unit}.d" / "podqos.new"
                fresh.parent.mkdir(parents=True, exist_ok=True)
                fresh.write_text(f"[Scope]\n{PROPERTIES['swap']}={'infinity' if swap == MAX else swap}\n")
                fresh.replace(fresh.with_name(_OURS))
                self._swap[unit] = swap

    def remove_property(self, unit: str, knob: Knob) -> None:
        """Remove the file in which systemd keeps a property that we have unset. It would hide the unit file's value."""
        with suppress(OSError):
            self._remove(unit, f"50-{PROPERTIES[knob]}.conf")

    def _remove(self, unit: str, name: str) -> None:
        folder = self._folder / f"{unit}.d"
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # it holds other files
            folder.rmdir()
