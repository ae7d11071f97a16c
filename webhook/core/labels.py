"""Label selection over many objects at once.

Each object has a bit, and each label the mask of the objects that carry it. A selector then costs a few
integer operations however many objects there are, and one object's change touches only its own labels.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from operator import or_
from typing import TypeVar

from webhook.core.objects import Requirement

_K = TypeVar("_K", bound=Hashable)
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")

Labels = Mapping[str, str | None]


def has_labels(labels: Labels, wanted: Labels) -> bool:
    return wanted.items() <= labels.items()


def toggle(masks: dict[_K, int], key: _K, bit: int) -> None:
    """Add a bit or take it away again, leaving no empty mask behind."""
    if mask := masks.get(key, 0) ^ bit:
        masks[key] = mask
    else:
        del masks[key]


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


class LabelIndex:
    def __init__(self) -> None:
        self.all = 0
        self._keys: dict[str, int] = {}
        self._values: dict[str, dict[str, int]] = {}

    def toggle(self, bit: int, labels: Labels) -> None:
        """Add an object, or remove it given the same labels."""
        self.all ^= bit
        for key, value in labels.items():
            toggle(self._keys, key, bit)
            toggle(self._values.setdefault(key, {}), value or "", bit)
            if key not in self._keys:
                del self._values[key]

    def with_key(self, key: str) -> int:
        return self._keys.get(key, 0)

    def with_label(self, key: str, value: str | None) -> int:
        return self._values[key].get(value or "", 0) if key in self._values else 0

    def meeting(self, requirement: Requirement) -> int:
        key, values = requirement.key, requirement.values or []
        match requirement.operator:
            case "In":
                return union(self.with_label(key, value) for value in values)
            case "NotIn":
                return self.all & ~union(self.with_label(key, value) for value in values)
            case "Exists":
                return self.with_key(key)
            case "DoesNotExist":
                return self.all & ~self.with_key(key)
            case "Gt" | "Lt" if len(values) == 1 and _INTEGER.fullmatch(values[0]):
                sign = 1 if requirement.operator == "Gt" else -1
                return union(
                    mask
                    for value, mask in self._values.get(key, {}).items()
                    if _INTEGER.fullmatch(value) and (int(value) - int(values[0])) * sign > 0
                )
        return 0
