"""The policy document and its JSON Schema. Imported only when there is a document: pydantic is slow to load."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from webhook.core import policy as p
from webhook.core.asks import parse_percent
from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.core.nodes import Shape
from webhook.core.quantity import parse_bytes
from webhook.core.resources import FieldPath, dotted
from webhook.core.text import did_you_mean, quoted

_BUILT_IN = p.Rules()


class PolicyError(ValueError):
    def __init__(self, problems: list[tuple[FieldPath, str]]) -> None:
        super().__init__(problems[0][1])
        self.problems = problems


def _scalar(parse: Callable[[str], object], written: object = str | float) -> PlainValidator:
    def validate(value: object) -> object:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError("needs a single value, as text or a number")
        return parse(str(value).strip())

    return PlainValidator(validate, json_schema_input_type=written)


def _positive_bytes(text: str) -> int:
    if size := parse_bytes(text):
        return size
    raise ValueError("must be more than 0")


Bytes = Annotated[int, _scalar(parse_bytes)]
Grant = Annotated[p.Size, _scalar(lambda text: text if text == p.UNLIMITED else parse_bytes(text))]
Share = Annotated[int | None, _scalar(lambda text: None if text == "unmanaged" else parse_percent(text, p.WHOLE), str)]
Cpus = Annotated[CpuSet, _scalar(parse_cpus, str | int)]
# Unquoted, YAML reads `off` as false.
Fence = Annotated[
    p.HostFence,
    BeforeValidator(lambda v: "off" if v is False else v, json_schema_input_type=p.HostFence | Literal[False]),
]
Pattern = Annotated[str, Field(pattern=r"^[-a-z0-9.*?]+$", max_length=253)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, strict=True, use_attribute_docstrings=True)

    def stated(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class Swap(_Section):
    swap_mode: p.SwapMode = Field(_BUILT_IN.swap_mode, alias="mode")
    """What a container gets unasked."""
    swap_formula: p.Formula = Field(_BUILT_IN.swap_formula, alias="formula")
    """How `limited` swap is shared out."""
    swap_max: Grant | None = Field(None, alias="max")
    """Grant: the most that a pod's asks may add up to. A quantity or `unlimited`."""


class Memory(_Section):
    reservation: Share = Field(default_factory=lambda: _BUILT_IN.reservation)
    """The default and the cap, as a percentage of the request, or `unmanaged`."""
    max_limit: Bytes | None = None
    """Grant: the ceiling for podqos.io/memory-limit."""


class Cpu(_Section):
    pin: p.Pin = _BUILT_IN.pin
    """Which containers podqos pins where the kubelet pins nothing."""


class Defaults(_Section):
    swap: Swap | None = None
    memory: Memory | None = None
    cpu: Cpu | None = None
    on_violation: p.OnViolation = _BUILT_IN.on_violation
    """What becomes of an ask that is past its grant or cannot be read."""

    def over(self, base: p.Rules) -> p.Rules:
        changes = {"on_violation": self.on_violation} if "on_violation" in self.model_fields_set else {}
        for section in (self.swap, self.memory, self.cpu):
            changes |= section.stated() if section else {}
        return msgspec.structs.replace(base, **changes)


class Namespace(Defaults):
    match: list[Pattern] = Field(min_length=1)
    """Namespace names, with * and ? as wildcards."""
    node_selector: dict[str, str] | None = None
    """Hold this entry's grants to nodes with these labels."""


