"""CPU lists in the kernel's form: 0-3,8."""

import re
from collections.abc import Set
from itertools import groupby

from webhook.core.text import quoted

CpuSet = frozenset[int]

MAX_CPUS = 8192  # the kernel's own largest NR_CPUS
_RANGE = re.compile(r" *([0-9]{1,4})(?: *- *([0-9]{1,4}))? *")


def parse_cpus(text: str) -> CpuSet:
    mask = 0
    for part in text.strip().split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < MAX_CPUS:
            raise ValueError(f"{quoted(text)} is not a CPU list such as 0-1,8 with CPUs below {MAX_CPUS}")
        mask |= (2 << last) - (1 << first)
    return frozenset(cpu for cpu, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")


def format_cpus(cpus: Set[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
