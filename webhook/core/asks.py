"""What a pod asks for in its annotations, and what it is told in return."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from webhook.core.objects import StringMap
from webhook.core.quantity import parse_bytes
from webhook.core.resources import ContainerResources
from webhook.core.text import did_you_mean, quoted

DOMAIN = "podqos.io"
QOS_CLASS = "podqos.io/qos-class"
DECISION = "podqos.io/decision"
IGNORE = "podqos.io/ignore"  # read by the audit alone
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"

SWAP, RESERVATION, LIMIT, CPUS = "swap", "memory-reservation", "memory-limit", "exclusive-cpus"
_WORDS = {
    SWAP: ("auto", "none", "unlimited"),
    RESERVATION: ("auto", "none"),
    LIMIT: ("hard", "soft"),
    CPUS: ("auto", "none", "dedicated"),
}
_NOT_ASKS = (QOS_CLASS, DECISION, IGNORE)
_MOST_SUGGESTIONS = 20  # spelling searches are slow, and a pod can carry thousands of keys
_PERCENT = re.compile(r"([0-9]{1,6})(?:\.([0-9]{1,3}))? ?%")

NoticeRule = Literal[
    "ask-not-granted",
    "unreadable-ask",
    "unknown-annotation",
    "unknown-container",
    "ask-has-no-effect",
    "soft-limit-capped",
    "soft-limit-raised",
]


class Notice(Struct, frozen=True):
    rule: NoticeRule
    key: str
    container: str
    message: str

    @property
    def violation(self) -> bool:
        """Stray keys are none: a container that they name may be injected later."""
        return self.rule in ("ask-not-granted", "unreadable-ask")

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


class Percent(Struct, frozen=True):
    thousandths: int


class Ask(Struct, frozen=True):
    key: str
    value: str | int | Percent
    inherited: bool = False  # a pod-wide key, seen from a container that is not the default: it can only ask for less

    def notice(self, rule: NoticeRule, container: ContainerResources, message: str) -> Notice:
        return Notice(rule, self.key, container.name, f"{container} {message}")


Asks = dict[tuple[str, str], Ask]  # by setting and container name


def parse_percent(text: str, most: int | None = None) -> int:
    match = _PERCENT.fullmatch(text)
    if match is None:
        raise ValueError(f"{quoted(text)} is not a percentage such as 50%")
    thousandths = int(match[1] + (match[2] or "").ljust(3, "0"))
    if most is not None and thousandths > most:
        raise ValueError(f"{quoted(text)} is more than {most // 1000}%")
    return thousandths


def is_ours(key: str) -> bool:
    prefix, slash, _ = key.lower().partition("/")
    return bool(slash) and (prefix == DOMAIN or prefix.endswith("." + DOMAIN))


def ask_keys(annotations: Iterable[str]) -> list[str]:
    """The keys that ask for something, or are meant to."""
    return sorted(key for key in annotations if is_ours(key) and key not in _NOT_ASKS)


def read_asks(annotations: StringMap, containers: list[ContainerResources], notices: list[Notice]) -> Asks:
    asks: Asks = {}
    keys = ask_keys(annotations)
    if not keys:
        return asks
    names = {container.name: None for container in containers}
    apps = [container.name for container in containers if container.role == "container"]
    default = annotations.get(DEFAULT_CONTAINER)
    if default not in names:
        default = apps[0] if apps else None

    for key in keys:
        prefix, _, name = key.partition("/")
        pod_wide = prefix == DOMAIN
        setting = name if pod_wide else prefix.removesuffix("." + DOMAIN)
        suggest = len(notices) < _MOST_SUGGESTIONS
        if setting not in _WORDS:
            hint = _key_hint(prefix.lower(), name) if suggest else ""
            notices.append(Notice("unknown-annotation", key, "", f"podqos has no such annotation{hint}"))
            continue
        if not pod_wide and name not in names:
            hint = did_you_mean(name, names) if suggest else ""
            notices.append(Notice("unknown-container", key, name, f"the pod has no such container{hint}"))
            continue
        try:
            value = _parse(setting, (annotations[key] or "").strip())
        except ValueError as error:
            notices.append(Notice("unreadable-ask", key, "" if pod_wide else name, f"ignored, because {error}"))
            continue
        if pod_wide:
            for each in names:
                asks.setdefault((setting, each), Ask(key, value, inherited=each != default))
        else:
            asks[setting, name] = Ask(key, value)
    return asks


def _parse(setting: str, text: str) -> str | int | Percent:
    words = _WORDS[setting]
    if text.lower() in words:
        return text.lower()
    if setting == RESERVATION and text.endswith("%"):
        return Percent(parse_percent(text))
    if setting != CPUS and text.lstrip("+-.")[:1].isdigit():
        return parse_bytes(text)
    others = {CPUS: (), RESERVATION: ("a quantity", "N%")}.get(setting, ("a quantity",))
    raise ValueError(f"{quoted(text)} is not one of: {', '.join((*words, *others))}")


def _key_hint(prefix: str, name: str) -> str:
    if prefix == DOMAIN:
        return did_you_mean(name.lower(), (*_WORDS, "ignore"), before=f"{DOMAIN}/")
    return did_you_mean(prefix.removesuffix("." + DOMAIN), _WORDS, after=f".{DOMAIN}/{name[:63]}")