class Node(_Section):
    name: str = ""
    """A name for messages."""
    selector: dict[str, str] | None = None
    """The labels of the nodes that this entry is about. Without it, all nodes."""
    memory: Annotated[int, _scalar(_positive_bytes)] | None = None
    """Memory capacity. With it, the entry describes a node shape."""
    swap: Bytes = 0
    """Swap capacity."""
    cpus: int | None = Field(None, ge=1, strict=False)
    """Logical CPUs."""
    threads_per_core: int | None = Field(None, ge=1, le=8, strict=False)
    """Logical CPUs in one physical core."""
    enforcement: p.Enforcement | None = None
    """Overrides the policy's own on these nodes."""
    protection: p.Protection = "auto"
    """Which cgroup file holds reservations."""
    host_fence: Fence = "exclusive"
    """Which CPUs host daemons are kept off."""
    reserved_cpus: Cpus | None = None
    """CPUs that are never given to one container, such as 0-1."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.memory is None and (self.swap or self.cpus or self.threads_per_core):
            raise ValueError("swap, cpus and threadsPerCore describe a node only together with memory")
        if self.host_fence == "reserved" and not self.reserved_cpus:
            raise ValueError("hostFence: reserved needs reservedCpus")
        return self

    def rules(self) -> p.NodeRules:
        shape = Shape(self.memory, self.swap, self.cpus, self.threads_per_core) if self.memory else None
        return p.NodeRules(
            self.name,
            self.selector or {},
            shape,
            self.enforcement,
            self.protection,
            self.host_fence,
            self.reserved_cpus,
        )


class Policy(_Section):
    """What podqos gives pods, and what they may ask for."""

    api_version: Literal["podqos.io/v1alpha1"] = "podqos.io/v1alpha1"
    kind: Literal["Policy"] = "Policy"
    enforcement: p.Enforcement = "admitted"
    """Which pods the enforcer acts on."""
    exclude: list[Pattern] = list(p.DEFAULT_EXCLUDE)
    """Namespaces that podqos leaves alone, beside its own."""
    sandboxes: list[Pattern] = list(p.DEFAULT_SANDBOXES)
    """RuntimeClass names whose pods get no figures."""
    defaults: Defaults | None = None
    namespaces: list[Namespace] | None = None
    """The first entry that matches is merged over the defaults, key by key."""
    nodes: list[Node] | None = None
    """Node shapes and per-node settings. The first entry that matches a node applies."""


def build_policy(document: object) -> p.Policy:
    try:
        parsed = Policy.model_validate(document)
    except ValidationError as error:
        raise PolicyError([(details["loc"], _explain(details)) for details in error.errors()]) from error
    defaults = (parsed.defaults or Defaults()).over(_BUILT_IN)
    return p.Policy(
        enforcement=parsed.enforcement,
        exclude=parsed.exclude,
        sandboxes=parsed.sandboxes,
        defaults=defaults,
        namespaces=[
            p.NamespaceRules(tuple(entry.match), entry.over(defaults), entry.node_selector or {})
            for entry in parsed.namespaces or ()
        ],
        nodes=[node.rules() for node in parsed.nodes or ()],
    )


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Policy.model_json_schema()}


def _explain(details: ErrorDetails) -> str:
    path, message = details["loc"], details["msg"].removeprefix("Value error, ")
    match details["type"]:
        case "extra_forbidden":
            message = "unknown key" + did_you_mean(str(path[-1]), _keys_under(path[:-1]))
        case "missing":
            message = "is missing"
        case "string_type" if isinstance(details["input"], int | float):
            message = "must be text: put it in quotes"
        case "string_pattern_mismatch":
            message = f"{quoted(details['input'])} is not a lower-case name, with * and ? as wildcards"
        case "model_type" | "dict_type":
            message = "must be a mapping"
        case "list_type":
            message = "must be a list, as in [a, b]"
        case "literal_error":
            message = f"must be {details['ctx']['expected']}, not {quoted(details['input'])}"
    place = dotted(tuple(part if isinstance(part, int) else part[:64] for part in path)).lstrip(".")
    return f"{place}: {message}" if place else message


def _keys_under(path: FieldPath) -> Iterator[str]:
    sections: dict[str, type[_Section]] = {
        "defaults": Defaults,
        "namespaces": Namespace,
        "nodes": Node,
        "swap": Swap,
        "memory": Memory,
        "cpu": Cpu,
    }
    parent = next((part for part in reversed(path) if isinstance(part, str)), "")
    return (field.alias or name for name, field in sections.get(parent, Policy).model_fields.items())
