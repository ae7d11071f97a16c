"""Flags that several commands share, named as kubectl names them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from webhook.manifests.files import expand

Namespace = Annotated[str | None, Option("-n", "--namespace", metavar="NAME", help="For objects that name none.")]
PolicyFile = Annotated[
    Path | None,
    Option("--policy", envvar="PODQOS_POLICY", metavar="FILE", help="The policy. Without it, the built-in one."),
]
Output = Annotated[Literal["table", "wide", "json", "yaml"], Option("-o", "--output", help="The output format.")]

KubernetesVersion = Annotated[str | None, Option(metavar="1.N", help="The version whose defaulting rules apply.")]
Kubeconfig = Annotated[str | None, Option(metavar="FILE", help="The kubeconfig to reach a cluster with.")]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.")]

LogLevel = Annotated[Literal["debug", "info", "warning", "error"], Option(envvar="PODQOS_LOG_LEVEL")]
OwnNamespace = Annotated[
    str | None,
    Option(envvar="PODQOS_NAMESPACE", metavar="NAME", help="The namespace that podqos runs in, which it leaves alone."),
]


@dataclass
class Manifests:
    paths: Annotated[list[str] | None, Argument(metavar="PATH", hidden=True)] = None
    files: Annotated[
        list[str] | None,
        Option(
            "-f", "--filename", metavar="PATH", help="A file, a folder, or - for stdin. Repeatable; -f is optional."
        ),
    ] = None
    recursive: Annotated[bool, Option("-R", "--recursive", help="Read folders within folders.")] = False
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Skip these files and folders. Repeatable.")] = (
        None
    )

    @cached_property
    def named(self) -> list[str]:
        return expand([*(self.files or ()), *(self.paths or ())])


@dataclass
class NodeSize:
    node_memory: Annotated[str | None, Option(metavar="QUANTITY", help="The node's memory capacity.")] = None
    node_swap: Annotated[str | None, Option(metavar="QUANTITY", help="The node's swap capacity.")] = None


@dataclass
class Target:
    """The policy and the cluster that an offline command works against."""

    policy: PolicyFile = None
    kubernetes_version: KubernetesVersion = None
    from_cluster: Annotated[
        bool, Option("--from-cluster", help="Take nodes, LimitRanges, the version and the policy from a cluster.")
    ] = False
    kubeconfig: Kubeconfig = None
    context: Context = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each dataclass parameter as flags, since it has no groups of its own."""
    groups: dict[str, tuple[Any, list[str]]] = {}
    flat = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            fields = inspect.signature(group).parameters
            groups[parameter.name] = group, list(fields)
            flat += [field.replace(kind=field.KEYWORD_ONLY) for field in fields.values()]
        else:
            flat.append(parameter)

    @wraps(command)
    def run(**flags: Any) -> None:
        built = {name: group(*map(flags.pop, fields)) for name, (group, fields) in groups.items()}
        command(**built, **flags)

    run.__dict__["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
