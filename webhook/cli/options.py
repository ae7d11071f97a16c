"""Flags that several commands share, named as kubectl names them."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Files = Annotated[
    list[str] | None, Option("-f", "--filename", metavar="PATH", help="A file, a folder, or - for stdin. Repeatable.")
]
MoreFiles = Annotated[list[str] | None, Argument(metavar="[PATH]...", help="The same as -f.", show_default=False)]
Recursive = Annotated[bool, Option("-R", "--recursive", help="Read folders within folders.")]
Exclude = Annotated[list[str] | None, Option(metavar="GLOB", help="Skip these files and folders. Repeatable.")]
Namespace = Annotated[str | None, Option("-n", "--namespace", help="The namespace of objects that name none.")]
PolicyFile = Annotated[
    Path | None, Option("--policy", envvar="PODQOS_POLICY", metavar="FILE", help="Without it, the built-in policy.")
]
Output = Annotated[Literal["table", "wide", "json", "yaml"], Option("-o", "--output", help="The output format.")]

NodeMemory = Annotated[str | None, Option(metavar="QUANTITY", help="The node's memory capacity.")]
NodeSwap = Annotated[str | None, Option(metavar="QUANTITY", help="The node's swap capacity.")]
KubernetesVersion = Annotated[str | None, Option(metavar="1.N", help="The version whose defaulting rules apply.")]

FromCluster = Annotated[
    bool, Option("--from-cluster", help="Take nodes, LimitRanges, the version and the policy from a cluster.")
]
Kubeconfig = Annotated[str | None, Option(metavar="FILE", help="The kubeconfig to reach a cluster with.")]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.")]

LogLevel = Annotated[Literal["debug", "info", "warning", "error"], Option(envvar="PODQOS_LOG_LEVEL")]
OwnNamespace = Annotated[
    str | None, Option(envvar="PODQOS_NAMESPACE", help="The namespace that podqos runs in, which it leaves alone.")
]
